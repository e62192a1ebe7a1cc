"""`python -m lamina`: runs a script on Lamina, and passes other commands to the native program."""

import argparse
import os
import sys
from typing import NoReturn

from lamina import _children, _usage
from lamina._errors import Error
from lamina._paths import COMMAND

RUN_SUMMARY = "Run a Python program with PyTorch, CuPy, Numba and RMM on Lamina."
BUILD_SUMMARY = "Compile the allocator for this PyTorch now, for machines that have no compiler."


def run(arguments: list[str]) -> NoReturn:
    parser = argparse.ArgumentParser(
        prog="lamina run",
        usage="%(prog)s [--chain SPEC] (SCRIPT | -m MODULE) [ARGUMENTS ...]",
        description=RUN_SUMMARY,
    )
    parser.add_argument("--chain", metavar="SPEC", help="default: LAMINA_CHAIN, or else the arena")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="as in `python -m`")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    options = parser.parse_args(arguments)
    if not options.module and not options.script:
        parser.error("name a script, or a module after -m")
    if options.chain is not None:
        if not options.chain.strip():
            parser.error("--chain is empty; write a spec such as auto+arena")
        os.environ["LAMINA_CHAIN"] = options.chain
    for framework in _children.FRAMEWORKS:
        _children.inherit(framework)
    _usage.begin()
    program = ["-m", *options.module] if options.module else []
    os.execv(sys.executable, [sys.executable, *program, *options.script])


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
        print(f"lamina run SCRIPT: {RUN_SUMMARY}\nlamina build: {BUILD_SUMMARY}\n", flush=True)
    if not COMMAND.exists():
        print(
            "lamina: this installation has only `run` and `build`, because the libraries that the "
            "other commands need were missing when it was built. Install them (on Debian and "
            "Ubuntu: libcli11-dev libfmt-dev nlohmann-json3-dev zlib1g-dev), then reinstall with "
            "`pip install --force-reinstall --no-cache-dir`.",
            file=sys.stderr,
        )
        sys.exit(2)
    os.execv(COMMAND, ["lamina", *arguments])


if __name__ == "__main__":
    main()
