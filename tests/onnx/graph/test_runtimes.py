"""model.onnx on OpenVINO, tract and an old onnxruntime. `make test-runtimes` runs these."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xlnet_onnx
from tests.models import random_inputs, random_model

pytestmark = pytest.mark.skipif(
    not os.environ.get("XLNET_TEST_RUNTIMES"), reason="run `make test-runtimes`"
)
# It went wrong whenever a shape was larger than all before it.
SHAPES = [(1, 1), (1, 7), (3, 7), (2, 40), (1, 5), (5, 64), (2, 520)]


@pytest.mark.parametrize(
    ("head", "target", "settings"),
    [
        ("sequence", "cpu", {}),
        ("sequence", "portable", {"summary_type": "first", "n_layer": 3, "n_head": 4}),
        ("token", "cpu", {"attn_type": "uni", "clamp_len": 3}),
        ("beam", "cpu", {}),
        ("bare", "webgpu", {}),
        ("sequence", "cpu", {"model_type": "bert", "max_positions": 520}),
        ("sequence", "cpu", {"model_type": "roberta", "max_positions": 522}),
    ],
)
def test_openvino_equals_numpy(exported, head, target, settings):
    import openvino

    pair = exported(head, target=target, **settings)
    hints = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(pair.bundle / "model.onnx", "CPU", hints)
    for shape in SHAPES:
        inputs = random_inputs(np.random.default_rng(0), *shape)
        inputs["token_type_ids"] %= 2
        found, output = compiled(inputs), pair.model(**inputs)
        for name in "logits", "start_logits", "end_logits", "cls_logits", "last_hidden_state":
            if any(name in port.names for port in compiled.outputs):
                expected = getattr(output, name)
                counted = expected > -1e29
                assert_allclose(found[name][counted], expected[counted], atol=2e-5, err_msg=name)
    assert len(found) == (3 if head == "beam" else 1)


@pytest.mark.parametrize("target", ["cpu", "portable"])
def test_openvino_runs_int8_as_onnxruntime_does(exported, target):
    import openvino

    pair, inputs = exported("token", "int8", target), random_inputs(np.random.default_rng(0), 3, 9)
    hints = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(pair.bundle / "model.onnx", "CPU", hints)
    expected = pair.engine(**inputs).logits
    # The two may round an activation to neighbouring bytes.
    assert_allclose(compiled(inputs)[0], expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("head", "precision", "settings"),
    [
        ("sequence", "fp32", {}),
        ("sequence", "int8", {}),
        ("sequence", "fp16", {}),
        ("token", "fp32", {"ff_activation": "gelu_new", "attn_type": "uni", "clamp_len": 3}),
        ("beam", "fp32", {}),
        ("bare", "fp32", {"model_type": "bert"}),
    ],
)
def test_a_standalone_folder_gives_its_examples_everywhere(tmp_path, head, precision, settings):
    import openvino

    folder, tolerance = (
        tmp_path / "standalone",
        {"fp32": 1e-4, "fp16": 0.02, "int8": 0.1}[precision],
    )
    random_model(head, text=True, dtype="float32", **settings).save(tmp_path / "model")
    xlnet_onnx.export(tmp_path / "model", folder, precision, standalone=True)
    script = [os.environ["XLNET_TEST_RUNTIMES"], Path(__file__).with_name("other_runtime.py")]
    for runtime in "onnxruntime", "tract":
        done = subprocess.run([*script, runtime, folder, str(tolerance)], capture_output=True)
        assert not done.returncode, done.stderr.decode()[-1500:]
    hints = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(folder / "model.onnx", "CPU", hints)
    for example in map(json.loads, (folder / "examples.jsonl").read_text().splitlines()):
        found = compiled({x.any_name: np.array([example[x.any_name]]) for x in compiled.inputs})
        for port, value in found.items():
            (name,) = port.names & example.keys()
            assert_allclose(value[0], example[name], rtol=0, atol=tolerance, err_msg=name)
