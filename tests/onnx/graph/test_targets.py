"""int8, the GPU targets and the portable target."""

import json
import warnings
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import xlnet_onnx
from tests.devices import DEVICE
from tests.models import HEADS, generators, random_checkpoint, random_inputs, random_model
from xlnet_onnx.building import calibrate
from xlnet_onnx.checking.probes import random_batches
from xlnet_onnx.graph import int8
from xlnet_onnx.running.sessions import Sessions
from xlnet_ref import Model, XLNetError

WIDE = {"d_model": 128, "n_head": 4, "d_head": 32, "d_inner": 256}


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("head", ["sequence", "language"])
def test_int8_is_at_most_half_the_size(exported, head):
    small, full = (exported(head, precision, **WIDE).bundle for precision in ("int8", "fp32"))
    assert (small / "weights.bin").stat().st_size <= (full / "weights.bin").stat().st_size / 2


@pytest.mark.parametrize(("kind", "operator"), [("gelu", "FastGelu"), ("relu", "Relu")])
def test_int8_approximates_no_activation_but_gelu(exported, kind, operator):
    bundle = exported("sequence", "int8", **WIDE, ff_activation=kind).bundle
    used = {node.op_type for node in onnx.load(bundle / "model.onnx").graph.node}
    assert used & {"FastGelu", "Gelu", "Relu"} == {operator}


def test_int8_weights_cannot_saturate_without_vnni(exported):
    model = onnx.load(exported("sequence", "int8", **WIDE).bundle / "model.onnx")
    used = {node.input[1] for node in model.graph.node if node.op_type == "MatMulIntegerToFloat"}
    weights = [onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.name in used]
    assert len(weights) == 12
    for weight in weights:  # the worst input is 255 at one or both of a pair
        weight = weight.astype(int)
        assert 255 * np.abs([weight[0::2], weight[1::2], weight[0::2] + weight[1::2]]).max() < 2**15


def test_the_integer_product_is_exact_on_the_worst_inputs():
    """On x86 without VNNI, this fails if onnxruntime pairs other inputs than the scale assumes."""
    rng = np.random.default_rng(0)
    weight = rng.choice([-1.0, 1.0], (301, 40))
    weight[1::2] = -weight[:-1:2]
    rounded = int8.balanced(weight, int8.weight_scale(weight), rng.normal(size=301))
    assert np.abs(rounded).min() > 120
    kinds = onnx.TensorProto
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "product",
        [onnx.helper.make_tensor_value_info("x", kinds.UINT8, None)],
        [onnx.helper.make_tensor_value_info("y", kinds.INT32, None)],
        [onnx.numpy_helper.from_array(rounded, "w")],
    )
    opsets = [onnx.helper.make_opsetid("", 20)]
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for rows in 1, 3, 50:
        x = rng.choice(np.uint8([0, 255]), (rows, 301))
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.astype(int) @ rounded)


@given(rng=generators)
def test_an_int8_row_does_not_depend_on_its_batch(exported, rng):
    engine, inputs = exported("sequence", "int8", **WIDE).engine, random_inputs(rng, 4, 9)
    alone = engine(**{name: value[:1] for name, value in inputs.items()}).logits
    assert_allclose(engine(**inputs).logits[:1], alone, atol=1e-5)


OUTLIERS = [3, 70, 101]


def with_outliers(source):
    """A few channels are 50 times larger, and the weights that read them are as much smaller."""
    checkpoint = random_checkpoint("bare", dtype="float32", **WIDE)
    for name, tensor in checkpoint.tensors.items():
        if source and name.endswith(source):
            tensor[..., OUTLIERS] *= 50
        if source and name.endswith((".q", ".k", ".v")):
            tensor[OUTLIERS] /= 50
        if source and name.endswith("layer_1.weight"):
            tensor[:, OUTLIERS] /= 50
    return Model(checkpoint)


