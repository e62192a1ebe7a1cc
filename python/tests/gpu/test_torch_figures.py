"""Statistics, snapshots and running out of memory."""

import csv
import pickle
import threading

import pytest

import lamina

MIB = 1 << 20


def empty(torch, size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def test_statistics_follow_tensors(torch):
    assert torch.cuda.get_allocator_backend() == "lamina"
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    before, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    large, small, nothing = empty(torch, 100 * MIB), empty(torch, 1), empty(torch, 0)
    assert nothing.data_ptr() == 0
    assert torch.cuda.memory_allocated() == before + 100 * MIB + 512
    del large, small
    assert torch.cuda.memory_allocated() == before
    assert torch.cuda.max_memory_allocated() == before + 100 * MIB + 512
    stats = torch.cuda.memory_stats()
    assert stats["requested_bytes.all.allocated"] == 100 * MIB + 1
    assert stats["allocation.small_pool.freed"] == stats["allocation.large_pool.freed"] == 1
    assert "Allocated memory" in torch.cuda.memory_summary()
    assert torch.cuda.memory_reserved() == lamina.default_chain().footprint >= 100 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == reserved
    assert torch.cuda.max_memory_reserved() >= 100 * MIB


def test_accelerator_sees_the_same(torch):
    tensor = empty(torch, 64 * MIB)
    assert torch.accelerator.memory_allocated() == torch.cuda.memory_allocated() >= 64 * MIB
    held = torch.accelerator.memory_reserved()
    del tensor
    torch.accelerator.empty_cache()
    assert torch.accelerator.memory_reserved() < held


def test_profiler_sees_memory(torch):
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        tensor = empty(torch, 8 * MIB)
    usage = {event.key: event.device_memory_usage for event in profile.key_averages()}
    assert usage["aten::empty"] == tensor.nbytes


def test_snapshot_has_history_and_replays(torch, tmp_path, python):
    torch.cuda.memory._record_memory_history(stacks="python")
    kept, gone = empty(torch, 3 * MIB + 1), empty(torch, 40 * MIB)
    gone_address = gone.data_ptr()
    del gone
    torch.cuda.memory._dump_snapshot(str(tmp_path / "snapshot.pickle"))
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())

    segments = snapshot["segments"]
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    assert sum(segment["allocated_size"] for segment in segments) == torch.cuda.memory_allocated()
    for segment in segments:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
    blocks = {block["address"]: block for segment in segments for block in segment["blocks"]}
    block = blocks[kept.data_ptr()]
    assert (block["state"], block["requested_size"]) == ("active_allocated", 3 * MIB + 1)
    assert "empty" in [frame["name"] for frame in block["frames"]]
    events = [e["action"] for e in snapshot["device_traces"][0] if e["addr"] == gone_address]
    assert events[:3] == ["alloc", "free_requested", "free_completed"]

    assert "segments" in torch.cuda._memory_viz.segsum(snapshot)
    assert "MiB" in torch.cuda._memory_viz.trace(snapshot)
    python("-m", "lamina", "replay", "snapshot.pickle", "--chain", "host+arena")


def test_history_is_bounded(torch):
    torch.cuda.memory._record_memory_history(context=None, max_entries=4)
    for _ in range(10):
        empty(torch, 1000)
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    assert len([event for event in trace if event["action"] != "segment_unmap"]) == 4


def test_out_of_memory_is_pytorchs_error_with_an_account(torch, cap):
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(
        lambda *figures: seen.append((figures[1], torch.cuda.memory_snapshot()))
    )
    cap(256 * MIB)
    assert torch.cuda.get_per_process_memory_fraction() < 1
    failures = torch.cuda.memory_stats()["num_ooms"]
    with pytest.raises(torch.OutOfMemoryError, match=r"(?s)^CUDA out of memory\..*arena holds"):
        empty(torch, 512 * MIB)
    assert [size for size, _ in seen] == [512 * MIB]
    assert torch.cuda.memory_stats()["num_ooms"] == failures + 1
    assert empty(torch, 128 * MIB).fill_(1).max() == 1


@pytest.mark.parametrize("size", [1 << 40, 1 << 62])
def test_more_than_the_device_is_out_of_memory(torch, cap, size):
    cap(256 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        empty(torch, size)
    assert empty(torch, MIB).fill_(1).max() == 1


@pytest.mark.parametrize(
    ("module", "test"),
    [
        ("accelerate.utils.memory", "should_reduce_batch_size"),
        ("lightning.pytorch.utilities.memory", "is_oom_error"),
    ],
)
def test_trainers_recognise_the_error(torch, cap, module, test):
    recognises = getattr(pytest.importorskip(module), test)
    cap(64 * MIB)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        empty(torch, 512 * MIB)
    assert recognises(caught.value)


def test_halving_the_batch_lets_training_go_on(on_both):
    native, ours = on_both(
        """
    import torch
    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.Linear(4096, 1)).cuda()
    torch.cuda.set_per_process_memory_fraction(2**29 / torch.cuda.mem_get_info()[1])
    batch, steps, left_over = 1 << 18, 0, []
    while steps < 3:
        try:
            inputs = torch.randn(batch, 1024, device="cuda")
            assert inputs.data_ptr() != 0
            model(inputs).mean().backward()
            steps += 1
        except torch.OutOfMemoryError:
            batch //= 2
            left_over.append(torch.cuda.memory_allocated() >> 20)
    assert left_over and model[0].weight.grad.isfinite().all()
    print(batch, left_over)"""
    )
    print(f"the batch that fits, and the MiB live after each failure: {native} and {ours}")
    assert int(ours.split()[0]) >= int(native.split()[0])


def test_a_stretch_of_code_is_recorded(torch, tmp_path):
    before = empty(torch, 1024)
    with lamina.default_chain().record(tmp_path / "stretch.csv"):
        empty(torch, 5 * MIB)
        del before
    empty(torch, 2048)
    rows = list(csv.DictReader((tmp_path / "stretch.csv").read_text().splitlines()))
    assert [(row["Action"], int(row["Size"])) for row in rows] == [
        ("allocate", 5 * MIB),
        ("free", 5 * MIB),
    ]


def test_a_fresh_thread_can_free(torch):
    before = torch.cuda.memory_allocated()
    tensors = [empty(torch, MIB)]
    thread = threading.Thread(target=tensors.clear)
    thread.start()
    thread.join()
    assert torch.cuda.memory_allocated() == before


def test_other_devices_are_left_alone(torch, python):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    python(
        script="""
        import threading, torch
        tensors = [torch.empty(1024, device="cuda:1")]
        thread = threading.Thread(target=tensors.clear)
        thread.start()
        thread.join()
        assert torch.cuda.memory_allocated(1) == 0
        assert not torch._C._cuda_hasPrimaryContext(0)
        """
    )
