"""Lamina, a GPU memory runtime. The modules `torch`, `cupy`, `numba` and `rmm` each install it."""

from lamina import _core
from lamina._buffer import Buffer
from lamina._chain import (
    DEVICE,
    MANAGED,
    PINNED,
    Chain,
    Counters,
    Heap,
    Region,
    SpillStatistics,
    Statistics,
    default_chain,
)
from lamina._core import Stream, format_size, parse_size
from lamina._errors import (
    ArgumentError,
    BuildError,
    Error,
    MisuseError,
    OutOfMemoryError,
    UnsupportedError,
)
from lamina._findings import check
from lamina._paths import INCLUDE, LIBRARY
from lamina._sharing import Handle

__version__ = _core.version()
__all__ = [
    "DEVICE",
    "INCLUDE",
    "LIBRARY",
    "MANAGED",
    "PINNED",
    "ArgumentError",
    "Buffer",
    "BuildError",
    "Chain",
    "Counters",
    "Error",
    "Handle",
    "Heap",
    "MisuseError",
    "OutOfMemoryError",
    "Region",
    "SpillStatistics",
    "Statistics",
    "Stream",
    "UnsupportedError",
    "check",
    "default_chain",
    "format_size",
    "parse_size",
]
