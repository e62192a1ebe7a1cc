"""Trains a perceptron in JAX on batches of varying size, and prints its figures as JSON."""

import ctypes
import json
import os
import time
from typing import Any

# Otherwise XLA picks its kernels by timing them, and two runs differ in their last bits.
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_deterministic_ops=true"

import jax
import numpy as np

WIDTH, LAYERS, BATCHES, ROUNDS = 2048, 6, (8192, 32768, 20480), 20


def loss_of(weights: list[Any], batch: Any) -> Any:
    hidden = batch
    for matrix in weights:
        hidden = jax.numpy.tanh(hidden @ matrix)
    return ((hidden - batch) ** 2).mean()


def step(weights: list[Any], batch: Any) -> tuple[list[Any], Any]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return [matrix - 0.1 * change for matrix, change in zip(weights, gradients, strict=True)], loss


def peak_held_bytes() -> int:
    """What Lamina's driver has taken from the device, or else CUDA's pool."""
    if "LAMINA_INTERCEPT" in os.environ:
        import lamina

        chain = lamina.default_chain()
        while chain.upstream is not None:
            chain = chain.upstream
        return chain.statistics().device.peak_held_bytes
    cuda, pool, peak = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    reserved_memory_high = 6
    cuda.cuDeviceGetDefaultMemPool(ctypes.byref(pool), 0)
    cuda.cuMemPoolGetAttribute(pool, reserved_memory_high, ctypes.byref(peak))
    return peak.value


def main() -> None:
    random = np.random.default_rng(0)
    matrices = random.standard_normal((LAYERS, WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    weights = [jax.device_put(matrix) for matrix in matrices]
    rows = random.standard_normal((1024, WIDTH), np.float32)
    batches = [jax.device_put(np.tile(rows, (size // len(rows), 1))) for size in BATCHES]
    compiled = jax.jit(step)
    losses: list[float] = []
    seconds: list[float] = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for batch in batches:
            weights, loss = compiled(weights, batch)
            losses.append(float(loss))
        seconds.append(time.perf_counter() - start)
    figures = {
        "result": sum(losses, 0.0).hex(),
        "seconds": round(sum(seconds[1:]), 4),  # the first round compiles
        "peak_live_mib": jax.devices()[0].memory_stats()["peak_bytes_in_use"] >> 20,
        "peak_held_mib": peak_held_bytes() >> 20,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
