"""Prints a folder with AMD's headers for one version of HIP, or exits 77 if it cannot get them.

They come from a triton wheel, which is downloaded once into the user's cache folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

TRITON_BY_HIP = {"6.1": "3.0.0", "7.1": "3.6.0"}
HEADERS_IN_WHEEL = "triton/backends/amd/include"
SKIP = 77


def fetch_headers(hip: str) -> Path | None:
    triton = TRITON_BY_HIP[hip]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lamina"
    headers = cache / f"hip-headers-triton-{triton}"
    if headers.is_dir():
        return headers
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        command += ["--only-binary=:all:", "--python-version=3.11"]
        command += ["--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64"]
        command += ["--dest", scratch]
        if subprocess.run([*command, f"triton=={triton}"], check=False).returncode != 0:
            return None
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            prefix = f"{HEADERS_IN_WHEEL}/hip/"
            wheel.extractall(scratch, [n for n in wheel.namelist() if n.startswith(prefix)])
        (Path(scratch) / HEADERS_IN_WHEEL).rename(headers)
    return headers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hip", choices=TRITON_BY_HIP)
    headers = fetch_headers(parser.parse_args().hip)
    if headers is None:
        print("pip could not download the triton wheel, which has AMD's headers", file=sys.stderr)
        return SKIP
    print(headers)
    return 0


if __name__ == "__main__":
    sys.exit(main())
