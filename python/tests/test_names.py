"""The public names, which are frozen: add to these lists, and never take from them."""

import dataclasses
import pkgutil

import pytest

import lamina

MEMBERS = {
    "Chain": """allocate budget can_share create_stream device device_memory empty enable_peer
        extend fallbacks footprint heaps name open receive record register_stream report spec
        statistics synchronize trim upload upstream wrap""",
    "Buffer": """copy_to device_address dtype export fill host_address memory read send shape size
        subspan use_on view write""",
    "Stream": "handle synchronize wait_for",
    "Handle": "close descriptor",
    "Heap": "max_allocation_size memory min_alignment name usage",
    "Statistics": "device host",
    "Counters": """allocations frees held_bytes hits live_bytes misses peak_held_bytes
        peak_live_bytes""",
}
OTHERS = """ArgumentError BuildError DEVICE Error INCLUDE LIBRARY MANAGED OutOfMemoryError PINNED
    UnsupportedError default_chain format_size parse_size"""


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
