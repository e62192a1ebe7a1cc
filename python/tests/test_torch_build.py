"""Compiling the allocator for PyTorch, as the package does at first use.

LAMINA_TEST_TORCHES lists folders named torch-VERSION, each with a wheel's `torch` folder in it.
"""

import importlib
import os
import re
import runpy
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lamina
from lamina.torch import _build

TESTS = Path(__file__).parent
TARGETS = [
    _build.Target(Path(folder) / "torch", folder.rpartition("-")[2], "cuda")
    for folder in os.environ.get("LAMINA_TEST_TORCHES", "").split()
]
needs_headers = pytest.mark.skipif(not TARGETS, reason="LAMINA_TEST_TORCHES is not set")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "lamina"


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Sets CXX to a shell script."""

    def install(script):
        (tmp_path / "c++").write_text(f"#!/bin/bash\ncat >/dev/null\n{script}\n")
        (tmp_path / "c++").chmod(0o755)
        monkeypatch.setenv("CXX", str(tmp_path / "c++"))

    return install


def some_torch(version="2.11.0+cu130"):
    return _build.Target(Path("/nowhere/torch"), version, "cuda")


def test_many_ranks_compile_once_for_each_version(compiler, cache, capsys):
    compiler(f'echo >>{cache}/runs; echo half >"${{@: -1}}"; sleep 0.3; echo whole >"${{@: -1}}"')
    with ThreadPoolExecutor(8) as ranks:
        seen = set(ranks.map(lambda _: _build.build(some_torch()).read_text(), range(8)))
    assert (seen, (cache / "runs").read_text()) == ({"whole\n"}, "\n")
    assert capsys.readouterr().err.count("compiling the allocator for PyTorch 2.11") == 1
    assert _build.build(some_torch("2.12.0")) != _build.build(some_torch())


def test_a_library_built_ahead_needs_neither_compiler_nor_cache(compiler, tmp_path, monkeypatch):
    monkeypatch.setattr(_build, "PREBUILT", tmp_path / "prebuilt")
    compiler('echo whole >"${@: -1}"')
    built = _build.build_ahead(some_torch())
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert (_build.build(some_torch()), built.read_text()) == (built, "whole\n")


def test_the_build_command_says_what_it_lacks(python, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.11.0'\nclass version: hip = cuda = None")
    assert python("-m", "lamina", "build", status=1).stderr.startswith("lamina: PyTorch 2.11.0 has")


def test_failures_name_the_remedy(compiler, cache, monkeypatch):
    with pytest.raises(lamina.BuildError, match=r"2\.10 or later"):
        _build.build(some_torch("2.9.1"))
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(lamina.BuildError, match=r"no-such-compiler.*Install g\+\+"):
        _build.build(some_torch())
    compiler('echo half >"${@: -1}"; echo "no cuda.h" >&2; exit 1')
    with pytest.raises(lamina.BuildError, match=r"(?s)CUDA_HOME.*no cuda\.h"):
        _build.build(some_torch())
    assert not list(cache.glob("*.so"))
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    with pytest.raises(lamina.BuildError, match="XDG_CACHE_HOME"):
        _build.build(some_torch())


@pytest.mark.headers
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.version)
def test_it_compiles_and_links(target):
    symbols = subprocess.check_output(["nm", "-DC", _build.build(target)], text=True)
    assert "T lamina_torch_install" in symbols
    wanted = set(re.findall(r" U (.*c10::.*)", symbols))
    libraries = list((target.folder / "lib").glob("libc10*.so"))
    offered = subprocess.check_output(["nm", "-DC", "--defined-only", *libraries], text=True)
    assert wanted and not {symbol for symbol in wanted if f" {symbol}\n" not in offered}


@pytest.fixture(scope="session")
def amd_headers():
    script = runpy.run_path(TESTS.parents[1] / "cts/support/fetch_amd_headers.py")
    return script["fetch_headers"]("7.1") or pytest.skip("AMD's headers cannot be downloaded")


@pytest.mark.headers
@needs_headers
def test_it_compiles_for_rocm(amd_headers, tmp_path, monkeypatch):
    """PyPI has no ROCm build, so the headers are converted as PyTorch's own build does it."""
    cuda = TARGETS[0]
    monkeypatch.syspath_prepend(cuda.folder / "utils")
    hipify = importlib.import_module("hipify.hipify_python")
    include = tmp_path / "include"
    for part in ("c10", "torch/headeronly"):
        shutil.copytree(cuda.folder / "include" / part, include / part)
    for header in (include / "c10/cuda").rglob("*.h"):
        text = hipify.RE_PYTORCH_PREPROCESSOR.sub(
            lambda name: hipify.PYTORCH_MAP[name[0]], header.read_text()
        )
        name = str(header.relative_to(include)).replace("cuda", "hip").replace("CUDA", "HIP")
        (include / name).parent.mkdir(exist_ok=True)
        (include / name).write_text(text)
    shutil.rmtree(include / "c10/cuda")
    sources = sorted(_build.SOURCES.glob("*.cpp"))
    rocm = _build.Target(tmp_path, cuda.version, "hip")
    _build.compile_together(rocm, sources, ["-fsyntax-only", "-isystem", str(amd_headers)])


@pytest.mark.headers
@pytest.mark.skipif(not shutil.which("clang-tidy-22"), reason="clang-tidy-22 is not installed")
def test_clang_tidy_finds_nothing_in_the_bindings(tmp_path):
    """The main build lacks nanobind's headers, so it cannot lint these."""
    package = TESTS.parent
    unit = tmp_path / "unit.cpp"
    sources = sorted((package / "native").glob("*.cpp"))
    unit.write_text("".join(f'#include "{source}"\n' for source in sources))
    flags = ["-std=c++20", f"-I{lamina.INCLUDE}", "-isystem", os.environ["LAMINA_TEST_NANOBIND"]]
    flags += ["-isystem", sysconfig.get_path("include")]
    command = ["clang-tidy-22", "--quiet", f"--config-file={package.parent}/.clang-tidy", unit]
    subprocess.run([*command, "--", *flags], check=True)
