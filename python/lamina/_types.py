"""Sizes and element types, as callers write them and as the library wants them."""

import operator
from collections.abc import Iterable
from typing import NamedTuple, SupportsIndex

from lamina import _core
from lamina._errors import ArgumentError

Size = SupportsIndex | str
Shape = SupportsIndex | Iterable[SupportsIndex]

# Values of DLPack's DLDeviceType.
CPU, CUDA, CUDA_HOST, ROCM, ROCM_HOST, CUDA_MANAGED = 1, 2, 3, 10, 11, 13


class Element(NamedTuple):
    code: int  # DLPack's
    bits: int
    letter: str | None  # NumPy's, if it has the type

    @property
    def typestr(self) -> str | None:
        return self.letter and f"{'|' if self.bits == 8 else '<'}{self.letter}{self.bits // 8}"


ELEMENTS = {
    **{f"int{bits}": Element(0, bits, "i") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": Element(1, bits, "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": Element(2, bits, "f") for bits in (16, 32, 64)},
    **{f"complex{bits}": Element(5, bits, "c") for bits in (64, 128)},
    "bfloat16": Element(4, 16, None),
    "bool": Element(6, 8, "b"),
    "float8_e4m3fn": Element(10, 8, None),
    "float8_e4m3fnuz": Element(11, 8, None),
    "float8_e5m2": Element(12, 8, None),
    "float8_e5m2fnuz": Element(13, 8, None),
}
NAME_OF_CODE = {(element.code, element.bits): name for name, element in ELEMENTS.items()}


def element_of(dtype: object) -> Element:
    """Takes a name, an array interface's typestr, or a dtype of NumPy, PyTorch, CuPy or JAX."""
    written = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    for name, element in ELEMENTS.items():
        if written in (name, element.typestr):
            return element
    raise ArgumentError(f"{written!r} is no element type; write one of {', '.join(ELEMENTS)}")


def count(value: SupportsIndex, what: str) -> int:
    number = operator.index(value)
    if not 0 <= number < 2**63:
        raise ArgumentError(f"the {what} {number} is out of range; pass 0 to 2**63 - 1")
    return number


def byte_count(size: Size, what: str = "size") -> int:
    return count(_core.parse_size(size) if isinstance(size, str) else size, what)


def extents(shape: Shape) -> list[int]:
    return [count(each, "extent") for each in (shape if isinstance(shape, Iterable) else [shape])]
