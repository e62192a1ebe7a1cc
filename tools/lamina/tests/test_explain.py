"""The report that a program leaves when it runs out of memory with LAMINA_EXPLAIN set."""

import itertools
import os
import pickle
import subprocess

from support import GIB, LAMINA, MIB, ROOT, CommandTest


class ExplainTest(CommandTest):
    def run_job(self, way, chain="host+limit:1gib+arena", command=LAMINA):
        environment = {
            "LAMINA_CHAIN": chain,
            "LAMINA_EXPLAIN": str(self.folder),
            "LAMINA_EXPLAIN_COMMAND": command,
            "RANK": "2",
        }
        self.job = subprocess.run(
            [os.environ["LAMINA_DOOMED_JOB"], way],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            check=True,
        )
        (self.snapshot,) = self.folder.glob("lamina-oom.rank2.*.dev0.pickle")
        self.assertLessEqual(len(list(self.folder.iterdir())), 2)
        self.assertIn(str(self.snapshot), self.job.stderr)
        self.trace = self.replay_one(self.snapshot, "--chain", "host+arena")
        self.assertEqual(self.trace["warnings"][1:], [])
        return self.trace["verdict"]

    def test_a_leak_is_named_in_the_error_itself(self):
        verdict = self.run_job("leak")
        self.assert_has(verdict, cause="growth", room_bytes=GIB, live_bytes=GIB)
        self.assertIn("keep_a_block", verdict["holders"][0]["line"])
        self.assertRegex(self.job.stdout, r"(?s)Something grows.*keep_a_block.*budget is 1 GiB")
        self.assertEqual(self.trace["recorded_peak_reserved_bytes"], GIB)

    def test_the_page_is_written_and_python_reads_the_history(self):
        self.run_job("leak")
        if os.environ["LAMINA_HAS_PAGE"] == "1":
            page = self.snapshot.with_suffix(".html")
            self.assertIn(f"Report: {page}", self.job.stdout)
            self.assertIn("Something grows", page.read_text())
        (history,) = pickle.loads(self.snapshot.read_bytes())["device_traces"]
        self.assert_has(history[-2], action="oom", size=64 * MIB, budget=GIB)

    def test_a_history_from_release_0_2_0_still_gives_its_answer(self):
        trace = self.replay_one(ROOT / "cts/support/traces/release-0.2.0-history.pickle")
        self.assert_has(trace, allocations=42, recorded_peak_reserved_bytes=994 * MIB)
        verdict = trace["verdict"]
        self.assert_has(verdict, cause="growth", room_bytes=GIB, request_bytes=32 * MIB)
        self.assertIn("train.py:7", verdict["holders"][0]["line"])

    def test_a_pools_blocks_count_and_its_slabs_do_not(self):
        for mode in ("pages", "slabs"):
            with self.subTest(mode):
                verdict = self.run_job(mode, f"host+limit:1gib+arena:mode={mode}")
                self.assert_has(verdict, cause="graph_pools", live_bytes=0, idle_bytes=768 * MIB)
                self.assert_has(self.trace, allocations=1, needed_bytes=1280 * MIB)
                for file in self.folder.iterdir():
                    file.unlink()

    def test_small_blocks_raise_the_reserved_bytes_in_small_steps_to_the_exact_peak(self):
        self.run_job("earlier-peak", "host+limit:1gib")
        self.assert_has(self.trace, allocations=8192, recorded_peak_reserved_bytes=512 * MIB)
        (history,) = pickle.loads(self.snapshot.read_bytes())["device_traces"]
        reserved = [entry["addr"] for entry in history if entry["action"] == "snapshot"]
        for before, after in itertools.pairwise(reserved):
            self.assertLessEqual(after, before + before // 256 + 64 * 1024)
        self.assertEqual(reserved[-1], 0)

    def test_each_free_matches_its_block_however_long_that_lived(self):
        self.run_job("churn")
        snapshot = pickle.loads(self.snapshot.read_bytes())
        live, frees = {}, 0
        for entry in snapshot["device_traces"][0]:
            if entry["action"] == "alloc":
                self.assertNotIn(entry["addr"], live)
                live[entry["addr"]] = entry["size"]
            elif entry["action"] == "free_completed":
                self.assertEqual(live.pop(entry["addr"]), entry["size"])
                frees += 1
        self.assertEqual(frees, 5000)
        self.assertEqual(sorted(live.values()), [kib * 1024 for kib in range(1, 401)])
        blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
        active = [block for block in blocks if block["state"] == "active_allocated"]
        self.assertEqual({block["address"]: block["size"] for block in active}, live)

    def test_a_job_that_retries_leaves_one_report_of_its_last_refusal(self):
        self.assertEqual(self.run_job("retry")["request_bytes"], 2 * GIB + 1)
        self.assertEqual(self.job.stderr.count("lamina: out of memory"), 2)

    def test_blocks_that_are_older_than_the_history_or_past_its_limit_still_count(self):
        verdict = self.run_job("long", command="true")
        self.assertEqual(verdict["live_bytes"], 64 * MIB + 160_000 * 256)
        self.assertIn("keep_a_block", verdict["holders"][0]["line"])
        self.assertLess(self.trace["allocations"], 1 << 18)

    def test_small_blocks_past_the_limit_do_not_hide_a_leak_of_large_ones(self):
        verdict = self.run_job("hidden-leak", command="true")
        self.assertIn("keep_a_block", verdict["holders"][0]["line"])

    def test_frees_after_the_refusal_do_not_change_the_report_that_is_made_at_exit(self):
        verdict = self.run_job("retry-and-free", command="true")
        self.assertEqual(verdict["live_bytes"], 160_000 * 256)

    def test_a_sleeping_region_holds_nothing(self):
        verdict = self.run_job("after-sleep")
        self.assert_has(verdict, cause="growth", live_bytes=GIB, idle_bytes=0)
        self.assertIn("holds 1 GiB, with 1 GiB live\n", self.job.stdout)

    def test_a_region_that_woke_holds_its_blocks_again(self):
        verdict = self.run_job("after-wake")
        self.assert_has(verdict, cause="graph_pools", live_bytes=704 * MIB, idle_bytes=320 * MIB)

    def test_a_destroyed_chain_holds_nothing(self):
        self.assert_has(self.run_job("after-destruction"), cause="growth", live_bytes=GIB)
