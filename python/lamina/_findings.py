"""Checking the blocks of every chain that has the `debug` layer: on request, and at exit."""

import atexit
import os
import sys

from lamina import _core, _defaults
from lamina._errors import Error, MisuseError, UnsupportedError


def check() -> None:
    """Waits for the device, and checks every block of every chain that has the `debug` layer.

    Raises `MisuseError` for all that has been found since the last call, now or earlier.
    """
    if not _core.check_blocks():
        raise UnsupportedError(
            "no chain has the `debug` layer, so nothing can be checked; "
            "use `lamina run --chain auto+arena+debug`, or add +debug to the chain"
        )
    count, text = _core.take_findings()
    if count:
        raise MisuseError(f"{count} finding{'s' if count > 1 else ''}:\n{text.rstrip()}")


@atexit.register
def _check_at_exit() -> None:
    """The layer prints what it finds. Its own report comes later, when the driver may be gone."""
    # Frameworks and vendors' libraries keep memory for good, as cuBLAS does its workspaces.
    if os.environ.get("LAMINA_INTERCEPT") == "1" or any(used() for used in _defaults.users):
        _core.allow_live_at_exit()
    try:
        _core.check_blocks()
    except Error as error:
        print(f"lamina debug: live blocks were not checked at exit: {error}", file=sys.stderr)
