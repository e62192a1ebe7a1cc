import gc
from pathlib import Path

import pytest

import lamina
from lamina.torch import region, sleep, wake

MIB = 1 << 20
SAMPLE = Path(__file__).parents[3] / "samples" / "pytorch_sleep" / "generate_and_train.py"


@pytest.fixture(autouse=True)
def all_awake_afterwards(torch):
    yield
    gc.collect()
    torch.cuda.set_per_process_memory_fraction(1.0)
    wake()


def block(torch, mib, value=1):
    return torch.full((mib * MIB,), value, dtype=torch.uint8, device="cuda")


def test_regions_sleep_separately_and_keep_their_addresses(torch):
    with region("weights"):
        weights = torch.randn(16 * MIB, device="cuda")
        with region("cache"):
            cache = block(torch, 128, 2)
    expected, address = weights.cpu(), weights.data_ptr()
    before = torch.cuda.memory_reserved()
    assert sleep("weights") >= 64 * MIB
    assert torch.cuda.memory_reserved() <= before - 64 * MIB
    assert cache.min() == 2
    sleep("cache", keep=False)
    assert torch.cuda.memory_reserved() <= before - 192 * MIB
    block(torch, 256, 9)
    wake()
    assert weights.data_ptr() == address and torch.equal(weights.cpu(), expected)
    assert cache.fill_(3).min() == 3


def test_a_graph_replays_after_its_pool_has_slept(torch):
    source = torch.ones(512, 512, device="cuda")
    (source @ source).repeat(64, 1).sum(0)
    graph = torch.cuda.CUDAGraph()
    with region("graphs"), torch.cuda.graph(graph):
        result = (source @ source).repeat(64, 1).sum(0)
    assert sleep("graphs", keep=False) >= 64 * MIB
    wake("graphs")
    source.fill_(2)
    graph.replay()
    assert (result == (2 * 2 * 512) * (64 * 512)).all()


def test_what_pytorch_keeps_for_itself_does_not_sleep(torch):
    """The workspaces of cuBLAS, and the random generator's state for graphs."""
    source = torch.ones(512, 512, device="cuda")
    inside, outside = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()

    def work():
        return torch.addmm(source[0], source, source) + torch.rand_like(source).floor()

    with region("first user"):
        work()
        with torch.cuda.graph(inside):
            work()
    with torch.cuda.graph(outside):
        result = work()
    sleep("first user", keep=False)
    outside.replay()
    assert (result == 513).all() and (work() == 513).all()


def test_freeing_and_allocating_while_asleep(torch):
    with region("freed"):
        tensors = [block(torch, 64, value) for value in range(2)]
    sleep("freed")
    with pytest.raises(RuntimeError, match="'freed' is asleep"), region("freed"):
        block(torch, 1)
    del tensors[0]
    torch.cuda.empty_cache()
    wake("freed")
    assert tensors[0].min() == 1


def test_sleeping_during_a_capture_is_refused(torch):
    with region("captured"):
        tensor = block(torch, 4).add_(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor.add_(1)
        with pytest.raises(lamina.Error, match="during graph capture"):
            sleep("captured")
    graph.replay()
    assert tensor.min() == 2


def test_a_wake_that_runs_out_loses_nothing(torch, cap):
    with region("crowded out"):
        tensor = block(torch, 256, 5)
    sleep("crowded out")
    cap(320 * MIB)
    rival = block(torch, 200)
    with pytest.raises(lamina.OutOfMemoryError, match="sleeps on"):
        wake("crowded out")
    del rival
    wake("crowded out")
    assert tensor.min() == tensor.max() == 5


def test_a_shared_tensor_stays_on_the_device(torch):
    with region("shared"):
        tensor = block(torch, 4, 6)
    tensor.untyped_storage()._share_cuda_()
    with pytest.warns(RuntimeWarning, match="stay on the device"):
        sleep("shared", keep=False)
    assert tensor.min() == 6


def test_a_program_for_the_memory_saver(python):
    script = """
        from torch_memory_saver import torch_memory_saver as saver
        import torch

        with saver.region(tag="weights", enable_cpu_backup=True):
            weights = torch.full((64 << 20,), 3.0, device="cuda")
        with saver.region(tag="kv_cache"):
            cache = torch.zeros(64 << 20, device="cuda")
        cache.copy_(weights * 2)
        graph = torch.cuda.CUDAGraph()
        with saver.cuda_graph(graph, pool=torch.cuda.graph_pool_handle(), tag="cuda_graph"):
            cache.copy_(weights * 2)
        for tag in ("kv_cache", "weights", "cuda_graph"):
            before = torch.cuda.memory_reserved()
            saver.pause(tag)
            assert torch.cuda.memory_reserved() <= before - (256 << 20), tag
        saver.resume()
        graph.replay()
        assert cache.min() == cache.max() == 6
        """
    said = python("-m", "lamina", "run", "script.py", script=script, LAMINA_FRAMEWORKS="").stderr
    assert "freed nothing" not in said


def test_the_sample_needs_its_sleep(python):
    said = python("-m", "lamina", "run", SAMPLE, "--stay-awake", status=1).stderr
    assert "CUDA out of memory" in said
    output = python("-m", "lamina", "run", SAMPLE).stdout
    print(output)
    assert "finished" in output
