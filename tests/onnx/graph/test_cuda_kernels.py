"""Every node that we emit has a CUDA kernel in the lowest onnxruntime-gpu that we name."""

import json
from pathlib import Path

import onnx
import pytest

from tests.models import HEADS
from tests.onnx.training.batches import take_every_kind_of_step
from xlnet_onnx.running.devices import Device

KERNELS = json.loads((Path(__file__).parent / "cuda_kernels.json").read_text())["kernels"]
BOOL = onnx.TensorProto.BOOL


def without_a_kernel(graph):
    types = {x.name: x.data_type for x in graph.initializer}
    types |= {x.name: x.type.tensor_type.elem_type for x in graph.input}
    for node in graph.node:
        kind = types[node.input[node.op_type == "Where"]]
        if onnx.TensorProto.DataType.Name(kind).lower() not in KERNELS.get(node.op_type, ()):
            yield node.op_type, kind
        given = {"Cast": node.attribute and node.attribute[0].i}
        given |= dict.fromkeys(["Shape", "ArgMax"], onnx.TensorProto.INT64)
        given |= dict.fromkeys(["Greater", "GreaterOrEqual", "Less", "LessOrEqual"], BOOL)
        types |= dict.fromkeys(node.output, given.get(node.op_type, kind))


@pytest.mark.parametrize(
    ("head", "precision", "target", "settings"),
    [
        *((head, "fp32", "cpu", {}) for head in HEADS),
        ("language", "fp32", "cpu", {"attn_type": "uni", "same_length": True, "mem_len": 4}),
        ("language", "fp16", "cuda", {}),
        ("sequence", "fp32", "cuda", {}),
        ("sequence", "fp16", "cuda", {"model_type": "bert"}),
        ("sequence", "fp16", "cuda", {"model_type": "roberta"}),
        ("language", "fp32", "portable", {"model_type": "bert"}),
    ],
)
def test_a_bundles_graphs(exported, head, precision, target, settings):
    paths = set(exported(head, precision, target, **settings).bundle.glob("*.onnx"))
    paths = {x for x in paths if x.name != "tokenizer.onnx"}  # it is for the CPU
    for path in paths if target == "cuda" else (x for x in paths if x.name != "engine.onnx"):
        assert not set(without_a_kernel(onnx.load(path).graph)), path.name


def test_the_training_graphs_which_are_standard_too(monkeypatch):
    models, start = [], Device.session

    def recording(device, model, options):
        models.append(onnx.load_from_string(model))
        return start(device, model, options)

    monkeypatch.setattr(Device, "session", recording)
    take_every_kind_of_step(monkeypatch)
    for model in models:
        onnx.checker.check_model(model, full_check=True)
        assert [opset.domain for opset in model.opset_import] == [""]
        assert not set(without_a_kernel(model.graph))
    assert {"Gemm", "Sqrt", "Abs"} < {node.op_type for x in models for node in x.graph.node}


def test_the_check_sees_a_missing_kernel():
    model = onnx.parser.parse_graph("g (float[2] x) => (int64 y) { y = Size(x) }")
    assert set(without_a_kernel(model)) == {("Size", onnx.TensorProto.FLOAT)}
