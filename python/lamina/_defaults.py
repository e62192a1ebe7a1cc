"""Which spec the default chains get. Every framework in a process shares them."""

import os
import re
from collections.abc import Callable

from lamina import _neighbours, _usage
from lamina._errors import Error

# The limit costs nothing until PyTorch's memory fraction sets it.
_DEFAULT = "auto+limit+arena:overlap=true"
# Equals LAMINA_CHAIN, in child processes too, for as long as the user has chosen no chain.
_UNCHOSEN = "LAMINA_UNCHOSEN_CHAIN"

# Each says whether it may have made a default chain.
users: list[Callable[[], bool]] = []
# Each sends a device's allocations through the chain at an address, or with 0 stops doing so.
recorders: list[Callable[[int, int], None]] = []
_is_settled = False


def choose(spec: str | None, driver: str) -> None:
    """Sets LAMINA_CHAIN, with `auto` as the driver that the framework was built for."""

    def resolved(text: str) -> str:
        return re.sub(r"^\s*auto(?=\s*(?:[:+]|$))", driver, text)

    present = os.environ.get("LAMINA_CHAIN")
    if not any(has_begun() for has_begun in users):
        os.environ["LAMINA_CHAIN"] = resolved(spec or present or _DEFAULT)
        if spec:
            os.environ.pop(_UNCHOSEN, None)
        elif not present:
            os.environ[_UNCHOSEN] = os.environ["LAMINA_CHAIN"]
    elif spec and resolved(spec) != resolved(present or "auto+arena"):
        raise Error(
            f"the default chain is already in use, so it cannot become {spec!r}; "
            "name the chain in the first install(), or in LAMINA_CHAIN"
        )


def settle() -> str:
    """Returns the spec for good. Each framework calls this just before it first needs a chain."""
    global _is_settled
    spec = os.environ.get("LAMINA_CHAIN", "")
    if not _is_settled and spec == os.environ.get(_UNCHOSEN):
        spec = os.environ["LAMINA_CHAIN"] = os.environ[_UNCHOSEN] = _neighbours.safe_default(spec)
    _is_settled = True
    _usage.note_use()
    return spec