@pytest.mark.filterwarnings("ignore::xlnet_ref.XLNetWarning")
@pytest.mark.parametrize("source", ["norm.weight", "word_embedding.weight"])
def test_outlier_channels_cost_int8_no_accuracy(tmp_path, monkeypatch, source):
    inputs = random_inputs(np.random.default_rng(5), 4, 30)

    def error(model):
        """In the ordinary channels, which the outliers would drown."""
        model.save(tmp_path / "model", overwrite=True)
        xlnet_onnx.export(tmp_path / "model", tmp_path / "bundle", "int8", overwrite=True)
        states = (
            run(**inputs).last_hidden_state for run in (xlnet_onnx.load(tmp_path / "bundle"), model)
        )
        return relative_error(*(np.delete(state, OUTLIERS, axis=2) for state in states))

    without_outliers = error(with_outliers(None))
    assert error(with_outliers(source)) < without_outliers < 0.05
    monkeypatch.setattr(calibrate, "MOST", 0)
    assert error(with_outliers(source)) > 2 * without_outliers


@given(rng=generators)
def test_rounding_errors_cancel_for_the_mean_input(rng):
    weight, mean = rng.normal(size=(200, 50)), rng.normal(size=200)
    scale = int8.weight_scale(weight)
    balanced = int8.balanced(weight, scale, mean) - weight / scale
    nearest = int8.nearest(weight, scale) - weight / scale
    assert np.linalg.norm(mean @ balanced) < np.linalg.norm(mean @ nearest) / 5
    assert np.linalg.norm(balanced) < 1.1 * np.linalg.norm(nearest)
    assert_allclose(int8.balanced(weight, scale, 0 * mean), int8.nearest(weight, scale))


@pytest.mark.parametrize("sign", [1, -1])
def test_balancing_moves_no_weight_past_its_allowance(sign):
    """Many weights round the same way, and a few with a small mean are left to make up for it."""
    weight, mean = np.full((64, 1), sign * 0.49), np.array([50.0] * 60 + [1.0] * 4)
    error = np.abs(int8.balanced(weight, np.ones(1), mean) - weight).max()
    assert 0.5 < error <= int8.MOST_ERROR


def test_int8_gains_from_the_mean_of_its_inputs(tmp_path, monkeypatch):
    checkpoint = random_checkpoint("bare", dtype="float32", **WIDE)
    for name, tensor in checkpoint.tensors.items():
        if name.endswith("norm.bias"):
            tensor *= 20
    model, inputs = Model(checkpoint), random_inputs(np.random.default_rng(5), 4, 30)
    model.save(tmp_path / "model")

    def error():
        xlnet_onnx.export(tmp_path / "model", tmp_path / "bundle", "int8", overwrite=True)
        found = xlnet_onnx.load(tmp_path / "bundle")(**inputs)
        return relative_error(found.last_hidden_state, model(**inputs).last_hidden_state)

    balanced = error()
    monkeypatch.setattr(int8, "balanced", lambda weight, scale, _: int8.nearest(weight, scale))
    assert balanced < 0.75 * error()


def test_positive_activations_get_most_of_a_byte():
    backend = random_model("bare", ff_activation="relu", **WIDE)._backend
    found = calibrate.calibrate(backend, random_batches(backend))
    assert found["/layer1/feed_forward/active"].zero == calibrate.FEWEST_LEVELS
    assert abs(found["/layer1/feed_forward/input"].zero - 128) < 10


@pytest.mark.parametrize(("precision", "target"), [("int8", "cpu"), ("fp16", "portable")])
def test_an_export_past_its_tolerance_writes_nothing(exported, tmp_path, precision, target):
    with pytest.raises(XLNetError, match=r"No bundle was written.*`tolerance`"):
        xlnet_onnx.export(exported().source, tmp_path / "b", precision, target, tolerance=1e-5)
    assert not list(tmp_path.iterdir())
    report = xlnet_onnx.export(exported().source, tmp_path / "b", precision, target)
    assert report.label_agreement is None


