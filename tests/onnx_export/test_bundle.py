"""Bundles as files: their fixed interface, damage, verification, and sharing an engine."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xlnet_onnx
import xlnet_ref
from tests.fuzzing import works_or_raises_our_error
from tests.models import random_checkpoint, random_inputs, random_model
from xlnet_onnx.building import exporter
from xlnet_onnx.cli import main
from xlnet_onnx.graph import layer
from xlnet_onnx.running.backend import OnnxBackend
from xlnet_ref import XLNetError

RELEASED = Path(__file__).parents[1] / "released/version1/bundle"


@pytest.fixture
def bundle(exported, tmp_path):
    return shutil.copytree(exported().bundle, tmp_path / "bundle")


def edit_manifest(bundle, **changes):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("head", "outputs"),
    [
        ("sequence", ["logits"]),
        ("token", ["logits"]),
        ("choice", ["logits"]),
        ("language", ["last_hidden_state"]),
        ("bare", ["last_hidden_state"]),
        ("span", ["start_logits", "end_logits"]),
        ("beam", ["start_logits", "end_logits", "cls_logits"]),
    ],
)
def test_model_onnx_runs_in_plain_onnxruntime(exported, head, outputs):
    pair, inputs = exported(head), random_inputs(np.random.default_rng(0), 3, 7)
    session = onnxruntime.InferenceSession(pair.bundle / "model.onnx")
    declared = {x.name: (x.type, x.shape) for x in session.get_inputs()}
    assert declared == dict.fromkeys(inputs, ("tensor(int64)", ["batch", "length"]))
    assert [x.name for x in session.get_outputs()] == outputs
    expected = pair.model(**inputs)
    for name, found in zip(outputs, session.run(None, inputs), strict=True):
        counted = getattr(expected, name) > -1e29
        assert_allclose(found[counted], getattr(expected, name)[counted], atol=2e-5)


def test_a_model_without_a_tokenizer_serves_ids_only(tmp_path):
    model = random_model("sequence", dtype="float32", bi_data=True, reuse_len=2)
    model.save(tmp_path / "model")
    xlnet_onnx.export(tmp_path / "model", tmp_path / "bundle")
    engine = xlnet_onnx.load(tmp_path / "bundle")
    plain = xlnet_ref.load(tmp_path / "model", overrides={"bi_data": False})
    token_ids = [[9, 10, 11], [12, 13, 14]]
    assert_allclose(engine(token_ids).logits, plain(token_ids).logits, atol=1e-5)
    with pytest.raises(XLNetError, match="no tokenizer"):
        engine.classify(["text"])


def test_export_refuses_a_graph_that_is_wrong(exported, tmp_path, monkeypatch):
    source, right = exported().source, layer.bias_and_activation
    monkeypatch.setattr(layer, "bias_and_activation", lambda g, _, *a: right(g, "relu", *a))
    with pytest.raises(XLNetError, match="First at fault: layer0/feed_forward/output"):
        xlnet_onnx.export(source, tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_an_interrupted_export_leaves_the_earlier_bundle_whole(exported, bundle, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    other = exported("token").source
    monkeypatch.setattr(exporter, "compare", interrupt)
    assert main(["export", str(other), str(bundle), "--overwrite"]) == 130
    assert list(bundle.parent.iterdir()) == [bundle]
    assert xlnet_onnx.verify(bundle, exported().source).ok


def test_export_replaces_only_a_bundle_and_only_when_asked(exported, bundle):
    source = exported("token").source
    with pytest.raises(XLNetError, match="already exists"):
        xlnet_onnx.export(source, bundle)
    with pytest.raises(XLNetError, match="Will not replace"):
        xlnet_onnx.export(source, source, overwrite=True)
    xlnet_onnx.export(source, bundle, overwrite=True)
    assert xlnet_onnx.load(bundle).config.head == "token"


def test_verify_names_the_first_layer_at_fault(exported, tmp_path, capsys):
    pair, texts = exported(), tmp_path / "texts.txt"
    texts.write_text("one text\n\n" + "a long one " * 200)
    arguments = ["verify", str(pair.bundle), "--input", str(texts), "--against"]
    assert main([*arguments, str(pair.source)]) == 0
    changed = xlnet_ref.load(pair.source)
    changed.tensors["transformer.layer.1.rel_attn.r_r_bias"][0] += 0.5
    changed.save(tmp_path / "changed")
    assert main([*arguments, str(tmp_path / "changed")]) == 1
    assert "First at fault: layer1/attention/output" in capsys.readouterr().out


def test_verify_notices_other_heads_labels_and_damaged_weights(exported, bundle, tmp_path):
    assert "differ in shape" in xlnet_onnx.verify(bundle, exported("token").source).problems[0]
    swapped = random_checkpoint("sequence", dtype="float32", text=True)
    config = replace(swapped.config, labels=("LABEL_1", "LABEL_0"))
    xlnet_ref.Model(replace(swapped, config=config)).save(tmp_path / "swapped")
    assert "labels are not" in xlnet_onnx.verify(bundle, tmp_path / "swapped").problems[0]
    weights = bundle / "weights.bin"
    weights.write_bytes(b"\xff" * weights.stat().st_size)
    problems = xlnet_onnx.verify(bundle, exported().source).problems
    assert "NaN" in problems[0]
    assert "weights.bin has changed" in problems[1]


@pytest.mark.parametrize("name", ["weights.bin", "model.onnx", "tokenizer.json"])
@pytest.mark.parametrize("version", [1, 2])
def test_verify_alone_finds_one_flipped_bit(exported, tmp_path, capsys, name, version):
    bundle = shutil.copytree(RELEASED if version == 1 else exported().bundle, tmp_path / "bundle")
    assert main(["verify", str(bundle)]) == 0
    content = bytearray((bundle / name).read_bytes())
    content[len(content) // 2] ^= 1
    (bundle / name).write_bytes(content)
    assert main(["verify", str(bundle)]) == 1
    assert f"{name} has changed" in capsys.readouterr().out


def test_verify_alone_finds_labels_that_changed_places(bundle):
    config = json.loads((bundle / "manifest.json").read_text())["config"]
    edit_manifest(bundle, config=config | {"id2label": {"0": "LABEL_1", "1": "LABEL_0"}})
    assert xlnet_onnx.verify(bundle).problems == ["manifest.json has changed since the export."]


def test_verify_alone_finds_a_runtime_that_computes_otherwise(bundle, monkeypatch):
    right = OnnxBackend._logits
    monkeypatch.setattr(OnnxBackend, "_logits", lambda *a: (right(*a)[0] + 0.01,))
    (problem,) = xlnet_onnx.verify(bundle).problems
    assert problem.startswith("The logits differ from the stored ones")


def test_a_pickled_engine_refuses_another_model_in_its_place(exported, bundle):
    pickled = pickle.dumps(xlnet_onnx.load(bundle))
    xlnet_onnx.export(exported("token").source, bundle, overwrite=True)
    with pytest.raises(XLNetError, match="another model"):
        pickle.loads(pickled)


def test_an_engine_says_what_it_is(exported):
    what = f"{exported().model.config.summary}, fp32 on cpu"
    assert repr(exported().engine) == f"<Engine {exported().bundle}: {what}>"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 3}, "newer xlnet-ref"),
        ({"graphs": {"logits": "../model.onnx"}}, "invalid entry: graphs"),
        ({"precision": "int4"}, "invalid entry: precision"),
        ({"config": {"d_model": -1}}, "d_model is -1"),
    ],
)
def test_a_bad_manifest_is_explained(bundle, changes, message):
    edit_manifest(bundle, **changes)
    with pytest.raises(XLNetError, match=message):
        xlnet_onnx.load(bundle)


def test_nothing_in_a_bundle_can_point_outside_it(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    shutil.copy(bundle / "weights.bin", bundle.parent)
    model = onnx.load(bundle / "engine.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        if tensor.external_data:
            tensor.external_data[0].value = "../weights.bin"
    (bundle / "engine.onnx").write_bytes(model.SerializeToString())
    files = manifest["files"] | {"engine.onnx": {"bytes": model.ByteSize()}}
    edit_manifest(bundle, files=files)
    with pytest.raises(XLNetError, match="cannot open"):
        xlnet_onnx.load(bundle)([[9, 4, 3]])
    edit_manifest(bundle, files=files | {"../weights.bin": files["weights.bin"]})
    with pytest.raises(XLNetError, match=r"invalid entry: files \('../weights.bin'\)"):
        xlnet_onnx.load(bundle)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"short", "truncated"), (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")],
)
def test_damaged_weights_are_explained(bundle, content, message):
    (bundle / "weights.bin").write_bytes(content)
    with pytest.raises(XLNetError, match=message):
        xlnet_onnx.load(bundle)


def test_a_checkpoint_is_not_a_bundle(exported):
    with pytest.raises(XLNetError, match="a checkpoint, not a bundle"):
        xlnet_onnx.load(exported().source)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=4,
)


@given(data=st.data())
def test_any_manifest_runs_or_raises_our_error(exported, bundle, data):
    manifest = json.loads((exported().bundle / "manifest.json").read_text())
    parent = data.draw(
        st.sampled_from([manifest, *map(manifest.get, ["graphs", "files", "config"])])
    )
    parent[data.draw(st.sampled_from(sorted(parent)))] = data.draw(json_values)
    text = json.dumps(manifest)
    (bundle / "manifest.json").write_text(text[: data.draw(st.sampled_from([None, None, 99]))])
    with works_or_raises_our_error():
        engine = xlnet_onnx.load(bundle, threads=1)
        assert engine([[9, 4, 3]]).logits.shape == (1, 2)
        assert engine([[9, 4, 3]], use_mems=True).mems


def test_an_engine_pickles_as_its_path(exported):
    engine = exported().engine
    pickled = pickle.dumps(engine)
    assert len(pickled) < 400
    assert pickle.loads(pickled).classify(["a text"]) == engine.classify(["a text"])


def test_threads_can_share_an_engine(exported):
    pair = exported()
    jobs = [[f"text {n} " * n, "the same " * 40] for n in range(1, 25)]
    fresh = xlnet_onnx.load(pair.bundle, threads=2)
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda texts: fresh.classify(texts, window=64), jobs))
    assert found == [fresh.classify(texts, window=64) for texts in jobs]
