"""Chains: a driver with layers stacked on it."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lamina import _core, _defaults, _foreign, _types, _usage
from lamina._buffer import Buffer, as_bytes
from lamina._core import Stream
from lamina._errors import ArgumentError, Error
from lamina._sharing import Handle
from lamina._types import Shape, Size, byte_count

if TYPE_CHECKING:
    from typing_extensions import Buffer as Bytes
    from typing_extensions import Self

DEVICE = "DEVICE_LOCAL"
MANAGED = "DEVICE_LOCAL|HOST_VISIBLE"
PINNED = "HOST_LOCAL|DEVICE_VISIBLE|HOST_CACHED"


@dataclass(frozen=True)
class Heap:
    name: str
    memory: str
    usage: str
    max_allocation_size: int
    min_alignment: int


@dataclass(frozen=True)
class Counters:
    live_bytes: int
    held_bytes: int
    peak_live_bytes: int
    peak_held_bytes: int
    allocations: int
    frees: int
    hits: int
    misses: int
    spilled_bytes: int = 0  # host memory that is held in place of the device's
    peak_spilled_bytes: int = 0


@dataclass(frozen=True)
class Statistics:
    device: Counters
    host: Counters


@dataclass(frozen=True)
class SpillStatistics:
    live_bytes: int
    held_bytes: int
    peak_live_bytes: int
    peak_held_bytes: int
    allocations: int
    allocations_ahead: int
    max_bytes: int


class Chain:
    """Made from a spec such as "auto+arena". Its buffers keep it alive."""

    _handle: _core.Chain
    _front: _core.Chain  # where allocations go: a trace, while one is being recorded
    _regions: dict[str, Region]

    def __init__(self, spec: str = "auto+arena", *, device: int = 0) -> None:
        self._handle = self._front = _core.Chain.create(_encoded(spec), _device_index(device))
        self._regions = {}
        _usage.note_use()

    @classmethod
    def _over(cls, handle: _core.Chain) -> Self:
        chain = cls.__new__(cls)
        chain._handle = chain._front = handle
        chain._regions = {}
        return chain

    @property
    def spec(self) -> str:
        """With `auto` resolved."""
        return self._handle.spec

    @property
    def name(self) -> str:
        """Of the outermost plugin."""
        return self._handle.name

    @property
    def device(self) -> int:
        return self._handle.device

    @property
    def fallbacks(self) -> list[str]:
        """What the outermost plugin must do without."""
        return self._handle.fallbacks.splitlines()

    @property
    def upstream(self) -> Chain | None:
        beneath = self._handle.upstream()
        return None if beneath is None else Chain._over(beneath)

    @property
    def heaps(self) -> list[Heap]:
        return [Heap(*heap) for heap in self._handle.heaps()]

    @property
    def footprint(self) -> int:
        """The bytes of device memory that the driver holds."""
        beneath = self.upstream
        return self.statistics().device.held_bytes if beneath is None else beneath.footprint

    @property
    def budget(self) -> int:
        """That of the outermost `limit` layer."""
        return self._handle.budget()

    @budget.setter
    def budget(self, size: Size) -> None:
        self._handle.set_budget(byte_count(size, "budget"))

    def __repr__(self) -> str:
        return f"lamina.Chain({self.spec!r}, device={self.device})"

    def extend(self, layers: str) -> Chain:
        """Stacks more layers on this chain, which stays usable beside the result."""
        return Chain._over(self._handle.extend(_encoded(layers)))

    def region(self, name: str) -> Region:
        """A chain on this one whose memory can sleep. The same name gives the same region."""
        if name not in self._regions:
            self._regions.setdefault(name, Region._over(self._handle.region(os.fsencode(name))))
        return self._regions[name]

    def statistics(self, *, reset_peaks: bool = False) -> Statistics:
        """Of the outermost plugin."""
        return Statistics(*(Counters(*each) for each in self._handle.statistics(reset_peaks)))

    def spill_statistics(self, *, reset_peaks: bool = False) -> SpillStatistics:
        """Of the outermost `spill` layer."""
        return SpillStatistics(*self._handle.spill_statistics(reset_peaks))

    def is_spilled(self, address: int) -> bool:
        """Whether a device address, such as a tensor's `data_ptr()`, is in a spilled block."""
        return self._handle.is_spilled(_types.count(address, "address"))

    def report(self) -> str:
        """A line of figures for each plugin and kind of memory."""
        return self._handle.report()

    def device_memory(self) -> tuple[int, int]:
        """The device's own count of free and total bytes."""
        return self._handle.device_memory()

    def trim(self, target: Size = 0) -> None:
        """Gives idle memory back, until each layer holds at most `target`."""
        self._front.trim(byte_count(target, "target"))

    def synchronize(self) -> None:
        """Waits for the whole device."""
        self._front.synchronize()

    def create_stream(self) -> Stream:
        return self._handle.create_stream()

    def register_stream(self, handle: int) -> Stream:
        """Wraps a native stream, which must outlive the result and the buffers used on it."""
        return self._handle.register_stream(_types.count(handle, "stream"))

    def allocate(
        self,
        size: Size,
        *,
        stream: Stream | None = None,
        memory: str = DEVICE,
        usage: str = "DEFAULT",
        alignment: int = 0,
        exportable: bool = False,
    ) -> Buffer:
        """Bytes that are ready in the order of `stream`, or without one at once."""
        handle = self._front.allocate(
            byte_count(size),
            _types.count(alignment, "alignment"),
            _core.parse_flags(_core.MEMORY, memory),
            _core.parse_flags(_core.USAGE, f"{usage}|SHARING_EXPORT" if exportable else usage),
            stream,
        )
        return Buffer(self._handle, handle, {} if stream is None else {stream.handle: stream})

    def empty(
        self,
        shape: Shape,
        dtype: object = "float32",
        *,
        stream: Stream | None = None,
        memory: str = DEVICE,
        exportable: bool = False,
    ) -> Buffer:
        """An array whose elements are not set."""
        extents = _types.extents(shape)
        size = math.prod(extents) * _types.element_of(dtype).bits // 8
        whole = self.allocate(size, stream=stream, memory=memory, exportable=exportable)
        return whole.view(dtype, extents)

    def upload(self, data: Bytes, *, memory: str = DEVICE, exportable: bool = False) -> Buffer:
        """A copy of bytes that are on the host."""
        source = as_bytes(data)
        buffer = self.allocate(source.nbytes, memory=memory, exportable=exportable)
        buffer.write(source)
        return buffer

    def wrap(self, array: object, *, stream: Stream | None = None) -> Buffer:
        """A view of another library's dense array, which it keeps alive. Nothing is copied.

        An array on the GPU is ready in the order of `stream`, by default the null stream.
        """
        stream = stream or self._handle.borrow_stream(0)
        foreign = _foreign.describe(array, self._handle, stream)
        size = math.prod(foreign.shape) * _types.element_of(foreign.dtype).bits // 8
        handle = self._handle.import_pointer(
            foreign.address, size, foreign.on_host, foreign.read_only, foreign.owner
        )
        buffer = Buffer(self._handle, handle)
        if not foreign.on_host:
            buffer.use_on(stream)
        return buffer.view(foreign.dtype, foreign.shape)

    @property
    def can_share(self) -> bool:
        """Whether it can allocate device memory that is `exportable`."""
        return self._handle.can_share()

    def open(self, handle: Handle) -> Buffer:
        """The bytes that another process exported. The handle may be closed afterwards."""
        return Buffer(self._handle, self._handle.import_shared(handle.data, handle.descriptor))

    def receive(self, connection: socket.socket) -> Buffer:
        """The bytes that `Buffer.send` sent."""
        # The wait is Python's, so that Ctrl-C and the socket's timeout can end it.
        connection.recv(1, socket.MSG_PEEK)
        return Buffer(self._handle, self._handle.receive(connection.fileno()))

    def enable_peer(self, device: int) -> None:
        """Lets another device reach all the device memory that this driver has made or will."""
        self._handle.enable_peer(_device_index(device))

    @contextlib.contextmanager
    def record(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Logs what the `with` block allocates, and its frees, for `lamina replay`.

        On a default chain that includes PyTorch, CuPy and Numba. `path` is as for `trace`.
        """
        if '"' in os.fspath(path):
            raise ArgumentError("the path of a trace cannot contain a double quote")
        if self._front is not self._handle:
            raise Error("this chain is already being recorded")
        self._redirect(self._handle.extend(_encoded(f'trace:file="{os.fspath(path)}"')))
        try:
            yield
        finally:
            self._redirect(None)

    def _redirect(self, trace: _core.Chain | None) -> None:
        if _default_chains.get(self.device) is self:
            for redirect in _defaults.recorders:
                redirect(self.device, 0 if trace is None else trace.address)
        self._front = trace or self._handle


class Region(Chain):
    """From `Chain.region`. Its device memory can leave the device, and return to its addresses."""

    @property
    def asleep(self) -> bool:
        return self._handle.region_info()[0]

    def sleep(self, keep: bool = True) -> int:
        """Gives the memory back, with its contents kept on the host or dropped.

        Returns the bytes that are asleep. A second call changes nothing.
        """
        self._front.sleep(bool(keep))
        _, sleeping, resident, _ = self._handle.region_info()
        warn_of_resident_bytes(resident)
        return sleeping

    def wake(self, *, keep_copy: bool = False) -> None:
        """Brings the memory back. With `keep_copy` the host memory stays pinned for the next sleep.

        After an OutOfMemoryError the region sleeps on, and has lost nothing.
        """
        self._front.wake(bool(keep_copy))


def warn_of_resident_bytes(size: int) -> None:
    if size:
        warnings.warn(
            f"{_core.format_size(size)} of a sleeping region stay on the device, because shared "
            "and managed memory cannot sleep",
            RuntimeWarning,
            stacklevel=3,
        )


def _encoded(spec: str) -> bytes:
    if "\0" in spec:
        raise ArgumentError("a chain spec cannot contain a zero byte")
    return os.fsencode(spec)


def _device_index(device: int) -> int:
    if not 0 <= device < 2**31:
        raise ArgumentError(f"there is no device {device}; devices are numbered from 0")
    return device


_default_chains: dict[int, Chain] = {}
_defaults.users.append(lambda: bool(_default_chains))


def default_chain(device: int = 0) -> Chain:
    """The chain that LAMINA_CHAIN names, which the frameworks and `lamina_malloc` share."""
    if known := _default_chains.get(device):
        return known
    _defaults.settle()
    return _default_chains.setdefault(
        device, Chain._over(_core.Chain.default(_device_index(device)))
    )
