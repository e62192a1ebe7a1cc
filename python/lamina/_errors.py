"""Lamina's exceptions."""


class Error(RuntimeError):
    """Any failure of Lamina's."""


class OutOfMemoryError(Error, MemoryError):
    """A heap or a budget is exhausted. The message says who holds what; the chain stays usable."""


class ArgumentError(Error, ValueError):
    """A spec, size, range or handle is wrong."""


class UnsupportedError(Error):
    """This chain or this machine cannot do that."""


class MisuseError(Error):
    """The `debug` layer has found an overrun, a write after free or a bad free."""


class BuildError(Error):
    """The allocator could not be compiled for the PyTorch that is installed."""


# Tracebacks and pickles then have the public name.
for _each in (Error, *Error.__subclasses__()):
    _each.__module__ = "lamina"
