import importlib.util
from pathlib import Path

import pytest


@pytest.mark.skipif(importlib.util.find_spec("jax") is None, reason="JAX is not installed")
def test_jax_and_pytorch_share_one_budget(python):
    script = Path(__file__).with_name("one_budget.py")
    flags = ["--intercept", "--chain", "cuda+limit:2gib+arena"]
    # XLA would tune a reduction on a copy of its input, for which the budget has no room.
    result = python("-m", "lamina", "run", *flags, script, XLA_FLAGS="--xla_gpu_autotune_level=0")
    assert result.stdout == "lamina True\n"
