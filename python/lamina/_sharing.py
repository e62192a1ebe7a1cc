"""A buffer's name in other processes."""

from __future__ import annotations

import os
import weakref
from multiprocessing import reduction
from typing import Any, NoReturn

from lamina._errors import ArgumentError


class Handle:
    """Plain bytes and, on most drivers, a descriptor, which this object owns and closes.

    `multiprocessing` can carry it. By other means, send `data`, pass the descriptor with
    `socket.send_fds`, and make a `Handle` of the two.
    """

    def __init__(self, data: bytes, descriptor: int | None = None) -> None:
        self.data = data
        self._descriptor = descriptor
        self._closed = False
        self._owner: object = None  # without a descriptor, only the exporter keeps the memory alive
        self._close = None if descriptor is None else weakref.finalize(self, os.close, descriptor)

    @property
    def descriptor(self) -> int | None:
        if self._closed:
            raise ArgumentError("the handle is closed; export the buffer again")
        return self._descriptor

    def close(self) -> None:
        """Buffers that were imported from it stay valid."""
        self._closed = True
        self._owner = None
        if self._close is not None:
            self._close()

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a descriptor cannot be pickled; send the handle through multiprocessing")


def _rebuild(data: bytes, duplicate: Any) -> Handle:
    return Handle(data, None if duplicate is None else duplicate.detach())


def _reduce(handle: Handle) -> tuple[Any, ...]:
    descriptor = handle.descriptor
    return _rebuild, (handle.data, None if descriptor is None else reduction.DupFd(descriptor))


reduction.register(Handle, _reduce)
