"""scikit-build-core's backend, which also asks pip for the libraries that this machine lacks.

They are for the `lamina` command, and the wheel carries what it needs of them. With
LAMINA_LIBRARIES_FROM_PYPI=1 it asks for them all.
"""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (  # noqa: F401
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)


def _ask_compiler(*arguments: str, source: str = "") -> str | None:
    """None if it fails."""
    command = [*shlex.split(os.environ.get("CXX") or "c++"), *arguments]
    try:
        return subprocess.check_output(command, input=source, stderr=subprocess.DEVNULL, text=True)
    except (OSError, subprocess.CalledProcessError):
        return None


def _has_header(name: str) -> bool:
    return _ask_compiler("-xc++", "-M", "-", source=f"#include <{name}>") is not None


def _missing_libraries() -> list[str]:
    static_zlib = (_ask_compiler("-print-file-name=libz.a") or "").strip()
    charts = "share/javascript/dygraphs/dygraph.min.js"
    is_installed = {
        "cmeel-fmt==12.2.0": _has_header("fmt/format.h"),
        "cmeel-zlib==1.3.2": _has_header("zlib.h") and os.path.isabs(static_zlib),
        "nlohmann-json==3.12.0": _has_header("nlohmann/json.hpp"),
        "dygraphs==0.0.14": any(Path(prefix, charts).exists() for prefix in ("/usr", "/usr/local")),
    }
    wants_all = os.environ.get("LAMINA_LIBRARIES_FROM_PYPI") == "1"
    return [package for package, found in is_installed.items() if wants_all or not found]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *_missing_libraries()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_editable(config_settings), *_missing_libraries()]
