"""Streams, cuDNN and pinned memory."""

import pytest

import lamina

MIB = 1 << 20


@pytest.mark.parametrize("kind", ["pytorch", "external", "unrecorded"])
def test_record_stream_protects_a_copy(torch, stall, kind):
    own = lamina.default_chain().create_stream()
    side = torch.cuda.ExternalStream(own.handle) if kind == "external" else torch.cuda.Stream()
    source, copy = torch.ones(MIB, device="cuda"), torch.zeros(MIB, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        stall()
        copy.copy_(source)
    if kind != "unrecorded":
        source.record_stream(side)
    del source
    torch.empty(MIB, device="cuda").fill_(2)
    torch.cuda.synchronize()
    # Without the call the copy is spoilt, which shows that the test can tell.
    assert (copy == 1).all() == (kind != "unrecorded")


def test_memory_moves_between_streams_only_in_order(torch, stall, cap):
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    copy = torch.zeros(64 * MIB, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        source = torch.ones(64 * MIB, device="cuda")
        stall()
        copy.copy_(source)
        del source
    reserved = torch.cuda.memory_reserved()
    cap(16 * MIB)  # with room to spare, the default chain would grow instead
    with torch.cuda.stream(second):
        torch.empty(64 * MIB, device="cuda").fill_(2)
    torch.cuda.synchronize()
    assert torch.cuda.memory_reserved() <= reserved + 16 * MIB
    assert (copy == 1).all()


def test_destroyed_streams_strand_nothing(torch):
    cupy = pytest.importorskip("cupy")
    peaks = []
    for _ in range(2):
        torch.cuda.reset_peak_memory_stats()
        for _ in range(500):
            stream = cupy.cuda.Stream(non_blocking=True)
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.empty(MIB, device="cuda").fill_(1)
            del stream
        torch.empty(MIB, device="cuda").fill_(1)
        peaks.append(torch.cuda.max_memory_reserved())
    assert peaks[1] <= peaks[0] + 16 * MIB <= 512 * MIB


def test_idle_memory_of_one_stream_serves_another(torch, cap):
    cap(1000 * MIB)
    streams, tensors = [torch.cuda.Stream(), torch.cuda.Stream()], []
    for index in range(60):
        with torch.cuda.stream(streams[index % 2]):
            tensors.append(torch.ones(16 * MIB, dtype=torch.uint8, device="cuda"))
    tensors.clear()
    assert torch.ones(900 * MIB, dtype=torch.uint8, device="cuda")[-1] == 1


def test_cudnn_benchmark(torch):
    convolution = torch.nn.Conv2d(32, 64, 3).cuda()
    images = torch.randn(16, 32, 56, 56, device="cuda")
    gradients = []
    for benchmark in (True, False):
        with torch.backends.cudnn.flags(enabled=True, benchmark=benchmark, allow_tf32=False):
            convolution.zero_grad()
            convolution(images).square().mean().backward()
        gradients.append(convolution.weight.grad)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_pinned_memory_works_beside_it(torch):
    pinned = torch.arange(MIB).pin_memory()
    back = (pinned.to("cuda", non_blocking=True) + 1).to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert back.is_pinned() and torch.equal(back, pinned + 1)


def test_lazy_clone(torch):
    original = torch.ones(1000, device="cuda")
    clone = torch._lazy_clone(original).add_(1)
    assert (original == 1).all() and (clone == 2).all()
