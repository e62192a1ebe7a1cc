"""Compiles the allocator against the PyTorch that is installed, once for each version."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lamina._errors import BuildError, UnsupportedError
from lamina._paths import INCLUDE, PACKAGE

SOURCES = PACKAGE / "torch" / "native"
PREBUILT = PACKAGE / "torch" / "prebuilt"
OLDEST = {"cuda": (2, 10), "hip": (2, 11)}


class TooOldError(BuildError, UnsupportedError):
    """No compiler would help, so `lamina run` goes on without Lamina."""


@dataclass(frozen=True)
class Target:
    """One installation of PyTorch."""

    folder: Path
    version: str
    vendor: str  # "cuda" or "hip"
    revision: str = ""

    @property
    def release(self) -> tuple[int, int]:
        major, minor = self.version.split(".")[:2]
        return int(major), int(minor)


def installed_target() -> Target:
    # Not at the top: in a child process, importing PyTorch is what leads here.
    import torch

    if not torch.version.hip and not torch.version.cuda:
        raise UnsupportedError(
            f"PyTorch {torch.__version__} has no GPU support; install a CUDA or ROCm build"
        )
    vendor = "hip" if torch.version.hip else "cuda"
    folder = Path(torch.__file__).parent
    return Target(folder, str(torch.__version__), vendor, torch.version.git_version)


def find_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not command or shutil.which(command[0]) is None:
        raise BuildError(
            "Lamina must compile its allocator for this PyTorch, but there is no compiler named "
            f"{shlex.join(command)!r}. Install g++ 12 or later, name a C++20 compiler in CXX, or "
            "run `python -m lamina build` on a machine that has one."
        )
    return command


def vendor_include_folders(target: Target) -> list[Path]:
    """Those that pip installed with PyTorch come first. Triton's supply what NVIDIA's lack."""
    sites = [target.folder.parent, Path(sysconfig.get_path("platlib"))]
    if target.vendor == "hip":
        patterns = ["_rocm_sdk_core/include", "triton/backends/amd/include"]
        toolkit = os.environ.get("ROCM_PATH", "/opt/rocm")
    else:
        patterns = [
            "nvidia/cu[0-9]*/include",
            "nvidia/cuda_runtime/include",
            "triton/backends/nvidia/include",
        ]
        toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    found = [folder for pattern in patterns for site in sites for folder in site.glob(pattern)]
    return [*found, Path(toolkit) / "include"]


def compiler_flags(target: Target) -> list[str]:
    major, minor = target.release
    flags = ["-std=c++20", "-fPIC", "-pthread", "-fvisibility=hidden", "-DLAMINA_DLOPEN"]
    flags += [f"-DLAMINA_TORCH_VERSION={major * 100 + minor}", f"-I{INCLUDE}", f"-I{SOURCES}"]
    if target.vendor == "hip":
        flags += ["-DUSE_ROCM", "-D__HIP_PLATFORM_AMD__"]
    for folder in [target.folder / "include", *vendor_include_folders(target)]:
        flags += ["-isystem", str(folder)]
    return flags


def compile_together(target: Target, sources: Sequence[Path], arguments: Sequence[str]) -> None:
    """Compiles the sources as one unit, since PyTorch's headers take most of the time."""
    command = [*find_compiler(), *compiler_flags(target), "-x", "c++", "-", *arguments]
    result = subprocess.run(
        command,
        input="".join(f'#include "{source}"\n' for source in sources),
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        raise BuildError(
            f"Lamina's allocator does not compile against PyTorch {target.version}. It needs a "
            "C++20 compiler (CXX), and the headers of CUDA (pip's triton, or CUDA_HOME) or of ROCm "
            f"(ROCM_PATH).\n$ {shlex.join(command)}\n{result.stderr[:4000]}"
        )


def library_path(target: Target) -> Path:
    digest = hashlib.sha256(repr((target.vendor, target.revision, os.uname().machine)).encode())
    for file in sorted([*SOURCES.glob("*.?pp"), *INCLUDE.glob("lamina/*.h*")]):
        digest.update(file.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "lamina" / f"torch-{target.version}-{digest.hexdigest()[:16]}.so"


def build(target: Target) -> Path:
    """Returns the library. Of several processes, one compiles it and the others wait."""
    oldest = OLDEST[target.vendor]
    if target.release < oldest:
        raise TooOldError(
            f"Lamina needs PyTorch {oldest[0]}.{oldest[1]} or later, and this is {target.version}."
        )
    library = library_path(target)
    for existing in (PREBUILT / library.name, library):
        if existing.exists():
            return existing
    find_compiler()
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                _compile(target, library)
    except OSError as error:
        raise BuildError(
            f"Lamina cannot keep its allocator in {library.parent} ({error.strerror}). "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from error
    return library


def build_ahead(target: Target) -> Path:
    """Keeps the library in the package, where every user finds it, or else in the cache."""
    library = build(target)
    if library.parent == PREBUILT or not os.access(PREBUILT.parent, os.W_OK):
        return library
    PREBUILT.mkdir(exist_ok=True)
    partial = Path(shutil.copy(library, PREBUILT / f"{library.stem}.{os.getpid()}.partial"))
    return partial.replace(PREBUILT / library.name)


def _compile(target: Target, library: Path) -> None:
    print(
        f"lamina: compiling the allocator for PyTorch {target.version}, once (about 15 s)",
        file=sys.stderr,
        flush=True,
    )
    # A shared file system may not pass locks between machines.
    partial = library.with_suffix(f".{os.uname().nodename}.partial")
    link = [f"-L{target.folder / 'lib'}", "-lc10", f"-lc10_{target.vendor}"]
    sources = sorted(SOURCES.glob("*.cpp"))
    compile_together(target, sources, ["-O2", "-DNDEBUG", "-shared", *link, "-o", str(partial)])
    partial.replace(library)