@pytest.mark.filterwarnings("ignore:The int8 bundle is within its tolerance")
@pytest.mark.parametrize("head", ["token", "span"])
def test_agreement_is_on_whole_answers(exported, tmp_path, head):
    made = exported(head, labels=("O", "B-A", "I-A"))
    texts = [
        f"The class {n} of an object is bound to the name of a value in a block." for n in range(40)
    ]
    texts = [(f"Which is {n}?", x) for n, x in enumerate(texts)] if head == "span" else texts
    report = xlnet_onnx.export(made.source, tmp_path, "int8", texts=texts, tolerance=1)

    def answers(model):
        if head == "span":
            return [(x.start, x.end) for x in model.answer(texts)]
        return [[(e.label, e.start, e.end) for e in x.entities] for x in model.tag(texts)]

    pairs = zip(answers(made.model), answers(xlnet_onnx.load(tmp_path)), strict=True)
    assert report.label_agreement == np.mean([a == b for a, b in pairs])


def test_export_records_agreement(exported, tmp_path):
    xlnet_onnx.export(exported().source, tmp_path, "int8", texts=["a", "b"])
    measured = json.loads((tmp_path / "manifest.json").read_text())["measured"]
    assert measured["text_rows"] == 2
    assert 1e-4 < measured["error"] < 0.15
    pairs = zip(
        *(x.classify(["a", "b"]) for x in (exported().model, xlnet_onnx.load(tmp_path))),
        strict=True,
    )
    assert measured["label_agreement"] == np.mean([a.label == b.label for a, b in pairs])


@pytest.mark.parametrize(
    "build", [("int8", "cuda"), ("int8", "webgpu"), ("fp16", "cpu"), ("int4", "cpu"), ("fp32", "")]
)
def test_a_build_that_makes_no_sense_is_refused(exported, tmp_path, build):
    with pytest.raises(XLNetError, match=r"precision|target"):
        xlnet_onnx.export(exported().source, tmp_path, *build)


def all_nodes(path):
    """Those inside branches too."""
    model = onnx.load(path)
    graphs = [model.graph, *(a.g for n in model.graph.node for a in n.attribute if a.g.node)]
    return [node for graph in graphs for node in graph.node]


@pytest.mark.parametrize(("precision", "most"), [("fp32", 38), ("int8", 72)])
def test_a_decoding_step_has_no_more_nodes_than_it_had(exported, monkeypatch, precision, most):
    """In each layer. A node costs over a microsecond, however little it computes."""
    monkeypatch.setattr(calibrate, "MOST", 0)
    counts = [
        len(
            all_nodes(exported("language", precision, n_layer=depth, seed=7).bundle / "engine.onnx")
        )
        for depth in (2, 3)
    ]
    assert counts[1] - counts[0] <= most


def test_a_decoding_step_runs_two_graphs_on_three_rows(exported, monkeypatch):
    engine, runs, run = exported("language").engine, [], Sessions.run

    def watched(self, role, feeds, *into, **options):
        runs.append((role, feeds["input_ids"].shape[1] if "input_ids" in feeds else None))
        return run(self, role, feeds, *into, **options)

    monkeypatch.setattr(Sessions, "run", watched)
    engine.generate([9] * 5, max_new_tokens=12, stop=[])
    assert runs[-20:] == [(engine._backend.role("hidden"), 2), ("head", None)] * 10


def test_int8_is_judged_on_text(tmp_path):
    model = random_model("sequence", text=True, dtype="float32", **WIDE)
    model.save(tmp_path / "model")
    with warnings.catch_warnings(action="error"):
        report = xlnet_onnx.export(tmp_path / "model", tmp_path / "sample", "int8")
    assert 0 < report.text_error < 0.06 and report.text_rows == 0
    texts = ["The with statement wraps a block.", "No.", "A name is bound."]
    own = xlnet_onnx.verify(tmp_path / "sample", tmp_path / "model", texts=texts)
    engine, inputs = (
        xlnet_onnx.load(tmp_path / "sample"),
        [model.tokenizer.encode(x) for x in texts],
    )
    found, expected = (
        np.array([run([x], token_type_ids=[[0] * (len(x) - 1) + [2]]).logits for x in inputs])
        for run in (engine, model)
    )
    rms = [np.sqrt(np.mean(x**2)) for x in (found - expected, expected)]
    assert own.text_rows == 3 and own.text_error == pytest.approx(rms[0] / max(1, rms[1]), 1e-2)


