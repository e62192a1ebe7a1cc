"""Runs the built command, which CTest names in the environment, in a scratch folder."""

import json
import os
import pickle
import subprocess
import tempfile
import unittest
from pathlib import Path

LAMINA = os.environ["LAMINA_COMMAND"]
ROOT = Path(__file__).parents[3]
SAMPLE = ROOT / "samples/traces/llama_lora_varlen.csv.gz"
MIB = 1 << 20


def rmm_log(*events):
    """Each event is (action, address, size)."""
    rows = (f"1,00:00:00.0,{action},{address:#x},{size},0x0\n" for action, address, size in events)
    return "Thread,Time,Action,Pointer,Size,Stream\n" + "".join(rows)


def frame(name, filename="model.py", line=7):
    return {"name": name, "filename": filename, "line": line}


def event(action, addr, size, frames=()):
    return {"action": action, "addr": addr, "size": size, "stream": 0, "frames": list(frames)}


def block(address, size, state="active_allocated", frames=()):
    return {
        "address": address,
        "size": size,
        "requested_size": size - 1,
        "state": state,
        "frames": list(frames),
    }


def segment(blocks, device=0):
    return {
        "device": device,
        "address": blocks[0]["address"],
        "total_size": sum(each["size"] for each in blocks),
        "stream": 0,
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "blocks": blocks,
    }


class CommandTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def write(self, content, name="trace"):
        """Text and bytes are written as they are, and anything else as a pickle."""
        if not isinstance(content, (str, bytes)):
            content = pickle.dumps(content, 4)
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def lamina(self, *arguments, status=0, environment=None, stdin=None):
        result = subprocess.run(
            [LAMINA, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(environment or {})},
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def replay(self, *arguments, **options):
        return json.loads(self.lamina("replay", "--json", *arguments, **options).stdout)

    def replay_one(self, *arguments, **options):
        """What the report says of its only trace."""
        (trace,) = self.replay(*arguments, **options)["traces"]
        return trace

    def assert_refused(self, cause, *arguments):
        result = self.lamina(*arguments, status=2)
        self.assertIn(cause, result.stderr)
        self.assertEqual(result.stdout, "")

    def assert_has(self, found, **expected):
        self.assertEqual({key: found[key] for key in expected}, expected)
