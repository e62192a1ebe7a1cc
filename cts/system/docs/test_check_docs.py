import tempfile
import unittest
from pathlib import Path

from check_docs import faults

MARKER = "<!-- from: a.c -->\n"


def faults_of(text):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "a.c").write_text("{\n  one();\n  two();\n  three();\n}\n")
        (root / "page.md").write_text(text)
        return "\n".join(faults(root, root / "page.md"))


class CheckDocs(unittest.TestCase):
    def test_a_sound_page_passes(self):
        page = f"[a](a.c#top) `f[0](x)`\n{MARKER}```c\none();\ntwo();\n```\n```sh\n[b](c)\n```\n"
        self.assertEqual(faults_of(page), "")
        self.assertEqual(faults_of("## A graph's `pool`\n[a](#a-graphs-pool)"), "")

    def test_each_fault_is_named(self):
        for page, fault in [
            (f"{MARKER}```c\none();\nthree();\n```\n", "is not in a.c"),
            (f"{MARKER}```c\nne();\n```\n", "is not in a.c"),
            ("<!-- from: b.c -->\n```c\none();\n```\n", "no file b.c"),
            ("```sh\nls\n```\n```python\none()\n```\n", "line 4: put <!--"),
            ("![a](b.png)", "b.png leads nowhere"),
            ("[`a`](b.md)", "b.md leads nowhere"),
            ("# Top\n[a](page.md#gone)", "page.md has no heading for #gone"),
        ]:
            with self.subTest(page):
                self.assertIn(fault, faults_of(page))


if __name__ == "__main__":
    unittest.main()
