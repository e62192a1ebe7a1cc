"""What `lamina replay` answers, and how it ends."""

import gzip
import os
import pty
import random
import re
import resource
import subprocess
import unittest
from pathlib import Path

from support import GIB, LAMINA, MIB, ROOT, SAMPLE, CommandTest, event, frame, rmm_log

# `caching` keeps the first block and cannot use it for the others.
GROWING = rmm_log(
    ("allocate", 0xA, 64 * MIB),
    ("free", 0xA, 64 * MIB),
    ("allocate", 0xB, 32 * MIB),
    ("allocate", 0xC, 48 * MIB),
)


class ReplayTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.trace = self.write(GROWING)

    def test_footprints_are_the_drivers_peak(self):
        found = self.replay(self.trace, "--chain", "host+caching", "--chain", "host")
        self.assert_has(found, allocations=3, peak_live_bytes=80 * MIB, recommended="host")
        caching, bare = found["chains"]
        self.assert_has(
            caching, chain="host+caching", peak_footprint_bytes=144 * MIB, failed_allocations=0
        )
        self.assertAlmostEqual(caching["waste"], 0.8)
        self.assertGreater(caching["ns_per_call"], 0)
        self.assert_has(bare, peak_footprint_bytes=80 * MIB, driver_allocations=3, driver_frees=1)

    def test_the_table(self):
        result = self.lamina("replay", "--chain", "host+caching", "-", stdin=GROWING)
        self.assertRegex(result.stdout, r"host\+caching +144(\.0+)? MiB +80\.0% +\d+ +3\n")
        self.assertEqual(result.stderr, "")

    def test_later_passes_are_warm(self):
        found = self.replay(self.trace, "--chain", "host+caching", "--passes", 2)
        self.assert_has(found["chains"][0], driver_allocations=0, peak_footprint_bytes=144 * MIB)

    def test_the_default_set_recommends_the_arena_for_the_sample(self):
        found = self.replay(SAMPLE)
        self.assert_has(
            found, allocations=74463, peak_live_bytes=6909026424, recommended="host+arena"
        )
        self.assertGreater(len(found["chains"]), 2)

    def test_a_large_trace_is_spared_the_slowest_chain(self):
        trace = self.write(rmm_log(*(("allocate", i + 1, 256) for i in range(50_001))))
        result = self.lamina("replay", trace)
        self.assertIn("host+caching is left out", result.stderr)
        self.assertNotIn("caching", result.stdout)

    def test_of_equal_footprints_fewer_driver_calls_win(self):
        trace = self.write(rmm_log(*(("allocate", i + 1, MIB // 16) for i in range(32))))
        found = self.replay(trace, "--chain", "host", "--chain", "host+arena:mode=slabs")
        self.assertEqual(
            [chain["peak_footprint_bytes"] for chain in found["chains"]], [2 * MIB] * 2
        )
        self.assertEqual(found["recommended"], "host+arena:mode=slabs")

    def test_only_many_frees_outweigh_a_smaller_footprint(self):
        def recommended(steps):
            sizes = [(64 + step % 2) * MIB for step in range(steps)]
            log = rmm_log(*((action, 1, size) for size in sizes for action in ("allocate", "free")))
            found = self.replay(self.write(log), "--chain", "host", "--chain", "host+caching")
            return found["recommended"]

        self.assertEqual((recommended(60), recommended(600)), ("host", "host+caching"))

    def test_jobs_of_a_terabyte_and_more(self):
        chance = random.Random(1)
        sizes = [chance.randint(1, 920 * MIB) for _ in range(2048)]
        churn = [("allocate", i + 1, size) for i, size in enumerate(sizes)]
        for i in chance.sample(range(2048), 1000):
            churn += [("free", i + 1, sizes[i]), ("allocate", i + 1, chance.randint(1, 920 * MIB))]
        for events in (churn, [("allocate", i + 1, 1024 * GIB) for i in range(10)]):
            found = self.replay(self.write(rmm_log(*events)))
            self.assertGreater(found["peak_live_bytes"], 900 * GIB)
            self.assertLess(found["chains"][0]["waste"], 0.1)

    def test_an_address_space_limit_is_not_the_jobs_fault(self):
        limit = resource.RLIMIT_AS, 2 * GIB
        if b"san_init" in Path(LAMINA).read_bytes():
            self.skipTest("a sanitizer cannot start under the limit")
        trace = self.write(rmm_log(("allocate", 1, 21 * GIB)))
        for chain in ("host+arena", "host+arena:mode=slabs", "host+caching"):
            options = ("--chain", chain, "--capacity", "22gib")
            result = self.lamina("replay", trace, *options, status=2, limit=limit)
            self.assertIn("address-space limit of 2 GiB (ulimit -v)", result.stderr)

    def test_a_gzip_bomb_is_refused_from_a_pipe_too(self):
        bomb = gzip.compress(rmm_log().encode() + bytes(96 * MIB))
        command = [LAMINA, "replay", "-"]
        result = subprocess.run(command, input=bomb, capture_output=True, check=False)
        self.assertEqual(result.returncode, 2)
        self.assertIn(b"expands more than the limit", result.stderr)

    def test_a_size_without_a_unit_is_bytes_and_gets_a_warning(self):
        for option, value, meant in [
            ("--capacity", "24", "--capacity 24gib"),
            ("--chain", "host+limit:20+arena", "limit:20gib"),
        ]:
            result = self.lamina("replay", self.trace, option, value, status=1)
            self.assertIn(f"a unit is probably missing; write {meant}", result.stderr)
        self.assertEqual(self.replay(self.trace, "--capacity", 24, status=1)["capacity_bytes"], 24)
        result = self.lamina("replay", self.trace, "--capacity", "24b", status=1)
        self.assertEqual(result.stderr, "")

    def test_device_allocator_stacks_layers_in_order(self):
        found = self.replay(
            "--device_allocator=limit:1gib", "--device_allocator=caching", self.trace
        )
        self.assertEqual([c["chain"] for c in found["chains"]], ["host+limit:1gib+caching"])

    def test_a_job_larger_than_the_machine(self):
        size = 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 16
        trace = self.write(rmm_log(*(("allocate", i + 1, size) for i in range(16))))
        for chain in self.replay(trace)["chains"]:
            self.assertEqual(chain["failed_allocations"], 0)
            self.assertGreaterEqual(chain["peak_footprint_bytes"], 16 * size)

    def test_capacity_lies_beneath_the_layers(self):
        found = self.replay(self.trace, "--chain", "host+caching", "--capacity", "100mib")
        self.assertTrue(found["chains"][0]["fits"])
        self.assertLessEqual(found["chains"][0]["peak_footprint_bytes"], 100 * MIB)

    def test_a_drivers_rounding_is_no_failure(self):
        trace = self.write(rmm_log(("allocate", 0xA, 64 * MIB + 1)))
        found = self.replay(trace, "--chain", "host", "--capacity", 64 * MIB + 1)
        self.assertTrue(found["chains"][0]["fits"])

    def test_a_failure_shows_the_state_of_the_chain(self):
        # The small blocks keep their whole slab from the driver.
        trace = self.write(
            rmm_log(
                ("allocate", 0xA, MIB // 4),
                ("allocate", 0xB, MIB // 2),
                ("allocate", 0xC, 30 * MIB),
                ("free", 0xC, 30 * MIB),
            )
        )
        arguments = (trace, "--chain", "host+arena:mode=slabs", "--capacity", "31mib")
        found = self.replay(*arguments, status=1)
        self.assert_has(found["chains"][0], failed_allocations=1, fits=False, waste=None)
        self.assertIsNone(found["recommended"])
        failure = found["traces"][0]["chains"][0]["first_failure"]
        self.assert_has(
            failure,
            event=3,
            request_bytes=30 * MIB,
            live_bytes=MIB * 3 // 4,
            held_bytes=2 * MIB,
            largest_free_range_bytes=MIB * 5 // 4,
        )
        self.assertEqual([b["bytes"] for b in failure["largest_live_blocks"]], [MIB // 2, MIB // 4])
        text = self.lamina("replay", *arguments, status=1).stdout
        self.assertRegex(text, r"largest free range +1\.25 MiB")

    def test_a_hopeless_replay_gives_up(self):
        trace = self.write(rmm_log(*(("allocate", i + 1, MIB) for i in range(1500))))
        found = self.replay(trace, "--chain", "host", "--capacity", "1kib", status=1)
        self.assert_has(found["chains"][0], failed_allocations=1000, gave_up=True)

    def test_the_least_capacity_fits_and_a_step_less_does_not(self):
        for chain in self.replay(self.trace, "--min-capacity")["chains"]:
            least = chain["min_capacity_bytes"]
            self.replay(self.trace, "--chain", chain["chain"], "--capacity", least)
            self.replay(self.trace, "--chain", chain["chain"], "--capacity", least - MIB, status=1)

    def test_the_least_capacity_is_part_of_the_answer(self):
        trace = self.write(rmm_log(("allocate", 0xA, 100 * MIB)), "one-block")
        answer = self.lamina("replay", trace, "--chain", "host", "--min-capacity", "--brief").stdout
        self.assertIn("The least capacity that it runs in is 100 MiB.", answer)

    def test_a_limit_without_a_size_changes_no_result(self):
        arena = "arena:mode=slabs,grace=trim"
        chains = ["--chain", f"host+{arena}", "--chain", f"host+limit+{arena}"]
        plain, limited = self.replay(SAMPLE, *chains, "--capacity", "6800mib")["chains"]
        self.assertEqual(limited["failed_allocations"], 0)
        self.assertEqual(limited["peak_footprint_bytes"], plain["peak_footprint_bytes"])

    def test_several_files_give_one_table(self):
        other = self.write(rmm_log(("allocate", 0xA, 100 * MIB)), "other")
        found = self.replay(self.trace, other, "--chain", "host+caching")
        self.assert_has(found, allocations=4, peak_live_bytes=100 * MIB)
        self.assertEqual(found["chains"][0]["peak_footprint_bytes"], 144 * MIB)
        self.assertAlmostEqual(found["chains"][0]["waste"], 0.8)
        self.assertEqual([t["peak_live_bytes"] for t in found["traces"]], [80 * MIB, 100 * MIB])
        self.assertEqual(self.lamina("replay", self.trace, other).stdout.count("Footprint"), 1)

    def test_the_manual_lists_exactly_the_keys_of_the_json(self):
        def keys(value):
            if isinstance(value, dict):
                return set(value).union(*map(keys, value.values()))
            return set().union(*map(keys, value)) if isinstance(value, list) else set()

        history = [event("alloc", 1, MIB, [frame("f")]), event("alloc", 2, 9 * MIB)]
        trace = self.write({"segments": [], "device_traces": [[*history, event("oom", 0, 1)]]})
        one = self.replay(trace, "--capacity", "4mib", status=1)
        self.assertEqual(list(one), list(self.replay(trace, trace)))
        manual = (
            (ROOT / "docs/reference/replay.md").read_text().split("## JSON")[1].split("\n## ")[0]
        )
        self.assertEqual(keys(one), set(re.findall(r"`([a-z_]+)(?:\[\])?`", manual)))

    def test_a_recording_of_the_trace_layer_replays_the_same(self):
        recordings = self.folder / "recordings"
        recordings.mkdir()
        first = self.replay_one(SAMPLE, "--chain", f'host+arena+trace:"{recordings}"')
        (recording,) = recordings.iterdir()
        again = self.replay_one(recording, "--chain", "host+arena")
        self.assert_has(
            again,
            allocations=first["allocations"],
            peak_live_bytes=first["peak_live_bytes"],
            streams=first["streams"],
            warnings=[],
        )

    def test_a_log_with_no_events(self):
        self.assert_has(self.replay(self.write(rmm_log())), allocations=0, recommended=None)

    def test_warnings_go_to_stderr(self):
        result = self.lamina("replay", self.write(GROWING + "1,00:00:00.0,fr"))
        self.assertIn("line 6, the last, is cut off", result.stderr)

    def test_progress_shows_on_a_terminal(self):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        command = [LAMINA, "replay", self.trace, "--chain", "host"]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
        os.write(theirs, b"end")
        shown = b""
        while not shown.endswith(b"end"):
            shown += os.read(ours, 4096)
        self.assertIn(b"Replaying through host 100%", shown)

    @unittest.skipUnless(os.environ["LAMINA_HAS_PAGE"] == "1", "this build writes no pages")
    def test_a_page_replaces_only_a_page(self):
        for content in (GROWING, "<!doctype html><title>Mine</title>"):
            other = self.write(content, "rank0")
            self.assert_refused("not one of lamina's pages", "replay", "--html", other, self.trace)
            self.assertEqual(other.read_text(), content)
        page = self.write("", "page")
        for chain in ("host+caching", "host+arena"):
            self.lamina("replay", self.trace, "--html", page, "--chain", chain)
            self.assertIn(chain, page.read_text())

    def test_bad_calls_name_the_cause(self):
        for cause, *arguments in [
            ("nosuch", "--chain", "host+nosuch"),
            ("did you mean host+arena?", "--chain", "host,arena"),
            ("colour", "--chain", "host+arena:colour=red"),
            ("99999999tb", "--chain", "host+limit:99999999tb"),
            ("--chain", "--chain", ""),
            ("--capacity", "--capacity", "lots"),
            ("--passes", "--passes", "0"),
            ("--device", "--device=-1"),
            ("--html", "--at", "1"),
            ("--frobnicate", "--frobnicate"),
            ("missing.csv: cannot open it: No such file", "missing.csv"),
            ("Is a directory", "."),
            ("would overwrite the trace", "--html", self.trace),
        ]:
            with self.subTest(arguments):
                self.assert_refused(cause, "replay", self.trace, *arguments)
        self.assert_refused("TRACE", "replay")
        lossy = self.write(GROWING.replace("50331648", "5.0E+07"))
        self.assert_refused("line 5: size '5.0E+07' is in scientific notation", "replay", lossy)
