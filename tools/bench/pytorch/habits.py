"""Things that programs do besides training, in the form of jobs.py."""

import contextlib
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing
from jobs import Pass, language_training, llama, serving_on_threads

MIB = 1 << 20


def small_network() -> torch.nn.Module:
    layers = [torch.nn.Linear(1024, 8192), torch.nn.GELU(), torch.nn.Linear(8192, 1024)]
    return torch.nn.Sequential(*layers).cuda().half().requires_grad_(False)


def graphs_smallest_first() -> Pass:
    network, pool = small_network(), torch.cuda.graph_pool_handle()
    inputs = torch.zeros(16 * 1024, 1024, device="cuda", dtype=torch.half)
    network(inputs[:8])
    graphs = [torch.cuda.CUDAGraph() for _ in range(16)]
    for count, graph in enumerate(graphs, 1):
        with torch.cuda.graph(graph, pool=pool):
            network(inputs[: count * 1024])
    return lambda: len([graph.replay() for graph in graphs])


def reduce_overhead_lengths() -> Pass:
    network = torch.compile(small_network(), mode="reduce-overhead", dynamic=True)

    def run() -> int:
        for length in range(1024, 15 * 1024, 1024):
            # The first call warms up, the second records and the third replays.
            for _ in range(3):
                network(torch.zeros(length, 1024, device="cuda", dtype=torch.half))
        return 14 * 3

    return run


def receive(sender: Connection, senders_end: Connection) -> None:
    senders_end.close()
    with contextlib.suppress(EOFError):
        while True:
            sender.send(int(torch.stack([tensor[-1] for tensor in sender.recv()]).sum()))


def sending(count: int, size: int) -> Pass:
    context = torch.multiprocessing.get_context("fork")
    receiver, theirs = context.Pipe()
    context.Process(target=receive, args=(theirs, receiver), daemon=True).start()
    theirs.close()
    tensors = [torch.ones(size // 4, device="cuda") for _ in range(count)]
    torch.cuda.synchronize()

    def run() -> int:
        receiver.send(tensors)
        assert receiver.recv() == count
        return 1

    return run


def send_13_gib() -> Pass:
    return sending(288, 46 * MIB + MIB // 4)


def send_448_small() -> Pass:
    return sending(448, MIB // 8)


def thousand_empty_tensors() -> Pass:
    device = torch.device("cuda")

    def run() -> int:
        for _ in range(50_000):
            torch.empty(1024, device=device)
        return 50

    return run


def release_60_gib() -> Pass:
    def run() -> int:
        tensors = [torch.empty(1024 * MIB, dtype=torch.uint8, device="cuda") for _ in range(60)]
        tensors.clear()
        torch.cuda.empty_cache()
        return 1

    return run


def step_with_empty_cache() -> Pass:
    step = language_training(llama(layers=8), 1, 8, 512, 1024)

    def run() -> int:
        for _ in range(3):
            step()
            torch.cuda.empty_cache()
        return 3

    return run


def stream_for_each_request() -> Pass:
    serve = serving_on_threads(lambda _: torch.cuda.Stream())

    def run() -> int:
        requests = serve()
        torch.cuda.empty_cache()  # PyTorch's allocators would leave the others no room
        return requests

    return run


HABITS = {
    habit.__name__: habit
    for habit in (
        graphs_smallest_first,
        reduce_overhead_lengths,
        send_13_gib,
        send_448_small,
        thousand_empty_tensors,
        release_60_gib,
        step_with_empty_cache,
        stream_for_each_request,
    )
}
