"""JAX and PyTorch take turns with most of one budget. Run it with a limit of 2 GiB."""

import time

import jax
import pytest
import torch

import lamina

COUNT = 300 << 20  # of four bytes each, so two such arrays do not fit


def live_bytes():
    return lamina.default_chain().statistics().device.live_bytes


array = jax.numpy.ones(COUNT, "int32").block_until_ready()
assert live_bytes() >= 4 * COUNT
with pytest.raises(torch.OutOfMemoryError):
    torch.ones(COUNT, dtype=torch.int32, device="cuda")
assert int(array.sum()) == COUNT
array.delete()
# XLA frees on a thread of its own, once it has seen the last kernel end.
deadline = time.monotonic() + 10
while live_bytes() >= 4 * COUNT:
    assert time.monotonic() < deadline, "JAX has not freed its array"
    time.sleep(0.01)

tensor = torch.full((COUNT,), 2, dtype=torch.int32, device="cuda")
with pytest.raises(Exception, match="RESOURCE_EXHAUSTED"):
    jax.numpy.ones(COUNT, "int32").block_until_ready()
assert tensor.min().item() == tensor.max().item() == 2
del tensor

assert int(jax.numpy.ones(COUNT, "int32").sum()) == COUNT
print(torch.cuda.get_allocator_backend(), lamina.default_chain().footprint <= 2 << 30)
