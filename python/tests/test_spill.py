import pytest

import lamina

MIB = 1 << 20


@pytest.fixture
def chain():
    return lamina.Chain("host+limit:8mib+arena+spill:max=32mib")


def test_a_buffer_that_does_not_fit_is_spilled_and_keeps_its_bytes(chain):
    data = bytes(range(256)) * (6 * MIB // 256)
    first, second = chain.upload(data), chain.upload(data)
    assert (first.is_spilled, second.is_spilled, second.subspan(7).is_spilled) == (
        False,
        True,
        True,
    )
    assert second.memory == first.memory
    assert second.read() == data
    assert not chain.is_spilled(first.device_address)
    assert chain.is_spilled(second.device_address + 7)


def test_it_is_counted_and_goes_back(chain):
    buffer = chain.allocate(10 * MIB)
    assert chain.spill_statistics() == lamina.SpillStatistics(
        live_bytes=10 * MIB,
        held_bytes=10 * MIB,
        peak_live_bytes=10 * MIB,
        peak_held_bytes=10 * MIB,
        allocations=1,
        allocations_ahead=0,
        max_bytes=32 * MIB,
    )
    assert (chain.statistics().device.spilled_bytes, chain.footprint) == (10 * MIB, 0)
    del buffer
    counters = chain.statistics().device
    assert (counters.spilled_bytes, counters.peak_spilled_bytes) == (0, 10 * MIB)
    chain.spill_statistics(reset_peaks=True)
    assert chain.spill_statistics().peak_held_bytes == 0


def test_past_the_cap_the_error_says_what_was_spilled(chain):
    kept = chain.allocate(20 * MIB)
    with pytest.raises(lamina.OutOfMemoryError, match=r"20 MiB is spilled.*32 MiB"):
        chain.allocate(14 * MIB)
    assert kept.is_spilled


def test_a_chain_without_the_layer(host):
    assert not host.is_spilled(host.allocate(1).device_address)
    with pytest.raises(lamina.UnsupportedError, match="add a `spill` layer"):
        host.spill_statistics()
