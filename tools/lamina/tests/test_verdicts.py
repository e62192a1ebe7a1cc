"""Why `lamina replay` says that a job ran out, on snapshots as PyTorch and Lamina write them."""

import json

from support import GIB, MIB, CommandTest, Recording, frame, rmm_log

TORCH = "/venv/lib/python3.12/site-packages/torch/nn/modules"


def script(line):
    launcher = frame("__init__", "/usr/lib/python3.12/multiprocessing/popen_fork.py", 19)
    return [frame("<module>", "train.py", line), launcher]


def model(line, called_from=20):
    return [
        frame("forward", f"{TORCH}/linear.py", 134),
        frame("forward", "model.py", line),
        frame("_call_impl", f"{TORCH}/module.py", 1790),
        *script(called_from),
    ]


def died(request=3 * GIB, **figures):
    job = Recording()
    job.allocate(21 * GIB, script(4))
    job.refuse(request, GIB, model(9), **figures)
    return job


def fragmented(stream=0):
    """Each segment of 4 GiB is pinned by a block of 2 MiB."""
    job = Recording()
    for _ in range(2):
        large = job.allocate(4 * GIB, script(4), stream=stream)
        job.free(large)
        job.allocate(2 * MIB, script(5), stream=stream, at=large)
    job.refuse(5 * GIB, GIB, script(6))
    return job


def graph_pool(**options):
    job = Recording(**options)
    job.free(job.allocate(10 * GIB, script(4), pool=1))
    return job


def evaluation(steps, layers=4):
    """Keeps each loss, and with it each step's activations."""
    job = Recording()
    for _ in range(steps):
        batch = job.allocate(MIB, script(19))
        for _ in range(layers):
            job.allocate(256 * MIB, model(9))
        partial_sums = job.allocate(2048, script(21))
        job.allocate(4, script(21))
        job.free(partial_sums)
        job.free(batch)
    job.refuse(256 * MIB, 100 * MIB, model(9))
    return job


