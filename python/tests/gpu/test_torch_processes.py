"""Whole programs: training, ranks, children and shared tensors."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[3]


def test_losses_are_the_same_bit_for_bit(on_both):
    native, ours = on_both(
        """
    import torch
    torch.manual_seed(3)
    torch.use_deterministic_algorithms(True)
    layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True)
    model = torch.nn.Sequential(torch.nn.Embedding(1000, 256),
                                torch.nn.TransformerEncoder(layer, 3),
                                torch.nn.Conv1d(64, 64, 3, padding=1)).cuda()
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for step in range(20):
        loss = model(torch.randint(1000, (7 + 5 * step, 64), device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item().hex())
    print(*losses)""",
        CUBLAS_WORKSPACE_CONFIG=":4096:8",
    )
    assert native == ours and len(set(ours.split())) == 20


def test_ddp_and_fsdp_under_torchrun(torch, python, tmp_path):
    ranks = min(torch.cuda.device_count(), 2)
    python(
        *("-m", "lamina", "run", "--chain", "auto+limit+arena+trace:rank.%p.dev%d.csv"),
        *("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"),
        *(f"--nproc-per-node={ranks}", "script.py"),
        script="""
        import os, torch, torch.distributed as dist
        from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
        from torch.nn.parallel import DistributedDataParallel
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        assert torch.cuda.get_allocator_backend() == "lamina"
        device = torch.device("cuda", torch.cuda.current_device())
        dist.init_process_group("nccl", device_id=device)

        def train(wrap):
            torch.manual_seed(5)
            model = wrap(torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))).cuda())
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for _ in range(5):
                loss = model(torch.randn(64, 512, device="cuda")).square().mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                yield loss.item()

        plain = list(train(lambda model: model))
        for wrap in (DistributedDataParallel, FullyShardedDataParallel, fully_shard):
            torch.testing.assert_close(list(train(wrap)), plain, rtol=1e-5, atol=0)

        backend, pool = dist.group.WORLD._get_backend(device), torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            registered = torch.ones(1 << 20, device="cuda")
        backend.register_mem_pool(pool)
        dist.all_reduce(registered)
        assert (registered == dist.get_world_size()).all()
        backend.deregister_mem_pool(pool)
        dist.destroy_process_group()
        """,
        NCCL_SOCKET_IFNAME="lo",
    )
    traces = list(tmp_path.glob("rank.*.csv"))
    assert sorted(trace.name.split(".")[2] for trace in traces) == [f"dev{n}" for n in range(ranks)]
    assert all(trace.read_text().count("allocate") > 100 for trace in traces)


@pytest.mark.parametrize("chain", ["auto+arena", "auto+arena:mode=slabs"])
def test_tensors_cross_to_a_spawned_child(python, chain):
    python(
        script=f"""
        import ctypes, torch, torch.multiprocessing as mp

        def give_up_privileges():
            # Without capabilities, root is an ordinary user. Neither process may trace the other.
            libc = ctypes.CDLL(None)
            assert libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
            assert libc.prctl(4, 0) == 0

        def child(inbox, outbox):
            give_up_privileges()
            assert torch.cuda.get_allocator_backend() == "lamina"
            small, large, part = inbox.get()
            sums = [tensor.sum().item() for tensor in (small, large, part)]
            large += 1
            torch.cuda._sleep(200_000_000)
            copy = large.clone()
            del small, large, part  # while the copy is still queued
            assert (copy == 2).all()
            outbox.put(sums)

        if __name__ == "__main__":
            import lamina.torch
            lamina.torch.install({chain!r})
            give_up_privileges()
            neighbour = torch.zeros(3 << 20, device="cuda")
            small = torch.arange(10, device="cuda")
            large = torch.ones(5_000_001, dtype=torch.int64, device="cuda")
            context = mp.get_context("spawn")
            inbox, outbox = context.Queue(), context.Queue()
            process = context.Process(target=child, args=(inbox, outbox), daemon=True)
            process.start()
            inbox.put((small, large, large[-7:]))
            assert outbox.get(timeout=40) == [45, 5_000_001, 7]
            process.join()
            assert process.exitcode == 0 and (large == 2).all() and not neighbour.any()
            before = torch.cuda.memory_allocated()
            del large
            torch.cuda.ipc_collect()
            assert torch.cuda.memory_allocated() < before - 40_000_000
        """,
        LAMINA_FRAMEWORKS="",
    )


def test_a_chain_that_cannot_share_tells_the_sender(python):
    script = "import torch; torch.ones(4, device='cuda').untyped_storage()._share_cuda_()"
    stderr = python(script=script, status=1, LAMINA_CHAIN="auto+mempool").stderr
    assert "RuntimeError" in stderr and "pool" in stderr.splitlines()[-1]


def test_forked_loaders_and_an_untidy_exit(python):
    result = python(
        script="""
        import atexit, torch
        alive = torch.ones(1 << 20, device="cuda")
        loader = torch.utils.data.DataLoader(torch.arange(64), 8, num_workers=2, pin_memory=True,
                                             multiprocessing_context="fork")
        assert sum(batch.cuda(non_blocking=True).sum() for batch in loader) == 2016
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.graph(graph):
            output = alive + 1
        with torch.cuda.stream(side):
            torch.cuda._sleep(100_000_000)
        torch.ones(1 << 20, device="cuda").record_stream(side)
        atexit.register(lambda: torch.ones(8, device="cuda"))
        """
    )
    assert "lamina" not in result.stderr


@pytest.mark.parametrize(
    ("before", "chain", "message"),
    [
        ("torch.ones(1, device='cuda')", None, "before the first tensor"),
        ("torch.cuda.init()", "host+arena", "does not make memory for this PyTorch"),
        ("", "auto+areena", "areena"),
    ],
)
def test_a_wrong_install_says_why(python, before, chain, message):
    script = f"import torch, lamina.torch\n{before}\nlamina.torch.install({chain!r})\n"
    result = python(script=script + "torch.ones(1, device='cuda')", status=1, LAMINA_FRAMEWORKS="")
    assert message in result.stderr


def test_the_out_of_memory_sample(python):
    sample = REPOSITORY / "samples" / "pytorch_out_of_memory" / "train.py"
    assert "CUDA out of memory" in python(sample, status=1, LAMINA_FRAMEWORKS="").stderr
    output = python("-m", "lamina", "run", sample, LAMINA_FRAMEWORKS="").stdout
    print(output)
    assert "finished" in output


def test_nccl_is_kept_from_registering_pages(python):
    variable = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
    script = f"import os, torch\nassert {variable!r} not in os.environ"
    assert variable not in os.environ
    assert "register_mem_pool" in python(script=script, **{variable: "1"}).stderr
