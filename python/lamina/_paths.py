"""Where the package keeps what it was built with."""

from pathlib import Path

PACKAGE = Path(__file__).parent
INCLUDE = PACKAGE / "include"
LIBRARY = PACKAGE / "lib" / "liblamina.so"
COMMAND = PACKAGE / "bin" / "lamina"
