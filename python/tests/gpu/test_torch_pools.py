"""Graphs, MemPool and torch.compile."""

import itertools
import subprocess

import pytest

MIB = 1 << 20

SUPPLIER = """
#include <dlfcn.h>
#include <stddef.h>
int live;
static void* runtime(const char* name) { return dlsym(RTLD_DEFAULT, name); }
void* take(size_t size, int device, void* stream) {
  void* pointer = NULL;
  ((int (*)(void**, size_t))runtime(VENDOR "Malloc"))(&pointer, size);
  live += pointer != NULL;
  return pointer;
}
void give(void* pointer, size_t size, int device, void* stream) {
  ((int (*)(void*))runtime(VENDOR "Free"))(pointer);
  --live;
}
"""


def capture(torch, work, pool=None):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        output = work()
    return graph, output


def test_replay_spares_later_tensors(torch):
    inputs = torch.ones(4 * MIB, device="cuda")
    graph, output = capture(torch, lambda: (inputs * 2 + 1) * 3)
    torch.cuda.empty_cache()
    later = [torch.full((4 * MIB,), 7.0, device="cuda") for _ in range(8)]
    inputs.fill_(2)
    graph.replay()
    assert (output == 15).all()
    assert all((tensor == 7).all() for tensor in later)


def test_a_pool_shrinks_to_its_survivors(torch):
    before = torch.cuda.memory_reserved()
    graph, output = capture(torch, lambda: torch.ones(64 * MIB, device="cuda")[:4] + 1)
    graph.replay()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() >= before + 256 * MIB
    del graph
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= before + 16 * MIB
    assert output.tolist() == [2] * 4


def test_a_capture_may_fork_record_and_empty_the_cache(torch):
    side, inputs = torch.cuda.Stream(), torch.ones(MIB, device="cuda")

    def work():
        doubled = inputs * 2
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            branch = doubled + 1
        doubled.record_stream(side)
        del doubled
        torch.cuda.empty_cache()
        other = inputs * 5
        torch.cuda.current_stream().wait_stream(side)
        return branch + other

    graph, output = capture(torch, work)
    graph.replay()
    assert (output == 8).all()


def test_the_cache_empties_after_a_failed_capture(python):
    python(
        script="""
        import torch
        ones = torch.ones(4, device="cuda")
        try:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                (ones + 1).sum().item()
            raise SystemExit("the capture did not fail")
        except RuntimeError:
            pass
        torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() < 1 << 26
        """
    )


def test_graph_pools_are_within_a_tenth_of_pytorchs(on_both):
    native, ours = on_both(
        """
    import torch
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True, dropout=0)
    model = torch.nn.TransformerEncoder(layer, 4).cuda()
    def step(inputs):
        return torch.autograd.grad(model(inputs).sum(), list(model.parameters()))[0]
    sizes, kept = [], []
    for batches in ([64, 48, 32, 24, 16, 8, 4, 1], [1, 4, 16, 32], [2], [40]):
        pool = torch.cuda.graph_pool_handle()
        for batch in batches:
            inputs, graph = torch.ones(batch, 128, 512, device="cuda"), torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                step(inputs)
            with torch.cuda.graph(graph, pool=pool):
                kept.append((graph, inputs, step(inputs)))
        segments = torch.cuda.memory_snapshot()
        sizes.append(sum(s["total_size"] for s in segments if s["segment_pool_id"] == pool) >> 20)
    print(*sizes)"""
    )
    print(f"graph pools in MiB: PyTorch {native}, Lamina {ours}")
    for theirs, mine in zip(native.split(), ours.split(), strict=True):
        assert 0 < int(mine) <= 1.1 * int(theirs)


def test_mem_pool_keeps_its_blocks_apart(torch):
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside = torch.ones(MIB, device="cuda")
    outside = torch.ones(MIB, device="cuda")
    [segment] = pool.snapshot()
    span = range(segment["address"], segment["address"] + segment["total_size"])
    assert inside.data_ptr() in span and outside.data_ptr() not in span
    del pool
    assert (inside == 1).all()


