"""Passes Lamina on to child processes, through a start-up module on their PYTHONPATH."""

import os

from lamina._paths import PACKAGE


def _add_to_list(variable: str, item: str, separator: str) -> None:
    items = os.environ[variable].split(separator) if os.environ.get(variable) else []
    if item not in items:
        os.environ[variable] = separator.join([item, *items])


def inherit(framework: str) -> None:
    """Python processes that start from now on install Lamina when they import `framework`."""
    _add_to_list("LAMINA_FRAMEWORKS", framework, ",")
    _add_to_list("PYTHONPATH", str(PACKAGE / "_startup"), os.pathsep)
