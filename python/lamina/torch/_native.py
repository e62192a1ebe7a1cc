"""The compiled allocator, once it is PyTorch's."""

import ctypes

from lamina._errors import Error

library: ctypes.CDLL | None = None


def installed() -> ctypes.CDLL:
    # Under `lamina run`, importing PyTorch is what installs it.
    import torch  # noqa: F401

    if library is None:
        raise Error(
            "Lamina is not PyTorch's allocator; call lamina.torch.install() first, or start the "
            "script with `lamina run`"
        )
    return library
