"""Checkpoints as trainers other than today's transformers leave them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import xlnet_onnx
import xlnet_ref
from tests.models import random_model
from xlnet_ref import XLNetError, XLNetWarning
from xlnet_ref.cli.main import main

FIXTURES = Path(__file__).with_name("fixtures")
IDS = [[7, 8, 9, 4, 3]]
STALE = {"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}


def left(folder, model, rename=lambda name: name, **changes):
    """The model's folder with these changes to its config. None drops a key."""
    model.save(folder)
    config = json.loads((folder / "config.json").read_text()) | changes
    dropped = {key for key, value in changes.items() if value is None}
    (folder / "config.json").write_text(json.dumps({k: config[k] for k in config.keys() - dropped}))
    tensors = load_file(folder / "model.safetensors")
    save_file({rename(name): t for name, t in tensors.items()}, folder / "model.safetensors")
    return folder


def assert_same(folder, model):
    loaded = xlnet_ref.load(folder, "float64")
    assert loaded.config.head == model.config.head
    np.testing.assert_array_equal(loaded(IDS).logits, model(IDS).logits)
    return loaded


def test_a_classifier_beside_the_pretrained_config(tmp_path):
    model = random_model("sequence", labels=tuple("abc"))
    folder = left(tmp_path / "m", model, architectures=["XLNetLMHeadModel"], id2label=None)
    with pytest.warns(XLNetWarning, match="tensors fit XLNetForSequenceClassification"):
        assert len(assert_same(folder, model).config.labels) == 3
    with pytest.raises(XLNetError, match="Missing: lm_loss"):
        xlnet_ref.load(folder, overrides={"architectures": ["XLNetLMHeadModel"]})


@pytest.mark.parametrize("architectures", [None, ["XLNetForSequenceClassification"]])
@pytest.mark.parametrize("count", [1, 5])
def test_two_stale_label_names(tmp_path, count, architectures):
    model = random_model("sequence", labels=tuple("abcde"[:count]))
    folder = left(tmp_path / "m", model, architectures=architectures, num_labels=count, **STALE)
    with pytest.warns(XLNetWarning, match=f"has {count} outputs"):
        config = assert_same(folder, model).config
    assert (config.problem == "regression") == (count == 1)


def test_one_output_and_two_labels_is_multiple_choice(tmp_path):
    model = random_model("choice")
    assert_same(left(tmp_path / "m", model, architectures=None, num_labels=2, **STALE), model)


def test_no_memory_limit_and_labels_from_one(tmp_path):
    model = random_model("sequence")
    folder = left(tmp_path / "m", model, mem_len=-1, id2label={"2": "high", "1": "low"})
    with pytest.warns(XLNetWarning, match="from 1"):
        config = assert_same(folder, model).config
    assert (config.labels, config.mem_len) == (("low", "high"), None)


def test_the_multi_label_class_of_other_libraries(tmp_path):
    model = random_model("sequence")
    folder = left(tmp_path / "m", model, architectures=["XLNetForMultiLabelSequenceClassification"])
    assert assert_same(folder, model).config.problem == "multi_label_classification"


@pytest.mark.parametrize("model_type", ["xlnet", "distilbert"])
@pytest.mark.parametrize("prefix", ["_orig_mod.", "xlnet.", "module.model."])
def test_one_prefix_on_every_name(tmp_path, prefix, model_type):
    model = random_model("sequence", model_type=model_type)
    assert_same(left(tmp_path / "m", model, lambda name: prefix + name), model)


def test_a_head_of_ones_own_is_not_taken_for_a_tagger(tmp_path):
    folder = left(
        tmp_path / "m", random_model("token"), lambda n: n.replace("transformer", "xlnet")
    )
    with pytest.raises(
        XLNetError, match=r"Surplus: the wrapper's classifier.*--architecture XLNetModel"
    ):
        xlnet_ref.load(folder)


def test_the_backbone_of_a_lightning_module_is_recovered(tmp_path, capsys):
    folder, out = FIXTURES / "lightning", tmp_path / "backbone"
    assert main(["convert", str(folder), str(out)]) == 2
    assert "convert MODEL DIR --architecture XLNetModel" in capsys.readouterr().err
    assert main(["convert", str(folder), str(out), "--architecture", "XLNetModel"]) == 0
    assert "classifier.weight" in capsys.readouterr().err
    found = xlnet_ref.load(out)(IDS).last_hidden_state
    np.testing.assert_allclose(found, np.load(folder / "states.npy"), atol=1e-6)


