"""The wheel's own copy of the interception. hosts/intercept has the tests of what it does."""

import signal
import subprocess
import sys

CALL_HIP = """
    import ctypes, os
    hip, block = ctypes.CDLL(os.environ["LAMINA_HIP_LIBRARY"]), ctypes.c_void_p()
    assert hip.hipMalloc(ctypes.byref(block), ctypes.c_size_t(1000)) == 0
"""


def test_intercepted_calls_share_the_packages_chain(python, simulator):
    script = (
        CALL_HIP + "    import lamina; print(lamina.default_chain().statistics().device.live_bytes)"
    )
    assert (
        python("-m", "lamina", "run", "--intercept", "script.py", script=script).stdout == "1000\n"
    )
    assert python("-m", "lamina", "run", "script.py").stdout == "0\n"


def test_a_finding_names_the_line_of_python(python, simulator):
    script = CALL_HIP + "    hip.hipMemset(block, 0, ctypes.c_size_t(1001)); hip.hipFree(block)"
    flags = ["--intercept", "--fail-on-findings"]
    said = python("-m", "lamina", "run", *flags, "script.py", script=script, status=1).stderr
    assert "overrun" in said and "script.py" in said


def test_a_program_on_the_path_gets_the_signals_that_python_ignores():
    command = [sys.executable, "-m", "lamina", "run", "sh", "-c", "kill -PIPE $$"]
    assert subprocess.run(command).returncode == -signal.SIGPIPE
