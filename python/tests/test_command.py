"""`python -m lamina`, and how Lamina reaches programs that do not import it."""

import os
import re

import pytest

import lamina
import lamina.torch

# As much of CuPy as its adapter touches.
STAND_IN = """
from types import SimpleNamespace as Names
class OutOfMemoryError(MemoryError):
    def __init__(self, size, total): pass
class CUDARuntimeError(RuntimeError):
    pass
def is_capturing():
    raise RuntimeError("not on HIP")
hooks = {}
device = stream = 0
cuda = Names(
    runtime=Names(is_hip=True, getDevice=lambda: device, CUDARuntimeError=CUDARuntimeError),
    memory=Names(OutOfMemoryError=OutOfMemoryError),
    get_current_stream=lambda: Names(ptr=stream, is_capturing=is_capturing),
    PinnedMemoryPointer=lambda memory, offset: memory,
    UnownedMemory=lambda address, size, owner, device: owner,
    MemoryPointer=lambda memory, offset: memory,
    set_allocator=lambda hook: hooks.update(device=hook),
    set_pinned_memory_allocator=lambda hook: hooks.update(pinned=hook),
)
"""


@pytest.fixture
def cupy_stand_in(tmp_path, simulator):
    (tmp_path / "cupy.py").write_text(STAND_IN)


@pytest.mark.parametrize("program", [["script.py"], ["-m", "script"]])
def test_run_leaves_the_program_its_arguments_and_status(python, program):
    script = (
        "import os, sys; print(__name__, sys.argv[1:], os.environ['LAMINA_CHAIN']); sys.exit(3)"
    )
    arguments = ["--chain", "x", "-m", "--help", "--", "y"]
    result = python(
        "-m", "lamina", "run", "--chain", "host", *program, *arguments, script=script, status=3
    )
    assert result.stdout == f"__main__ {arguments} host\n"


@pytest.mark.parametrize("arguments", [[], ["-m"], ["--chain", "", "script.py"]])
def test_run_refuses_a_bad_call(python, arguments):
    assert "usage" in python("-m", "lamina", "run", *arguments, status=2).stderr


def test_the_users_own_start_up_module_still_runs(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mine = True")
    script = "import lamina, sitecustomize; assert sitecustomize.mine; lamina.Chain('host')"
    result = python("-m", "lamina", "run", "script.py", script=script, PYTHONPATH=str(tmp_path))
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("pass", "the program imported none of torch"),
        ("import cupy", "cupy was imported, but allocated nothing"),
        ("import cupy; cupy.hooks['device'](8)", None),
        ("import os, sys; os.system(sys.executable + ' child.py')", None),
        ("import os; os.closerange(3, 99); mine = [open('mine', 'w') for _ in range(9)]", None),
    ],
)
def test_run_says_if_nothing_used_lamina(python, tmp_path, cupy_stand_in, script, why):
    (tmp_path / "child.py").write_text("import cupy, os; cupy.hooks['device'](8); os._exit(0)")
    said = python("-m", "lamina", "run", "script.py", script=script).stderr
    assert said.startswith(f"lamina: nothing used Lamina: {why}") if why else said == ""


def test_cupy_gets_a_grace_period_or_a_warning(python, cupy_stand_in):
    script = "import cupy; cupy.hooks['device'](8)"
    for chain, warns in (("auto+arena+limit", False), ("auto+arena+caching", True)):
        said = python("-m", "lamina", "run", "--chain", chain, "script.py", script=script).stderr
        assert ("has no grace period" in said) == warns


def test_cupys_devices_reach_each_others_pages(python, cupy_stand_in):
    # The simulator aborts on a fill from a device that has no access.
    script = """
        import ctypes, cupy, os
        hip = ctypes.CDLL(os.environ["LAMINA_HIP_LIBRARY"])
        blocks = [cupy.hooks["device"](8) for cupy.device in (0, 1)]
        for device, block in zip((1, 0), blocks):
            assert block.address % 512 == hip.hipSetDevice(device) == 0
            target = ctypes.c_void_p(block.address)
            assert hip.hipMemsetD8Async(target, 1, ctypes.c_size_t(8), None) == 0
            assert hip.hipDeviceSynchronize() == 0
        """
    python("-m", "lamina", "run", "--chain", "hip+arena:mode=pages", "script.py", script=script)


