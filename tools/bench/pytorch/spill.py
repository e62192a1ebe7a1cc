"""What spilling costs a training job, under caps that are shares of its peak of live bytes.

Every run has its own process, the same seed and deterministic kernels, and is compared step by step
with one that has no cap. The cost is in crossings: the time that a warm step gains, over the time
that its overflow takes to cross the bus once. The exit status is 1 if a loss differs.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar
from unittest import mock

import torch
from jobs import JOBS
from torch.optim.optimizer import register_optimizer_step_post_hook

import lamina
import lamina.torch

# The last half of these steps counts as warm.
STEPS = {"gpt2_train_fixed": 12, "resnet50_multiscale": 60}
MIB = 1 << 20
GIB = 1 << 30
NO_CAP = 1 << 60
Result = TypeVar("Result")


class Step(NamedTuple):
    ms: float
    loss: float
    peak_bytes: int
    spilled_bytes: int  # at most, at one time
    refusals: int  # blocks that were spilled only after the device had run out


class Finished(Exception):
    """Ends a job in the middle of a pass."""


def in_fork(chain: str, work: Callable[..., Result], *arguments: object) -> Result:
    """So that no run gains from what the layer, or cuDNN, learnt in another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        process.submit(lamina.torch.install, chain).result()
        return process.submit(work, *arguments).result()


def timed(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure_bus() -> float:
    """Prints what pinning and copying cost, and returns the bus's bytes per second."""
    driver = lamina.Chain("auto")
    pinned: list[Any] = []
    ours = timed(lambda: pinned.append(driver.allocate(GIB, memory=lamina.PINNED)))
    theirs = timed(lambda: pinned.append(torch.empty(GIB, dtype=torch.uint8, pin_memory=True)))
    on_device = driver.allocate(GIB)
    up = GIB / min(timed(lambda: pinned[0].copy_to(on_device)) for _ in range(3))
    down = GIB / min(timed(lambda: on_device.copy_to(pinned[0])) for _ in range(3))
    print(f"pinning 1 GiB: {ours:.3f} s, and {theirs:.3f} s in PyTorch")
    print(f"the bus: {up / 1e9:.1f} GB/s to the device, {down / 1e9:.1f} back", flush=True)
    return statistics.harmonic_mean([up, down])


def train(job: str, count: int, cap: int, extra_bytes: dict[int, int]) -> list[Step]:
    """`extra_bytes` makes the steps at its indices oversized, by holding that much more."""
    chain = lamina.default_chain()
    chain.budget = cap
    torch.manual_seed(7)
    run_pass = JOBS[job]()
    steps: list[Step] = []
    losses: list[Any] = []
    extra: list[Any] = []
    backward = torch.Tensor.backward

    def note_loss(loss: Any) -> None:
        losses.append(loss.detach())
        backward(loss)

    def begin_step() -> tuple[float, int]:
        extra.clear()
        if size := extra_bytes.get(len(steps)):
            extra.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        torch.cuda.reset_peak_memory_stats()
        spilled = chain.spill_statistics(reset_peaks=True)
        return time.perf_counter(), spilled.allocations - spilled.allocations_ahead

    start, refusals = begin_step()

    def end_step(*_: object) -> None:
        nonlocal start, refusals
        torch.cuda.synchronize()
        ms = (time.perf_counter() - start) * 1000
        spilled = chain.spill_statistics()
        refusals = spilled.allocations - spilled.allocations_ahead - refusals
        peak = torch.cuda.max_memory_allocated()
        steps.append(Step(ms, losses.pop().item(), peak, spilled.peak_live_bytes, refusals))
        if len(steps) == count:
            raise Finished
        start, refusals = begin_step()

    with (
        mock.patch.object(torch.Tensor, "backward", note_loss),
        register_optimizer_step_post_hook(end_step),
        contextlib.suppress(Finished),
    ):
        while True:
            random.seed(7)
            run_pass()
    return steps


def print_steps(free: list[Step], capped: list[Step], cap: int) -> None:
    for index, (before, step) in enumerate(zip(free, capped, strict=True)):
        if step.spilled_bytes != 0 or before.peak_bytes > cap:
            print(
                f"  step {index}: {step.ms:.0f} ms for {before.ms:.0f}, "
                f"{(before.peak_bytes - cap) // MIB} MiB over, "
                f"{step.spilled_bytes // MIB} spilled, {step.refusals} refusals"
            )


def summary(free: list[Step], capped: list[Step], cap: int, bus_rate: float) -> str:
    warm = slice(len(free) // 2, None)
    free_ms, ms = (statistics.mean(step.ms for step in steps[warm]) for steps in (free, capped))
    overflow = statistics.mean(max(step.peak_bytes - cap, 0) for step in free[warm])
    spilled = statistics.mean(step.spilled_bytes for step in capped[warm])
    crossings = f"{(ms - free_ms) / 1000 / (overflow / bus_rate):.1f}" if overflow else "no"
    return (
        f"{ms:.1f} ms a step for {free_ms:.1f}, {overflow / MIB:.0f} MiB over, "
        f"{spilled / MIB:.0f} spilled: {crossings} crossings"
    )


def compare(job: str, options: argparse.Namespace, bus_rate: float) -> bool:
    """Returns whether every loss was the same."""
    count = options.steps or STEPS[job]
    free = in_fork(options.chain, train, job, count, NO_CAP, {})
    peak = max(step.peak_bytes for step in free)
    print(f"{job}: the peak is {peak // MIB} MiB", flush=True)
    all_same = True

    def report(name: str, capped: list[Step], text: str) -> None:
        nonlocal all_same
        same = [step.loss for step in capped] == [step.loss for step in free]
        all_same = all_same and same
        print(f"{job} {name}: {text}; losses {'identical' if same else 'DIFFER'}", flush=True)

    for percent in options.percent:
        cap = peak * percent // 100
        if percent <= 100:
            capped = in_fork(options.chain, train, job, count, cap, {})
            if options.verbose:
                print_steps(free, capped, cap)
            report(f"at {percent}%", capped, summary(free, capped, cap, bus_rate))
            continue
        middle = count // 2
        extra_bytes = {middle: cap + peak // 10 - free[middle].peak_bytes}
        capped = in_fork(options.chain, train, job, count, cap, extra_bytes)
        gains = [step.ms - before.ms for before, step in zip(free, capped, strict=True)]
        around = " ".join(f"{gain:+.0f}" for gain in gains[max(middle - 2, 0) : middle + 4])
        report(f"at {percent}%", capped, f"ms gained around one oversized step: {around}")
    return all_same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=STEPS, help="default: all")
    parser.add_argument(
        "--percent",
        type=int,
        nargs="+",
        default=[95, 85, 70, 110],
        help="the caps; above 100, one step in the middle is oversized",
    )
    parser.add_argument("--steps", type=int, help="in each run")
    parser.add_argument("--chain", default="auto+limit+arena:overlap=true+spill")
    parser.add_argument("--verbose", action="store_true", help="print each step that overflows")
    options = parser.parse_args()

    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    # That fill would be one more crossing of every spilled block, and changes no result.
    torch.utils.deterministic.fill_uninitialized_memory = False
    bus_rate = in_fork(options.chain, measure_bus)
    same = [compare(job, options, bus_rate) for job in options.job or STEPS]
    return 0 if all(same) else 1


if __name__ == "__main__":
    sys.exit(main())
