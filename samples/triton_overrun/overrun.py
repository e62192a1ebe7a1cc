"""A Triton kernel that lacks a mask on its store: `lamina run --fail-on-findings overrun.py`."""

import torch
import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def double(source: torch.Tensor, target: torch.Tensor, count: int, block: tl.constexpr) -> None:
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + offsets, 2 * tl.load(source + offsets, mask=offsets < count))


def doubled(values: torch.Tensor) -> torch.Tensor:
    result = torch.empty_like(values)
    double[(triton.cdiv(len(values), 128),)](values, result, len(values), 128)
    return result


print(doubled(torch.ones(1000, device="cuda")).sum().item())
