"""Runs a program alone and under `lamina run --intercept`, and prints its figures side by side.

    alone_and_intercepted.py ./thrust_cublas
    alone_and_intercepted.py python3 jax_training.py

The program's last line is a JSON object of figures. Its "result" must be the same in every run.
Alone, JAX uses its cuda_async allocator.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from typing import Any

CUDA_ASYNC = {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def measure(command: list[str], variables: dict[str, str]) -> Any:
    output = subprocess.check_output(command, env={**os.environ, **variables}, text=True)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--runs", type=int, default=3, help="the median is shown; default: 3")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    launcher = [sys.executable, "-m", "lamina", "run", "--intercept"]
    alone, intercepted = [], []
    for _ in range(options.runs):
        intercepted.append(measure([*launcher, *options.command], {}))
        alone.append(measure(options.command, CUDA_ASYNC))

    results = {run.pop("result") for run in alone + intercepted}
    print(f"{'':16}{'alone':>12}{'on Lamina':>12}{'ratio':>8}")
    for name in alone[0]:
        before, after = (statistics.median(r[name] for r in runs) for runs in (alone, intercepted))
        print(f"{name:16}{before:12g}{after:12g}{before / after:8.2f}")
    if len(results) > 1:
        sys.exit(f"the results differ: {sorted(results)}")
    print("the results are identical")


if __name__ == "__main__":
    main()
