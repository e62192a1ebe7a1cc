"""A replay without a GPU predicts the arena's footprint on a real one."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support import LAMINA, SAMPLE, CommandTest

# Here `hip` must be the machine's own runtime, not the simulator.
os.environ.pop("LAMINA_HIP_LIBRARY", None)
INFO = subprocess.run([LAMINA, "info", "--json"], capture_output=True, check=True)
DRIVERS = [
    plugin["name"]
    for plugin in json.loads(INFO.stdout)["plugins"]
    if plugin["name"] in ("hip", "cuda") and plugin.get("available")
]
if not DRIVERS:
    print("Skipped: this machine has no GPU")
    sys.exit(77)

TRACES = sorted(Path(os.environ["LAMINA_RECORDINGS"]).glob("traces/*.csv.gz")) or [SAMPLE]


class GpuTest(CommandTest):
    def check(self, mode):
        chains = [f"--chain={driver}+arena:mode={mode}" for driver in ("host", DRIVERS[0])]
        found = self.replay(*TRACES, *chains)
        for trace in found["traces"]:
            with self.subTest(trace["trace"]):
                host, gpu = (chain["peak_footprint_bytes"] for chain in trace["chains"])
                print(f"{Path(trace['trace']).name} {mode}: host {host}, {DRIVERS[0]} {gpu}")
                self.assertAlmostEqual(host / gpu, 1, delta=0.01)

    def test_pages(self):
        self.check("pages")

    def test_slabs(self):
        self.check("slabs")
