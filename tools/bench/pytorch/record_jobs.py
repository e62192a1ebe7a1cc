"""Records PyTorch jobs that the arena was not tuned on: record_jobs.py NAME OUT.pickle.gz"""

import argparse
import gzip
import pickle
import random
from collections.abc import Callable

import torch
import torchvision
import transformers


def fit(model: torch.nn.Module, steps: int, loss: Callable[[], torch.Tensor]) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def words(rows: int, shortest: int, longest: int) -> torch.Tensor:
    return torch.randint(10, 30_000, (rows, random.randint(shortest, longest)))


def bart_summaries() -> None:
    model = transformers.BartForConditionalGeneration(transformers.BartConfig())

    def loss() -> torch.Tensor:
        return model(input_ids=words(8, 128, 768), labels=words(8, 16, 128)).loss

    fit(model, 12, loss)


def whisper_beam_search() -> None:
    config = transformers.WhisperConfig(
        d_model=768, encoder_attention_heads=12, decoder_attention_heads=12, encoder_layers=12
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    for _ in range(3):
        sound = torch.rand(random.randint(8, 32), 80, 3000)
        model.generate(sound, num_beams=3, min_new_tokens=24, max_new_tokens=24)


def swin_train() -> None:
    model = torchvision.models.swin_s()

    def loss() -> torch.Tensor:
        side = 32 * random.randint(5, 10)
        return model(torch.rand(24, 3, side, side)).mean()

    fit(model, 10, loss)


def retinanet_train() -> None:
    model = torchvision.models.detection.retinanet_resnet50_fpn(weights_backbone=None)

    def loss() -> torch.Tensor:
        images = [torch.rand(3, random.randint(300, 800), random.randint(300, 800)) for _ in "1234"]
        box = {"boxes": torch.tensor([[20.0, 20.0, 200.0, 200.0]]), "labels": torch.tensor([1])}
        return sum(model(images, [box] * len(images)).values())

    fit(model, 8, loss)


def graph_network_train() -> None:
    model = torch.nn.ModuleList(torch.nn.Linear(256, 256) for _ in range(5))

    def loss() -> torch.Tensor:
        nodes = torch.rand(random.randint(50_000, 200_000), 256)
        sources, targets = torch.randint(len(nodes), (2, len(nodes) * random.randint(3, 8)))
        for layer in model:
            nodes = nodes.index_add(0, targets, layer(nodes[sources]).relu()).tanh()
        return nodes.mean()

    fit(model, 30, loss)


def opt_checkpointed_train() -> None:
    config = transformers.OPTConfig(hidden_size=1024, num_attention_heads=16, use_cache=False)
    model = transformers.OPTForCausalLM(config)
    model.gradient_checkpointing_enable()

    def loss() -> torch.Tensor:
        text = words(8, 128, 1024)
        with torch.autocast("cuda", torch.bfloat16):
            return model(input_ids=text, labels=text).loss

    fit(model, 15, loss)


JOBS = {
    job.__name__: job
    for job in (
        bart_summaries,
        whisper_beam_search,
        swin_train,
        retinanet_train,
        graph_network_train,
        opt_checkpointed_train,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=JOBS)
    parser.add_argument("out")
    arguments = parser.parse_args()
    random.seed(1)
    torch.set_default_device("cuda")
    torch.cuda.memory._record_memory_history(context=None)
    JOBS[arguments.name]()
    with gzip.open(arguments.out, "wb") as out:
        pickle.dump(torch.cuda.memory._snapshot(), out, protocol=4)


if __name__ == "__main__":
    main()
