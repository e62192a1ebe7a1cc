"""What Lamina does about the libraries and settings around PyTorch."""

import re
import textwrap
from signal import SIGABRT

import pytest

# As much of PyTorch as `install` touches, with `lamina.torch` spared from loading the allocator.
STAND_IN = """
    import ctypes, unittest.mock
    from types import SimpleNamespace as Names
    from lamina.torch import _build
    __version__ = "2.11.0"
    version = Names(hip=None, cuda="13.0", git_version="")
    at_start = []
    cuda = Names(is_initialized=lambda: False, device_count=lambda: 2, _lazy_call=at_start.append)
    _build.build = lambda target: "unused"
    ctypes.CDLL = unittest.mock.Mock()
    """
DEFAULT = "cuda+limit+arena:overlap=true"


@pytest.fixture
def start(python, tmp_path):
    """Returns the chain and NCCL's setting once PyTorch has started the GPU, and what was said."""
    (tmp_path / "torch.py").write_text(textwrap.dedent(STAND_IN))
    for module in ("vllm", "nixl", "torch_memory_saver"):
        (tmp_path / f"{module}.py").touch()

    def run(imports="os", **environment):
        script = f"""
            import os, torch, {imports}
            torch.at_start.pop()()
            print(os.environ["LAMINA_CHAIN"], os.environ.get("NCCL_GRAPH_REGISTER"))
            """
        result = python("-m", "lamina", "run", "script.py", script=script, **environment)
        return *result.stdout.split(), result.stderr

    return run


def test_nccl_is_kept_from_registering_a_graphs_pages(start):
    chain, setting, said = start()
    assert (chain, setting, said.count("\n")) == (DEFAULT, "0", 1)
    assert "NCCL_GRAPH_REGISTER=0" in said
    assert start(RANK="1") == (DEFAULT, "0", "")
    assert start(NCCL_GRAPH_REGISTER="1") == (DEFAULT, "1", "")
    assert start(LAMINA_CHAIN="cuda+arena:mode=slabs")[1:] == ("None", "")


@pytest.mark.parametrize("module", ["vllm", "nixl"])
def test_a_neighbour_that_needs_slabs_gets_them_unless_the_user_chose(start, module):
    chain, _, said = start(module)
    assert (chain, said.count("\n")) == (f"{DEFAULT},mode=slabs", 1)
    assert "using slabs" in said
    assert start(module, LAMINA_CHAIN=DEFAULT)[0] == DEFAULT
    # As a launcher passes the default on.
    assert start(module, LAMINA_CHAIN=DEFAULT, LAMINA_UNCHOSEN_CHAIN=DEFAULT)[0] == chain


@pytest.mark.parametrize(
    ("start_up", "launcher"),
    [
        ("pass", ["-m", "lamina", "run"]),
        ("import torch", ["-m", "lamina", "run"]),
        ("import torch, lamina.torch; lamina.torch.install()", []),
    ],
)
def test_the_memory_saver_is_replaced(start, python, start_up, launcher):
    script = f"""
        {start_up}
        from torch_memory_saver import configure_subprocess, torch_memory_saver as saver
        import torch, lamina.torch
        native = lamina.torch._native.library
        for call in (native.lamina_torch_enter_region, native.lamina_torch_wake):
            call.return_value = 0
        def sleep(name, keep, sleeping, resident):
            print(name.decode(), keep.value)
            sleeping._obj.value += name != b"empty"
            return 0
        native.lamina_torch_sleep = sleep
        saver.hook_mode = "torch"
        with configure_subprocess(), saver.region("weights", enable_cpu_backup=True):
            with saver.disable(), saver.region(tag="cache"), saver.region("empty"):
                pass
        print([call.args[0].decode() for call in native.lamina_torch_enter_region.mock_calls])
        for tag in ("weights", "empty", "unknown", None):
            saver.pause(tag)
        """
    result = python(*launcher, "script.py", script=script)
    weights = "weights (with backup)"
    entered, *slept = result.stdout.splitlines()
    assert entered == str([weights, "", "cache", "empty", "cache", "", weights, ""])
    kept, dropped = [f"{weights} True"], ["cache False", "empty False"]
    assert slept == [*kept, "empty False", *kept, *dropped]
    assert re.findall(r"pause\((.*?)\) freed nothing", result.stderr) == ["'empty'", "'unknown'"]


def test_a_memory_saver_from_before_the_install_is_warned_of(start, python):
    script = "import torch_memory_saver, torch, lamina.torch; lamina.torch.install()"
    assert "pause() will free nothing" in python(script=script).stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("lamina.torch.region('')", "cannot name a region"),
        ("lamina.torch.sleep()", "not PyTorch's allocator"),
        ("lamina.torch.install(); lamina.torch.wake('typo')", "no region 'typo'"),
    ],
)
def test_a_wrong_use_of_regions_says_why(start, python, call, message):
    assert message in python(script=f"import torch, lamina.torch; {call}", status=1).stderr


@pytest.mark.parametrize("variable", ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"])
def test_another_backend_is_refused_by_name(start, python, variable):
    setting = {variable: "max_split_size_mb:64, backend:cudaMallocAsync"}
    result = python("-m", "lamina", "run", "script.py", script="import torch", status=1, **setting)
    assert f"{variable} asks for backend:cudaMallocAsync" in result.stderr
    assert start(**{variable: "backend:native"})[0] == DEFAULT


def test_a_pytorch_that_is_too_old_runs_without_lamina(python, tmp_path):
    (tmp_path / "torch.py").write_text(
        "__version__ = '2.8.0'\nclass version: hip = None; cuda = git_version = '12'\n"
        "class cuda: is_initialized = bool"
    )
    said = python("-m", "lamina", "run", "script.py", script="import torch").stderr
    assert "nothing used Lamina: Lamina needs PyTorch 2.10 or later" in said


@pytest.mark.parametrize(
    "getter, status", [("chain_open_to_peers", 0), ("default_chain", -SIGABRT)]
)
def test_a_device_reaches_the_pages_of_a_peer_that_it_is_open_to(simulator, python, getter, status):
    script = f"""
        import ctypes, os
        from lamina._peers import chain_open_to_peers, default_chain
        buffer = {getter}(0).allocate(4096)
        {getter}(1)
        hip = ctypes.CDLL(os.environ["LAMINA_HIP_LIBRARY"])
        hip.hipSetDevice(1)
        hip.hipMemsetD8Async(ctypes.c_void_p(buffer.device_address), 7, ctypes.c_size_t(4096), None)
        hip.hipDeviceSynchronize()
        assert buffer.read() == bytes([7]) * 4096
        """
    python(script=script, status=status, LAMINA_CHAIN="hip+arena:mode=pages")
