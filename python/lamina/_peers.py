"""Default chains for frameworks that count on the vendor's peer access, which leaves out pages."""

import contextlib
import threading

from lamina._chain import Chain, default_chain
from lamina._errors import UnsupportedError

_chains: dict[int, Chain] = {}
_lock = threading.Lock()


def chain_open_to_peers(device: int) -> Chain:
    """Devices reach each other's memory once both have allocated. Others get no context."""
    if chain := _chains.get(device):
        return chain
    chain = default_chain(device)
    with _lock:
        for peer, theirs in _chains.items():
            with contextlib.suppress(UnsupportedError):  # where the hardware has no such path
                if peer != device:
                    chain.enable_peer(peer)
                    theirs.enable_peer(device)
        return _chains.setdefault(device, chain)
