"""like="transformers" against what the pipelines answered. regenerate.py stored that."""

import json
import warnings
from pathlib import Path

import pytest

import xlnet_onnx
import xlnet_ref
from benchmarks.parity import ours

HERE = Path(__file__).parent
FOLDERS = sorted(str(path.parent.relative_to(HERE)) for path in HERE.glob("*/*/expected.jsonl"))
pytestmark = pytest.mark.filterwarnings("ignore:As in transformers")


def differences(model, folder):
    found = []
    for job in map(json.loads, (HERE / folder / "expected.jsonl").read_text().splitlines()):
        expected = job.pop("results")
        for given, a, b in zip(job["inputs"], ours.ask(model, **job), expected, strict=True):
            if ours.verdict(a, b) != "same":
                found.append((job["task"], job["options"], given, a, b))
    return found


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_numpy_model_answers_as_the_pipelines_did(folder):
    assert differences(xlnet_ref.load(HERE / folder, like="transformers"), folder) == []


@pytest.mark.parametrize("folder", FOLDERS)
def test_what_is_followed_survives_saving(folder, tmp_path):
    with warnings.catch_warnings(action="error"):
        xlnet_ref.load(HERE / folder).save(tmp_path / "saved", overwrite=True)
        xlnet_ref.load(HERE / folder, like="transformers").save(tmp_path / "saved", overwrite=True)
        saved = xlnet_ref.load(tmp_path / "saved")
    assert differences(saved, folder) == []


@pytest.mark.parametrize(
    "folder",
    [
        "transformers4/xlnet-question-first",
        "transformers4/albert-QuestionAnswering",
        "transformers5/roberta-MaskedLM",
        "transformers5/roberta-reranker",
        "transformers5/albert-MaskedLM",
        "transformers5/bert-unigram-sentences",
        "transformers5/xlnet-cuts-left",
        "transformers5/xlnet-generation",
        "transformers5/xlnet-lora-beside",
        "transformers5/xlnet-no-template",
        "transformers4/xlnet-QuestionAnswering",
        "transformers4/xlnet-TokenClassification",
        "transformers5/bert-SequenceClassification",
        "transformers5/xlnet-sentences",
    ],
)
def test_so_does_a_bundle(folder, tmp_path):
    xlnet_onnx.export(HERE / folder, tmp_path / "bundle", like="transformers")
    assert differences(xlnet_onnx.load(tmp_path / "bundle", threads=1), folder) == []


@pytest.mark.parametrize(
    "folder",
    ["transformers4/bert-QuestionAnswering", "transformers5/xlnet-SequenceClassification"],
)
def test_the_defaults_answer_differently(folder):
    assert differences(xlnet_ref.load(HERE / folder), folder)


def test_a_tagger_says_when_it_cuts_a_text_and_can_read_it_all():
    tagger = xlnet_ref.load(HERE / "transformers5/bert-TokenClassification", like="transformers")
    with pytest.warns(xlnet_ref.XLNetWarning, match="first 64 tokens"):
        assert len(tagger.tag("a " * 100)[0].words) == 62
    assert len(tagger.tag("a " * 100, window=64)[0].words) == 100


def test_only_equal_scores_make_a_tie():
    assert ours.verdict([["a", 0.3], ["b", 0.3]], [["b", 0.3], ["a", 0.3]]) == "tie"
    assert ours.verdict([["a", 0.3]], [["b", 0.3001]]) == "different"
    assert ours.verdict([["a", 0.9]], [["b", 0.9]]) == "different"
    assert ours.verdict([["a", 0.9]], [["a", 0.8]]) == "different"
