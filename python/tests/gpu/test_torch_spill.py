"""Tensors in host memory. Each test has a process of its own, for a chain that spills."""

import re
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parents[3] / "samples/pytorch_spill/train.py"
SPILLING = {"LAMINA_FRAMEWORKS": "torch", "LAMINA_CHAIN": "auto+limit+arena+spill"}

TENSORS = """
    import lamina, pytest, time, torch
    MIB = 1 << 20
    torch.cuda.set_per_process_memory_fraction(256 * MIB / torch.cuda.mem_get_info()[1])
    chain = lamina.default_chain()
    near = torch.ones(40 * MIB, device="cuda")
    far = torch.ones(40 * MIB, device="cuda")
    assert not chain.is_spilled(near.data_ptr()) and chain.is_spilled(far[5:].data_ptr())
    assert torch.cuda.memory_allocated() == 320 * MIB
    assert torch.cuda.memory_reserved() <= 256 * MIB
    assert sum(each["allocated_size"] for each in torch.cuda.memory_snapshot()) == 320 * MIB

    # Kernels, atomics, fills and copies, in the order of their stream.
    far.add_(near).index_add_(0, torch.zeros(1000, dtype=torch.long, device="cuda"), near[:1000])
    near.copy_(far)
    far.zero_()
    far[1:3].copy_(torch.tensor([5.0, 6.0]))
    assert (near[:2].tolist(), far[:4].tolist()) == ([1002, 2], [0, 5, 6, 0])

    with pytest.raises(torch.OutOfMemoryError, match="160 MiB is spilled"):
        torch.empty(2048 * MIB, dtype=torch.uint8, device="cuda")
    with pytest.raises(torch.OutOfMemoryError), torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        torch.empty(40 * MIB, device="cuda")
    del near, far
    assert chain.spill_statistics().live_bytes == 0
    # The host memory goes back in the first call that finds the device idle.
    deadline = time.monotonic() + 5
    while chain.spill_statistics().held_bytes != 0:
        assert time.monotonic() < deadline
        torch.cuda.synchronize()
        torch.empty(1, device="cuda")
    assert not chain.is_spilled(torch.empty(40 * MIB, device="cuda").data_ptr())
"""


@pytest.mark.parametrize("layers", ["limit+arena:overlap=true", "arena"])
def test_a_spilled_tensor_works_as_any_other(python, layers):
    chain = f"auto+{layers}+spill:max=1gib"
    result = python(script=TENSORS, LAMINA_FRAMEWORKS="torch", LAMINA_CHAIN=chain)
    assert result.stderr.count("spill to host memory") == 1


@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
def test_pytorch_cannot_finish_the_sample(python, settings):
    result = python(SAMPLE, status=1, LAMINA_FRAMEWORKS="", PYTORCH_ALLOC_CONF=settings)
    assert "OutOfMemoryError" in result.stderr


def test_the_sample_has_the_losses_of_a_run_with_room(python):
    spilled = python(SAMPLE, **SPILLING)
    roomy = python(SAMPLE, 8000, LAMINA_FRAMEWORKS="")
    assert "spill to host memory" in spilled.stderr
    losses = [re.findall(r"loss (\S+)", run.stdout) for run in (spilled, roomy)]
    assert len(losses[0]) == 6
    assert losses[0] == losses[1]
