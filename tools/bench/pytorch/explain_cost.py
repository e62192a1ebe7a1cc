"""What `lamina run --explain` adds to a step of each job, and to the host's memory.

A job's two processes share the GPU, and take turns at timed passes, of which the fastest counts.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

from compare import serve
from jobs import JOBS


def serve_with(folder: str, job: str, orders: Connection) -> None:
    os.environ["LAMINA_EXPLAIN"] = folder
    serve(job, "lamina", None, orders)


def anonymous_mib(process: int | None) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    found = re.search(r"RssAnon:\s*(\d+)", status) or re.search(r"VmRSS:\s*(\d+)", status)
    assert found is not None
    return int(found[1]) / 1024


def measure(job: str, rounds: int) -> None:
    context = multiprocessing.get_context("fork")
    with contextlib.ExitStack() as cleanup:
        workers, processes = [], []
        for folder in ("", cleanup.enter_context(tempfile.TemporaryDirectory())):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve_with, args=(folder, job, theirs))
            process.start()
            theirs.close()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            ours.send(True)
            workers.append(ours)
            processes.append(process)
        for worker in workers:
            worker.recv()
        step_ms: tuple[list[float], list[float]] = ([], [])
        for turn in range(2 * rounds):
            which = (turn + 1) // 2 % 2
            workers[which].send(True)
            step_ms[which].append(workers[which].recv().step_ms)
        plain, explained = map(min, step_ms)
        added_mib = anonymous_mib(processes[1].pid) - anonymous_mib(processes[0].pid)
    print(f"{job:25}{plain:10.3f}{explained:12.3f}{explained / plain - 1:+8.1%}{added_mib:+10.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=JOBS, help="default: all")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=5, metavar="N")
    options = parser.parse_args()
    print(f"{'job':25}{'ms/step':>10}{'explained':>12}{'added':>8}{'host MiB':>10}")
    for job in options.job or JOBS:
        measure(job, options.rounds)


if __name__ == "__main__":
    main()
