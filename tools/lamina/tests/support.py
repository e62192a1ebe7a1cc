"""Runs the built command, which CTest names in the environment, in a scratch folder."""

import json
import os
import pickle
import resource
import subprocess
import tempfile
import unittest
from pathlib import Path

LAMINA = os.environ["LAMINA_COMMAND"]
ROOT = Path(__file__).parents[3]
SAMPLE = ROOT / "samples/traces/llama_lora_varlen.csv.gz"
MIB = 1 << 20
GIB = 1 << 30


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


class Recording:
    """A snapshot of PyTorch's own allocator, written call by call. A segment has one block."""

    def __init__(self, names_pools=True):
        self.history, self.segments, self.names_pools = [], {}, names_pools
        self.next_address = 0

    def note(self, action, address, size, frames=()):
        home = self.segments[address]
        entry = {**event(action, address, size, frames), "stream": home["stream"]}
        if self.names_pools:
            entry["pool_id"] = home["segment_pool_id"]
        self.history.append(entry)

    def allocate(self, size, frames=(), stream=0, pool=0, at=None):
        """Makes a new segment, unless `at` is an idle one."""
        if at is None:
            at = self.next_address = self.next_address + (1 << 40)
            made = segment([block(at, size)])
            self.segments[at] = {**made, "stream": stream, "segment_pool_id": (pool, 0)}
            self.note("segment_alloc", at, size)
        self.segments[at]["blocks"] = [{**block(at, size, frames=frames), "requested_size": size}]
        self.note("alloc", at, size, frames)
        return at

    def free(self, address):
        (freed,) = self.segments[address]["blocks"]
        freed["state"] = "inactive"
        self.note("free_completed", address, freed["size"])

    def release(self, address):
        self.note("segment_free", address, self.segments[address]["total_size"])
        del self.segments[address]

    def refuse(self, size, device_free, frames=(), **figures):
        entry = {"action": "oom", "size": size, "device_free": device_free, "frames": list(frames)}
        self.history.append({**entry, **figures})

    def snapshot(self):
        return {"segments": list(self.segments.values()), "device_traces": [self.history]}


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

    def lamina(self, *arguments, status=0, environment=None, stdin=None, limit=None):
        result = subprocess.run(
            [LAMINA, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(environment or {})},
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
            preexec_fn=limit and (lambda: resource.setrlimit(limit[0], (limit[1], limit[1]))),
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
