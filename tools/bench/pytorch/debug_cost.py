"""How many times as slow the `debug` layer makes a step of a real job. The target is at most 3.

Two processes share the GPU, one with the layer and one without. After a pass each to warm up, they
take turns at timed passes, of which the median counts.
"""

import argparse
import contextlib
import multiprocessing
import statistics
import sys

from compare import serve
from jobs import JOBS

TARGET = 3
CHAIN = "auto+limit+arena:overlap=true"


def step_times(job: str, chains: list[str], rounds: int) -> list[float]:
    context = multiprocessing.get_context("fork")
    workers = []
    with contextlib.ExitStack() as cleanup:
        for chain in chains:
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(job, "lamina", chain, theirs))
            process.start()
            theirs.close()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            ours.send(True)
            workers.append(ours)
        for worker in workers:
            worker.recv()
        times: list[list[float]] = [[] for _ in workers]
        for _ in range(rounds):
            for worker, measured in zip(workers, times, strict=True):
                worker.send(True)
                measured.append(worker.recv().step_ms)
    return [statistics.median(measured) for measured in times]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=JOBS, default="gpt2_train_fixed")
    parser.add_argument("--layer", default="debug", help="with any options, as debug:fill=false")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    options = parser.parse_args()

    plain, checked = step_times(options.job, [CHAIN, f"{CHAIN}+{options.layer}"], options.rounds)
    print(
        f"{options.job}: {plain:.1f} ms a step, and {checked:.1f} ms with {options.layer}: "
        f"{checked / plain:.2f} times as long (target: at most {TARGET})"
    )
    return 0 if checked <= TARGET * plain else 1


if __name__ == "__main__":
    sys.exit(main())
