"""Buffers, and how they reach array libraries without a copy."""

from __future__ import annotations

import socket
from typing import TYPE_CHECKING, Any

from lamina import _core, _types
from lamina._core import Stream
from lamina._errors import ArgumentError
from lamina._sharing import Handle
from lamina._types import Shape, Size, byte_count

if TYPE_CHECKING:
    from typing_extensions import Buffer as Bytes

_PER_THREAD_STREAM = 2


class Buffer(_core.BufferProtocol):
    """Memory from a chain. It goes back when the last subspan, view and array over it has gone.

    What is queued through a buffer, its subspans and its views happens in the order of the calls.
    """

    def __init__(
        self, chain: _core.Chain, handle: _core.Buffer, streams: dict[int, Stream] | None = None
    ) -> None:
        super().__init__()
        self._chain = chain
        self._handle = handle
        # Those that may have work on the storage, by handle. Subspans and views share it.
        self._streams = {} if streams is None else streams

    @property
    def size(self) -> int:
        """In bytes."""
        return self._handle.size

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._handle.shape)

    @property
    def dtype(self) -> str:
        return _types.NAME_OF_CODE[self._handle.element]

    @property
    def memory(self) -> str:
        """The memory type, such as "DEVICE_LOCAL"."""
        return _core.format_flags(_core.MEMORY, self._handle.memory_type)

    @property
    def device_address(self) -> int:
        """0 if there is none."""
        return self._handle.device_address

    @property
    def host_address(self) -> int:
        """0 if there is none."""
        return self._handle.host_address

    @property
    def is_spilled(self) -> bool:
        """Whether host memory stands in for the device's."""
        return self._handle.is_spilled

    def __repr__(self) -> str:
        return f"<lamina.Buffer {self.dtype}{list(self.shape)}, {self.memory}>"

    def subspan(self, offset: Size, size: Size | None = None) -> Buffer:
        """A range of bytes, by default up to the end."""
        length = None if size is None else byte_count(size)
        part = self._handle.subspan(byte_count(offset, "offset"), length)
        return Buffer(self._chain, part, self._streams)

    def view(self, dtype: object, shape: Shape | None = None) -> Buffer:
        """A dense, row-major array from the buffer's start, by default one row that fills it."""
        code, bits, _ = _types.element_of(dtype)
        width = bits // 8
        if (self.device_address or self.host_address) % width != 0:
            raise ArgumentError(f"a view of {width}-byte elements needs an offset that is aligned")
        if shape is None and self.size % width != 0:
            raise ArgumentError(f"{self.size} bytes are no whole number of {width}-byte elements")
        extents = [self.size // width] if shape is None else _types.extents(shape)
        return Buffer(self._chain, self._handle.view(code, bits, extents), self._streams)

    def read(self) -> bytes:
        """Waits for the work on the buffer, and copies it to the host."""
        return self._handle.read()

    def write(self, data: Bytes, offset: Size = 0) -> None:
        """Waits for the work on the buffer, and copies `data` into it."""
        self._handle.write(byte_count(offset, "offset"), as_bytes(data))

    def fill(self, byte: int, stream: Stream | None = None) -> None:
        """Queued on `stream`, or without one done on return."""
        if not 0 <= byte <= 255:
            raise ArgumentError(f"{byte} is no byte; pass 0 to 255")
        self.use_on(stream)
        self._handle.fill(byte, stream)

    def copy_to(self, target: Buffer, stream: Stream | None = None) -> None:
        """Copies all of this buffer to the start of `target`."""
        self.use_on(stream)
        target.use_on(stream)
        self._handle.copy_to(target._handle, stream)

    def use_on(self, stream: Stream | None) -> None:
        """Makes `stream`, or else the host, wait for the buffer, which then outlasts its work."""
        if stream is not None:
            self._handle.use_on(stream)
        for earlier in list(self._streams.values()):
            if stream is None:
                earlier.synchronize()
            else:
                stream.wait_for(earlier)
        if stream is not None:
            self._streams.setdefault(stream.handle, stream)

    def _use_on_any_stream(self) -> None:
        # The loader cannot watch the per-thread stream, so the free waits for the whole device.
        for handle in (0, _PER_THREAD_STREAM):
            self._handle.use_on(self._chain.borrow_stream(handle))

    def export(self) -> Handle:
        """Names the buffer for another process. It must have been allocated `exportable`."""
        self.use_on(None)
        handle = Handle(*self._handle.export())
        handle._owner = self
        return handle

    def send(self, connection: socket.socket) -> None:
        """Exports the buffer over a Unix socket, to `Chain.receive` or to C++."""
        self.use_on(None)
        self._handle.send(connection.fileno())

    def __dlpack_device__(self) -> tuple[int, int]:
        kind = self._chain.dlpack_device_type
        if kind in (_types.CUDA, _types.ROCM) and self._handle.is_device_local:
            return kind, self._chain.device
        if self._handle.is_open_to_host:
            return _types.CPU, 0
        raise BufferError("DLPack cannot describe this memory; copy it with read()")

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self.__dlpack_device__()
        self._chain.check_awake(self._handle)
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(
                "a Lamina buffer is exported in place, on its device; move it afterwards"
            )
        if copy:
            memory = _core.parse_flags(_core.MEMORY, self.memory)
            whole = Buffer(self._chain, self._chain.allocate(self.size, 0, memory, 0, None))
            twin = whole.view(self.dtype, self.shape)
            self.copy_to(twin)
            return twin.__dlpack__(stream=stream, max_version=max_version)
        if self._handle.is_read_only and (max_version is None or max_version[0] < 1):
            raise BufferError("a read-only buffer needs a consumer that speaks DLPack 1")
        if device[0] == _types.CPU:
            self.use_on(None)
        elif stream == -1:  # the consumer does the ordering, and does not say where
            self._use_on_any_stream()
        else:
            self.use_on(self._chain.borrow_stream(stream or 0))
        return self._handle.as_array(*device).__dlpack__(max_version=max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        typestr = _types.ELEMENTS[self.dtype].typestr
        on_gpu = self._chain.dlpack_device_type in (_types.CUDA, _types.ROCM)
        if not on_gpu or not self._handle.is_device_local or typestr is None:
            raise AttributeError("the CUDA array interface needs GPU memory of a NumPy type")
        self._chain.check_awake(self._handle)
        # The interface spells the null stream 1, which HIP takes for a pointer.
        on_cuda = self._chain.dlpack_device_type == _types.CUDA
        self.use_on(self._chain.borrow_stream(0) if on_cuda else None)
        self._use_on_any_stream()
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": typestr,
            "data": (self.device_address, self._handle.is_read_only),
            "strides": None,
            "stream": 1 if on_cuda else None,
        }

    def _memoryview(self) -> memoryview:
        if not self._handle.is_open_to_host:
            raise BufferError(
                "the host cannot address this memory; allocate it lamina.PINNED, or use read()"
            )
        self._chain.check_awake(self._handle)
        self.use_on(None)
        return self._handle.as_memoryview()

    # NumPy hides a failure of the buffer protocol, and then comes here.
    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        view = self._memoryview()
        import numpy

        array: Any = numpy.asarray(view)
        return array.astype(dtype or array.dtype, copy=bool(copy))


def as_bytes(data: Bytes) -> memoryview:
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
