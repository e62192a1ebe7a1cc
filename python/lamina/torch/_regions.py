"""Tensors and graphs whose memory can leave the device, and return to the same addresses."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator

from lamina import _core
from lamina._chain import warn_of_resident_bytes
from lamina._errors import ArgumentError
from lamina.torch import _native

_NO_REGION = ""
# In the order of their first use.
_names: dict[str, None] = {}
_thread = threading.local()


def region(name: str) -> contextlib.AbstractContextManager[None]:
    """What this thread allocates in the `with` block, on any device, belongs to the region.

    So does the pool of a graph whose first capture begins there.
    """
    if not isinstance(name, str) or not name or '"' in name or "\0" in name:
        raise ArgumentError(
            f"{name!r} cannot name a region; use some text without a double quote or a zero byte"
        )
    # NCCL would register a graph's buffers once, and hang on their new pages after a wake.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    _names.setdefault(name)
    return _allocating_in(name)


def outside_regions() -> contextlib.AbstractContextManager[None]:
    return _allocating_in(_NO_REGION)


def sleep(*names: str, keep: bool = True) -> int:
    """Gives the memory of these regions back, or that of all, and returns the bytes asleep.

    With `keep`, their contents wait on the host. A region that sleeps already is left as it is.
    """
    library = _native.installed()
    sleeping, resident = ctypes.c_uint64(), ctypes.c_uint64()
    for name in _chosen(names):
        _core.check(
            library.lamina_torch_sleep(
                name, ctypes.c_bool(keep), ctypes.byref(sleeping), ctypes.byref(resident)
            )
        )
    warn_of_resident_bytes(resident.value)
    return sleeping.value


def wake(*names: str, keep_copy: bool = False) -> None:
    """Brings these regions back, or all. With `keep_copy` their host memory serves the next sleep.

    After a lamina.OutOfMemoryError nothing is lost, and the call may be repeated.
    """
    library = _native.installed()
    for name in _chosen(names):
        _core.check(library.lamina_torch_wake(name, ctypes.c_bool(keep_copy)))


def _chosen(names: tuple[str, ...]) -> list[bytes]:
    for name in names:
        if name not in _names:
            raise ArgumentError(f"there is no region {name!r}; the regions are {list(_names)}")
    return [os.fsencode(name) for name in dict.fromkeys(names or _names)]


@contextlib.contextmanager
def _allocating_in(name: str) -> Iterator[None]:
    outer = getattr(_thread, "region", _NO_REGION)
    try:
        _enter(name)
        yield
    finally:
        _enter(outer)


def _enter(name: str) -> None:
    import torch

    library = _native.installed()
    # No cuBLAS workspace may outlast its region. Within a capture it is in the pool regardless.
    clears = torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing()
    clear = ctypes.CFUNCTYPE(None)(torch._C._cuda_clearCublasWorkspaces) if clears else None
    _core.check(library.lamina_torch_enter_region(os.fsencode(name), clear))
    _thread.region = name
