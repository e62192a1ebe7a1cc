"""Which spec the default chains get. Every framework in a process shares them."""

import os
import re
from collections.abc import Callable

from lamina._errors import Error

# Each says whether it may have made a default chain.
users: list[Callable[[], bool]] = []
# Each sends a device's allocations through the chain at an address, or with 0 stops doing so.
recorders: list[Callable[[int, int], None]] = []


def choose(spec: str | None, driver: str) -> None:
    """Sets LAMINA_CHAIN, with `auto` as the driver that the framework was built for."""

    def resolved(text: str) -> str:
        return re.sub(r"^\s*auto(?=\s*(?:[:+]|$))", driver, text)

    present = os.environ.get("LAMINA_CHAIN")
    if not any(has_begun() for has_begun in users):
        # The limit costs nothing until PyTorch's memory fraction sets it.
        os.environ["LAMINA_CHAIN"] = resolved(spec or present or "auto+limit+arena:overlap=true")
    elif spec and resolved(spec) != resolved(present or "auto+arena"):
        raise Error(
            f"the default chain is already in use, so it cannot become {spec!r}; "
            "name the chain in the first install(), or in LAMINA_CHAIN"
        )