def test_each_rank_uses_its_own_device_and_trace(python, tmp_path, cupy_stand_in):
    python(
        *("-m", "lamina", "run", "--chain", "auto+arena+trace:%p.dev%d.csv", "script.py"),
        script="""
        import subprocess, sys
        if len(sys.argv) == 1:
            ranks = [subprocess.Popen([sys.executable, __file__, rank]) for rank in "01"]
            sys.exit(max(rank.wait() for rank in ranks))
        import cupy
        cupy.device = int(sys.argv[1])
        assert cupy.hooks["device"](1000 + cupy.device).address != 0
        """,
    )
    for device in range(2):
        [trace] = tmp_path.glob(f"*.dev{device}.csv")
        assert re.findall(r"(allocate|free),\w+,(\d+)", trace.read_text()) == [
            (action, str(1000 + device)) for action in ("allocate", "free")
        ]


def test_install_reaches_children_and_fixes_the_chain_once_used(python, cupy_stand_in):
    python(
        script="""
        import cupy, subprocess, sys, lamina, lamina.cupy
        lamina.cupy.install("auto+caching")
        lamina.cupy.install("auto+limit:1mib")
        child = "import cupy, lamina; assert cupy.hooks; print(lamina.default_chain().spec)"
        assert subprocess.check_output([sys.executable, "-c", child]) == b"hip+limit:1mib\\n"
        try:
            cupy.hooks["device"](1 << 21)
            sys.exit("no error")
        except cupy.OutOfMemoryError as error:
            assert "budget" in str(error)
        lamina.cupy.install()
        try:
            lamina.cupy.install("auto+arena")
            sys.exit("no error")
        except lamina.Error as error:
            assert "already in use" in str(error)
        """
    )


def test_cupy_for_rocm_allocates_on_any_stream(python, cupy_stand_in):
    python(
        script="""
        import cupy, lamina, lamina.cupy
        lamina.cupy.install()
        stream = lamina.default_chain().create_stream()
        cupy.stream = stream.handle
        assert cupy.hooks["device"](8).address != 0
        """
    )


def test_cupy_runs_out_as_on_its_own_pools(python, cupy_stand_in):
    python(
        script="""
        import cupy, gc, lamina.cupy, pytest
        lamina.cupy.install("auto+limit:1mib")
        gc.disable()
        for _ in range(2):
            cycle = [cupy.hooks["device"](1 << 20)]
            cycle.append(cycle)
            del cycle
        assert cupy.hooks["pinned"](8).ptr != 0
        with pytest.raises(cupy.CUDARuntimeError, match="^2$"):
            cupy.hooks["pinned"](1 << 50)
        """
    )


def test_only_numbas_first_context_makes_the_chain_nvidias(python, tmp_path):
    (tmp_path / "numba").mkdir()
    (tmp_path / "numba/cuda.py").write_text(
        "HostOnlyCUDAMemoryManager = object\nmanagers = []\nset_memory_manager = managers.append"
    )
    python(
        *("-m", "lamina", "run", "--chain", "auto+arena", "script.py"),
        script="""
        import os
        from numba import cuda
        assert os.environ["LAMINA_CHAIN"] == "auto+arena"
        cuda.managers[0]().initialize()
        assert os.environ["LAMINA_CHAIN"] == "cuda+arena"
        """,
    )


def test_a_pytorch_without_a_gpu_still_imports(python, tmp_path):
    (tmp_path / "torch.py").write_text(
        "__version__ = '2.11.0+cpu'\nclass version: hip = cuda = None"
    )
    result = python("-m", "lamina", "run", "script.py", script="import torch")
    assert "no GPU support" in result.stderr
    script = "import lamina.torch; lamina.torch.install()"
    assert "lamina.UnsupportedError" in python(script=script, status=1).stderr


@pytest.mark.parametrize("prefix", ["TORCH_", ""])
def test_nccl_is_kept_from_registering_pages(monkeypatch, prefix):
    variable = prefix + "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
    monkeypatch.setenv(variable, "1")
    with pytest.warns(match=f"^{variable} is ignored"):
        lamina.torch._keep_nccl_from_registering_pages()
    assert variable not in os.environ
