"""Real jobs that run out of memory, and what Lamina says of them. Each needs the whole card."""

import json
import os
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    "PYTEST_XDIST_WORKER" in os.environ, reason="needs the whole card; run it without -n"
)

JOBS = Path(__file__).with_name("ways_to_run_out.py")
ON_EVERY_ALLOCATOR = ["too_large", "growth", "graph_pools", "other_process"]


def replay(python, *arguments):
    return json.loads(python("-m", "lamina", "replay", "--json", *arguments).stdout)


def test_snapshots_of_pytorchs_own_allocator(python, tmp_path, torch):
    ways = [*ON_EVERY_ALLOCATOR, "fragmentation", "other_streams"]
    python(JOBS, "--snapshots", tmp_path, *ways, LAMINA_FRAMEWORKS="")
    card = torch.cuda.mem_get_info()[1]
    reports = {way: replay(python, f"{way}.pickle", "--card", card) for way in ways}
    assert [report["traces"][0]["verdict"]["cause"] for report in reports.values()] == ways
    assert [way for way in ways if reports[way]["recommended"]] == ways[-2:]


@pytest.mark.parametrize("way", ON_EVERY_ALLOCATOR)
def test_one_command_gives_the_cause_and_the_guilty_line(python, tmp_path, way):
    error = python("-m", "lamina", "run", "--explain", JOBS, way).stdout
    (history,) = tmp_path.glob("lamina-oom.*.pickle")
    verdict = replay(python, history)["traces"][0]["verdict"]
    assert verdict["cause"] == way
    assert verdict["sentence"] in error
    for number, line in enumerate(JOBS.read_text().splitlines(), 1):
        if line.endswith(f"guilty: {way}"):
            assert re.search(rf"Largest holders:\n.*{JOBS.name}:{number}\)", error)


def test_a_snapshot_on_lamina_has_the_true_peak_and_the_users_lines(python, tmp_path, torch):
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.memory._record_memory_history(stacks="python")
    for size in range(1, 20):
        torch.empty(size << 26, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.memory._dump_snapshot(str(tmp_path / "job.pickle"))
    (trace,) = replay(python, "job.pickle")["traces"]
    assert trace["recorded_peak_reserved_bytes"] == torch.cuda.max_memory_reserved()
    assert Path(__file__).name in trace["stacks_at_peak"][0]["stack"][0]
