"""check_includes.py ROOT lists each #include that crosses between folders the wrong way."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

CORE = ("driver_api", "loader", "plugins", "cts", "samples")
FOLDERS = (*CORE, "hosts", "tools", "python")
SUFFIXES = (".c", ".h", ".cpp", ".hpp", ".cu")
TEST_KIT = ("cts/support", "cts/fakes")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def part_of(file: Path) -> str:
    """The folder whose files may all include one another."""
    depth = {"plugins": 3, "cts": 2, "hosts": 2}.get(file.parts[0], 1)
    return "/".join(file.parent.parts[:depth])


def is_test(file: Path) -> bool:
    return "tests" in file.parts or file.stem.endswith(("_test", "_fuzz"))


def may_include(file: Path, header: Path) -> bool:
    source, target = part_of(file), part_of(header)
    if target in (source, "driver_api"):
        return True
    if target in TEST_KIT:
        return file.parts[0] == "cts" or is_test(file)
    if file.parts[0] == "plugins":
        return target == f"plugins/{file.parts[1]}/common"
    # Tests may look inside the core. A fake may not: it would share the mistakes it should catch.
    return file.parts[0] == "cts" and source not in TEST_KIT and header.parts[0] in CORE


def candidates(file: Path, name: str, files: set[Path]) -> list[Path]:
    """The files that `name` could mean, under any include path."""
    beside = Path(os.path.normpath(file.parent / name))
    if beside in files:
        return [beside]
    ending = tuple(part for part in Path(name).parts if part != "..")
    return sorted(other for other in files if other.parts[-len(ending) :] == ending)


def faults(root: Path) -> Iterator[str]:
    found = (path for folder in FOLDERS for path in (root / folder).rglob("*"))
    files = {path.relative_to(root) for path in found if path.suffix in SUFFIXES}
    if not files:
        yield f"{root} has no sources"
    for file in sorted(files):
        for number, line in enumerate((root / file).read_text("utf-8").splitlines(), 1):
            include = INCLUDE.match(line)
            headers = candidates(file, include[1], files) if include else []
            if headers and not any(may_include(file, header) for header in headers):
                yield f"{file}:{number}: {part_of(file)} may not include {headers[0]}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
