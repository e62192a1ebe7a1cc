"""Lamina as PyTorch's allocator: call `install()` before the first tensor on the GPU."""

import ctypes
import os
import re
import sys
import warnings

from lamina import _children, _core, _defaults, _neighbours
from lamina._errors import ArgumentError, Error
from lamina.torch import _build, _memory_saver, _native
from lamina.torch._regions import region, sleep, wake

__all__ = ["install", "region", "sleep", "wake"]

_REGISTRATION_HOOK = "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"


def install(chain: str | None = None) -> None:
    """Makes PyTorch allocate from Lamina, in this process and in the Python processes it starts.

    `chain` defaults to LAMINA_CHAIN, and then to the arena. Each device gets its own, when PyTorch
    first uses that device. A second call changes nothing.
    """
    # Not at the top: in a child process, importing PyTorch is what calls this function.
    import torch

    target = _build.installed_target()
    vendor = target.vendor
    if _native.library is not None:
        _defaults.choose(chain, vendor)
        return
    _refuse_another_backend()
    devices = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    if any(torch.cuda.memory_reserved(device) for device in range(devices)):
        raise Error(
            "PyTorch already holds GPU memory; call lamina.torch.install() before the first tensor "
            "on the GPU, or start the script with `python -m lamina run`"
        )
    library = ctypes.CDLL(str(_build.build(target)))
    _defaults.choose(chain, vendor)
    _keep_nccl_from_registering_pages()
    library.lamina_torch_install(ctypes.c_void_p(_core.api_address()), devices)
    _native.library = library
    _replace_memory_saver()
    _defaults.users.append(torch.cuda.is_initialized)
    _defaults.recorders.append(_record_through)
    _children.inherit("torch")
    # By the time PyTorch starts the GPU, the program has imported the libraries that it will use.
    torch.cuda._lazy_call(_settle)


def _refuse_another_backend() -> None:
    for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"):
        backend = re.search(r"(?:^|,)\s*backend\s*:\s*(\w+)", os.environ.get(variable, ""))
        if backend and backend[1] != "native":
            raise ArgumentError(
                f"{variable} asks for backend:{backend[1]}, and Lamina is a backend too. Remove "
                "that setting, or run without Lamina; the chain auto+mempool uses the same pools."
            )


def _replace_memory_saver() -> None:
    module = sys.modules.setdefault("torch_memory_saver", _memory_saver)
    if not getattr(module, "IS_STAND_IN", False):
        print(
            "lamina: torch_memory_saver cannot see Lamina's memory, so its pause() will free "
            "nothing; import it after lamina.torch.install(), or use `lamina run`",
            file=sys.stderr,
        )


def _settle() -> None:
    import torch

    is_launched = any(name in os.environ for name in ("WORLD_SIZE", "MASTER_ADDR"))
    _neighbours.prepare_for_pytorch(
        _defaults.settle(), is_launched or torch.cuda.device_count() > 1
    )


def _keep_nccl_from_registering_pages() -> None:
    for variable in (f"TORCH_{_REGISTRATION_HOOK}", _REGISTRATION_HOOK):  # PyTorch reads both
        if os.environ.pop(variable, "0").lower() not in ("0", "n", "no", "f", "false"):
            warnings.warn(
                f"{variable} is ignored, because Lamina moves idle pages; "
                "register a MemPool with register_mem_pool instead",
                stacklevel=3,
            )


def _record_through(device: int, chain_address: int) -> None:
    _core.check(_native.installed().lamina_torch_record(device, ctypes.c_void_p(chain_address)))
