"""A job whose tensors alone exceed its cap, so that no allocator of PyTorch's can finish it.

    python train.py                                                  # torch.OutOfMemoryError
    PYTORCH_ALLOC_CONF=expandable_segments:True python train.py      # torch.OutOfMemoryError
    python -m lamina run --chain auto+limit+arena+spill train.py     # finished

The first layers' activations wait in host memory for the backward pass. An argument sets another
cap, in MiB; the loss is the same under any.
"""

import sys
import time

import torch

WIDTH = 1024
LAYERS = 16
BATCH = 16_384
STEPS = 6


def describe_spilling() -> str:
    import lamina

    spilled = lamina.default_chain().spill_statistics()
    return f"up to {lamina.format_size(spilled.peak_live_bytes)} of them in host memory"


def main(cap_mib: int) -> None:
    torch.cuda.set_per_process_memory_fraction((cap_mib << 20) / torch.cuda.mem_get_info()[1])
    torch.manual_seed(0)
    model = torch.nn.Sequential()
    for _ in range(LAYERS):
        model.extend([torch.nn.Linear(WIDTH, WIDTH, device="cuda"), torch.nn.GELU()])
    optimizer = torch.optim.Adam(model.parameters())
    inputs = torch.randn(BATCH, WIDTH, device="cuda")
    for step in range(1, STEPS + 1):
        start = time.perf_counter()
        loss = torch.nn.functional.mse_loss(model(inputs), inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.9f} in {time.perf_counter() - start:.3f} s")

    tensors = f"{torch.cuda.max_memory_allocated() >> 20} MiB of tensors"
    if torch.cuda.get_allocator_backend() == "lamina":
        tensors += f", {describe_spilling()}"
    print(f"finished under a cap of {cap_mib} MiB with {tensors}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2200)
