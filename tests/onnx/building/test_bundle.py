"""Bundles as files: their fixed interface, damage, replacement, and sharing an engine."""

import json
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xlnet_onnx
import xlnet_ref
from tests.checkpoint.files import FIXTURES
from tests.fuzzing import works_or_raises_our_error
from tests.models import random_inputs, random_model
from tests.onnx.bundles import RELEASED, edit_manifest
from xlnet_onnx.building import exporter
from xlnet_onnx.cli import main
from xlnet_onnx.graph import backbone, layer, relative
from xlnet_onnx.running.bundle import bundle_files, describe_file, read_manifest
from xlnet_ref import XLNetError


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


def test_export_keeps_what_is_not_its_own(exported, bundle):
    source = shutil.copytree(exported().source, bundle / "checkpoint")
    with pytest.raises(XLNetError, match="is inside it"):
        xlnet_onnx.export(source, bundle, overwrite=True)
    xlnet_onnx.export(exported().source, bundle, overwrite=True)
    assert xlnet_onnx.verify(bundle, source).ok


def test_export_refuses_a_graph_that_fails_only_on_a_long_memory(exported, tmp_path, monkeypatch):
    source, right = exported().source, relative.offsets

    def by_length(g, config, length, key_count):
        found, is_long = right(g, config, length, key_count), g.Greater(length, relative.REACH)
        return replace(found, far_DR=g.Mul(found.far_DR, g.floats(is_long)))

    monkeypatch.setattr(backbone, "offsets", by_length)
    with pytest.raises(XLNetError, match=r"recurrent\.onnx"):
        xlnet_onnx.export(source, tmp_path / "bundle")


@pytest.mark.parametrize("model_type", ["xlnet", "bert"])
def test_a_bundle_keeps_the_options_of_its_export(tmp_path, model_type):
    source, bundle, texts = tmp_path / "model", tmp_path / "bundle", [("a <sep> [SEP]", "name")]
    random_model("sequence", dtype="float32", text=True, model_type=model_type).save(source)
    flags = ["--like=transformers", "--no-segment-ids", "--label-names=no,yes", "--inputs-embeds"]
    assert main(["export", str(source), str(bundle), *flags]) == 0
    options = {"like": "transformers", "segment_ids": False, "label_names": ["no", "yes"]}
    model, engine = xlnet_ref.load(source, **options), xlnet_onnx.load(bundle)
    assert engine.classify(texts)[0].scores == pytest.approx(model.classify(texts)[0].scores, 1e-4)
    report = xlnet_onnx.verify(bundle, source)
    assert report.ok and "embeds.onnx" in report.errors
    feeds = {"input_ids": np.array([[9, 10, 11]]), "attention_mask": np.ones((1, 3), np.int64)}
    (logits,) = onnxruntime.InferenceSession(bundle / "model.onnx").run(None, feeds)
    assert_allclose(logits, model(**feeds, token_type_ids=[[0] * 3]).logits, atol=1e-5)


def test_labels_can_be_named_when_a_bundle_is_opened(exported):
    engine = xlnet_onnx.load(exported().bundle, label_names=["no", "yes"])
    assert list(pickle.loads(pickle.dumps(engine)).classify(["a"])[0].scores) == ["no", "yes"]


def test_a_model_that_transformers_saved_keeps_its_steps(tmp_path):
    source = tmp_path / "model"
    random_model("bare", dtype="float32", vocab_size=200).save(source)
    shutil.copytree(FIXTURES / "tokenizer_json", source, dirs_exist_ok=True)
    steps = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    modules = [{"path": path, "type": f"sentence_transformers.models.{x}"} for path, x in steps]
    (source / "modules.json").write_text(json.dumps(modules))
    (source / "1_Pooling").mkdir()
    (source / "1_Pooling/config.json").write_text('{"pooling_mode_max_tokens": true}')
    xlnet_onnx.export(source, tmp_path / "bundle")
    expected = xlnet_ref.load(source).embed(["a text"], pooling="max", normalize=True)
    assert_allclose(xlnet_onnx.load(tmp_path / "bundle").embed(["a text"]), expected, atol=1e-5)
    assert tmp_path / "bundle/1_Pooling/config.json" in bundle_files(tmp_path / "bundle")


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows guards open files")
def test_windows_keeps_a_bundle_whole_while_it_is_open(exported, tmp_path):
    bundle = shutil.copytree(exported().bundle, tmp_path / "bundle")
    engine, before = xlnet_onnx.load(bundle), sorted(bundle.iterdir())
    with pytest.raises(XLNetError, match="has it open"):
        xlnet_onnx.export(exported("token").source, bundle, overwrite=True)
    assert sorted(bundle.iterdir()) == before
    assert xlnet_onnx.load(bundle).classify(["a text"]) == engine.classify(["a text"])


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced there")
@pytest.mark.parametrize("version", [1, 2])
def test_an_open_engine_answers_from_one_model_for_its_whole_life(exported, tmp_path, version):
    original = RELEASED if version == 1 else exported("language").bundle
    bundle = shutil.copytree(original, tmp_path / "bundle")
    engine, untouched = xlnet_onnx.load(bundle), xlnet_onnx.load(original)
    xlnet_onnx.export(exported("token").source, bundle, overwrite=True)
    assert_allclose(engine.embed(["a text"]), untouched.embed(["a text"]))
    shutil.rmtree(bundle)
    assert engine.generate("a", max_new_tokens=3) == untouched.generate("a", max_new_tokens=3)


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_a_bundle_opens_from_the_hubs_cache_and_by_its_id(exported, tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    repository = tmp_path / "models--someone--tiny"
    for name in ("snapshots/" + "a" * 40, "blobs", "refs"):
        (repository / name).mkdir(parents=True)
    (repository / "refs/main").write_text("a" * 40)
    snapshot = repository / "snapshots" / ("a" * 40)
    for number, path in enumerate(exported().bundle.iterdir()):
        shutil.copy(path, repository / f"blobs/{number}")
        (snapshot / path.name).symlink_to(f"../../blobs/{number}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    expected = exported().engine.classify(["a text"])
    for source in (snapshot, "someone/tiny"):
        engine = pickle.loads(pickle.dumps(xlnet_onnx.load(source, threads=1)))
        assert engine.classify(["a text"]) == expected
        assert xlnet_onnx.verify(source).ok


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
        ({"format_version": 5}, "newer xlnet-ref"),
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
    files = manifest["files"] | {"engine.onnx": describe_file(bundle / "engine.onnx")}
    edit_manifest(bundle, files=files)
    edit_manifest(bundle, stored={"fingerprint": read_manifest(bundle).fingerprint})
    with pytest.raises(XLNetError, match="could not open"):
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


def test_a_model_whose_tensors_all_fit_in_the_graphs_exports(tmp_path):
    sizes = {"d_model": 4, "n_head": 1, "d_head": 4, "d_inner": 3, "vocab_size": 9, "clamp_len": 1}
    xlnet_ref.create(sizes | {"n_layer": 1}).save(tmp_path / "model")
    xlnet_onnx.export(tmp_path / "model", tmp_path / "bundle")
    assert xlnet_onnx.load(tmp_path / "bundle")([[1, 2]]).logits.shape == (1, 2, 9)
