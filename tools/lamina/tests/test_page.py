"""The page of `lamina replay --html`, in a real browser."""

import json
import random
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

from support import GIB, MIB, SAMPLE, CommandTest, Recording, event, frame, rmm_log

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
if BROWSER is None:
    print("Skipped: install chromium to test the page")
    sys.exit(77)

COLLECT_ERRORS = "<script>pageErrors = []; onerror = (text) => pageErrors.push(text)</script>"
PROBE = Path(__file__).with_name("page_probe.js").read_text()


class PageTest(CommandTest):
    def browse(self, *arguments, status=0, dark=False):
        page = self.folder / "page.html"
        self.lamina("replay", *arguments, "--html", page, status=status)
        self.assertLess(page.stat().st_size, 5_000_000)
        html = page.read_text().replace("<body>", "<body>" + COLLECT_ERRORS, 1)
        page.write_text(f"{html}<script>{PROBE}</script>")
        command = [
            BROWSER,
            "--headless",
            "--no-sandbox",  # it cannot start as root otherwise
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={self.folder / 'profile'}",
            f"--blink-settings=preferredColorScheme={0 if dark else 1}",
            "--window-size=1200,900",
            "--virtual-time-budget=2000",
            "--dump-dom",
            page.as_uri(),
        ]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
        probe = re.search(r'<pre id="probe">(.*?)</pre>', result.stdout)
        self.assertIsNotNone(probe, "the page did not run to its end")
        seen = json.loads(unquote(probe[1]))
        self.assert_has(seen, errors=[], requests=0, planted=0)
        return seen

    def test_the_sample_draws_and_responds(self):
        seen = self.browse(SAMPLE)
        self.assertIn("host+arenarecommended", seen["chains"][1])
        self.assertIn("live bytes6.43 GiB", seen["chains"][-1])
        self.assertGreater(seen["plot_colours"], 10)
        self.assertGreater(seen["map_colours"], 2)
        self.assertRegex(seen["plot_tip"], r"host\+caching[\d.]+ GiBlive bytes[\d.]+ GiB")
        self.assertIn("address0x", seen["map_tip"])
        self.assertEqual(sum(int(count.replace(",", "")) for count in seen["classes"]), 74463)
        self.assertIn("6.43 GiB live (peak)", seen["opening_moment"])
        self.assertNotEqual(seen["clicked_moment"], seen["opening_moment"])
        (start, end), (zoomed_start, zoomed_end) = seen["whole_range"], seen["zoomed_range"]
        self.assertTrue(start < zoomed_start < zoomed_end < end)
        self.assertEqual(seen["reset_range"], seen["whole_range"])
        self.assertEqual(seen["background"], "rgb(246, 247, 249)")

    def test_dark_with_several_files_a_failure_and_a_chosen_moment(self):
        first = self.write(rmm_log(("allocate", 1, 8 * MIB), ("allocate", 2, 64 * MIB)), "rank0")
        second = self.write(rmm_log(("allocate", 1, MIB)), "rank1")
        options = ("--chain", "host+arena", "--capacity", "32mib", "--at", 1)
        seen = self.browse(first, second, *options, status=1, dark=True)
        self.assert_has(
            seen,
            background="rgb(14, 17, 23)",
            files=[str(first), str(second)],
            failures=["host+arena failed first at event 2"],
            opening_moment="event 1: 8 MiB live (ran out)",
            last_title="rank1",
        )

    def test_text_from_a_trace_stays_text(self):
        texts = [
            "</script><img src=x onerror=\"pageErrors.push('ran')\">",
            "<!--<script>",
            "<b id=planted>&amp; /*DATA*/ /*STYLE*/ $& \\u003c \u2028 é 😀",
        ]
        frames = [frame(text, "<stdin>", 1) for text in texts]
        history = [event("alloc", 1, MIB, frames), event("alloc", 2, MIB), event(texts[0], 0, 0)]
        name = "<img src=x onerror=pageErrors.push(1)>"
        trace = self.write({"segments": [], "device_traces": [history]}, name)
        seen = self.browse(trace, "--chain", f'host+trace:"{self.folder}/{name}.csv"')
        self.assertEqual(seen["frames"], [f"{text} (<stdin>:1)" for text in texts])
        self.assertEqual(seen["title"], name)
        self.assertIn(name, seen["plot_tip"])

    def test_the_page_leads_with_the_answer_and_marks_the_failure(self):
        job = Recording()
        job.allocate(21 * GIB, [frame("<b id=planted>", "/long" * 99 + "/train.py", 4)])
        fine = self.write(job.snapshot(), "rank0")
        self.assertEqual(self.browse(fine)["failure_pixels"], 0)
        job.refuse(3 * GIB, GIB, [frame("forward")])
        seen = self.browse(fine, self.write(job.snapshot(), "rank1"))
        self.assertEqual(seen["title"], "rank1")
        self.assertRegex(
            seen["first_section"],
            r"(?s)Too large\s*The job needs more than the card has.*3 GiB at forward \(model.py:7\)"
            r".*21 GiB1 block<b id=planted> .*/train.py:4\).*What to do",
        )
        self.assertIn("(ran out)", seen["opening_moment"])
        self.assertGreater(seen["failure_pixels"], 100)
        self.assertEqual(seen["event_labels"], ["0", "1"])
        self.assertEqual(seen["idle_widths"][0], 0)

    def test_a_chain_that_fits_only_under_pressure_says_so(self):
        job = Recording()
        job.free(job.allocate(7 * GIB))
        job.refuse(8 * GIB, 2 * GIB)
        chains = ("--chain", "host+arena", "--chain", "host+caching")
        _, arena, caching, *_ = self.browse(self.write(job.snapshot()), *chains)["chains"]
        self.assertRegex(arena, r"yes$")
        self.assertRegex(caching, r"15 GiB.*yes, by holding less$")

    def test_a_trace_with_no_events(self):
        self.assertEqual(self.browse(self.write(rmm_log()))["classes"], [])

    def test_many_blocks_still_make_a_small_page(self):
        sizes = random.Random(1).choices(range(1, 4 * MIB), k=100_000)
        allocations = [("allocate", i + 1, size) for i, size in enumerate(sizes)]
        frees = [("free", address, size) for _, address, size in allocations[::2]]
        trace = self.write(rmm_log(*allocations, *frees))
        seen = self.browse(trace, "--chain", "host+arena", "--chain", "host+arena:mode=slabs")
        self.assertIn("address0x", seen["map_tip"])

    def test_no_part_of_a_page_is_left_if_the_file_cannot_grow(self):
        limit = resource.RLIMIT_FSIZE, 4096
        result = self.lamina("replay", SAMPLE, "--html", "page.html", status=2, limit=limit)
        self.assertIn("File too large", result.stderr)
        self.assertFalse((self.folder / "page.html").exists())

    def test_a_page_that_cannot_be_made_is_refused_first(self):
        self.assert_refused("No such file", "replay", SAMPLE, "--html", "nowhere/page.html")
        self.assert_refused("past the end", "replay", SAMPLE, "--html", "p", "--at", 10**9)