def test_a_model_that_int8_hurts_on_text_is_refused(tmp_path):
    """Its logits are small differences of large terms, so small errors in the states swamp them."""
    model = random_model("sequence", text=True, dtype="float32", summary_use_proj=False, **WIDE)
    model.tensors["logits_proj.weight"][...] *= 30
    texts = ["The with statement wraps a block."] * 2
    ids = model.tokenizer.encode(texts[0])
    model.tensors["logits_proj.bias"][...] -= model(
        [ids], token_type_ids=[[0] * (len(ids) - 1) + [2]]
    ).logits[0]
    model.save(tmp_path / "model")
    with pytest.raises(XLNetError, match="On text, the outputs differ"):
        xlnet_onnx.export(tmp_path / "model", tmp_path / "bundle", "int8", texts=texts)


def test_fp16_keeps_its_norms_in_float32_and_its_masks_finite(exported):
    model = onnx.load(exported("language", "fp16", "cuda").bundle / "recurrent.onnx")
    tensors = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    norms = [node for node in model.graph.node if "LayerNormalization" in node.op_type]
    assert [tensors[node.input[2]].dtype for node in norms] == [np.float32] * 4
    masks = [tensors[node.input[1]] for node in model.graph.node if "hiding_bias" in node.name]
    assert masks
    assert all(np.finfo(np.float16).min / 2 < mask < -1e4 for mask in masks)


@pytest.mark.parametrize("target", ["cuda", "webgpu"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_the_gpu_targets_equal_numpy(exported, target, precision, tolerance):
    pair = exported("language", precision, target)
    report = xlnet_onnx.verify(pair.bundle, pair.source, texts=["some text"], device=DEVICE)
    assert report.ok
    assert report.error < tolerance


def test_only_the_engine_and_cudas_graphs_have_fused_attention(exported):
    """WebGPU's is wrong on long texts, and anyone may give it a published graph."""
    for target, expected in ("cpu", {"engine.onnx"}), ("webgpu", set()):
        paths = exported("sequence", "fp32", target).bundle.glob("*.onnx")
        assert {
            x.name for x in paths if b"/attention/MultiHeadAttention" in x.read_bytes()
        } == expected


@pytest.mark.parametrize(
    ("settings", "names"),
    [({}, ["all.visible", "read.visible"]), ({"model_type": "bert"}, ["real", "read_rows"])],
)
def test_a_gpu_target_pads_rows_and_keys_to_8(exported, monkeypatch, settings, names):
    pair, sizes, run = exported("sequence", "fp32", "cuda", **settings), [], Sessions.run

    def watched(self, role, feeds, *into, **options):
        for name in names if role == "engine" else ():
            sizes.extend(feeds[name].shape[feeds[name].ndim // 2 :])
        return run(self, role, feeds, *into, **options)

    monkeypatch.setattr(Sessions, "run", watched)
    token_ids = np.arange(9, 31).reshape(2, 11)
    assert_allclose(pair.engine(token_ids).logits, pair.model(token_ids).logits, atol=2e-5)
    assert set(sizes) == {8, 16}


@pytest.mark.parametrize(("head", "precision"), [*((h, "fp32") for h in HEADS), ("token", "int8")])
def test_the_portable_target_is_standard_and_runs_in_a_second_runtime(exported, head, precision):
    pair = exported(head, precision, "portable")
    for path in pair.bundle.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
        assert {node.domain for node in all_nodes(path)} == {""}
    inputs = random_inputs(np.random.default_rng(1), 3, 6)
    runtime = ReferenceEvaluator(onnx.load(pair.bundle / "model.onnx"))
    expected = pair.model(**inputs)
    if precision == "int8":
        (logits,) = onnxruntime.InferenceSession(pair.bundle / "model.onnx").run(None, inputs)
        expected = replace(expected, logits=logits)
    for name, found in zip(runtime.output_names, runtime.run(None, inputs), strict=True):
        counted = getattr(expected, name) > -1e29
        assert_allclose(found[counted], getattr(expected, name)[counted], atol=2e-5)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_only_the_engines_own_graph_has_fused_attention(exported, target):
    graphs = exported("sequence", "fp32", target).bundle.glob("*.onnx")
    fused = [path.name for path in graphs if b"MultiHeadAttention" in path.read_bytes()]
    assert fused == ["engine.onnx"]
