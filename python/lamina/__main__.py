"""`python -m lamina`: runs a script on Lamina, and passes other commands to the native program."""

import argparse
import os
import sys
from typing import NoReturn

from lamina import _children
from lamina._paths import COMMAND

RUN_SUMMARY = "Run a Python program with PyTorch, CuPy and Numba on Lamina."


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
    program = ["-m", *options.module] if options.module else []
    os.execv(sys.executable, [sys.executable, *program, *options.script])


def main() -> NoReturn:
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"]:
        run(arguments[1:])
    if arguments in ([], ["-h"], ["--help"]):
        print(f"lamina run SCRIPT: {RUN_SUMMARY}\n", flush=True)
    if not COMMAND.exists():
        print(
            "lamina: this installation has only `run`, because the libraries that the other "
            "commands need were missing when it was built. Install them (on Debian and Ubuntu: "
            "libcli11-dev libfmt-dev nlohmann-json3-dev zlib1g-dev), then reinstall with "
            "`pip install --force-reinstall --no-cache-dir`.",
            file=sys.stderr,
        )
        sys.exit(2)
    os.execv(COMMAND, ["lamina", *arguments])


if __name__ == "__main__":
    main()
