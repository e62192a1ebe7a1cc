"""PyTorch snapshots, as Python's own pickle and json modules write them."""

import collections
import gzip
import json
import pickle

from support import GIB, MIB, CommandTest, block, event, frame, segment

BASE = 0x7F00_0000_0000
UNWINDER = frame("torch::unwind::unwind()", "??", 0)


def window():
    """Two blocks are older than the history: one is freed in it and one lives on."""
    forward = [UNWINDER, frame("forward"), frame("main", "train.py", 3)]
    return {
        "segments": [
            segment(
                [
                    block(BASE, 1001, frames=[frame("load")]),
                    block(BASE + 1001, 201, "active_pending_free", forward),
                    block(BASE + 1202, 798, "inactive"),
                ]
            )
        ],
        "device_traces": [
            [
                event("segment_alloc", 1 << 63, 9000),
                event("alloc", 1 << 63, 5000, forward),
                event("alloc", BASE + 1001, 200, forward),
                event("free_requested", BASE + 1202, 30),
                event("free_completed", BASE + 1202, 30),
                {"action": "oom", "size": 4000, "device_free": 1000, "stream": 0, "frames": []},
                event("free_requested", 1 << 63, 5000),
                event("free_completed", 1 << 63, 5000),
                event("segment_free", 1 << 63, 9000),
                event("free_requested", BASE + 1001, 200),
                event("snapshot", 0, 0),
            ],
            [],
        ],
        "allocator_settings": {"max_split_size": -1, "threshold": 0.5, "huge": 1 << 70, "x": None},
    }


