"""Records the ABI of a release's C headers, and compares later headers with it.

abi.py record RELEASE            writes RELEASE/lamina.abi and RELEASE/layout.inc
abi.py compare RELEASE INCLUDE   fails if the headers in INCLUDE break that release
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

# It starts with its size so that a plugin may end it early, but it gets no new slots.
CLOSED_TABLE = "lamina_allocator_vtable_t"
ABIDW_OPTIONS = [
    "--no-architecture",
    "--no-comp-dir-path",
    "--no-corpus-path",
    "--no-elf-needed",
    "--no-show-locs",
    "--type-id-style",
    "hash",
]
PRINTER = r"""
#include <stdio.h>
#define FIXED(T) printf("FIXED(" #T ", %zu)\n", sizeof(T));
#define GROWS(T) printf("GROWS(" #T ", %zu)\n", sizeof(T));
#define FIELD(T, f) printf("FIELD(" #T ", " #f ", %zu, %zu)\n", offsetof(T, f), sizeof(((T*)0)->f));
#define NUMBER(name) printf("NUMBER(" #name ", %#llx)\n", (unsigned long long)(name));
#define TEXT(name) printf("TEXT(" #name ", \"%s\")\n", name);
"""


def run(*command: str | Path, folder: Path, text: str = "") -> str:
    return subprocess.check_output(command, cwd=folder, input=text, text=True)


def headers(include: Path) -> list[Path]:
    return sorted(include.glob("lamina/*.h"))


def includes(include: Path) -> str:
    return "".join(f"#include <lamina/{header.name}>\n" for header in headers(include))


def describe(include: Path, scratch: Path) -> Element:
    """Most tables are reached through `void*`, so abidw reads a library that names every type."""
    text = "".join(header.read_text() for header in headers(include))
    names = re.findall(r"^} (lamina_\w+);", text, re.MULTILINE)
    names += re.findall(r"^LAMINA_EXPORT [^(]*\b(lamina_\w+)\(", text, re.MULTILINE)
    source = includes(include) + "".join(f"__typeof__({name})* of_{name};\n" for name in names)
    (scratch / "types.c").write_text(source)
    run("gcc", "-g", "-shared", "-fPIC", "-I", include, "types.c", "-o", "types.so", folder=scratch)
    return ElementTree.fromstring(run("abidw", *ABIDW_OPTIONS, "types.so", folder=scratch))


def structs(abi: Element) -> dict[str, Element]:
    return {struct.attrib["name"]: struct for struct in abi.iter("class-decl") if len(struct) > 0}


def name_of(member: Element) -> str:
    return member[0].attrib["name"]


def offset_of(member: Element) -> int:
    return int(member.attrib["layout-offset-in-bits"])


def is_reserved(member: Element) -> bool:
    return name_of(member).startswith("reserved")


def grows(struct: Element) -> bool:
    return name_of(struct[0]) == "struct_size" and struct.attrib["name"] != CLOSED_TABLE


def layout(abi: Element, include: Path, scratch: Path) -> str:
    lines = []
    for name, struct in sorted(structs(abi).items()):
        lines.append(f"{'GROWS' if grows(struct) else 'FIXED'}({name})")
        lines += [f"FIELD({name}, {name_of(field)})" for field in struct if not is_reserved(field)]
    macros = run("gcc", "-I", include, "-dM", "-E", "-", folder=scratch, text=includes(include))
    for name, value in sorted(re.findall(r"^#define (LAMINA_\w+) (\S.*)", macros, re.MULTILINE)):
        if name != "LAMINA_EXPORT":
            lines.append(f"TEXT({name})" if value.startswith('"') else f"NUMBER({name})")
    source = includes(include) + PRINTER + "int main(void) {\n" + "\n".join(lines) + "\n}\n"
    run("gcc", "-I", include, "-x", "c", "-", "-o", "print", folder=scratch, text=source)
    return "/* Written by freeze.sh. */\n" + run("./print", folder=scratch)


def record(release: Path, scratch: Path) -> None:
    abi = describe(release / "include", scratch)
    (release / "lamina.abi").write_text(serialize(abi))
    (release / "layout.inc").write_text(layout(abi, release / "include", scratch))


def serialize(abi: Element) -> str:
    return ElementTree.tostring(abi, encoding="unicode") + "\n"


def drop_growth(old: Element, new: Element) -> None:
    """Removes what the ABI allows: fields in reserved words, and at the end of a struct that grows.

    abidiff's own suppression for appended members would hide the struct's other changes too.
    """
    size = int(old.attrib["size-in-bits"])
    ends = [offset_of(member) for member in old[1:]] + [size]
    spare = [
        range(offset_of(member), end)
        for member, end in zip(old, ends, strict=True)
        if is_reserved(member)
    ]
    if grows(old) and int(new.attrib["size-in-bits"]) > size:
        spare.append(range(size, int(new.attrib["size-in-bits"])))
        new.set("size-in-bits", str(size))
    for struct in (old, new):
        struct[:] = [field for field in struct if not any(offset_of(field) in s for s in spare)]


def compare(release: Path, include: Path, scratch: Path) -> int:
    old = ElementTree.parse(release / "lamina.abi").getroot()
    new = describe(include, scratch)
    old_structs, new_structs = structs(old), structs(new)
    for name in old_structs.keys() & new_structs.keys():
        drop_growth(old_structs[name], new_structs[name])
    (scratch / "old.abi").write_text(serialize(old))
    (scratch / "new.abi").write_text(serialize(new))
    command = ["abidiff", "--no-default-suppression", "--no-added-syms", "old.abi", "new.abi"]
    return 1 if subprocess.call(command, cwd=scratch) != 0 else 0


def main() -> int:
    if not all(map(shutil.which, ["gcc", "abidw", "abidiff"])):
        print("This needs gcc, abidw and abidiff (Debian's abigail-tools).")
        return 77
    with tempfile.TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["record", release]:
                record(Path(release).resolve(), Path(scratch))
                return 0
            case ["compare", release, include]:
                return compare(Path(release).resolve(), Path(include).resolve(), Path(scratch))
    print(__doc__)
    return 2


if __name__ == "__main__":
    sys.exit(main())
