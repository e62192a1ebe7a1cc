"""Runs real jobs on Lamina, beside PyTorch's default allocator and its expandable segments.

Each contender has a process, and they share the GPU, which needs about 80 GB. After a pass each to
warm up, they take turns at timed passes over the same shapes, of which the median counts. The first
pass is shown too where each has the card to itself for it.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import resource
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch
from habits import HABITS
from jobs import JOBS

import lamina.torch

USUAL_CONTENDERS = ("default", "expandable", "lamina")
# Lamina as under `lamina run --explain`, and as under `--fail-on-findings`.
CONTENDERS = (*USUAL_CONTENDERS, "explain", "debug")
ALL = JOBS | HABITS
# Together they would not fit the card, or a user's first pass is often the only one.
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
    peak_host_mib: float


def install(contender: str, chain: str | None) -> None:
    if contender == "expandable":
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    elif contender == "debug":
        lamina.torch.install(f"{chain or 'auto+arena'}+debug")
    elif contender != "default":
        if contender == "explain":
            os.environ["LAMINA_EXPLAIN"] = tempfile.gettempdir()
        lamina.torch.install(chain)


def serve(job: str, contender: str, chain: str | None, orders: Connection) -> None:
    """Runs a pass for each order."""
    install(contender, chain)
    torch.manual_seed(7)
    run = ALL[job]()
    while orders.recv():
        random.seed(7)
        start = time.perf_counter()
        steps = run()
        torch.cuda.synchronize()
        step_ms = (time.perf_counter() - start) * 1000 / steps
        stats = torch.cuda.memory_stats()
        live, held = (stats[f"{kind}_bytes.all.peak"] / 2**20 for kind in ("requested", "reserved"))
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        orders.send(Measure(step_ms, live, held, host))


def compare(
    job: str, contenders: list[str], chain: str | None, rounds: int
) -> dict[str, list[Measure]]:
    # This process never touches the GPU, so its forks can, and need not import anything again.
    context = multiprocessing.get_context("fork")
    workers = {}
    with contextlib.ExitStack() as cleanup:
        for name in contenders:
            workers[name], theirs = context.Pipe()
            process = context.Process(target=serve, args=(job, name, chain, theirs))
            process.start()
            theirs.close()
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            workers[name].send(True)
            if job in WARM_UP_IN_TURN:
                workers[name].poll(None)
        passes = {name: [worker.recv()] for name, worker in workers.items()}
        for turn in range(rounds):
            for name in contenders if turn % 2 == 0 else reversed(contenders):
                workers[name].send(True)
                passes[name].append(workers[name].recv())
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=ALL, help="default: all")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=USUAL_CONTENDERS)
    parser.add_argument("--chain", help="default: the arena")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--json", action="store_true", help="also print every pass")
    options = parser.parse_args()

    print(f"{'job':25}{'contender':12}  live MiB  reserved MiB  host MiB   ms/step  first pass")
    for job in options.job or ALL:
        passes = compare(job, options.contenders, options.chain, options.rounds)
        for name, (first, *measures) in passes.items():
            _, live, reserved, host = measures[-1]
            step_ms = statistics.median(measure.step_ms for measure in measures)
            cold = f"{first.step_ms:12.3f}" if job in WARM_UP_IN_TURN else ""
            memory = f"{live:10.0f}{reserved:14.0f}{host:10.0f}"
            print(f"{job:25}{name:12}{memory}{step_ms:10.3f}{cold}", flush=True)
        if options.json:
            print(json.dumps({job: passes}), flush=True)


if __name__ == "__main__":
    main()