class SnapshotTest(CommandTest):
    def read(self, content, *options):
        return self.replay_one(self.write(content), "--chain", "host", *options)

    def refuse(self, cause, content, *options):
        self.assert_refused(cause, "replay", self.write(content), *options)

    def test_every_encoding_gives_the_same_answer(self):
        forms = {f"protocol {n}": pickle.dumps(window(), n) for n in range(2, 6)}
        forms["json"] = json.dumps(window())
        forms["edited json"] = "\ufeff\r\n" + json.dumps(window(), indent=2, sort_keys=True)
        forms["json with floats"] = forms["json"].replace("5000", "5000.0")
        forms["gzip"] = gzip.compress(forms["protocol 4"])
        for name, content in forms.items():
            with self.subTest(name):
                found = self.read(content)
                self.assert_has(
                    found,
                    allocations=2,
                    prior_blocks=2,
                    prior_bytes=1030,
                    unmatched_frees=1,
                    peak_live_bytes=6230,
                    recorded_peak_reserved_bytes=11000,
                    recorded_failures=1,
                )
                self.assert_has(
                    found["first_recorded_failures"][0],
                    request_bytes=4000,
                    live_bytes=6200,
                    reserved_bytes=11000,
                    device_free_bytes=1000,
                )
                self.assertEqual(
                    [(share["bytes"], share["stack"]) for share in found["stacks_at_peak"]],
                    [
                        (5200, ["forward (model.py:7)", "main (train.py:3)"]),
                        (1000, ["load (model.py:7)"]),
                        (30, []),
                    ],
                )

    def test_a_stack_with_no_python_shows_its_telling_frames(self):
        names = [
            "c10::Dispatcher::call(int)",
            "torch::(anonymous namespace)::MulBackward::apply(X&&)",
        ]
        frames = [UNWINDER, *(frame(name, "??", 0) for name in names)]
        found = self.read({"segments": [], "device_traces": [[event("alloc", BASE, 8, frames)]]})
        self.assertEqual(
            found["stacks_at_peak"][0]["stack"],
            ["torch::(anonymous namespace)::MulBackward::apply"],
        )

    def test_the_text_says_why_the_recording_ran_out(self):
        snapshot = window()
        self.assertIn("not in one piece", self.lamina("replay", self.write(snapshot)).stdout)
        snapshot["device_traces"][0][5]["size"] = 5801
        self.assertIn("1 B more than the", self.lamina("replay", self.write(snapshot)).stdout)

    def test_the_old_layout(self):
        def old(size, state, real_size):
            history = [{"addr": 0, "real_size": real_size, "frames": [frame("old")]}]
            return {"size": size, "state": state, "history": history}

        blocks = [old(512, "inactive", 9), old(512, "active_allocated", 100)]
        blocks.append(old(1024, "active_awaiting_free", 1000))
        segments = [{"device": 0, "address": BASE, "total_size": 2048, "blocks": blocks}]
        history = [event("alloc", BASE + 512, 100)]
        found = self.read({"segments": segments, "device_traces": [history]})
        self.assert_has(found, allocations=1, prior_bytes=1000, peak_live_bytes=1100)
        found = self.read(segments)
        self.assert_has(found, allocations=0, peak_live_bytes=1100)
        self.assertIn("no history", found["warnings"][0])

    def test_shared_objects_and_long_lists(self):
        pair = [event("alloc", BASE, 64), event("free_completed", BASE, 64)]
        found = self.read({"segments": [], "device_traces": [pair * 1500]})
        self.assert_has(found, allocations=1500, peak_live_bytes=64, warnings=[])

    def test_several_devices_need_a_choice(self):
        snapshot = {"segments": [segment([block(BASE, 11)], 1), segment([block(BASE, 21)], 3)]}
        self.refuse("devices 1, 3; choose with --device", snapshot)
        self.refuse("devices 1, 3", snapshot, "--device", 2)
        self.assert_has(self.read(snapshot, "--device", 3), device=3, peak_live_bytes=20)
        del snapshot["segments"][1]
        self.assert_has(self.read(snapshot), device=1, peak_live_bytes=10)

    def test_the_choice_of_devices_says_what_each_holds_and_which_ran_out(self):
        oom = {"action": "oom", "size": 5 * MIB, "device_free": 0}
        segments = [segment([block(BASE, (1 + device) * MIB)], device) for device in (0, 1)]
        self.refuse(
            "device 0: 1.0 MiB live at the peak, 1.0 MiB reserved\n"
            "  device 1: 2.0 MiB live at the peak, 2.0 MiB reserved; it ran out on a request for 5",
            {"segments": segments, "device_traces": [[], [oom]]},
        )

    def test_a_snapshot_taken_on_lamina_has_the_true_peak(self):
        work = [event("alloc", BASE + GIB, 8 * MIB), event("free_completed", BASE + GIB, 8 * MIB)]
        covering = [event("segment_unmap", BASE + GIB, 8 * MIB)]

        def reserved(history, at_the_end):
            segments = [segment([block(BASE, at_the_end, "inactive")])]
            snapshot = {"segments": segments, "device_traces": [history + covering]}
            return self.read(snapshot)["recorded_peak_reserved_bytes"]

        marks = [event("snapshot", size * MIB, 0) for size in (0, 10, 2)]
        self.assertEqual(reserved([marks[0], *work, *marks[1:]], 2 * MIB), 10 * MIB)
        # Release 0.1.0 wrote no marks, so only what it still held at the end is known.
        self.assertEqual(reserved([*work, marks[0]], 8 * MIB), 8 * MIB)
        self.assertIsNone(reserved([*work, marks[0]], 2 * MIB))

    def stack(self, *frames):
        self.path = self.write({"segments": [], "device_traces": [[event("alloc", 1, 8, frames)]]})
        return self.replay_one(self.path, "--chain", "host")["stacks_at_peak"][0]["stack"]

    def test_laminas_own_frames_are_left_out(self):
        names = ["gather()", "lamina::pytorch::Device::allocate(long)", "MulBackward::apply()"]
        self.assertEqual(self.stack(*(frame(n, "??", 0) for n in names)), ["MulBackward::apply"])
        ours = frame("allocate", "/venv/site-packages/lamina/_chain.py")
        self.assertEqual(self.stack(ours, frame("f", "/me/lamina/a.py")), ["f (/me/lamina/a.py:7)"])

    def test_long_paths_and_deep_stacks_keep_their_ends(self):
        (shown,) = self.stack(frame("forward", "/très-long" * 60 + "/model.py", 42))
        self.assertRegex(shown, r"^forward \(\.\.\.[^\ufffd]*/model\.py:42\)$")
        self.assertIn("/model.py:42)", self.lamina("replay", self.path).stdout)
        deep = self.stack(*(frame("f", line=line) for line in range(1, 200)))
        self.assertEqual((deep[0], deep[-1]), ("f (model.py:1)", "f (model.py:199)"))

    def test_any_global_is_refused(self):
        for protocol in (2, 4):
            snapshot = {**window(), "unused": collections.OrderedDict()}
            self.refuse("global (collections.OrderedDict)", pickle.dumps(snapshot, protocol))
        self.refuse("names a global", b"\x80\x02\x82\x01.")

    def test_damage_is_named(self):
        whole = pickle.dumps(window(), 4)
        self.refuse("cut off", whole[:-9])
        self.refuse("more data follows", whole + whole)
        self.refuse("protocol 2 or later", pickle.dumps(window(), 0))
        self.refuse("not valid JSON", json.dumps(window())[:-9])
        self.refuse("no 'segments'", {"traceEvents": []})
        self.refuse("key 'segments' twice", '{"segments": [], "segments": []}')
        self.refuse("scientific", json.dumps(window()).replace("5000", "5e3"))
        loop = []
        loop.append(loop)
        self.refuse("holds itself", {"segments": loop})
        for size in (-5, 1.5, None, 1 << 64):
            broken = {"segments": [], "device_traces": [[event("alloc", BASE, size)]]}
            self.refuse("history entry 1: size is not a whole number", broken)
        self.refuse("state 'odd' is unknown", {"segments": [segment([block(BASE, 9, "odd")])]})

    def test_skipped_segment_events_cost_only_the_reserved_bytes(self):
        snapshot = window()
        history = snapshot["device_traces"][0]
        history[:] = [each for each in history if each["action"] != "segment_free"]
        found = self.read(snapshot)
        self.assert_has(found, peak_live_bytes=6230, recorded_peak_reserved_bytes=None)
        self.assertIn("skip_actions", found["warnings"][0])

    def test_expandable_segments_count_as_reserved(self):
        history = [event("segment_map", BASE, 6000), event("segment_unmap", BASE + 2000, 4000)]
        snapshot = {"segments": [segment([block(BASE, 2000)])], "device_traces": [history]}
        self.assert_has(self.read(snapshot), recorded_peak_reserved_bytes=6000, warnings=[])

    def test_an_unknown_action_is_reported(self):
        found = self.read({"segments": [], "device_traces": [[event("levitate", BASE, 1)]]})
        self.assertIn("'levitate' is unknown", found["warnings"][0])

    def test_limits(self):
        deep = []
        for _ in range(100):
            deep = [deep]
        self.refuse("limit of 64 levels", {"segments": deep})
        self.refuse("limit of 64 levels", "[" * 100_000)
        self.refuse("limit of 1 MiB", b"\x80\x04\x8d" + (1 << 60).to_bytes(8, "little"))
        self.refuse("limit of 1 MiB", json.dumps({"segments": "x" * (2 << 20)}))
