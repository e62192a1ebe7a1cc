import numpy as np
import pytest

import lamina

MIB = 1 << 20


@pytest.fixture(params=["host", "hip"])
def chain(request):
    return request.getfixturevalue(request.param)


def test_contents_and_addresses_survive_and_other_memory_stays(chain):
    weights, cache = chain.region("weights"), chain.region("cache")
    assert chain.region("weights") is weights
    kept, other, outside = (each.upload(b"abc") for each in (weights, cache, chain))
    address, awake = kept.device_address, chain.footprint
    assert weights.sleep() == 2 * MIB
    assert (weights.asleep, cache.asleep, chain.footprint) == (True, False, awake - 2 * MIB)
    assert other.read() == outside.read() == b"abc"
    weights.wake()
    assert (kept.read(), kept.device_address, weights.asleep) == (b"abc", address, False)


@pytest.mark.parametrize(
    ("keep", "keep_copy", "asleep", "awake"),
    [(True, False, 2 * MIB, 0), (True, True, 2 * MIB, 2 * MIB), (False, True, 0, 0)],
)
def test_host_memory_is_held_only_as_asked(chain, keep, keep_copy, asleep, awake):
    region = chain.region("a")
    buffer = region.allocate(100)
    region.sleep(keep=keep)
    assert chain.upstream.statistics().host.held_bytes == asleep
    region.wake(keep_copy=keep_copy)
    assert chain.upstream.statistics().host.held_bytes == awake
    buffer.fill(1)
    assert buffer.read() == b"\1" * 100


@pytest.mark.parametrize(
    "use",
    [
        lambda region, buffer: buffer.read(),
        lambda region, buffer: buffer.subspan(1).write(b"x"),
        lambda region, buffer: buffer.fill(0),
        lambda region, buffer: memoryview(buffer),
        lambda region, buffer: np.asarray(buffer),
        lambda region, buffer: np.from_dlpack(buffer),
        lambda region, buffer: region.allocate(1),
    ],
)
def test_using_a_sleeping_region_is_an_error(host, use):
    region = host.region("weights")
    buffer = region.upload(b"abc")
    region.sleep()
    with pytest.raises(lamina.Error, match="'weights' is asleep"):
        use(region, buffer)


def test_a_wake_that_runs_out_can_be_tried_again():
    chain = lamina.Chain("host+limit:8mib+arena")
    region = chain.region("a")
    buffer = region.upload(b"x" * (6 * MIB))
    region.sleep()
    rival = chain.allocate(4 * MIB)
    with pytest.raises(lamina.OutOfMemoryError, match="needs 6 MiB to wake"):
        region.wake()
    del rival
    region.wake()
    assert buffer.read() == b"x" * (6 * MIB)


def test_shared_memory_stays_awake_and_is_warned_of(host):
    region = host.region("a")
    shared = region.upload(b"abc", exportable=True)
    with pytest.warns(RuntimeWarning, match="stay on the device"):
        assert region.sleep() == 0
    assert shared.read() == b"abc"


@pytest.mark.parametrize("name", ["", 'a"b', "a\0b"])
def test_a_bad_name_is_refused(host, name):
    with pytest.raises(lamina.ArgumentError, match="region's name"):
        host.region(name)


def test_a_runtime_without_sound_pages_is_refused_with_the_reason(python, simulator):
    script = "import lamina; lamina.Chain('hip').region('a')"
    said = python(script=script, status=1, LAMINA_SIM_VERSION="60342134").stderr
    assert "UnsupportedError" in said and "before ROCm 6.4.2" in said
