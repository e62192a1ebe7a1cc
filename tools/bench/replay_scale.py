"""Measures `lamina replay`, with its default chains and a page, on long made-up traces.

The job keeps 2000 blocks live and replaces one at random at each step. Sizes are log-uniform from
256 B to 64 MiB and no address comes twice, so neither a cache nor a reader gains from repetition.
"""

import argparse
import json
import os
import pickle
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

LIVE_BLOCKS = 2000
Event = tuple[bool, int, int]  # is a free, address, size


def make_events(count: int) -> Iterator[Event]:
    chance = random.Random(1)
    live: dict[int, tuple[int, int]] = {}
    for serial in range(count // 2):
        place = chance.randrange(LIVE_BLOCKS)
        if place in live:
            yield True, *live[place]
        live[place] = 0x7F00_0000_0000 + 512 * serial, int(2 ** chance.uniform(8, 26))
        yield False, *live[place]
    for block in live.values():
        yield True, *block


def write_rmm(path: Path, events: Iterator[Event]) -> None:
    with path.open("w") as out:
        out.write("Thread,Time,Action,Pointer,Size,Stream\n")
        for is_free, address, size in events:
            action = "free" if is_free else "allocate"
            out.write(f"4242,12:00:00.000000,{action},{address:#x},{size},0x0\n")


def write_minimalloc(path: Path, events: Iterator[Event]) -> None:
    starts: dict[int, int] = {}
    with path.open("w") as out:
        out.write("id,lower,upper,size\n")
        for now, (is_free, address, size) in enumerate(events):
            if is_free:
                out.write(f"{now},{starts.pop(address)},{now},{size}\n")
            else:
                starts[address] = now


def make_snapshot(events: Iterator[Event]) -> dict[str, object]:
    history = [
        {"action": "free_completed" if is_free else "alloc", "addr": address, "size": size}
        for is_free, address, size in events
    ]
    return {"segments": [], "device_traces": [history]}


def write_pickle(path: Path, events: Iterator[Event]) -> None:
    path.write_bytes(pickle.dumps(make_snapshot(events), 4))


def write_json(path: Path, events: Iterator[Event]) -> None:
    path.write_text(json.dumps(make_snapshot(events)))


WRITERS: dict[str, Callable[[Path, Iterator[Event]], None]] = {
    "rmm": write_rmm,
    "minimalloc": write_minimalloc,
    "pickle": write_pickle,
    "json": write_json,
}


def write_trace(path: Path, kind: str, count: int) -> None:
    WRITERS[kind](path, make_events(count))


def measure(lamina: str, kind: str, count: int, folder: Path) -> str:
    trace, page = folder / "trace", folder / "page.html"
    # In another process, since the command's peak memory would start from this one's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_trace, trace, kind, count).result()
    start = time.monotonic()
    with subprocess.Popen(
        [lamina, "replay", trace, "--html", page], stdout=subprocess.DEVNULL
    ) as run:
        _, status, usage = os.wait4(run.pid, 0)
    if status != 0:
        raise SystemExit(f"the replay of {count} events as {kind} failed")
    return (
        f"{kind:<11}{count:>10}{time.monotonic() - start:>8.1f}"
        f"{usage.ru_utime + usage.ru_stime:>8.1f}{usage.ru_maxrss >> 10:>10}"
        f"{page.stat().st_size / 1e6:>9.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lamina", help="the built command")
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    arguments = parser.parse_args()
    print("Format         Events  Wall s   CPU s  Peak MiB  Page MB")
    with tempfile.TemporaryDirectory() as folder:
        for kind in arguments.formats:
            for count in arguments.events:
                print(measure(arguments.lamina, kind, count, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
