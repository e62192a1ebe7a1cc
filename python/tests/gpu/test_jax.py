import importlib.util
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu


@pytest.mark.skipif(importlib.util.find_spec("jax") is None, reason="JAX is not installed")
def test_jax_and_pytorch_share_one_budget(python):
    script = Path(__file__).with_name("one_budget.py")
    flags = ["--intercept", "--chain", "cuda+limit:2gib+arena"]
    assert python("-m", "lamina", "run", *flags, script).stdout == "lamina True\n"