class VerdictTest(CommandTest):
    def verdict(self, job, *options, status=0):
        self.trace = self.write(job.snapshot() if isinstance(job, Recording) else job)
        self.report = self.replay(self.trace, *options, status=status)
        return self.report["traces"][0]["verdict"]

    def commands(self, verdict):
        return [advice["command"] for advice in verdict["advice"] if advice["command"]]

    def test_the_request_that_killed_the_job_counts(self):
        verdict = self.verdict(died(), "--capacity", "22gib", "--min-capacity", status=1)
        self.assert_has(
            self.report, needed_bytes=24 * GIB, peak_live_bytes=21 * GIB, recommended=None
        )
        for chain in self.report["chains"]:
            self.assert_has(chain, fits=False, min_capacity_bytes=24 * GIB)
        self.assert_has(verdict, cause="too_large", request_line="forward (model.py:9)")
        self.verdict(died(), "--capacity", "24gib")
        self.assertEqual(self.report["chains"][0]["waste"], 0)

    def test_the_terminal_leads_with_the_answer(self):
        text = self.lamina("replay", self.write(died().snapshot())).stdout
        self.assertRegex(
            text,
            r"\AThe job needs more than the card has: at least 24 GiB, which is 2 GiB more .*\n\n"
            r"Refused request: 3 GiB at forward \(model.py:9\)\nLargest holders:\n"
            r" +21 GiB  <module> \(train.py:4\), in 1 block\nWhat to do:\n",
        )
        self.assertNotIn("Recommended", text)

    def test_spilling_is_advised_only_if_a_replay_then_fits(self):
        command = "lamina run --chain auto+limit+arena:overlap=true+spill train.py"
        self.assertIn(command, self.commands(self.verdict(died())))
        self.assertEqual(self.lamina("replay", self.trace).stderr, "")
        self.assertNotIn(command, self.commands(self.verdict(died(100 * GIB))))

    def test_refusals_that_were_survived_are_listed_apart(self):
        job = died(60 * GIB)
        job.allocate(MIB)
        self.assertIsNone(self.verdict(job, "--capacity", "22gib"))
        self.assertIn("survived 1 refusal", self.lamina("replay", self.trace).stdout)
        job.refuse(2 * GIB, GIB)
        job.free(job.allocate(4))  # a handler's scalar
        self.assertEqual(self.verdict(job)["request_bytes"], 2 * GIB)
        failures = self.report["traces"][0]["first_recorded_failures"]
        self.assertEqual([failure["fatal"] for failure in failures], [False, True])

    def test_earlier_tries_of_the_fatal_request_were_not_survived(self):
        refusal = ("allocate failure", 0, GIB)
        small, large = ("allocate", 0xA, MIB), ("allocate", 0xB00000, GIB)
        log = self.write(rmm_log(small, refusal, large, refusal, ("free", 0xA, MIB), refusal))
        trace = self.replay_one(log)
        self.assert_has(trace, recorded_failures=3, survived_failures=1)
        failures = trace["first_recorded_failures"]
        self.assertEqual([failure["fatal"] for failure in failures], [False, True, True])
        self.assertIn("survived 1 refusal", self.lamina("replay", log).stdout)

    def test_fragmentation_gets_a_chain_that_fits_where_the_job_ran_out(self):
        verdict = self.verdict(fragmented())
        self.assert_has(verdict, cause="fragmentation", room_bytes=9 * GIB)
        (best,) = (c for c in self.report["chains"] if c["chain"] == self.report["recommended"])
        self.assertTrue(best["fits_where_it_ran_out"])
        self.assertEqual(self.commands(verdict), ["lamina run train.py"])
        verdict = self.verdict(fragmented(), "--chain", "host+arena:mode=slabs")
        chain = "auto+limit+arena:overlap=true,mode=slabs"
        self.assertEqual(self.commands(verdict), [f"lamina run --chain {chain} train.py"])

    def test_a_chain_that_would_not_have_fitted_is_not_recommended(self):
        verdict = self.verdict(fragmented(), "--chain", "host+arena:hold=true,mode=slabs")
        self.assertIsNone(self.report["recommended"])
        self.assertEqual(self.commands(verdict), [])

    def test_other_streams(self):
        self.assertEqual(self.verdict(fragmented(stream=7))["cause"], "other_streams")

    def test_a_graphs_pool_keeps_its_memory(self):
        late = graph_pool()
        late.history.clear()
        for name, job in {
            "events name it": graph_pool(),
            "only segments name it": graph_pool(names_pools=False),
            "it is older than the history": late,
        }.items():
            with self.subTest(name):
                job.allocate(10 * GIB)
                verdict = self.verdict(job, "--capacity", "12gib", status=1)
                self.assert_has(self.report, needed_bytes=20 * GIB, peak_live_bytes=10 * GIB)
                self.assert_has(verdict, cause="graph_pools", recorded=False)
                self.assertIn("needs 20 GiB", verdict["sentence"])
                self.assertIsNone(self.verdict(job, "--capacity", "20gib"))
                self.assertEqual(self.report["traces"][0]["streams"], 1)

    def test_a_pools_id_may_be_text(self):
        job = graph_pool()
        job.allocate(10 * GIB)
        self.verdict(json.dumps(job.snapshot()).replace("[1, 0]", '["1", "0"]', 2))
        self.assertEqual(self.report["needed_bytes"], 20 * GIB)

    def test_a_pool_that_was_released_keeps_nothing(self):
        job = graph_pool()
        job.release(*job.segments)
        job.allocate(10 * GIB)
        self.assertIsNone(self.verdict(job, "--capacity", "12gib"))
        self.assertEqual(self.report["needed_bytes"], 10 * GIB)

    def test_dying_beside_a_graphs_pool(self):
        job = graph_pool()
        job.refuse(8 * GIB, 2 * GIB)
        self.assertEqual(self.verdict(job)["cause"], "graph_pools")
        self.assertIsNone(self.report["recommended"])

    def test_kept_losses_are_growth(self):
        verdict = self.verdict(evaluation(steps=10))
        self.assertEqual(verdict["cause"], "growth")
        self.assert_has(verdict["holders"][0], line="forward (model.py:9)", growing_steps=10)
        self.assertIn("scalar from <module> (train.py:21)", verdict["advice"][0]["text"])
        self.verdict(evaluation(steps=10), "--capacity", "80gib")
        self.assertIsNone(self.report["recommended"])

    def test_layers_are_not_steps(self):
        self.assertEqual(self.verdict(evaluation(steps=1, layers=80))["cause"], "too_large")
        job = Recording()
        job.allocate(GIB, model(9))
        for _ in range(80):
            job.allocate(GIB, [frame("torch::autograd::MmBackward0::apply", "??", 0)])
        job.refuse(GIB, MIB)
        self.assertEqual(self.verdict(job)["cause"], "too_large")

    def test_only_an_optimizers_step_is_a_loop_over_parameters(self):
        for file, cause in {"optimizer.py": "too_large", "train.py": "growth"}.items():
            job = Recording()
            for _ in range(80):
                job.allocate(GIB, [frame("step", file), *script(30)])
            job.refuse(GIB, MIB)
            self.assertEqual(self.verdict(job)["cause"], cause)

    def test_what_stopped_growing_long_ago_is_not_the_cause(self):
        job = Recording()
        for _ in range(20):
            job.allocate(GIB, script(3))
        for _ in range(50):
            job.free(job.allocate(MIB, model(9)))
        job.refuse(2 * GIB, GIB)
        self.assertEqual(self.verdict(job)["cause"], "too_large")

    def test_a_block_that_is_replaced_by_ever_larger_ones_is_growth(self):
        job = Recording()
        old = job.allocate(GIB, script(8))
        for size in range(2, 10):
            new = job.allocate(size * GIB, script(8))
            job.free(old)
            job.release(old)
            old = new
        job.refuse(10 * GIB, 9 * GIB, script(8))
        self.assertIn("train.py:8", self.verdict(job)["advice"][0]["text"])

    def test_growth_in_a_log_without_stacks(self):
        steps = [
            event
            for step in range(1, 40)
            for event in [("allocate", 99, 2 * GIB), ("allocate", step, 64 * MIB), ("free", 99, 0)]
        ]
        verdict = self.verdict(rmm_log(*steps, ("allocate failure", 0, 2 * GIB)))
        self.assertEqual(verdict["cause"], "growth")
        self.assert_has(verdict["holders"][0], line="blocks of 64 MiB", blocks=39)

    def test_layers_in_a_log_without_stacks_are_not_steps_once_a_step_has_ended(self):
        def forward(size):
            for layer in range(1, 40):
                yield from [("allocate", 99, 2 * GIB), ("allocate", layer, size), ("free", 99, 0)]

        backward = [("free", layer, 0) for layer in reversed(range(1, 40))]
        refusal = ("allocate failure", 0, 2 * GIB)
        log = rmm_log(*forward(60 * MIB), *backward, *forward(64 * MIB), refusal)
        self.assertEqual(self.verdict(log)["cause"], "too_large")

    def test_another_process_shows_once_the_cards_size_is_known(self):
        self.assertIn("--card SIZE", self.commands(self.verdict(died()))[-1])
        self.assertEqual(self.verdict(died(), "--card", "23gib")["cause"], "too_large")
        verdict = self.verdict(died(), "--card", "80gib")
        self.assert_has(verdict, cause="other_process", outside_bytes=58 * GIB)
        verdict = self.verdict(died(device_total=80 * GIB, process_total=70 * GIB))
        self.assertEqual(verdict["cause"], "other_library")

    def test_another_process_shows_if_the_job_once_had_more(self):
        job = Recording()
        job.free(job.allocate(60 * GIB))
        job.release(*job.segments)
        job.refuse(30 * GIB, 20 * GIB)
        self.assertIn("took at least 40 GiB", self.verdict(job)["sentence"])

    def test_a_memory_fraction_is_not_taken_for_fragmentation(self):
        job = Recording()
        job.allocate(3 * GIB)
        job.refuse(GIB, 70 * GIB)
        self.assertIn("more than it was allowed", self.verdict(job)["sentence"])
        self.assertIn("512 MiB more", self.verdict(job, "--card", "3.5gib")["sentence"])

    def test_a_request_that_no_card_could_serve(self):
        self.assertEqual(self.verdict(died(1 << 62), status=1)["cause"], "too_large")

    def test_a_command_keeps_a_files_name_as_one_word(self):
        job = fragmented()
        for entry in job.history:
            entry["frames"] = [frame("<module>", "it's; $(x).py")]
        self.assertRegex(self.commands(self.verdict(job))[0], r" 'it'\\''s; \$\(x\)\.py'$")

    def test_of_several_ranks_those_that_ran_out_come_first(self):
        fine = self.write(json.dumps(graph_pool().snapshot()), "rank0")
        text = self.lamina("replay", fine.name, self.write(died().snapshot(), "rank1").name).stdout
        self.assertTrue(text.startswith("rank1: The job needs more"), text)
