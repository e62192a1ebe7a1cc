"""These tests need a card. Lamina is the allocator of the process that runs them."""

import gc

import pytest

import lamina.torch


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.gpu)


@pytest.fixture(scope="session")
def installed_torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    lamina.torch.install()
    return torch


@pytest.fixture(autouse=True)
def torch(installed_torch):
    def tidy():
        gc.collect()
        installed_torch.cuda.synchronize()
        installed_torch._C._cuda_clearCublasWorkspaces()
        installed_torch.cuda.empty_cache()

    tidy()
    yield installed_torch
    installed_torch.cuda.set_per_process_memory_fraction(1.0)
    installed_torch.cuda.memory._record_memory_history(None)


@pytest.fixture
def cap(torch):
    """Allows this many bytes beyond what is reserved now."""

    def allow(size):
        total = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / total)

    return allow


@pytest.fixture
def stall(torch):
    """Keeps the current stream busy for about half a second."""
    # Loading a kernel waits for the device, so those that run during a stall are loaded now.
    for dtype in (torch.uint8, torch.float32):
        torch.zeros(1 << 20, dtype=dtype, device="cuda").fill_(1).add_(1).clone()
    return lambda: torch.cuda._sleep(1_000_000_000)


@pytest.fixture
def on_both(python):
    """The last line that a script prints on PyTorch's allocator, and on Lamina."""

    def run(script, **environment):
        script += "\n    print(torch.cuda.get_allocator_backend(), flush=True)"
        # PyTorch's own exit sometimes aborts after a backward pass on a busy machine.
        script += "\n    import os; os.environ['LAMINA_FRAMEWORKS'] or os._exit(0)"
        outputs = []
        for frameworks, backend in (("", "native"), ("torch", "lamina")):
            result = python(script=script, LAMINA_FRAMEWORKS=frameworks, **environment)
            *_, output, used = result.stdout.splitlines()
            assert used == backend
            outputs.append(output)
        return outputs

    return run
