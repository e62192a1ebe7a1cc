"""What an installed package holds, whether its libraries were found or downloaded."""

import re
import subprocess
from importlib.metadata import distribution

import lamina
from lamina._paths import COMMAND, PACKAGE


def test_the_module_works():
    assert lamina.Chain("host+arena").upload(b"ok").read() == b"ok"


def test_the_binaries_need_only_the_c_and_cpp_runtimes():
    for binary in [COMMAND, *PACKAGE.rglob("*.so")]:
        dynamic = subprocess.check_output(["readelf", "-d", binary], text=True)
        needed = re.findall(r"NEEDED.*\[(\S+?)\.so", dynamic)
        system = {"libc", "libm", "libdl", "libpthread", "libstdc++", "libgcc_s", "liblamina"}
        assert needed and {name for name in needed if not name.startswith("ld-")} <= system, binary
        for folders in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", dynamic):
            assert all(folder.startswith("$ORIGIN") for folder in folders.split(":")), binary


def test_it_carries_the_licences_of_what_it_contains():
    text = distribution("lamina").read_text("licenses/LICENSES-THIRD-PARTY")
    named = set(re.findall(r"^(\S+), in ", text, re.MULTILINE))
    assert named >= {"CLI11", "fmt", "nlohmann/json", "zlib", "dygraphs", "nanobind"}


def test_the_versions_agree():
    version = distribution("lamina").version
    assert lamina.__version__ == version
    assert subprocess.check_output([COMMAND, "--version"], text=True) == f"lamina {version}\n"
