"""The check passes what the layout allows, and fails on each kind of planted fault."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HEADERS = [
    "driver_api/include/lamina/host.hpp",
    "loader/chain/chain.hpp",
    "plugins/layers/arena/heap.hpp",
    "plugins/layers/common/order.hpp",
    "plugins/drivers/cuda/symbols.hpp",
    "cts/support/include/lamina_test/spy.hpp",
    "cts/suite/probe.hpp",
    "tools/trace/table.hpp",
]
ALLOWED = [
    ("plugins/layers/limit/limit.cpp", "<lamina/host.hpp>"),
    ("plugins/layers/limit/limit.cpp", "<vector>"),
    ("plugins/layers/limit/limit.cpp", '"common/order.hpp"'),
    ("plugins/layers/limit/limit_test.cpp", "<lamina_test/spy.hpp>"),
    ("plugins/layers/arena/arena.cpp", '"heap.hpp"'),
    ("cts/abi/headers.cpp", '"cuda/symbols.hpp"'),
]
FORBIDDEN = [
    ("plugins/layers/limit/limit.cpp", '"chain/chain.hpp"'),
    ("plugins/layers/limit/limit.cpp", '"../arena/heap.hpp"'),
    ("plugins/layers/limit/limit.cpp", "<lamina_test/spy.hpp>"),
    ("plugins/drivers/hip/hip.cpp", '"cuda/symbols.hpp"'),
    ("loader/api.cpp", '"heap.hpp"'),
    ("driver_api/include/lamina/plugin.hpp", '"chain/chain.hpp"'),
    ("hosts/pytorch/device.cpp", '"../../loader/chain/chain.hpp"'),
    ("tools/lamina/main.cpp", "<arena/heap.hpp>"),
    ("tools/trace/table_test.cpp", '"probe.hpp"'),
    ("python/native/module.cpp", '"loader/chain/chain.hpp"'),
    ("samples/host/host.c", '"chain.hpp"'),
    ("cts/fakes/cuda/cuda.cpp", '"cuda/symbols.hpp"'),
    ("cts/suite/main.cpp", '"table.hpp"'),
]


def check(file: str, include: str) -> tuple[int, str]:
    with tempfile.TemporaryDirectory() as root:
        for name in [*HEADERS, file]:
            path = Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"\n#include {include}\n" if name == file else "")
        command = [sys.executable, str(Path(__file__).with_name("check_includes.py")), root]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.returncode, result.stderr


class IncludeRule(unittest.TestCase):
    def test_allowed_includes_pass(self) -> None:
        for file, include in ALLOWED:
            with self.subTest(file=file, include=include):
                self.assertEqual(check(file, include), (0, ""))

    def test_a_fault_is_named_with_its_line(self) -> None:
        for file, include in FORBIDDEN:
            with self.subTest(file=file, include=include):
                status, message = check(file, include)
                self.assertEqual(status, 1)
                self.assertRegex(message, f"^{file}:2: .* may not include ")


if __name__ == "__main__":
    unittest.main()
