"""Generates through a captured graph and trains in turn, under a cap that both together exceed.

    python -m lamina run generate_and_train.py                # finished
    python -m lamina run generate_and_train.py --stay-awake   # torch.OutOfMemoryError

The generator is a frozen model with a cache of keys and values, and the student learns to predict
its tokens. While the student trains, the generator's weights wait on the host, and its cache and
its graph's pool are dropped. The graph is captured once, and must give the tokens that plain
PyTorch gave before anything slept.
"""

import argparse

import torch
from torch.nn import functional

import lamina.torch

CAP = 2560 << 20
VOCABULARY = 16_384
WIDTH = 1024
BATCH = 512
CONTEXT = 384
STEPS = 16
ROUNDS = 3


class Generator:
    """One layer of attention. Every step has the same shapes and addresses, as a graph needs."""

    def __init__(self) -> None:
        with lamina.torch.region("weights"):
            self.embedding = torch.randn(VOCABULARY, WIDTH, device="cuda")
            self.projection = torch.randn(WIDTH, 3 * WIDTH, device="cuda") / WIDTH**0.5
            self.head = torch.randn(WIDTH, VOCABULARY, device="cuda")
            self.slots = torch.arange(CONTEXT, device="cuda")
        with lamina.torch.region("cache"):
            self.keys = torch.zeros(BATCH, CONTEXT, WIDTH, device="cuda")
            self.values = torch.zeros_like(self.keys)
        self.tokens = torch.zeros(BATCH, dtype=torch.long, device="cuda")
        self.position = torch.zeros(1, dtype=torch.long, device="cuda")

    def step(self) -> None:
        hidden = self.embedding[self.tokens].unsqueeze(1)
        query, key, value = (hidden @ self.projection).chunk(3, dim=-1)
        self.keys.index_copy_(1, self.position, key)
        self.values.index_copy_(1, self.position, value)
        scores = (query @ self.keys.mT / WIDTH**0.5).masked_fill(self.slots > self.position, -1e9)
        hidden = hidden + scores.softmax(-1) @ self.values
        self.tokens.copy_((hidden.squeeze(1) @ self.head).argmax(-1))
        self.position.add_(1)

    def generate(self, prompts: torch.Tensor, graph: torch.cuda.CUDAGraph | None) -> torch.Tensor:
        # A region that slept without its contents wakes with any bytes.
        for tensor in (self.keys, self.values, self.position):
            tensor.zero_()
        self.tokens.copy_(prompts)
        text = [prompts]
        for _ in range(STEPS):
            if graph is None:
                self.step()
            else:
                graph.replay()
            text.append(self.tokens.clone())
        return torch.stack(text, dim=1)


def train(student: torch.nn.Module, optimizer: torch.optim.Optimizer, text: torch.Tensor) -> float:
    for _ in range(4):
        logits = student(text[:, :-1].flatten())
        loss = functional.cross_entropy(logits, text[:, 1:].flatten())
        del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return float(loss.detach())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--stay-awake", action="store_true", help="never sleep, and so run out")
    stays_awake = parser.parse_args().stay_awake
    lamina.torch.install()
    torch.cuda.set_per_process_memory_fraction(CAP / torch.cuda.mem_get_info()[1])
    torch.manual_seed(0)

    generator = Generator()
    prompts = torch.randint(VOCABULARY, (BATCH,), device="cuda")
    expected = generator.generate(prompts, graph=None)
    graph = torch.cuda.CUDAGraph()
    with lamina.torch.region("cache"), torch.cuda.graph(graph):
        generator.step()
    student = torch.nn.Sequential(
        torch.nn.Embedding(VOCABULARY, 256), torch.nn.Linear(256, VOCABULARY)
    ).cuda()
    optimizer = torch.optim.Adam(student.parameters(), lr=0.003)

    losses = []
    for turn in range(ROUNDS):
        text = generator.generate(prompts, graph)
        assert torch.equal(text, expected), "the graph gave other tokens than plain PyTorch"
        asleep = 0
        if not stays_awake:
            asleep = lamina.torch.sleep("weights") + lamina.torch.sleep("cache", keep=False)
        losses.append(train(student, optimizer, text))
        lamina.torch.wake()
        print(f"round {turn}: same tokens; loss {losses[-1]:.3f}, with {asleep >> 20} MiB asleep")
    assert losses == sorted(losses, reverse=True), "the student did not learn"
    print(
        f"finished: {torch.cuda.max_memory_allocated() >> 20} MiB of tensors in at most "
        f"{torch.cuda.max_memory_reserved() >> 20} MiB, under a cap of {CAP >> 20} MiB"
    )


if __name__ == "__main__":
    main()
