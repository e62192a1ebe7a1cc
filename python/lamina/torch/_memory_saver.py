"""Stands in for the module `torch_memory_saver`, whose hooks cannot see Lamina's memory.

It has only what Lamina can do, so a program that needs more fails at that line.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from lamina._errors import UnsupportedError
from lamina.torch import _regions

IS_STAND_IN = True  # tells this module from the real one

# A tag may have tensors with and without a backup, so it is up to two of Lamina's regions. Each
# maps to its tag, and to whether it keeps its contents.
_tagged: dict[str, tuple[str, bool]] = {}


def _regions_of(tag: str | None) -> list[str]:
    return [name for name, (own_tag, _) in _tagged.items() if not tag or own_tag == tag]


class TorchMemorySaver:
    __slots__ = ("hook_mode", "retain_cpu_backup")
    enabled = True

    def __init__(self) -> None:
        # Lamina is the allocator, so neither mode needs a hook.
        self.hook_mode = "preload"
        self.retain_cpu_backup = False

    def region(
        self,
        tag: str = "default",
        enable_cpu_backup: bool = False,
        enable_disk_backup: bool = False,
        cpu_backup_backend: str | None = None,
    ) -> contextlib.AbstractContextManager[None]:
        """Every backup is pinned, whichever backend is asked for."""
        if enable_disk_backup:
            raise UnsupportedError("Lamina keeps no backup on disk; use enable_cpu_backup")
        name = f"{tag} (with backup)" if enable_cpu_backup else tag
        scope = _regions.region(name)
        _tagged[name] = (tag, enable_cpu_backup)
        return scope

    @contextlib.contextmanager
    def cuda_graph(
        self,
        cuda_graph: Any,
        pool: Any = None,
        stream: Any = None,
        capture_error_mode: str = "global",
        tag: str = "default",
        enable_cpu_backup: bool = False,
        cpu_backup_backend: str | None = None,
    ) -> Iterator[None]:
        import torch

        with (
            self.region(tag, enable_cpu_backup, cpu_backup_backend=cpu_backup_backend),
            torch.cuda.graph(
                cuda_graph, pool=pool, stream=stream, capture_error_mode=capture_error_mode
            ),
        ):
            yield

    def disable(self) -> contextlib.AbstractContextManager[None]:
        return _regions.outside_regions()

    def pause(self, tag: str | None = None) -> None:
        asleep = sum(_regions.sleep(name, keep=_tagged[name][1]) for name in _regions_of(tag))
        # Not an error: SGLang pauses all of its tags, whether or not it has used them.
        if not asleep:
            print(
                f"lamina: pause({tag!r}) freed nothing, because no memory that can sleep was "
                "allocated under region() or cuda_graph() with that tag",
                file=sys.stderr,
            )

    def resume(self, tag: str | None = None) -> None:
        for name in _regions_of(tag):
            _regions.wake(name, keep_copy=self.retain_cpu_backup)


torch_memory_saver = TorchMemorySaver()


def configure_subprocess() -> contextlib.AbstractContextManager[None]:
    """Child processes inherit Lamina as it is, and need no library preloaded."""
    return contextlib.nullcontext()
