"""Lamina as Numba's external memory manager."""

import ctypes
import weakref
from typing import Any

from numba import cuda

from lamina import _children, _defaults
from lamina._buffer import Buffer
from lamina._chain import Chain
from lamina._errors import UnsupportedError
from lamina._peers import chain_open_to_peers

__all__ = ["MemoryManager", "install"]

_ALIGNMENT = 512  # as the vendor's own allocations have


def _drop(buffer: Buffer) -> None:
    """Numba calls this when it no longer defers the free, and then lets go of the buffer."""


class MemoryManager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Device memory from the default chains. Pinned and managed memory stay Numba's."""

    interface_version = 1

    @property
    def _chain(self) -> Chain:
        return chain_open_to_peers(self.context.device.id)

    def initialize(self) -> None:
        # Not in `install`: programs import `numba.cuda` on machines of any vendor, just to ask.
        _defaults.choose(None, "cuda")

    def memalloc(self, size: int) -> Any:
        # Numba names no stream, so the memory must be idle now, and outlast the work on them all.
        owner = [self._chain.allocate(max(size, 1), alignment=_ALIGNMENT)]
        owner[0]._use_on_any_stream()
        deallocations = self.deallocations
        return cuda.MemoryPointer(
            weakref.proxy(self.context),
            ctypes.c_void_p(owner[0].device_address),
            size,
            finalizer=lambda: deallocations.add_item(_drop, owner.pop(), max(size, 1)),
        )

    def get_memory_info(self) -> Any:
        return cuda.MemoryInfo(*self._chain.device_memory())

    def get_ipc_handle(self, memory: object) -> Any:
        raise UnsupportedError(
            "Numba's IPC handles cannot name the arena's pages; "
            "share a buffer from Chain.allocate(size, exportable=True) instead"
        )


def install(chain: str | None = None) -> None:
    """Call before Numba's first use of the GPU. Child processes get it too."""
    if chain:
        _defaults.choose(chain, "cuda")
    cuda.set_memory_manager(MemoryManager)
    _children.inherit("numba")


# For NUMBA_CUDA_MEMORY_MANAGER=lamina.numba.
_numba_memory_manager = MemoryManager
