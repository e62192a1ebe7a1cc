"""Lamina as RMM's memory resource, and so as that of cuDF and the rest of RAPIDS."""

from typing import Any

from lamina import _children, _core, _defaults
from lamina._errors import Error
from lamina._peers import chain_open_to_peers

__all__ = ["install", "memory_resource"]

# Counting the devices would start CUDA, after which a program can neither fork nor hide any.
_MOST_DEVICES = 64
_blocks: dict[int, _core.Block] = {}


def memory_resource() -> Any:
    """A resource on the current device's default chain, to wrap in RMM's own adaptors."""
    import rmm
    from cuda.bindings import runtime

    def allocate(size: int, stream: Any) -> int:
        status, device = runtime.cudaGetDevice()
        if status != runtime.cudaError_t.cudaSuccess:
            raise Error(f"cudaGetDevice failed with {status!r}")
        # RMM turns our OutOfMemoryError, which is a MemoryError, into its own.
        block = chain_open_to_peers(device)._front.allocate_block(size, _handle_of(stream), False)
        if size != 0:
            _blocks[block.address] = block
        return block.address

    def deallocate(address: int, _size: int, stream: Any) -> None:
        if address != 0:
            _blocks.pop(address).set_free_stream(_handle_of(stream))

    _defaults.choose(None, "cuda")
    return rmm.mr.CallbackMemoryResource(allocate, deallocate)


def install(chain: str | None = None) -> None:
    """Makes RMM allocate from the default chains, here and in child processes."""
    import rmm

    _defaults.choose(chain, "cuda")
    resource = memory_resource()
    for device in range(_MOST_DEVICES):
        rmm.mr.set_per_device_resource(device, resource)
    _children.inherit("rmm")


def _handle_of(stream: Any) -> int:
    return int(stream.__cuda_stream__()[1])
