"""Times sleep and wake on Lamina, beside pause and resume of torch_memory_saver.

Each runs in a process of its own, one after the other, on a GPU that nothing else uses. Start this
with plain `python`: under `lamina run`, Lamina would stand in for its peer.
"""

import argparse
import contextlib
import multiprocessing
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch

MODES = ("dropped", "kept", "kept, copy reused")


class Sleeper(Protocol):
    def region(self, mode: str) -> contextlib.AbstractContextManager[None]: ...
    def sleep(self, mode: str) -> None: ...
    def wake(self, mode: str) -> None: ...


class Lamina:
    def __init__(self) -> None:
        import lamina.torch

        lamina.torch.install()
        self.api = lamina.torch

    def region(self, mode: str) -> contextlib.AbstractContextManager[None]:
        return self.api.region(mode)

    def sleep(self, mode: str) -> None:
        self.api.sleep(mode, keep=mode != "dropped")

    def wake(self, mode: str) -> None:
        self.api.wake(mode, keep_copy=mode == "kept, copy reused")


class MemorySaver:
    def __init__(self) -> None:
        from torch_memory_saver import torch_memory_saver  # type: ignore[import-not-found]

        self.api = torch_memory_saver
        self.api.hook_mode = "torch"

    def region(self, mode: str) -> contextlib.AbstractContextManager[None]:
        scope: contextlib.AbstractContextManager[None]
        scope = self.api.region(mode, enable_cpu_backup=mode != "dropped")
        return scope

    def sleep(self, mode: str) -> None:
        self.api.retain_cpu_backup = mode == "kept, copy reused"
        self.api.pause(mode)

    def wake(self, mode: str) -> None:
        self.api.resume(mode)


SLEEPERS: dict[str, Callable[[], Sleeper]] = {"lamina": Lamina, "torch_memory_saver": MemorySaver}


class Measure(NamedTuple):
    sleep_s: float
    wake_s: float
    share_left: float  # on the device while asleep, by its own count


def seconds(call: Callable[..., object], *arguments: object) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(sleeper: Sleeper, mode: str, size: int, count: int, rounds: int) -> Measure:
    # Loading the kernels takes device memory too.
    torch.full((1 << 20,), 0, dtype=torch.int32, device="cuda").aminmax()
    torch.cuda.empty_cache()
    free_before = torch.cuda.mem_get_info()[0]
    with sleeper.region(mode):
        shape = (size // count // 4,)
        tensors = [torch.full(shape, i, dtype=torch.int32, device="cuda") for i in range(count)]
    if mode == "kept, copy reused":
        sleeper.sleep(mode)
        sleeper.wake(mode)
    measures = []
    for _ in range(rounds):
        asleep = seconds(sleeper.sleep, mode)
        left = (free_before - torch.cuda.mem_get_info()[0]) / size
        measures.append((asleep, seconds(sleeper.wake, mode), left))
    for index, tensor in enumerate(tensors if mode != "dropped" else []):
        assert tensor.aminmax() == (index, index), f"tensor {index} lost its contents"
    return Measure(*map(statistics.median, zip(*measures, strict=True)))


def measure_all(name: str, size: int, count: int, rounds: int) -> list[Measure]:
    sleeper = SLEEPERS[name]()
    # Dropping is quick, so it can afford more rounds.
    return [
        measure(sleeper, mode, size, count, 5 * rounds if mode == "dropped" else rounds)
        for mode in MODES
    ]


def bus_rates() -> list[float]:
    """Bytes a second to pinned memory, and from it."""
    device = torch.empty(512 << 20, dtype=torch.uint8, device="cuda")
    host = torch.empty(device.shape, dtype=torch.uint8, pin_memory=True)
    return [
        device.nbytes / min(seconds(target.copy_, source) for _ in range(5))
        for target, source in ((host, device), (device, host))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=int, default=8)
    parser.add_argument("--tensors", type=int, default=192)
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    parser.add_argument("--only", choices=SLEEPERS)
    options = parser.parse_args()
    size = options.gib << 30
    print(f"{options.gib} GiB in {options.tensors} tensors")
    print(
        "| Allocator | Contents | Sleep, ms | Wake, ms | Of the bus's rate | Left on the device |"
    )
    print("|---|---|---|---|---|---|")
    for name in [options.only] if options.only else SLEEPERS:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            measures = process.apply(measure_all, (name, size, options.tensors, options.rounds))
            down, up = process.apply(bus_rates)
        for mode, (asleep, awake, left) in zip(MODES, measures, strict=True):
            rates = f"{size / asleep / down:.0%}, {size / awake / up:.0%}"
            print(
                f"| {name} | {mode} | {asleep * 1e3:.0f} | {awake * 1e3:.0f} | "
                f"{'' if mode == 'dropped' else rates} | {left:.2%} |",
                flush=True,
            )
    print(f"The bus: {down / 1e9:.1f} GB/s to the host, {up / 1e9:.1f} GB/s to the device")


if __name__ == "__main__":
    main()
