"""Checks that the manual's examples are real code, and that its links lead somewhere.

Usage: check_docs.py ROOT
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LANGUAGES = {"c", "cpp", "c++", "python", "py"}
BLOCK = re.compile(
    r"^(?: *<!-- from: (?P<source>\S+) -->\n\s*)? *```(?P<language>\S*)[^\n]*\n(?P<code>.*?)^ *```",
    re.MULTILINE | re.DOTALL,
)
LINK = re.compile(r"\]\((?![a-z]+:)([^)#\s]*)#?([^)\s]*)")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


def unindented(text: str) -> str:
    return "\n" + "".join(line.strip() + "\n" for line in text.splitlines())


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from the headings."""
    headings = HEADING.findall(BLOCK.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def faults(root: Path, page: Path) -> Iterator[str]:
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start("code"))
        if block["source"] is None:
            if block["language"] in LANGUAGES:
                yield f"line {line}: put <!-- from: PATH --> before this example"
        elif not (source := root / block["source"]).is_file():
            yield f"line {line}: there is no file {block['source']}"
        elif unindented(block["code"]) not in unindented(source.read_text(encoding="utf-8")):
            yield f"line {line}: this example is not in {block['source']}; copy it again"
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", text))
    for target, anchor in LINK.findall(prose):
        file = page.parent / target if target else page
        if not file.exists():
            yield f"the link to {target} leads nowhere"
        elif anchor and file.suffix == ".md" and anchor not in anchors(file):
            yield f"{file.name} has no heading for #{anchor}"


def main(root: Path) -> int:
    pages = [*root.glob("README.md"), *root.glob("samples/README.md"), *root.glob("docs/**/*.md")]
    found = [f"{page.relative_to(root)}: {fault}" for page in pages for fault in faults(root, page)]
    print(*found, f"{len(found)} faults in {len(pages)} pages", sep="\n")
    return 1 if found or not pages else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
