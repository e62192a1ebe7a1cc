"""Lets `lamina run` say at its end if none of the job's processes used Lamina.

The command makes a log in memory, which its descendants open through /proc. Each writes there that
it used Lamina, or why it did not.
"""

import os
import sys
from pathlib import Path

_VARIABLE = "LAMINA_RUN_LOG"
_NAME = "lamina-run"
_USED = "used"
_has_noted_use = False


def _log() -> Path | None:
    """None unless it is still the log: a program may close descriptors and reuse their numbers."""
    path = os.environ.get(_VARIABLE, "")
    return Path(path) if os.path.realpath(path).startswith(f"/memfd:{_NAME}") else None


def note(why_unused: str) -> None:
    try:
        if log := _log():
            with log.open("a") as file:
                print(why_unused, file=file)
    except OSError:
        pass  # such as a child of another user, which is no reason to stop it


def note_use() -> None:
    global _has_noted_use
    if not _has_noted_use:
        _has_noted_use = True
        note(_USED)


def report() -> None:
    log = _log()
    lines = log.read_text().splitlines() if log else [_USED]
    if _USED not in lines:
        why = "; ".join(dict.fromkeys(lines))
        why = why or (
            "the program imported none of torch, cupy, numba.cuda and rmm; "
            "for JAX and other libraries, add --intercept"
        )
        print(f"lamina: nothing used Lamina: {why}", file=sys.stderr)
