"""`debug` under Python. Each script has a process of its own, since a check covers all chains."""

import re
import textwrap

import pytest

PRELUDE = """\
import ctypes, lamina
chain = lamina.Chain("host+debug")
def poke(address): ctypes.memset(address, 1, 1)
"""


@pytest.fixture
def run(python):
    def run(script, **options):
        return python(script=PRELUDE + textwrap.dedent(script).lstrip("\n"), **options)

    return run


def stacks(text):
    """The function and line of each frame, for each stack of one finding."""
    parts = re.split(r"allocated by\n|and freed by\n", text)[1:]
    return [re.findall(r"#\d+ (\S+) \(.*/script\.py:(\d+)\)", part) for part in parts]


def test_a_finding_shows_the_lines_that_allocated_and_freed(run):
    result = run("""
        def make():
            return chain.allocate(100)
        buffer = make()
        address = buffer.device_address
        del buffer
        poke(address + 7)
        try:
            lamina.check()
        except lamina.MisuseError as error:
            print(error)
        lamina.check()""")
    assert result.stdout.startswith("1 finding:\nwrite after free: at offset 7 of block #1")
    assert stacks(result.stdout) == [[("make", "5"), ("<module>", "6")], [("<module>", "8")]]


def test_check_raises_for_what_was_found_before_it(run):
    result = run(
        """
        above = chain.extend("limit")
        buffer = above.allocate(100)
        poke(buffer.device_address + 100)
        del buffer
        lamina.check()""",
        status=1,
    )
    assert "lamina.MisuseError: 1 finding:\noverrun" in result.stderr


def test_check_covers_a_chain_that_only_a_buffer_keeps(run):
    result = run(
        """
        buffer = lamina.Chain("host+arena+debug").allocate(100)
        poke(buffer.device_address - 1)
        lamina.check()""",
        status=1,
    )
    assert "MisuseError: 1 finding:\nunderrun" in result.stderr


def test_check_refuses_to_pass_without_the_layer(python):
    script = "import lamina; lamina.check(); print(kept := lamina.Chain('host')); lamina.check()"
    result = python(script=script, status=1)
    assert "host" in result.stdout and "no chain has the `debug` layer" in result.stderr


def test_live_blocks_are_checked_at_exit_and_a_frameworks_are_no_leaks(run, tmp_path):
    script = """
        kept = lamina.default_chain().allocate(100)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
        poke(kept.device_address + {})"""
    findings = tmp_path / "findings"
    environment = {"LAMINA_CHAIN": "host+arena+debug", "LAMINA_FINDINGS_FILE": str(findings)}
    assert run(script.format(99), **environment).stderr == ""
    assert not findings.exists()
    result = run(script.format(100), **environment)
    assert result.stderr == "lamina debug: " + findings.read_text()
    assert "overrun" in result.stderr and stacks(result.stderr) == [[("<module>", "4")]]


def test_a_block_that_no_framework_keeps_is_a_leak(run):
    result = run("ctypes.pythonapi.Py_IncRef(ctypes.py_object(chain.allocate(100)))")
    assert "leak" in result.stderr and stacks(result.stderr) == [[("<module>", "4")]]


def test_a_fault_names_the_block_and_its_line(run):
    result = run(
        """
        buffer = lamina.Chain("host+debug:guard_page=true").allocate(4096)
        poke(buffer.device_address + 4096)""",
        status=-11,
    )
    assert "offset 4096 faulted on the guard page behind block #1" in result.stderr
    assert stacks(result.stderr) == [[("<module>", "4")]]


def test_code_that_reuses_an_address_has_its_own_name(run):
    result = run("""
        for cell in range(200):
            exec(compile("buffer = chain.allocate(1)", f"zelle-ä€𝄞-{cell}.py", "exec"))
            poke(buffer.device_address + 1)""")
    allocations = re.findall(r"block #(\d+) .*\n.*\n.*zelle-ä€𝄞-(\d+)", result.stderr)
    assert [(int(block), int(cell)) for block, cell in allocations] == [
        (cell + 1, cell) for cell in range(200)
    ]


def test_each_thread_shows_its_own_lines_and_may_outlive_the_interpreter(run):
    result = run(
        """
        import threading
        def churn():
            while True: chain.allocate(10)
        def overrun():
            buffer = chain.allocate(100)
            poke(buffer.device_address + 100)
        lamina.default_chain()
        for _ in range(3): threading.Thread(target=churn, daemon=True).start()
        thread = threading.Thread(target=overrun)
        thread.start()
        thread.join()""",
        LAMINA_CHAIN="host",
    )
    assert stacks(result.stderr)[0] == [("overrun", "8")]
