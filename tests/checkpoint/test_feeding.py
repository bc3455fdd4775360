"""Which folder is fed how, and what keeps that."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import xlnet_onnx
import xlnet_ref
from tests.checkpoint.files import edit_json
from tests.models import random_model
from xlnet_ref import XLNetError, XLNetWarning
from xlnet_ref.cli.main import main

PARITY = Path(__file__).parents[1] / "parity"
FOUR, FIVE = (PARITY / f"transformers{n}/xlnet-SequenceClassification" for n in (4, 5))
LANGUAGE = PARITY / "transformers5/xlnet-generation"
EXAMPLES = [("a name", "bound", "yes"), ("a class", "a value", "no")]
QUICK = {"steps": 1, "quiet": True}


def feeding(model):
    manner = model.tokenizer.manner
    return manner.rules, manner.segment_ids, manner.usual_window(4096)


def copied(source, folder, *, without=()):
    return shutil.copytree(source, folder, ignore=shutil.ignore_patterns(*without))


def test_the_folder_decides(tmp_path):
    assert feeding(xlnet_ref.load(FOUR)) == ("transformers", True, 4096)
    assert feeding(xlnet_ref.load(FIVE)) == ("transformers", False, 4096)
    assert feeding(xlnet_ref.load(FIVE, segment_ids=True)) == ("transformers", True, 4096)
    edit_json(copied(FOUR, tmp_path / "old") / "config.json", transformers_version=None)
    assert feeding(xlnet_ref.load(tmp_path / "old")) == ("authors", True, 512)
    like = xlnet_ref.load(tmp_path / "old", like="transformers")
    assert feeding(like) == ("transformers", True, 4096)


def test_a_named_tokenizer_feeds_the_model_as_the_models_folder_says(tmp_path):
    bare = copied(FIVE, tmp_path / "bare", without=["tokenizer*"])
    xlnet_ref.load(bare).save(tmp_path / "converted")
    expected = xlnet_ref.load(FIVE).classify([("a name", "is bound")])
    for folder in bare, tmp_path / "converted":
        for named in FOUR, xlnet_ref.load(FOUR).tokenizer:
            assert (
                xlnet_ref.load(folder, tokenizer=named).classify([("a name", "is bound")])
                == expected
            )
    run = xlnet_ref.finetune(
        "classify", EXAMPLES, source=bare, tokenizer=FOUR, out=tmp_path / "run", **QUICK
    )
    assert feeding(run.model) == ("transformers", False, 512)
    edit_json(bare / "config.json", transformers_version=None)
    assert feeding(xlnet_ref.load(bare, tokenizer=FIVE)) == ("authors", True, 512)


def test_settings_of_ours_that_transformers_passed_on_are_stale(tmp_path):
    xlnet_ref.finetune("classify", EXAMPLES, out=tmp_path / "run", window=64, **QUICK)
    assert feeding(xlnet_ref.load(tmp_path / "run")) == ("authors", True, 64)
    edit_json(tmp_path / "run/config.json", transformers_version="5.27.0")
    assert feeding(xlnet_ref.load(tmp_path / "run")) == ("transformers", True, 4096)


def test_only_a_new_head_on_a_language_model_gains_segment_ids(tmp_path):
    def trained(name, source):
        return feeding(
            xlnet_ref.finetune(
                "classify", EXAMPLES, source=source, out=tmp_path / name, **QUICK
            ).model
        )

    assert trained("new", LANGUAGE) == ("transformers", True, 512)
    assert trained("again", FIVE) == ("transformers", False, 512)
    xlnet_ref.load(LANGUAGE, segment_ids=False).save(tmp_path / "chosen")
    assert trained("without", tmp_path / "chosen") == ("transformers", False, 512)


def test_saving_tells_transformers_to_feed_the_model_as_before(tmp_path):
    for source, names in (FOUR, {"token_type_ids"}), (FIVE, set()):
        xlnet_ref.load(source).save(tmp_path / "saved", overwrite=True)
        settings = json.loads((tmp_path / "saved/tokenizer_config.json").read_bytes())
        assert set(settings["model_input_names"]) == {"input_ids", "attention_mask"} | names


@pytest.mark.parametrize("like", [None, "transformers"])
@pytest.mark.parametrize("source", [FOUR, FIVE], ids=["4", "5"])
def test_model_onnx_ignores_segment_ids_if_training_had_none(source, like, tmp_path):
    xlnet_onnx.export(source, tmp_path / "bundle", like=like)
    session = onnxruntime.InferenceSession(tmp_path / "bundle/model.onnx")
    ids = np.array([[20, 21, 4, 22, 4, 3]])
    segments = np.array([[0, 0, 0, 1, 1, 2]])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": segments}
    assert like or [each.type for each in session.get_inputs()] == ["tensor(int64)"] * 3
    model = xlnet_ref.load(source)
    with_ids, without = model(ids, token_type_ids=segments).logits, model(ids).logits
    assert np.abs(with_ids - without).max() > 1e-2
    expected = with_ids if source == FOUR else without
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, atol=1e-4)


def test_verify_finds_a_bundle_that_is_fed_unlike_its_source(tmp_path):
    edit_json(copied(FOUR, tmp_path / "old") / "config.json", transformers_version=None)
    xlnet_onnx.export(tmp_path / "old", tmp_path / "bundle")
    (problem,) = xlnet_onnx.verify(tmp_path / "bundle", FOUR).problems
    assert "fed with the authors' token ids" in problem and "Export it again" in problem
    xlnet_onnx.export(FIVE, tmp_path / "chosen", segment_ids=True)
    assert xlnet_onnx.verify(tmp_path / "chosen", FIVE).ok


def test_no_model_is_written_beside_an_adapter(tmp_path):
    adapted = PARITY / "transformers5/xlnet-lora-beside"
    xlnet_ref.load(adapted).save(folder := tmp_path / "model")
    for path in adapted.glob("adapter_*"):
        shutil.copy(path, folder)
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(XLNetError, match="holds a LoRA adapter"):
        xlnet_ref.load(folder).save(folder, overwrite=True)
    with pytest.raises(XLNetError, match="holds a LoRA adapter"):
        xlnet_ref.finetune("classify", EXAMPLES, out=folder, overwrite=True, **QUICK)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_tokenizer_class_with_unknown_rules_is_refused_unless_we_saved_it(tmp_path):
    edit_json(
        copied(FOUR, tmp_path / "theirs") / "tokenizer_config.json", tokenizer_class="T5Tokenizer"
    )
    with pytest.raises(XLNetError, match=r"T5Tokenizer whose rules.*set tokenizer_class"):
        xlnet_ref.load(tmp_path / "theirs")
    xlnet_ref.load(FOUR).save(tmp_path / "ours")
    edit_json(tmp_path / "ours/tokenizer_config.json", tokenizer_class="T5Tokenizer")
    assert xlnet_ref.load(tmp_path / "ours").classify("a") == xlnet_ref.load(FOUR).classify("a")


@pytest.mark.parametrize("model_type", ["xlnet", "bert"])
def test_text_that_the_vocabulary_cannot_spell(model_type, tmp_path):
    model = random_model(
        "sequence",
        text=True,
        model_type=model_type,
        max_positions=64 if model_type == "bert" else None,
    )
    assert model.tokenizer.unknown("the привет class") == ["привет"]
    with pytest.warns(XLNetWarning, match="Most characters") as said:
        assert len(model.classify(["the class", "привет, мир", "да нет"])) == 3
    assert len(said) == 1
    examples = [("привет, мир", "LABEL_0"), ("a да нет", "LABEL_1")]
    for refused in (
        lambda: model.evaluate(examples),
        lambda: xlnet_ref.finetune("classify", examples, source=model, out=tmp_path / "a", **QUICK),
    ):
        with pytest.raises(XLNetError, match=r"88% of the characters in .* such as 'привет'"):
            refused()
    language = random_model(text=True)
    with pytest.raises(XLNetError, match="100% of the characters in corpus"):
        xlnet_ref.pretrain(["привет мир"] * 99, source=language, out=tmp_path / "a", **QUICK)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("known_rows", [0, 5000])
def test_a_file_that_the_vocabulary_cannot_spell_stops(tmp_path, capsys, known_rows):
    random_model("bare", text=True).save(tmp_path / "model")
    (texts := tmp_path / "texts.txt").write_text(
        "a\n" * known_rows + f"{'привет' * 500}\n" * 3, "utf-8"
    )
    words = ["embed", str(tmp_path / "model"), "--input", str(texts), "--on-error=mark"]
    assert main([*words, "--output", str(tmp_path / "out.npy")]) == 2
    assert "of the characters in" in capsys.readouterr().err
    assert known_rows or {path.name for path in tmp_path.iterdir()} == {"model", "texts.txt"}
