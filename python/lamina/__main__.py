"""`python -m lamina`: has `build`, and passes other commands to the native program."""

import argparse
import os
import signal
import sys
from typing import NoReturn

from lamina._errors import Error
from lamina._paths import COMMAND

BUILD_SUMMARY = "Compile the allocator for this PyTorch now, for machines that have no compiler."


def run(arguments: list[str]) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(COMMAND, ["lamina", "run", "--python", sys.executable, *arguments])


def build(arguments: list[str]) -> NoReturn:
    argparse.ArgumentParser(prog="lamina build", description=BUILD_SUMMARY).parse_args(arguments)
    from lamina.torch import _build

    try:
        print(_build.build_ahead(_build.installed_target()))
    except (Error, ModuleNotFoundError) as error:
        sys.exit(f"lamina: {error}")
    sys.exit(0)


def main() -> NoReturn:
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"]:
        run(arguments[1:])
    if arguments[:1] == ["build"]:
        build(arguments[1:])
    if arguments in ([], ["-h"], ["--help"]):
        print(f"lamina build: {BUILD_SUMMARY}\n", flush=True)
    os.execv(COMMAND, ["lamina", *arguments])


if __name__ == "__main__":
    main()
