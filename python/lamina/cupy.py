"""Lamina as CuPy's allocator, for device and pinned memory."""

import functools
import gc
import warnings
from typing import Any

from lamina import _children, _core, _defaults
from lamina._chain import PINNED, Chain, default_chain
from lamina._errors import OutOfMemoryError
from lamina._peers import chain_open_to_peers

__all__ = ["install"]

_RUNTIME_OUT_OF_MEMORY = 2  # in CUDA and in HIP


def install(chain: str | None = None) -> None:
    """Makes CuPy allocate from the default chains, here and in child processes."""
    import cupy

    runtime = cupy.cuda.runtime
    _defaults.choose(chain, "hip" if runtime.is_hip else "cuda")

    def is_capturing(stream: Any) -> bool:
        try:
            return bool(stream.ptr and stream.is_capturing())
        except RuntimeError:
            if not runtime.is_hip:  # where CuPy may have no capture, and then refuses the question
                raise
            return False

    def allocate(size: int) -> Any:
        device = runtime.getDevice()
        shared = _chain_for(device)
        stream = cupy.cuda.get_current_stream()
        try:
            block = _allocate_block(shared, size, stream.ptr, is_capturing(stream))
        except OutOfMemoryError as error:
            theirs = cupy.cuda.memory.OutOfMemoryError(size, shared.footprint)
            theirs.args = (f"{theirs}\nLamina: {error}",)
            raise theirs from None
        memory = cupy.cuda.UnownedMemory(block.address, size, block, device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def allocate_pinned(size: int) -> Any:
        try:
            return cupy.cuda.PinnedMemoryPointer(_PinnedMemory(runtime.getDevice(), size), 0)
        except OutOfMemoryError as error:
            # With this error alone, CuPy falls back to copying from pageable memory.
            raise runtime.CUDARuntimeError(_RUNTIME_OUT_OF_MEMORY) from error

    cupy.cuda.set_allocator(allocate)
    cupy.cuda.set_pinned_memory_allocator(allocate_pinned)
    _children.inherit("cupy")


@functools.cache
def _chain_for(device: int) -> Chain:
    chain = chain_open_to_peers(device)
    if not chain._handle.enable_grace():
        warnings.warn(
            f"Lamina: the chain {chain.spec!r} has no grace period, so an array that another "
            "stream still uses may be overwritten once freed. Use a chain that ends in `arena`.",
            stacklevel=3,
        )
    return chain


def _allocate_block(chain: Chain, size: int, stream: int, capturing: bool) -> _core.Block:
    try:
        return chain._front.allocate_block(size, stream, capturing)
    except OutOfMemoryError:
        gc.collect()  # as CuPy's own pool does, for the arrays that only a cycle keeps
    return chain._front.allocate_block(size, stream, capturing)


class _PinnedMemory:
    """CuPy keeps it until the copies that use it have finished."""

    def __init__(self, device: int, size: int) -> None:
        self._buffer = default_chain(device).allocate(size, memory=PINNED)
        self.ptr = self._buffer.host_address
        self.size = size
