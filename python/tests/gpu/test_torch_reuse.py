"""Programs that lean on what PyTorch's own allocator happens to do."""

import pytest

# Each use of a block is queued before its free, without record_stream. Streams are ordered only
# before the owner's next allocation.
RANDOM_PROGRAMS = """
    import os, random, torch
    streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(3))]
    results = torch.zeros(6, 60, device="cuda")
    # Loading a kernel waits for the device, which would hide a race.
    torch.cuda._sleep(1)
    results[0, :1].copy_(torch.full((1 << 20,), 0.0, device="cuda")[-1:])
    for seed, row in enumerate(results):
        chance = random.Random(seed)
        readers = {stream: set() for stream in streams}
        for step in range(len(row)):
            owner, reader = chance.sample(streams, 2)
            while readers[owner]:
                owner.wait_stream(readers[owner].pop())
            with torch.cuda.stream(owner):
                count = chance.randint(1, 8) << chance.choice([12, 18, 22])
                block = torch.full((count,), step + 1.0, device="cuda")
            reader.wait_stream(owner)
            with torch.cuda.stream(reader):
                torch.cuda._sleep(chance.randrange(10_000_000))
                row[step : step + 1].copy_(block[chance.randrange(count) :][:1])
            readers[owner].add(reader)
            del block
            if chance.random() < 0.05:
                torch.cuda.empty_cache()
        torch.cuda.synchronize()
    print(int((results != torch.arange(1, 61, device="cuda")).sum()))"""


@pytest.mark.parametrize(
    "layers", ["limit+arena:overlap=true", "arena", "arena:mode=slabs", "arena:grace=trim"]
)
def test_random_programs_read_the_same_on_both_allocators(on_both, layers):
    assert on_both(RANDOM_PROGRAMS, LAMINA_CHAIN=f"cuda+{layers}") == ["0", "0"]


def test_a_chain_without_a_grace_period_is_warned_of(python):
    script = "import torch; torch.ones(1, device='cuda')"
    result = python(script=script, LAMINA_FRAMEWORKS="torch", LAMINA_CHAIN="cuda+mempool")
    assert "has no grace period" in result.stderr


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_null_stream_is_the_green_contexts(python, when):
    script = f"""
        import torch
        if {when == "after"}:
            torch.ones(1, device="cuda")
        context = torch.cuda.green_contexts.GreenContext.create(64, 0)
        context.set_context()
        for stall in (1, 10**9):
            copy = torch.full((16 << 20,), 0.0, device="cuda")
            source = torch.full((16 << 20,), 1.0, device="cuda")
            torch.cuda._sleep(stall)
            copy.copy_(source)
            del source
            torch.cuda.empty_cache()
            assert copy.mean().item() == 1
        context.pop_context()
        """
    python(script=script, LAMINA_FRAMEWORKS="torch")


def test_no_split_gives_each_tensor_a_segment(torch):
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(no_split=True)):
        tensors = [torch.empty(1024, device="cuda") for _ in range(3)]
    assert {each["address"] for each in pool.snapshot()} == {each.data_ptr() for each in tensors}


def test_the_order_of_a_pools_graphs_does_not_matter(torch):
    before = torch.cuda.memory_reserved()
    pool, graphs = torch.cuda.graph_pool_handle(), [torch.cuda.CUDAGraph() for _ in range(16)]
    for count, graph in enumerate(graphs, 1):
        with torch.cuda.graph(graph, pool=pool):
            torch.ones(count * 8 << 20, dtype=torch.uint8, device="cuda").neg()
    assert torch.cuda.memory_reserved() - before <= (2 * 128 + 16) << 20


def test_pytorchs_own_backend_may_be_named(python):
    script = "import torch; torch.ones(1, device='cuda'); print(torch.cuda.get_allocator_backend())"
    result = python(script=script, LAMINA_FRAMEWORKS="torch", PYTORCH_ALLOC_CONF="backend:native")
    assert result.stdout == "lamina\n"


def test_vllm_gets_slabs_with_ipc_handles_in_graphs_too(python, tmp_path):
    (tmp_path / "vllm.py").touch()
    script = """
        import ctypes, os, torch, vllm
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            tensor = torch.ones(1 << 20, device="cuda")
        handle = ctypes.create_string_buffer(64)
        get_handle = ctypes.CDLL("libcuda.so.1").cuIpcGetMemHandle
        assert get_handle(handle, ctypes.c_uint64(tensor.data_ptr())) == 0
        """
    assert "using slabs" in python(script=script, LAMINA_FRAMEWORKS="torch").stderr
