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


def bert_finetune() -> None:
    model = transformers.BertForMaskedLM(transformers.BertConfig())

    def loss() -> torch.Tensor:
        text = words(24, 32, 512)
        return model(input_ids=text, labels=text).loss

    fit(model, 20, loss)


def t5_beam_search() -> None:
    config = transformers.T5Config(d_model=768, num_heads=12, decoder_start_token_id=0)
    model = transformers.T5ForConditionalGeneration(config).eval()
    for _ in range(3):
        prompts = words(random.randint(8, 32), 64, 512)
        model.generate(prompts, num_beams=4, min_new_tokens=48, max_new_tokens=48)


def deeplab_train() -> None:
    model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)

    def loss() -> torch.Tensor:
        height, width = random.randint(200, 520), random.randint(200, 520)
        return model(torch.rand(8, 3, height, width))["out"].mean()

    fit(model, 12, loss)


def lstm_train() -> None:
    model = torch.nn.ModuleList(
        [torch.nn.Embedding(30_000, 1024), torch.nn.LSTM(1024, 1024, 3, batch_first=True)]
    )

    def loss() -> torch.Tensor:
        states, _ = model[1](model[0](words(64, 20, 200)))
        return (states @ model[0].weight.T).logsumexp(-1).mean()

    fit(model, 40, loss)


JOBS = {job.__name__: job for job in (bert_finetune, t5_beam_search, deeplab_train, lstm_train)}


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
