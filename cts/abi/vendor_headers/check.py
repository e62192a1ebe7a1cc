"""Compares the HIP declarations of the driver and of the simulator with AMD's own headers."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
SIMULATOR_HEADER = ROOT / "cts/fakes/hip/include/lamina_sim/hip.hpp"
FETCH = ROOT / "cts/support/fetch_amd_headers.py"


def comparisons(header: str) -> Iterator[str]:
    """Yields an assertion for each constant, enumerator, field and function of the simulator."""
    code = re.sub(r"//.*|^#.*", "", header, flags=re.MULTILINE)
    constants = re.findall(r"constexpr \w+ (hip\w+) =", code)
    for body in re.findall(r"enum hip\w+[^{]*{([^}]*)}", code):
        constants += re.findall(r"^\s*(hip\w+)", body, flags=re.MULTILINE)
    structs = re.findall(r"struct (hip\w+) {([^}]*)}", code)
    functions = re.findall(r"\b(hip\w+)\(", code)
    if not (constants and structs and functions):
        sys.exit(f"{SIMULATOR_HEADER} no longer has the form that this script reads")

    for name in constants:
        yield f"SAME_VALUE(sim_{name}, {name});"
    for name, body in structs:
        yield f"SAME_SIZE(sim_{name}, {name});"
        for field in re.findall(r"(\w+)(?:\[\d+\])?;", body):
            yield f"SAME_FIELD(sim_{name}, {field}, {name}, {field});"
    for name in functions:
        yield f"SAME_FUNCTION(decltype(&sim_{name}), {name});"


def simulator_program() -> str:
    """Puts both sets of declarations in one program, with a prefix on the simulator's names."""
    header = SIMULATOR_HEADER.read_text()
    assertions = list(comparisons(header))
    print(f"{len(assertions)} declarations of the simulator", flush=True)
    return "\n".join(
        [
            '#include "amd_headers.h"',
            '#include "same_abi.hpp"',
            re.sub(r"\bhip(?=[A-Z])", "sim_hip", header.replace("#pragma once", "")),
            "using namespace lamina::sim;",
            *assertions,
            "int main() { return sim_hipStreamPerThread == hipStreamPerThread ? 0 : 1; }",
        ]
    )


def holds(compiler: str, headers: Path, source: Path, scratch: Path) -> bool:
    program = scratch / source.stem
    command = [compiler, "-std=c++20", "-isystem", str(headers)]
    command += [
        f"-I{HERE}",
        f"-I{ROOT / 'plugins/drivers'}",
        f"-I{ROOT / 'plugins/drivers/common'}",
        f"-I{ROOT / 'driver_api/include'}",
    ]
    same = (
        subprocess.run([*command, source, "-o", program], check=False).returncode == 0
        and subprocess.run([program], check=False).returncode == 0
    )
    print(f"{source.stem}: {'matches' if same else 'DIFFERS FROM'} {headers}", flush=True)
    return same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hip", help="the version to compare with")
    parser.add_argument("--compiler", default="c++")
    parser.add_argument("--headers", type=Path, help="another folder, such as /opt/rocm/include")
    arguments = parser.parse_args()
    headers = arguments.headers
    if headers is None:
        command = [sys.executable, str(FETCH), arguments.hip]
        fetched = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if fetched.returncode != 0:
            return fetched.returncode
        headers = Path(fetched.stdout.strip())
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        sources = [HERE / "hip_driver.cpp"]
        if arguments.hip == "7.1":  # the simulator declares things that 6 lacks
            sources.append(scratch / "hip_simulator.cpp")
            sources[-1].write_text(simulator_program())
        results = [holds(arguments.compiler, headers, source, scratch) for source in sources]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
