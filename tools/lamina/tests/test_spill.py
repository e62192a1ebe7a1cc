"""What a replay says of a chain that spills."""

from support import MIB, SAMPLE, CommandTest, rmm_log

CHAIN = "host+arena+spill:max=64gib"


class Spill(CommandTest):
    def three_blocks(self):
        addresses = [index << 32 for index in (1, 2, 3)]
        return self.write(rmm_log(*(("allocate", each, 32 * MIB) for each in addresses)))

    def test_what_does_not_fit_is_spilled_and_is_no_footprint(self):
        arguments = (self.three_blocks(), "--capacity", "64mib", "--chain", CHAIN)
        (chain,) = self.replay_one(*arguments)["chains"]
        self.assert_has(
            chain, peak_footprint_bytes=64 * MIB, peak_spilled_bytes=32 * MIB, fits=True, waste=None
        )
        self.assertIn("spills up to 32 MiB", self.lamina("replay", *arguments).stdout)

    def test_a_job_that_fits_spills_nothing(self):
        trace = self.replay_one(self.three_blocks(), "--chain", CHAIN, "--chain", "host+arena")
        self.assertEqual([chain["peak_spilled_bytes"] for chain in trace["chains"]], [0, 0])

    def test_past_the_cap_it_does_not_fit(self):
        arguments = ("--capacity", "64mib", "--chain", "host+arena+spill:max=16mib")
        (chain,) = self.replay_one(self.three_blocks(), *arguments, status=1)["chains"]
        self.assert_has(chain, failed_allocations=1, fits=False)

    def test_a_real_job_finishes_on_a_card_that_is_too_small(self):
        trace = self.replay_one(SAMPLE, "--capacity", "5gib", "--chain", CHAIN)
        (chain,) = trace["chains"]
        self.assertLessEqual(chain["peak_footprint_bytes"], 5 << 30)
        self.assertGreaterEqual(chain["peak_spilled_bytes"], trace["peak_live_bytes"] - (5 << 30))
