"""Runs real jobs on Lamina, beside PyTorch's default allocator and its expandable segments.

A job's three processes share the GPU, which needs about 80 GB. After a pass each to warm up, they
take turns at timed passes over the same shapes, of which the median counts. The first pass is
shown too where each has the card to itself for it.
"""

import argparse
import contextlib
import json
import multiprocessing
import random
import statistics
import time
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch
from habits import HABITS
from jobs import JOBS

import lamina.torch

MODES = ("default", "expandable", "lamina")
ALL = JOBS | HABITS
# Together the three would not fit the card, or a user's first pass is often the only one.
WARM_UP_IN_TURN = (
    "embed_sorted_corpus",
    "release_60_gib",
    "send_13_gib",
    "send_448_small",
    "stream_for_each_request",
)


class Measure(NamedTuple):
    step_ms: float
    peak_requested_mib: float
    peak_reserved_mib: float


def serve(job: str, mode: str, chain: str | None, orders: Connection) -> None:
    """Runs a pass for each order."""
    if mode == "lamina":
        lamina.torch.install(chain)
    elif mode == "expandable":
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    torch.manual_seed(7)
    run = ALL[job]()
    while orders.recv():
        random.seed(7)
        start = time.perf_counter()
        steps = run()
        torch.cuda.synchronize()
        step_ms = (time.perf_counter() - start) * 1000 / steps
        stats = torch.cuda.memory_stats()
        peaks = (stats[f"{kind}_bytes.all.peak"] / 2**20 for kind in ("requested", "reserved"))
        orders.send(Measure(step_ms, *peaks))


def compare(job: str, chain: str | None, rounds: int) -> dict[str, list[Measure]]:
    # This process never touches the GPU, so its forks can, and need not import anything again.
    context = multiprocessing.get_context("fork")
    workers = {}
    with contextlib.ExitStack() as cleanup:
        for mode in MODES:
            workers[mode], theirs = context.Pipe()
            process = context.Process(target=serve, args=(job, mode, chain, theirs))
            process.start()
            theirs.close()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            workers[mode].send(True)
            if job in WARM_UP_IN_TURN:
                workers[mode].poll(None)
        passes = {mode: [worker.recv()] for mode, worker in workers.items()}
        for turn in range(rounds):
            for mode in MODES if turn % 2 == 0 else reversed(MODES):
                workers[mode].send(True)
                passes[mode].append(workers[mode].recv())
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=ALL, help="default: all")
    parser.add_argument("--chain", help="default: the arena")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--json", action="store_true", help="also print every pass")
    options = parser.parse_args()

    print(f"{'job':25}{'allocator':12}  live MiB  reserved MiB   ms/step  first pass")
    for job in options.job or ALL:
        passes = compare(job, options.chain, options.rounds)
        for mode, (first, *measures) in passes.items():
            _, live, reserved = measures[-1]
            step_ms = statistics.median(measure.step_ms for measure in measures)
            cold = f"{first.step_ms:12.3f}" if job in WARM_UP_IN_TURN else ""
            print(f"{job:25}{mode:12}{live:10.0f}{reserved:14.0f}{step_ms:10.3f}{cold}", flush=True)
        if options.json:
            print(json.dumps({job: passes}), flush=True)


if __name__ == "__main__":
    main()
