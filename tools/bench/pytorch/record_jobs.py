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


def electra_masked_words() -> None:
    config = transformers.ElectraConfig(
        embedding_size=768, hidden_size=768, num_attention_heads=12, intermediate_size=3072
    )
    model = transformers.ElectraForMaskedLM(config)

    def loss() -> torch.Tensor:
        text = words(24, 64, 512)
        return model(input_ids=text, labels=text).loss

    fit(model, 15, loss)


def neox_sampling() -> None:
    config = transformers.GPTNeoXConfig(
        hidden_size=1024, num_hidden_layers=12, num_attention_heads=16, intermediate_size=4096
    )
    model = transformers.GPTNeoXForCausalLM(config).bfloat16().eval()
    for _ in range(5):
        prompts = words(random.randint(16, 64), 100, 1200)
        model.generate(prompts, do_sample=True, min_new_tokens=24, max_new_tokens=24)


def wav2vec_train() -> None:
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()).cuda()

    def loss() -> torch.Tensor:
        return model(torch.rand(8, random.randint(32_000, 200_000))).last_hidden_state.mean()

    fit(model, 10, loss)


def convnext_train() -> None:
    model = torchvision.models.convnext_small()

    def loss() -> torch.Tensor:
        side = 32 * random.randint(5, 10)
        with torch.autocast("cuda", torch.bfloat16):
            return model(torch.rand(32, 3, side, side)).mean()

    fit(model, 10, loss)


def faster_rcnn_train() -> None:
    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None)

    def loss() -> torch.Tensor:
        images = [torch.rand(3, random.randint(300, 800), random.randint(300, 800)) for _ in "123"]
        box = {"boxes": torch.tensor([[20.0, 20.0, 200.0, 200.0]]), "labels": torch.tensor([1])}
        return sum(model(images, [box] * len(images)).values())

    fit(model, 8, loss)


def video_resnet_train() -> None:
    model = torchvision.models.video.r2plus1d_18()
    fit(model, 12, lambda: model(torch.rand(8, 3, random.randint(8, 32), 112, 112)).mean())


JOBS = {
    job.__name__: job
    for job in (
        electra_masked_words,
        neox_sampling,
        wav2vec_train,
        convnext_train,
        faster_rcnn_train,
        video_resnet_train,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=JOBS)
    parser.add_argument("out")
    arguments = parser.parse_args()
    # Shapes are not all that is random: wav2vec also drops layers, which changes its peak.
    transformers.set_seed(1)
    torch.set_default_device("cuda")
    torch.cuda.memory._record_memory_history(context=None)
    JOBS[arguments.name]()
    stats = torch.cuda.memory_stats()
    live, held = (stats[f"{kind}_bytes.all.peak"] >> 20 for kind in ("requested", "reserved"))
    print(f"{arguments.name}: at most {live} MiB live, and {held} MiB reserved")
    with gzip.open(arguments.out, "wb") as out:
        pickle.dump(torch.cuda.memory._snapshot(), out, protocol=4)


if __name__ == "__main__":
    main()
