"""Eight PyTorch jobs with public architectures and random weights.

Each sets up its model, and returns a function that runs one pass and counts its steps. Shapes come
from `random`, so a seed repeats a pass.
"""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import peft
import torch
import torchvision
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
    MixtralConfig,
    MixtralForCausalLM,
    Qwen2Config,
    Qwen2ForCausalLM,
    RobertaConfig,
    RobertaModel,
)

Pass = Callable[[], int]
VOCABULARY = 32_000


def on_gpu(model_class: Any, config: Any, dtype: Any = torch.bfloat16) -> Any:
    with torch.device("cuda"):
        return model_class(config).to(dtype)


def llama(layers: int) -> Any:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    return on_gpu(LlamaForCausalLM, config)


def random_text(model: Any, batch: int, length: int) -> Any:
    return torch.randint(5, model.config.vocab_size, (batch, length), device="cuda")


def training(model: Any, steps: int, next_loss: Callable[[], Any]) -> Pass:
    trained = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5)

    def run() -> int:
        for _ in range(steps):
            with torch.autocast("cuda", torch.bfloat16):
                loss = next_loss()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return steps

    return run


def language_training(model: Any, steps: int, batch: int, shortest: int, longest: int) -> Pass:
    def next_loss() -> Any:
        text = random_text(model, batch, random.randint(shortest, longest))
        return model(input_ids=text, labels=text).loss

    return training(model, steps, next_loss)


def gpt2_train_fixed() -> Pass:
    model = on_gpu(GPT2LMHeadModel, GPT2Config(n_embd=1024, n_layer=24, n_head=16), torch.float32)
    return language_training(model, steps=12, batch=4, shortest=1024, longest=1024)


def llama_lora_varlen() -> Pass:
    base = llama(layers=16)
    base.gradient_checkpointing_enable()
    base.enable_input_require_grads()
    model = peft.get_peft_model(base, peft.LoraConfig(r=16, target_modules=["q_proj", "v_proj"]))
    return language_training(model, steps=24, batch=4, shortest=128, longest=3072)


def llama_generate() -> Pass:
    model = llama(layers=8).eval()
    requests, new_tokens = 6, 40

    def run() -> int:
        for _ in range(requests):
            prompts = random_text(model, random.randint(8, 48), random.randint(200, 2000))
            model.generate(
                prompts,
                attention_mask=torch.ones_like(prompts),
                min_new_tokens=new_tokens,
                max_new_tokens=new_tokens,
                do_sample=False,
                pad_token_id=0,
            )
        return requests * new_tokens

    return run


def resnet50_multiscale() -> Pass:
    model = torchvision.models.resnet50().cuda()

    def next_loss() -> Any:
        side = 32 * random.randint(5, 14)
        return model(torch.randn(48, 3, side, side, device="cuda")).float().square().mean()

    return training(model, 30, next_loss)


def mixtral_train() -> Pass:
    config = MixtralConfig(
        vocab_size=VOCABULARY,
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=6,
        num_attention_heads=16,
        num_key_value_heads=4,
        num_local_experts=8,
    )
    config._experts_implementation = "eager"
    model = on_gpu(MixtralForCausalLM, config)
    return language_training(model, steps=16, batch=8, shortest=512, longest=2048)


def vit_serve_4streams() -> Pass:
    model = torchvision.models.vit_b_16().cuda().to(torch.bfloat16).eval()
    streams = [torch.cuda.Stream() for _ in range(4)] * 30
    torch.cuda.synchronize()

    def run() -> int:
        for stream in streams:
            shape = (random.randint(1, 256), 3, 224, 224)
            with torch.inference_mode(), torch.cuda.stream(stream):
                model(torch.randn(shape, device="cuda", dtype=torch.bfloat16))
        return len(streams)

    return run


def embed_sorted_corpus() -> Pass:
    model = on_gpu(RobertaModel, RobertaConfig(max_position_embeddings=1030)).eval()

    def run() -> int:
        lengths = sorted(random.randint(16, 1024) for _ in range(120))
        with torch.inference_mode():
            means = [model(random_text(model, 128, n)).last_hidden_state.mean(1) for n in lengths]
        # A corpus is read once, so each pass starts cold. The default would also fill the card.
        torch.cuda.empty_cache()
        return len(means)

    return run


def serving_on_threads(stream_for: Callable[[int], Any]) -> Pass:
    """Eight threads answer eight requests each. `stream_for` gets the thread's number."""
    config = Qwen2Config(
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=8,
        num_attention_heads=14,
        num_key_value_heads=2,
    )
    model = on_gpu(Qwen2ForCausalLM, config).eval()
    torch.cuda.synchronize()

    def serve(thread: int) -> None:
        shapes = random.Random(thread)
        for _ in range(8):
            with torch.cuda.stream(stream_for(thread)), torch.inference_mode():
                text = random_text(model, shapes.randint(1, 4), shapes.randint(64, 1500))
                model(text).logits[:, -1].argmax(-1).cpu()

    # Each thread keeps its shapes and its stream from pass to pass, because PyTorch's attention
    # plans and workspaces belong to a thread. In one pool, no pass would be warm.
    threads = [ThreadPoolExecutor(1) for _ in range(8)]

    def run() -> int:
        for served in [thread.submit(serve, number) for number, thread in enumerate(threads)]:
            served.result()
        return 8 * len(threads)

    return run


def llm_serve_8threads() -> Pass:
    streams = [torch.cuda.Stream() for _ in range(8)]
    return serving_on_threads(streams.__getitem__)


JOBS = {
    job.__name__: job
    for job in (
        gpt2_train_fixed,
        llama_lora_varlen,
        llama_generate,
        resnet50_multiscale,
        mixtral_train,
        vit_serve_4streams,
        embed_sorted_corpus,
        llm_serve_8threads,
    )
}