@pytest.mark.parametrize("pooled", list(itertools.product([False, True], repeat=2)))
def test_sixty_percent_then_seventy(torch, cap, pooled):
    cap(1000 * MIB)
    pool = torch.cuda.MemPool()
    for size, in_pool in zip((600, 700), pooled, strict=True):
        with torch.cuda.use_mem_pool(pool) if in_pool else torch.no_grad():
            assert torch.ones(size * MIB, dtype=torch.uint8, device="cuda")[-1] == 1


def test_a_users_allocator_supplies_its_pool_and_dies_in_any_order(torch, python, tmp_path):
    vendor = "hip" if torch.version.hip else "cuda"
    subprocess.run(
        ["cc", "-shared", "-fPIC", f'-DVENDOR="{vendor}"', "-xc", "-", "-o", tmp_path / "own.so"],
        input=SUPPLIER.encode(),
        check=True,
    )
    python(
        script="""
        import ctypes, gc, itertools, torch
        live = ctypes.c_int.in_dll(ctypes.CDLL("./own.so"), "live")
        for order in itertools.permutations(["tensor", "graph", "pool", "allocator"]):
            held = {"allocator": torch.cuda.CUDAPluggableAllocator("./own.so", "take", "give")}
            held["pool"] = torch.cuda.MemPool(held["allocator"].allocator())
            held["graph"] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(held["graph"], pool=held["pool"].id):
                held["tensor"] = torch.ones(1000, device="cuda") + 1
            held["graph"].replay()
            assert live.value == 1
            for name in order:
                assert "tensor" not in held or (held["tensor"] == 2).all()
                del held[name]
                torch.cuda.empty_cache()
            assert live.value == 0, order
        """
    )


def test_a_pool_lends_as_a_last_resort(torch, cap):
    pool = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(pool):
        torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
        survivor = torch.empty(20 * MIB, dtype=torch.uint8, device="cuda")
    cap(16 * MIB)
    borrowed = torch.empty(150 * MIB, dtype=torch.uint8, device="cuda")
    [segment] = pool.snapshot()
    assert segment["allocated_size"] == survivor.nbytes + borrowed.nbytes


@pytest.fixture
def dynamo(torch):
    torch._dynamo.reset()
    with torch._inductor.config.patch(
        {"triton.slow_path_cudagraph_asserts": True, "compile_threads": 1}
    ):
        yield
    torch._dynamo.reset()


def graph_tree(torch):
    from torch._inductor.cudagraph_trees import get_manager

    return get_manager(torch.cuda.current_device(), create_if_none_exists=False)


def test_reduce_overhead_trains_as_eager_does(torch, dynamo):
    def train(wrap):
        torch.manual_seed(1)
        layers = [torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)]
        model = torch.nn.Sequential(*layers).cuda()
        forward, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            optimizer.zero_grad()
            loss = forward(torch.randn(32, 64, device="cuda")).square().mean()
            loss.backward()
            optimizer.step()
            yield loss.item()

    compiled = list(train(lambda model: torch.compile(model, mode="reduce-overhead")))
    assert list(graph_tree(torch).get_roots())
    assert compiled == pytest.approx(list(train(lambda model: model)), rel=1e-4)


def test_reduce_overhead_with_a_break_and_then_a_branch(torch, dynamo):
    def function(inputs):
        first, second, third = inputs * 2, inputs + 3, inputs * inputs
        if first.sum() > 0:
            return second * 2 + first, third
        return third - second, first * 7

    compiled = torch.compile(function, mode="reduce-overhead")
    for sign in [1, 1, 1, 1, -1, -1, -1, 1, -1, 1]:
        torch.compiler.cudagraph_mark_step_begin()
        inputs = sign * torch.rand(100_000, device="cuda")
        torch.testing.assert_close(compiled(inputs), function(inputs))
    assert graph_tree(torch).debug_checkpointing_counter > 0
