"""Reads where another library's array is, by whichever protocol it speaks."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from lamina import _core, _types
from lamina._errors import ArgumentError

_ON_HOST = (_types.CPU, _types.CUDA_HOST, _types.ROCM_HOST)


class Foreign(NamedTuple):
    address: int
    dtype: str
    shape: list[int]
    on_host: bool
    read_only: bool
    owner: object


def describe(array: Any, chain: _core.Chain, stream: _core.Stream) -> Foreign:
    """The array is ready in the order of `stream` afterwards."""
    if hasattr(array, "__dlpack__"):
        return _from_dlpack(array, chain, stream)
    if hasattr(array, "__cuda_array_interface__"):
        return _from_interface(array, chain, stream)
    try:
        return _opened(memoryview(array), on_host=True)
    except TypeError:
        raise ArgumentError(
            f"a {type(array).__name__} is no array; pass an object with DLPack, "
            "the CUDA array interface or the buffer protocol"
        ) from None


def _from_dlpack(array: Any, chain: _core.Chain, stream: _core.Stream) -> Foreign:
    kind, device = array.__dlpack_device__()
    kind = _types.CUDA if kind == _types.CUDA_MANAGED else kind
    options = {}
    if kind not in _ON_HOST:
        if (kind, device) != (chain.dlpack_device_type, chain.device):
            raise ArgumentError(
                f"the array is on device {device} of DLPack type {int(kind)}, which is not the "
                f"device of {chain.spec!r}; wrap it with a chain on its own device"
            )
        # DLPack spells CUDA's null stream 1, and ROCm's 0.
        options["stream"] = stream.handle or int(kind == _types.CUDA)
    try:
        capsule = array.__dlpack__(max_version=(1, 1), **options)
    except TypeError:  # a producer from before DLPack 1
        capsule = array.__dlpack__(**options)
    return _opened(capsule, on_host=kind in _ON_HOST)


def _opened(source: object, on_host: bool) -> Foreign:
    array = _core.ForeignArray(source)
    if array.element not in _types.NAME_OF_CODE:
        raise ArgumentError(f"the array's elements are none of {', '.join(_types.ELEMENTS)}")
    _require_dense(array.shape, array.strides, 1)
    dtype = _types.NAME_OF_CODE[array.element]
    return Foreign(array.address, dtype, array.shape, on_host, array.is_read_only, array)


def _from_interface(array: Any, chain: _core.Chain, stream: _core.Stream) -> Foreign:
    interface = array.__cuda_array_interface__
    if chain.dlpack_device_type not in (_types.CUDA, _types.ROCM):
        raise ArgumentError(f"the array is on a GPU, and {chain.spec!r} is not")
    if interface.get("mask") is not None:
        raise ArgumentError("the array has a mask, which a buffer cannot carry")
    shape = list(interface["shape"])
    if interface.get("strides") is not None:
        width = _types.element_of(interface["typestr"]).bits // 8
        _require_dense(shape, interface["strides"], width)
    if interface.get("stream") is not None:
        stream.wait_for(chain.borrow_stream(interface["stream"]))
    address, read_only = interface["data"]
    return Foreign(address, interface["typestr"], shape, False, read_only, array)


def _require_dense(shape: list[int], strides: Iterable[int], step: int) -> None:
    for extent, stride in reversed(list(zip(shape, strides, strict=True))):
        if extent > 1 and stride != step and 0 not in shape:
            raise ArgumentError("the array is not dense and row-major; make it contiguous first")
        step *= extent
