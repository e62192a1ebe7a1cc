"""CuPy and Numba on the chain that PyTorch uses, and buffers in every array library."""

import gc
import importlib.util
import pickle

import pytest

import lamina
import lamina.cupy

MIB = 1 << 20


@pytest.fixture
def chain():
    return lamina.default_chain()


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    lamina.cupy.install()
    return cupy


def test_cupy_and_pytorch_use_what_the_other_freed(torch, cupy, chain, cap):
    cap(600 * MIB)
    live = chain.statistics().device.live_bytes
    for _ in range(2):
        array = cupy.ones(512 * MIB, cupy.uint8)
        assert chain.statistics().device.live_bytes == live + 512 * MIB
        assert array[-1] == 1
        del array
        assert torch.ones(512 * MIB, dtype=torch.uint8, device="cuda")[-1] == 1
    assert cupy.get_default_memory_pool().total_bytes() == 0


def test_arrays_and_tensors_are_aligned_to_512_bytes(torch, cupy, chain):
    null_stream = chain.register_stream(0)
    kept = []
    for _ in range(3):
        kept += [chain.allocate(256, stream=null_stream), cupy.empty(8), torch.empty(8).cuda()]
        assert (kept[-2].data.ptr % 512, kept[-1].data_ptr() % 512) == (0, 0)


def test_rmm_shares_the_chain_and_retries(python):
    if importlib.util.find_spec("rmm") is None:
        pytest.skip("RMM is not installed")
    script = """
        import rmm, lamina, lamina.rmm
        lamina.rmm.install("auto+limit:64mib+arena")
        spillable = [rmm.DeviceBuffer(size=48 << 20)]
        assert lamina.default_chain().statistics().device.live_bytes == 48 << 20
        def spill(size):
            return bool(spillable) and spillable.pop() is not None
        retrying = rmm.mr.FailureCallbackResourceAdaptor(lamina.rmm.memory_resource(), spill)
        rmm.mr.set_current_device_resource(retrying)
        data = bytes(range(256)) * (1 << 17)
        buffer = rmm.DeviceBuffer.to_device(data, stream=rmm.pylibrmm.stream.Stream())
        assert not spillable and buffer.tobytes() == data
        del buffer
        assert rmm.DeviceBuffer(size=0).size == 0
        assert lamina.default_chain().statistics().device.live_bytes == 0
        """
    python(script=script)


def test_cupy_gets_its_own_error(cupy, cap):
    cap(64 * MIB)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="arena holds") as caught:
        cupy.empty(512 * MIB, cupy.uint8)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), cupy.cuda.memory.OutOfMemoryError)


def test_cupy_pinned_memory_streams_and_graphs(cupy, chain):
    import cupyx

    live = chain.statistics().host.live_bytes
    pinned = cupyx.zeros_pinned(MIB, cupy.int32)
    assert chain.statistics().host.live_bytes >= live + 4 * MIB
    with cupy.cuda.Stream(non_blocking=True) as stream:
        ones = cupy.asarray(pinned) + 1
        stream.begin_capture()
        twos = ones + 1
        stream.end_capture().launch(stream)
        twos.get(out=pinned)
        stream.synchronize()
    assert (pinned == 2).all()


def test_numba(python):
    pytest.importorskip("numba")
    python(
        *("-m", "lamina", "run", "--chain", "auto+limit:256mib+arena", "script.py"),
        script="""
        import lamina, numpy
        from numba import cuda

        def live():
            lamina.default_chain().synchronize()
            return lamina.default_chain().statistics().device.live_bytes

        values = cuda.to_device(numpy.arange(1 << 22))
        values[:1000].copy_to_device(values[-1000:])
        assert values.copy_to_host()[999] == (1 << 22) - 1 and live() == 1 << 25
        with cuda.defer_cleanup():
            del values
            assert live() == 1 << 25
        for _ in range(20):
            cuda.device_array(100 << 20, numpy.uint8)
        assert live() == 0 and cuda.current_context().get_memory_info().total > 0
        wrapped = lamina.default_chain().wrap(cuda.to_device(numpy.arange(3, dtype="u1")))
        assert cuda.as_cuda_array(wrapped).copy_to_host().tolist() == [0, 1, 2]
        try:
            cuda.device_array(1 << 30)
            raise SystemExit("no error")
        except MemoryError as error:
            assert "budget" in str(error)
        """,
    )


def test_buffers_reach_pytorch_in_stream_order(torch, chain, stall):
    stream = chain.create_stream()
    buffer = chain.empty((4, MIB), torch.uint8, stream=stream)
    buffer.fill(0)
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        stall()
    buffer.fill(5, stream)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(buffer)
        assert (tensor.data_ptr(), tensor.shape) == (buffer.device_address, (4, MIB))
        del buffer
        gc.collect()
        assert (tensor.clone().cpu() == 5).all()


def test_tensors_become_buffers_in_stream_order(torch, chain, stall):
    stream = chain.create_stream()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(4 * MIB, dtype=torch.uint8, device="cuda")
        stall()
        buffer = chain.wrap(tensor.fill_(9), stream=stream)
    assert buffer.device_address == tensor.data_ptr()
    del tensor
    assert buffer.read() == b"\x09" * 4 * MIB


def test_cupy_arrays_both_ways(torch, cupy, chain):
    buffer = chain.upload(bytes(range(8))).view("uint8", (2, 4))
    for array in (cupy.from_dlpack(buffer), cupy.asarray(buffer)):
        assert array.data.ptr == buffer.device_address and array.tolist()[1] == [4, 5, 6, 7]
    assert torch.as_tensor(buffer, device="cuda").data_ptr() == buffer.device_address
    array = cupy.arange(5, dtype="uint8")
    assert chain.wrap(array).device_address == array.data.ptr
    assert chain.wrap(array).read() == bytes(range(5))


def test_jax_arrays_both_ways(python):
    if importlib.util.find_spec("jax") is None:
        pytest.skip("JAX is not installed")
    python(
        script="""
        import jax.numpy as jnp, lamina
        chain = lamina.Chain("auto+arena")
        buffer = chain.upload(bytes(range(8)))
        array = jnp.from_dlpack(buffer)
        assert array.unsafe_buffer_pointer() == buffer.device_address and array.sum() == 28
        doubled = array * 2
        wrapped = chain.wrap(doubled)
        assert wrapped.device_address == doubled.unsafe_buffer_pointer()
        assert wrapped.read() == bytes(range(0, 16, 2))
        """,
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
