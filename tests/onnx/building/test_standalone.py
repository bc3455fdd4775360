"""`export --standalone`, as a team with only onnxruntime meets it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import xlnet_onnx
import xlnet_ref
from tests.models import HEADS, random_model
from xlnet_onnx.building import exporter
from xlnet_onnx.cli import main
from xlnet_ref import XLNetError

THEIRS = Path(__file__).parents[2] / "parity/transformers5/xlnet-SequenceClassification"
FILES = {"model.onnx", "tokenizer.onnx", "tokenizer.json", "config.json", "examples.jsonl"}


def exported(folder, head="sequence", options=None, **settings):
    model = random_model(head, **{"text": True, "dtype": "float32"} | settings)
    model.save(folder / "model")
    xlnet_onnx.export(folder / "model", folder / "out", standalone=True, **options or {})
    return model, folder / "out"


def from_text(folder, text, pair=""):
    tokenizer, model = (
        onnxruntime.InferenceSession((folder / f"{name}.onnx").read_bytes())
        for name in ("tokenizer", "model")
    )
    names = [x.name for x in model.get_inputs()]
    assert names == [x.name for x in tokenizer.get_outputs()]
    given = {"text": text, "text_pair": pair}
    row = tokenizer.run(None, {k: np.frombuffer(x.encode(), np.uint8) for k, x in given.items()})
    return dict(zip(names, row, strict=True)), model.run(None, dict(zip(names, row, strict=True)))


@pytest.mark.parametrize("head", HEADS)
def test_every_head_goes_from_text_to_the_specs_outputs(tmp_path, head):
    model, folder = exported(tmp_path, head)
    assert {path.name for path in folder.iterdir()} == {*FILES, "README.md"}
    graph = onnx.load(folder / "model.onnx", load_external_data=False)
    onnx.checker.check_model(graph, full_check=True)
    assert [(x.domain, x.version) for x in graph.opset_import] == [("", 17)]
    row, outputs = from_text(folder, "the <sep> class", "a name")
    assert row["input_ids"].tolist() == [model.tokenizer.encode("the <sep> class", "a name")]
    readme, expected = (folder / "README.md").read_text("utf-8"), model(**row)
    for declared, found in zip(graph.graph.output, outputs, strict=True):
        np.testing.assert_allclose(found, getattr(expected, declared.name), atol=2e-5)
        assert f"| `{declared.name}` | float32 |" in readme
    assert "512 tokens" in readme and xlnet_onnx.verify(folder, tmp_path / "model").ok


@pytest.mark.parametrize("kind", ["gelu", "gelu_new"])
def test_each_gelu_is_written_out_in_older_operators(tmp_path, kind):
    model, folder = exported(tmp_path, "bare", ff_activation=kind)
    row, (found,) = from_text(folder, "the class of a name")
    np.testing.assert_allclose(found, model(**row).last_hidden_state, atol=2e-5)


@pytest.mark.parametrize("like", [None, "transformers"])
def test_a_model_without_segment_ids_takes_none_and_gives_its_scores(tmp_path, like):
    xlnet_onnx.export(THEIRS, tmp_path, standalone=True, like=like)
    row, (logits,) = from_text(tmp_path, "a good film", "it is")
    (expected,) = xlnet_ref.load(THEIRS, like=like).classify([("a good film", "it is")])
    about = {x.key: x.value for x in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert [*row] == json.loads(about["inputs"]) == ["input_ids", "attention_mask"]
    scores = dict(
        zip(json.loads(about["labels"]), np.exp(logits[0]) / np.exp(logits).sum(), strict=True)
    )
    assert scores == pytest.approx(expected.scores, abs=1e-5)


@pytest.mark.parametrize("settings", [{"model_type": "distilbert"}, {"text": False}])
def test_without_a_unigram_vocabulary_the_readme_says_so(tmp_path, settings):
    _, folder = exported(tmp_path, **settings)
    assert not (folder / "tokenizer.onnx").exists() and xlnet_onnx.verify(folder).ok
    assert (folder / "tokenizer.json").exists() == ("text" not in settings)
    assert "no tokenizer" in (folder / "README.md").read_text("utf-8").replace("`", "")


def test_no_file_holds_a_users_text_and_verify_finds_damage(tmp_path, capsys):
    secret = "the value of the secret class"
    _, folder = exported(tmp_path, options={"precision": "int8", "texts": [secret]})
    assert not any(secret.encode() in path.read_bytes() for path in folder.iterdir())
    (tmp_path / "texts.txt").write_text(secret)
    against = ["--against", str(tmp_path / "model"), "--input", str(tmp_path / "texts.txt")]
    assert main(["verify", str(folder), *against]) == 0
    random_model("sequence", text=True, seed=1).save(tmp_path / "other")
    assert "other weights" in xlnet_onnx.verify(folder, tmp_path / "other").problems[0]
    (folder / "model.onnx").write_bytes((folder / "model.onnx").read_bytes()[:-1])
    assert main(["verify", str(folder)]) == 1 and "model.onnx is" in capsys.readouterr().out
    with pytest.raises(XLNetError, match="a standalone export, not a bundle"):
        xlnet_onnx.load(folder)


def test_overwrite_replaces_either_kind_but_never_the_users_readme(tmp_path):
    _, folder = exported(tmp_path)
    xlnet_onnx.export(tmp_path / "model", folder, overwrite=True)
    assert xlnet_onnx.verify(folder).ok and not (folder / "README.md").exists()
    (folder / "README.md").write_text("mine")
    with pytest.raises(XLNetError, match=r"README\.md: xlnet-ref did not write it"):
        xlnet_onnx.export(tmp_path / "model", folder, overwrite=True, standalone=True)
    assert xlnet_onnx.verify(folder).ok


@pytest.mark.parametrize("limit", [1000, 60_000])  # under the weights, and under those with tables
def test_a_model_past_one_file_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(exporter, "ONE_FILE", limit)
    with pytest.raises(XLNetError, match="for an ordinary bundle"):
        exported(tmp_path)
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif("XLNET_TEST_CPP" not in os.environ, reason="run `make test-cpp`")
def test_the_cpp_example_gives_pythons_label(tmp_path):
    model, folder = exported(tmp_path, labels=("bad", "très bien", "fair"))
    for texts in ["The class is naïve."], ["a name", "is bound"], [""]:
        printed = subprocess.check_output([os.environ["XLNET_TEST_CPP"], folder, *texts], text=True)
        (expected,) = model.classify([tuple(texts) if texts[1:] else texts[0]])
        label, score = printed.split("\t")
        assert (label, float(score)) == (expected.label, pytest.approx(expected.score, abs=1e-5))