def test_only_layers_on_top_are_left_out(tmp_path):
    model, bare = random_model("sequence", model_type="bert"), {"architectures": ["BertModel"]}
    folder = left(tmp_path / "m", model, lambda name: name.replace("classifier", "fc"), **bare)
    with pytest.raises(XLNetError, match="--architecture BertModel"):
        xlnet_ref.load(folder)
    with pytest.warns(XLNetWarning, match="fc.weight"):
        found = xlnet_ref.load(folder, "float64", overrides=bare)
    assert found(IDS).pooler_output.shape == (1, 16)
    with pytest.raises(XLNetError, match=r"Surplus: encoder\.layer\.1"):
        xlnet_ref.load(folder, overrides=bare | {"num_hidden_layers": 1})


def test_a_missing_tokenizer_is_named_for_a_task_a_conversion_and_a_bundle(tmp_path, capsys):
    model, whole, bare = random_model("sequence", text=True), tmp_path / "whole", tmp_path / "bare"
    model.save(whole)
    shutil.copytree(whole, bare, ignore=shutil.ignore_patterns("token*", "spiece.model"))
    assert main(["classify", str(bare), "a name"]) == 2
    assert "--tokenizer" in capsys.readouterr().err
    named, expected = ["--tokenizer", str(whole)], model.classify(["a name"])[0].score
    assert main(["classify", str(bare), "a name", "--json", *named]) == 0
    assert main(["convert", str(bare), str(tmp_path / "converted"), *named]) == 0
    xlnet_onnx.export(bare, tmp_path / "bundle", tokenizer=whole / "spiece.model")
    assert xlnet_onnx.verify(tmp_path / "bundle", against=bare).ok
    models = xlnet_ref.load(tmp_path / "converted"), xlnet_onnx.load(tmp_path / "bundle")
    scores = [each.classify(["a name"])[0].score for each in models]
    scores.append(json.loads(capsys.readouterr().out.splitlines()[0])["score"])
    assert scores == pytest.approx([expected] * 3, abs=1e-5)


def test_a_weights_file_under_any_name(tmp_path):
    shutil.copy(FIXTURES / "torch_zip/config.json", tmp_path)
    shutil.copy(FIXTURES / "torch_zip/pytorch_model.bin", tmp_path / "model.pt")
    (tmp_path / "optimizer.pt").write_bytes(b"not weights")
    expected = xlnet_ref.load(FIXTURES / "torch_zip").tensors
    np.testing.assert_equal(dict(xlnet_ref.load(tmp_path).tensors), dict(expected))
    shutil.copy(tmp_path / "model.pt", tmp_path / "best.pth")
    with pytest.raises(XLNetError, match="2 weights files"):
        xlnet_ref.load(tmp_path)


def test_the_authors_pretraining_means_the_tanh_gelu(tmp_path):
    folder = shutil.copytree(FIXTURES / "tf_regression", tmp_path / "m")
    config = json.loads((folder / "xlnet_config.json").read_text()) | {"ff_activation": "gelu"}
    (folder / "xlnet_config.json").unlink()
    for extra, activation in ({}, "gelu_new"), ({"model_type": "xlnet"}, "gelu"):
        (folder / "config.json").write_text(json.dumps(config | extra))
        assert xlnet_ref.load(folder).config.ff_activation == activation


def test_users_name_labels_and_set_the_problem(tmp_path, capsys):
    random_model("sequence", text=True).save(tmp_path / "m")
    options = ["--label-names", "cold, hot", "--problem-type", "multi-label"]
    assert main(["convert", str(tmp_path / "m"), str(tmp_path / "named"), *options]) == 0
    model = xlnet_ref.load(tmp_path / "named")
    logits = model(
        [ids := model.tokenizer.encode("Ice")], token_type_ids=[[0] * (len(ids) - 1) + [2]]
    )
    expected = dict(zip(["cold", "hot"], 1 / (1 + np.exp(-logits.logits[0])), strict=True))
    assert model.classify(["Ice"])[0].scores == pytest.approx(expected, abs=1e-6)
    for names in ["one"], ["same", "same"], "ab":
        with pytest.raises(XLNetError, match="2 different names"):
            xlnet_ref.load(tmp_path / "m", label_names=names)
