"""Jobs that run out of memory on any card: ways_to_run_out.py [--snapshots FOLDER] WAY..."""

import argparse
import multiprocessing
import sys
from pathlib import Path

import torch

WIDTH = 1024
FORK = multiprocessing.get_context("fork")


def share_of_the_card(share):
    return torch.empty(int(share * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")


def make_model():
    layers = [each for _ in range(12) for each in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU())]
    return torch.nn.Sequential(*layers).cuda()


def batch_of(share):
    rows = int(share * torch.cuda.mem_get_info()[1]) // (4 * WIDTH)
    return torch.randn(rows, WIDTH, device="cuda")


def too_large():
    model = make_model()
    for share in (0.001, 0.001, 0.001, 0.001, 0.06):
        model(batch_of(share)).mean().backward()  # guilty: too_large


def growth():
    model, losses = make_model(), []
    while True:
        loss = model(batch_of(0.001)).mean()  # guilty: growth
        losses.append(loss)


def fragmentation():
    share_of_the_card(0.9)
    pieces = [share_of_the_card(0.02) for _ in range(44)]
    del pieces[::2]
    share_of_the_card(0.3)


def other_streams():
    with torch.cuda.stream(torch.cuda.Stream()):
        share_of_the_card(0.7)
        survivor = share_of_the_card(0.001)
    return survivor, share_of_the_card(0.5)


def graph_pools():
    graphs = [torch.cuda.CUDAGraph() for _ in range(4)]
    size = torch.cuda.mem_get_info()[1] // 5
    for graph in graphs:
        with torch.cuda.graph(graph):
            torch.empty(size, dtype=torch.uint8, device="cuda")[:1].zero_()
    share_of_the_card(0.4)


def hog(ready):
    held = share_of_the_card(0.8)
    ready.send(held.numel())
    ready.recv()


def other_process():
    return share_of_the_card(0.1), share_of_the_card(0.2)


WAYS = {
    job.__name__: job
    for job in (too_large, growth, fragmentation, other_streams, graph_pools, other_process)
}


def run(way, folder):
    rival = None
    if way == "other_process":
        ours, theirs = FORK.Pipe()
        rival = FORK.Process(target=hog, args=(theirs,))
        rival.start()
        theirs.close()
        ours.recv()
    try:
        if folder:
            torch.cuda.memory._record_memory_history(stacks="python")
        WAYS[way]()
    except torch.OutOfMemoryError as error:
        print(f"{way}: {error}", flush=True)
        if folder:
            torch.cuda.memory._dump_snapshot(str(folder / f"{way}.pickle"))
    else:
        print(f"{way}: finished", flush=True)
    finally:
        if rival:
            rival.kill()
            rival.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshots", type=Path, metavar="FOLDER")
    parser.add_argument("way", nargs="+", choices=WAYS)
    options = parser.parse_args()
    # This process never touches the card, so each fork starts with all of it.
    for way in options.way:
        job = FORK.Process(target=run, args=(way, options.snapshots))
        job.start()
        job.join()
        if job.exitcode != 0:
            sys.exit(f"{way} failed")


if __name__ == "__main__":
    main()
