"""`lamina run --explain` on Python programs that need no GPU."""

import re

JOB = """\
import lamina

chain = lamina.Chain("host+limit:1gib+arena")
kept = []

def forward(layers, size):
    return [chain.allocate(size) for _ in range(layers)]

while True:
    batch = chain.allocate(1 << 20)
    kept.append(forward({layers}, 32 << 20))
"""


def explain(python, layers):
    script = JOB.format(layers=layers)
    command = ("-m", "lamina", "run", "--explain", "script.py")
    return python(*command, script=script, status=1).stderr.split("OutOfMemoryError")[-1]


def test_the_error_names_the_line_that_grows(python, tmp_path):
    error = explain(python, layers=3)
    assert re.search(r"(?s)Something grows.*script.py:7\), in 31 blocks; grew in 11 steps", error)
    (history,) = tmp_path.glob("lamina-oom.*.pickle")
    assert str(history) in error


def test_one_pass_through_many_layers_is_too_large(python):
    assert "The job needs more than its limit allows" in explain(python, layers=40)
