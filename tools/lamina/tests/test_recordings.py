"""Recordings of real jobs, which are not part of the repository, against their known answers."""

import os
import sys
from pathlib import Path

from support import MIB, CommandTest

FOLDER = Path(os.environ["LAMINA_RECORDINGS"])
if not (FOLDER / "traces").is_dir() or not (FOLDER / "public-traces").is_dir():
    print("Skipped: set LAMINA_RECORDINGS_DIR to a folder with traces/ and public-traces/")
    sys.exit(77)

# Allocations and peak live bytes.
JOBS = {
    "gpt2_train_fixed": (34636, 16600168840),
    "llama_lora_varlen": (74463, 6909026424),
    "llama_generate": (96556, 4398962240),
    "resnet50_multiscale": (28565, 8942839772),
    "mixtral_train": (49845, 17601605384),
    "vit_serve_4streams": (25872, 1391409104),
}
TABLES = {
    "minimalloc/A.1048576.csv": (154, 1048576),
    "minimalloc/B.1048576.csv": (170, 1048576),
    "minimalloc/C.1048576.csv": (203, 1039360),
    "minimalloc/D.1048576.csv": (213, 986112),
    "minimalloc/E.1048576.csv": (215, 1048576),
    "minimalloc/F.1048576.csv": (296, 1048576),
    "idealloc/resnet50.csv": (1042, 1515472556),
    "idealloc/G_1.csv": (816, 3030937746),
}
# Allocations, frees of older blocks, and peak live MiB.
SNAPSHOTS = {
    "torch-snapshots/inference_1024.pickle": (1280, 0, 2744),
    "torch-snapshots/training_128.pickle": (6526, 438, 6688),
    "torch-snapshot-legacy/1.3b.pickle": (0, 1, 5428),
}


class RecordingsTest(CommandTest):
    def check(self, path, allocations, peak, *options):
        with self.subTest(path):
            found = self.replay_one(FOLDER / path, *options)
            self.assert_has(found, allocations=allocations, peak_live_bytes=peak, warnings=[])
            for chain in found["chains"]:
                self.assertEqual(chain["failed_allocations"], 0)
                self.assertGreaterEqual(chain["peak_footprint_bytes"], peak)

    def test_jobs_on_the_host_and_on_the_simulator(self):
        chains = [f"--chain={chain}" for chain in ("host+arena", "hip+caching", "hip+arena")]
        for name, answer in JOBS.items():
            self.check(f"traces/{name}.csv.gz", *answer, *chains)

    def test_tables(self):
        for name, answer in TABLES.items():
            self.check(f"public-traces/{name}", *answer)

    def test_snapshots(self):
        for name, (allocations, older_frees, peak_mib) in SNAPSHOTS.items():
            with self.subTest(name):
                found = self.replay_one(FOLDER / "public-traces" / name)
                self.assert_has(found, allocations=allocations, unmatched_frees=older_frees)
                self.assertAlmostEqual(found["peak_live_bytes"] / MIB, peak_mib, delta=1)
