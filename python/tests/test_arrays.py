import array
import ctypes
import gc
import weakref
from pathlib import Path

import numpy
import pytest

import lamina


@pytest.mark.parametrize("convert", [numpy.asarray, numpy.from_dlpack])
@pytest.mark.parametrize("dtype", ["uint8", "int64", numpy.float16, numpy.dtype("complex64"), bool])
def test_numpy_gets_the_memory_itself(host, convert, dtype):
    buffer = host.empty((2, 3), dtype)
    result = convert(buffer)
    assert (result.shape, result.dtype) == ((2, 3), numpy.dtype(dtype))
    assert result.ctypes.data == buffer.host_address
    result[...] = 1
    assert buffer.read() == numpy.ones(6, dtype).tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_scalars_and_empty_arrays(host, shape):
    assert numpy.from_dlpack(host.empty(shape)).shape == shape
    assert host.wrap(numpy.zeros(shape)).shape == shape


@pytest.mark.parametrize("convert", [numpy.asarray, numpy.from_dlpack, memoryview])
def test_an_array_keeps_its_memory_and_its_chain(convert):
    driver = lamina.Chain("host")
    result = convert(driver.extend("arena").upload(b"alive"))
    gc.collect()
    assert driver.footprint > 0 and bytes(result) == b"alive"
    del result
    assert driver.footprint == 0


def test_a_wrapped_array_is_shared_and_kept(host):
    source = numpy.arange(6, dtype="int32").reshape(2, 3)
    alive, buffer = weakref.ref(source), host.wrap(source)
    assert (buffer.host_address, buffer.shape, buffer.dtype) == (
        source.ctypes.data,
        (2, 3),
        "int32",
    )
    buffer.subspan(0, 4).fill(255)
    assert source[0, 0] == -1
    del source
    assert alive() is not None
    del buffer
    assert alive() is None


def test_anything_with_the_buffer_protocol_can_be_wrapped(host):
    assert host.wrap(array.array("h", [1, 2])).dtype == "int16"
    assert host.wrap(bytearray(b"ab")).read() == b"ab"


@pytest.mark.parametrize("source", [b"1234", numpy.frombuffer(b"1234", "uint8")])
def test_read_only_stays_read_only(host, source):
    buffer = host.wrap(source)
    assert memoryview(buffer).readonly and not numpy.from_dlpack(buffer).flags.writeable
    with pytest.raises(lamina.Error):
        buffer.fill(0)
    with pytest.raises(BufferError, match="read-only"):
        buffer.__dlpack__()


@pytest.mark.parametrize(
    ("source", "message"),
    [(numpy.ones((4, 4)).T, "contiguous"), (numpy.ones(8)[::2], "contiguous"), ([1], "no array")],
)
def test_what_cannot_be_wrapped_says_why(host, source, message):
    with pytest.raises(lamina.ArgumentError, match=message):
        host.wrap(source)


def test_a_strided_source_is_uploaded_in_order(host):
    source = numpy.arange(6, dtype="uint8").reshape(2, 3).T
    assert host.upload(source).read() == bytes([0, 3, 1, 4, 2, 5])


def test_the_host_waits_for_queued_work(hip):
    stream = hip.create_stream()
    buffer = hip.allocate(1 << 20, memory=lamina.PINNED, stream=stream)
    for byte in range(10):
        buffer.fill(byte, stream)
        assert numpy.from_dlpack(buffer)[-1] == byte
    assert not hasattr(buffer, "__cuda_array_interface__")


def test_device_memory_is_not_offered_to_the_host(hip):
    with pytest.raises(BufferError, match="PINNED"):
        numpy.asarray(hip.allocate(8))
    with pytest.raises(BufferError, match="in place"):
        hip.allocate(8).__dlpack__(dl_device=(1, 0))


class Interface:
    def __init__(self, owner, **changes):
        self.owner = owner
        self.__cuda_array_interface__ = owner.__cuda_array_interface__ | changes


@pytest.mark.parametrize("offer", [lambda buffer: buffer, Interface])
def test_device_arrays_cross_in_stream_order(hip, offer):
    producer, consumer = hip.create_stream(), hip.create_stream()
    source, target = hip.empty((512, 512), "int32", stream=producer), hip.allocate(1 << 20)
    for byte in range(10):
        source.fill(byte, producer)
        wrapped = hip.wrap(offer(source), stream=consumer)
        assert (wrapped.device_address, wrapped.shape) == (source.device_address, (512, 512))
        wrapped.copy_to(target, consumer)
        assert target.read() == bytes([byte]) * (1 << 20)


def test_the_interface_names_no_stream_that_hip_would_read_as_a_pointer(hip):
    stream = hip.create_stream()
    buffer = hip.allocate(1 << 20, memory=lamina.MANAGED, stream=stream)
    buffer.fill(3, stream)
    assert buffer.__cuda_array_interface__["stream"] is None
    assert ctypes.string_at(buffer.host_address, 1) == b"\x03"


def test_an_array_must_be_on_the_chains_device(hip, host):
    buffer = hip.empty((2, 2))
    for chain in (host, lamina.Chain("hip", device=1)):
        with pytest.raises(lamina.ArgumentError, match="own device"):
            chain.wrap(buffer)
    with pytest.raises(lamina.ArgumentError, match="contiguous"):
        hip.wrap(Interface(buffer, strides=(4, 8)))


def test_the_sample(python):
    sample = Path(__file__).parents[2] / "samples" / "python_buffers" / "buffers.py"
    assert python(sample).stdout.startswith("[[7 7 7]\n [7 7 7]]")


def test_dlpack_copies_on_request(host):
    buffer = host.upload(bytes([1, 2, 3, 4])).view("uint8", (2, 2))
    copy = numpy.from_dlpack(buffer, copy=True)
    buffer.fill(0)
    assert copy.tolist() == [[1, 2], [3, 4]]
