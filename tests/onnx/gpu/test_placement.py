"""onnxruntime's profile shows where each node ran, and our feeds show what was sent there."""

import json
from pathlib import Path

import numpy as np
import pytest

import xlnet_onnx
from tests.devices import DEVICE, KIND
from tests.models import random_inputs
from tests.onnx.bundles import RELEASED
from tests.onnx.training.batches import take_every_kind_of_step
from xlnet_onnx.running.devices import Device, find_device
from xlnet_onnx.running.program import DeviceArray, Program
from xlnet_onnx.running.published import PublishedBackend
from xlnet_ref import XLNetWarning, permutation_masks

BERT = {"model_type": "bert"}


class Watch:
    def __init__(self):
        self.sessions, self.sent, self.fetched = [], set(), set()

    def nodes(self):
        events = [x for s in self.sessions for x in json.loads(Path(s.end_profiling()).read_text())]
        return [x["args"] for x in events if x["name"].endswith("_kernel_time")]

    def strays(self):
        """Copies to the CPU, and nodes there that do more than work on a list of integers."""
        nodes = self.nodes()
        assert any(node["provider"] != Device.provider for node in nodes)
        return {
            node["op_name"]
            for node in nodes
            if node["op_name"] == "MemcpyToHost"
            or (node["provider"] == Device.provider and not is_shape_arithmetic(node))
        }


def is_shape_arithmetic(node):
    inputs = [pair for described in node["input_type_shape"] for pair in described.items()]
    return node["op_name"] == "Shape" or all(
        kind.startswith("int") and len(shape) <= 2 for kind, shape in inputs
    )


@pytest.fixture
def watch(monkeypatch, tmp_path):
    """Call it to begin. It notes the sessions, and the names of the floats that cross."""
    find_device(DEVICE)
    seen, start, run = Watch(), Device.session, Program.run
    put, fetch = DeviceArray.of, DeviceArray.__array__

    def profiled(device, model, options=None):
        if options is None:  # the device is being tried
            return start(device, model)
        options.enable_profiling = True
        options.profile_file_prefix = str(tmp_path / f"profile{len(seen.sessions)}")
        seen.sessions.append(start(device, model, options))
        return seen.sessions[-1]

    def noted(program, feeds, into, **options):
        arrays = {name: feeds[name] for name in program.inputs}
        arrays = {name: x for name, x in arrays.items() if type(x) is np.ndarray}
        seen.sent |= {name for name, x in arrays.items() if x.dtype.kind == "f" and x.size > 1}
        results = run(program, feeds, into, **options)
        seen.fetched |= {name for name, x in results.items() if x.size}
        return results

    def begin():
        monkeypatch.setattr(Device, "session", profiled)
        monkeypatch.setattr(Program, "run", noted)
        monkeypatch.setattr(DeviceArray, "of", lambda *x: seen.sent.add("array") or put(*x))
        monkeypatch.setattr(
            DeviceArray, "__array__", lambda *x, **y: seen.fetched.add("array") or fetch(*x, **y)
        )
        return seen

    return begin


@pytest.mark.parametrize(
    ("head", "precision", "target", "settings"),
    [
        ("sequence", "fp32", "cpu", {}),
        ("sequence", "fp32", "cpu", BERT),
        ("sequence", "fp32", "cpu", {"model_type": "roberta"}),
        ("sequence", "fp32", "cpu", {"summary_type": "first", "summary_use_proj": False}),
        ("beam", "fp32", "cpu", {}),
        ("span", "fp32", "portable", {}),
        ("language", "fp32", "cpu", {"attn_type": "uni", "same_length": True, "mem_len": 4}),
        ("language", "fp16", KIND, {}),
    ],
)
def test_a_pass_stays_on_the_device(exported, watch, head, precision, target, settings):
    bundle, seen = exported(head, precision, target, **settings).bundle, watch()
    engine = xlnet_onnx.load(bundle, DEVICE)
    published = object.__new__(type(engine))
    published._backend = PublishedBackend(engine._backend.parts)
    for length in (40, 520 if head == "beam" else 9):  # also past the table of position keys
        inputs = random_inputs(np.random.default_rng(0), 2, length)
        inputs["token_type_ids"] %= 2
        engine(**inputs), published(**inputs)
    if head == "language":
        masks = permutation_masks([[2, 0, 1]])
        asked = {"perm_mask": masks.perm_mask, "target_mapping": masks.target_mapping}
        published([[9, 10, 11]], **asked, mems=published([[9]], use_mems=True).mems)
    assert seen.strays() == set()
    assert seen.sent <= {"last_hidden_state", "sinusoids"}  # a result, and once for each offset
    assert all(name.endswith(("logits", "states", "state")) for name in seen.fetched)


def test_decoding_keeps_its_cache_on_the_device(exported, watch):
    bundle, seen = exported("language").bundle, watch()
    engine = xlnet_onnx.load(bundle, DEVICE)
    engine.generate_many(["the class", "a name of"], max_new_tokens=40, stop=[])
    assert seen.fetched == {"final_states", "logits"}
    seen.fetched.clear()
    engine.generate_many(["the class", "a name of"], max_new_tokens=20, stop=[], num_beams=4)
    engine.fill(["the <mask> of <mask>"])
    assert seen.strays() == set()
    assert seen.sent == {"last_hidden_state", "sinusoids"}
    assert seen.fetched == {"final_states", "best", "best:1", "probabilities"}


def test_a_training_step_stays_on_the_device(watch, monkeypatch):
    seen = watch()
    take_every_kind_of_step(monkeypatch)
    assert seen.strays() == set()
    labels = {"label", "class_weight", "dlogits", "impossible", "summary"}
    assert seen.sent == {"array", *labels}  # the arrays are the first weights, and tables
    # The final states are for held-out checks, whose tasks run the head.
    assert {x for x in seen.fetched if not x.startswith("/head/")} == {"terms", "final_states"}


def test_the_profile_shows_what_an_older_bundle_leaves_on_the_cpu(watch):
    seen = watch()
    with pytest.warns(XLNetWarning, match="partly on the CPU"):
        xlnet_onnx.load(RELEASED.parents[1] / "version2/bundle", DEVICE).embed(["the Work"])
    assert seen.strays()
