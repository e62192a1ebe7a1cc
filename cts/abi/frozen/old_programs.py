"""Runs what a release came with against today's build. Its sources are in programs.tar.gz.

`native` builds its plugins and samples from its own headers, and runs them on today's library.
`command` runs its tests of the `lamina` command, and `python` those of the installed package.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]

# Stands in for the release's loader folder.
TODAYS_LOADER = """
add_library(lamina SHARED IMPORTED GLOBAL)
set_target_properties(lamina PROPERTIES IMPORTED_LOCATION "{library}")
target_link_libraries(lamina INTERFACE lamina::driver_api)
add_library(lamina::lamina ALIAS lamina)
"""
# Of what these lists name, each release is checked on the part that it has.
PLUGINS = [
    *("host", "hip", "cuda"),
    *("arena", "caching", "debug", "explain", "limit", "mempool", "region", "spill", "trace"),
    *("align", "ceiling", "rounding"),
]
# Each finds today's plugins, beside today's library.
SAMPLES = [
    ["c_dlopen", "{library}"],
    ["c_pointers"],
    ["capabilities"],
    ["cpp_host", "host+arena"],
    ["cpp_host", "hip+arena+debug"],
    ["graph_pool"],
    ["own_driver"],
    ["share_buffer", "host+arena"],
    ["sleeping_region"],
]
# A name in braces is the release's plugin, and any other is today's.
CHAINS = [
    "{host}+{arena}+{debug}",
    "{hip}+{limit}:64gib+{mempool}+{caching}",
    "{host}+arena+debug",
    "{cuda}+arena",
    "hip+{arena}+{trace}:file=/dev/null",
    "host+{align}+arena+{ceiling}",
    "host+{region}+arena+{rounding}",
    "hip+arena+{spill}+{explain}",
]
COMMAND_TESTS = ["info", "replay", "run", "snapshots", "spill", "verdicts"]


def run(*command: object) -> str:
    words = [str(word) for word in command]
    print(*words, flush=True)
    result = subprocess.run(words, stdout=subprocess.PIPE, text=True, errors="replace")
    if result.returncode != 0:
        sys.exit(f"{result.stdout}\nexit status {result.returncode}")
    return result.stdout


def unpack(release: Path, work: Path) -> Path:
    source = work / "source"
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir(parents=True)
    run("tar", "-xf", release / "programs.tar.gz", "-C", source)
    # Too large to keep twice.
    (source / "samples/traces").symlink_to(ROOT / "samples/traces")
    return source


def excused(release: Path, part: str) -> list[str]:
    lines = (HERE / "excused" / f"{release.name}.txt").read_text().splitlines()
    return [line.split()[1] for line in lines if line.startswith(f"{part} ")]


def version_of(release: Path) -> list[int]:
    return [int(part) for part in release.name.split(".")]


def available(release: Path, listed: list[str], has: Callable[[str], bool]) -> list[str]:
    """Only an older release may lack a listed name, so a misspelt one cannot go unnoticed."""
    missing = [name for name in listed if not has(name)]
    if missing and release == max(release.parent.iterdir(), key=version_of):
        sys.exit(f"The newest release has nothing for {', '.join(missing)}.")
    return [name for name in listed if name not in missing]


def check_native(release: Path, work: Path, build: Path) -> None:
    source, old = unpack(release, work), work / "build"
    library = build / "lib/liblamina.so"
    (source / "loader").mkdir()
    (source / "loader/CMakeLists.txt").write_text(TODAYS_LOADER.format(library=library))
    # With no build type nothing is optimised, which saves most of the time.
    options = ["-DLAMINA_BUILD_TESTS=OFF", "-DLAMINA_BUILD_TOOLS=OFF", "-DCMAKE_BUILD_TYPE=None"]
    run("cmake", "-S", source, "-B", old, "-G", "Ninja", *options)
    targets = re.findall(r"^(\w+): phony", run("ninja", "-C", old, "-t", "targets", "all"), re.M)
    plugins = available(release, PLUGINS, lambda name: f"lamina_plugin_{name}" in targets)
    programs = available(release, [name for name, *_ in SAMPLES], lambda name: name in targets)
    samples = [sample for sample in SAMPLES if sample[0] in programs]
    if not plugins or not samples:
        sys.exit("The release's build has none of the plugins, or none of the samples.")
    libraries = [f"lamina_plugin_{name}" for name in plugins]
    run("ninja", "-C", old, "-j2", *libraries, *set(programs))

    for name, *arguments in samples:
        run(old / "bin" / name, *(word.format(library=library) for word in arguments))
    paths = {name: next(old.glob(f"lib/*/lamina-{name}.so")) for name in plugins}
    only = "--gtest_filter=-" + ":".join(excused(release, "native"))
    chains = available(
        release, CHAINS, lambda chain: paths.keys() >= set(re.findall(r"{(\w+)}", chain))
    )
    for chain in chains:
        run(build / "bin/lamina-cts", "--chain", chain.format(**paths), "--gtest_brief=1", only)


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


def check_command(release: Path, work: Path, build: Path) -> None:
    tests = unpack(release, work) / "tools/lamina/tests"
    sys.path.insert(0, str(tests))
    os.environ["LAMINA_COMMAND"] = str(build / "bin/lamina")
    # Its tests compare whole sets of JSON keys and capabilities, to which later releases may add.
    unittest.TestCase.assertSetEqual = unittest.TestCase.assertGreaterEqual  # type: ignore[assignment,method-assign]
    names = available(release, COMMAND_TESTS, lambda name: (tests / f"test_{name}.py").exists())
    modules = [f"test_{name}" for name in names]
    everything = cases(unittest.defaultTestLoader.loadTestsFromNames(modules))
    left_out = excused(release, "command")
    suite = unittest.TestSuite(test for test in everything if test.id() not in left_out)
    sys.exit(not unittest.TextTestRunner().run(suite).wasSuccessful())


def check_python(release: Path, work: Path) -> None:
    os.chdir(unpack(release, work) / "python/tests")
    left_out = [f"--deselect={name}" for name in excused(release, "python")]
    options = ["-q", "--rootdir=.", "--config-file=/dev/null", "-o", "markers=headers\ngpu"]
    print(run(sys.executable, "-m", "pytest", *options, "-m", "not headers", *left_out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["native", "command", "python"])
    parser.add_argument("release", type=Path, help="its folder in releases/")
    parser.add_argument("work", type=Path, help="a folder to unpack and build in")
    parser.add_argument("--build", type=Path, help="today's build folder")
    options = parser.parse_args()
    release, work = options.release.resolve(), options.work.resolve()
    if options.part == "python":
        check_python(release, work)
    else:
        check = check_native if options.part == "native" else check_command
        check(release, work, options.build.resolve())


if __name__ == "__main__":
    main()
