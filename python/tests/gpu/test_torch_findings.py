"""`debug` under PyTorch."""

import re
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parents[3] / "samples/triton_overrun/overrun.py"
RUN = ("-m", "lamina", "run", "--fail-on-findings")


def test_one_command_leads_to_the_tensor_that_a_triton_kernel_overruns(python):
    pytest.importorskip("triton")
    line = 1 + SAMPLE.read_text().splitlines().index("    result = torch.empty_like(values)")
    result = python(*RUN, SAMPLE, status=1)
    assert result.stdout == "2000.0\n"
    assert result.stderr.count("lamina debug: ") == 1
    assert "overrun: a write at offset 4000 is past the end" in result.stderr
    assert f"allocated by\n  #0 doubled ({SAMPLE}:{line})\n" in result.stderr
    assert f"and freed by\n  #0 <module> ({SAMPLE}:" in result.stderr


def test_a_clean_script_reports_nothing(python):
    result = python(
        *RUN,
        "script.py",
        script="""
        import lamina, torch
        layer = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True)
        model = torch.nn.Sequential(layer, torch.nn.Conv1d(9, 9, 3)).cuda()
        optimizer, side = torch.optim.AdamW(model.parameters()), torch.cuda.Stream()
        for step in range(5):
            batch = torch.randn(3 + step, 9, 64, device="cuda")
            model(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                batch @ batch.mT
            batch.record_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total = (batch + 1).sum()
        graph.replay()
        lamina.check()""",
    )
    assert "lamina debug" not in result.stderr


def test_a_gradient_leads_to_the_backward_call(python):
    result = python(
        *RUN,
        "script.py",
        status=1,
        script="""\
        import torch
        weights = torch.ones(1000, device="cuda", requires_grad=True)
        loss = (weights * 2).sum()
        loss.backward()
        class Beyond:
            __cuda_array_interface__ = {"shape": (1,), "typestr": "<f4", "version": 2,
                                        "data": (weights.grad.data_ptr() + 4000, False)}
        torch.as_tensor(Beyond(), device="cuda").zero_()""",
    )
    assert re.search(r"offset 4000 .*runs no Python.*script\.py:4\)", result.stderr, re.DOTALL)
