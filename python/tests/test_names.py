"""The public names, which are frozen: add to these lists, and never take from them."""

import dataclasses
import pkgutil

import pytest

import lamina
import lamina.rmm
import lamina.torch

MEMBERS = {
    "Chain": """allocate budget can_share create_stream device device_memory empty enable_peer
        extend fallbacks footprint heaps is_spilled name open receive record region register_stream
        report spec spill_statistics statistics synchronize trim upload upstream wrap""",
    "Buffer": """copy_to device_address dtype export fill host_address is_spilled memory read send
        shape size subspan use_on view write""",
    "Stream": "handle synchronize wait_for",
    "Handle": "close descriptor",
    "Heap": "max_allocation_size memory min_alignment name usage",
    "Statistics": "device host",
    "Counters": """allocations frees held_bytes hits live_bytes misses peak_held_bytes
        peak_live_bytes peak_spilled_bytes spilled_bytes""",
    "SpillStatistics": """allocations allocations_ahead held_bytes live_bytes max_bytes
        peak_held_bytes peak_live_bytes""",
}
MEMBERS["Region"] = MEMBERS["Chain"] + " asleep sleep wake"
OTHERS = """ArgumentError BuildError DEVICE Error INCLUDE LIBRARY MANAGED MisuseError
    OutOfMemoryError PINNED UnsupportedError check default_chain format_size parse_size"""


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_package():
    assert set(lamina.__all__) == {*MEMBERS, *OTHERS.split()}
    modules = public(module.name for module in pkgutil.iter_modules(lamina.__path__))
    assert modules == {"cupy", "numba", "rmm", "torch"}


@pytest.mark.parametrize("name", MEMBERS)
def test_the_members(name):
    kind = getattr(lamina, name)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    assert public(dir(kind)) | {field.name for field in fields} == set(MEMBERS[name].split())


def test_the_adapters():
    assert lamina.torch.__all__ == ["install", "region", "sleep", "wake"]
    assert lamina.rmm.__all__ == ["install", "memory_resource"]
