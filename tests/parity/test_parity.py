"""Our answers against what transformers' pipelines answered. regenerate.py stored that."""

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


def jobs_of(folder):
    return list(map(json.loads, (HERE / folder / "expected.jsonl").read_text().splitlines()))


def feeding_jobs(folder):
    """Those whose answers follow from the logits alone, on texts that spell no special token."""
    for job in jobs_of(folder):
        is_cut = job["task"] == "tag" and "xlnet" not in folder  # at the tokenizer's length
        if job["task"] in ours.NEED_NO_LIKE and "OneLabel" not in folder:
            rows = list(zip(job["inputs"], job["results"], strict=True))
            if job["task"] == "rerank":  # each ranking has such a text
                continue
            rows = [x for x in rows if "<sep>" not in str(x[0]) and not (is_cut and x[0][99:])]
            yield job | {"inputs": [x for x, _ in rows], "results": [x for _, x in rows]}


PLAIN = [folder for folder in FOLDERS if any(feeding_jobs(folder))]


def differences(model, folder, jobs=jobs_of):
    found = []
    for job in jobs(folder):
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


@pytest.mark.parametrize("folder", PLAIN)
def test_a_model_is_fed_as_it_was_trained_with_no_option(folder, tmp_path):
    xlnet_ref.load(HERE / folder).save(tmp_path / "saved")
    for source in HERE / folder, tmp_path / "saved":
        assert differences(xlnet_ref.load(source), folder, feeding_jobs) == []


@pytest.mark.parametrize("name", ["bert-reranker", "roberta-reranker"])
def test_a_cross_encoder_is_cut_at_its_saved_length(name):
    model = xlnet_ref.load(HERE / "transformers5" / name, special_tokens=True)
    assert differences(model, f"transformers5/{name}") == []


@pytest.mark.parametrize("major", [4, 5])
def test_a_classifier_keeps_its_scores_through_export_and_finetune(major, tmp_path):
    folder = f"transformers{major}/xlnet-SequenceClassification"
    report = xlnet_onnx.export(HERE / folder, tmp_path / "bundle")
    assert ("no segment ids" in report.preprocessing) == (major == 5)
    assert xlnet_onnx.verify(tmp_path / "bundle", HERE / folder).ok
    assert differences(xlnet_onnx.load(tmp_path / "bundle", threads=1), folder, feeding_jobs) == []

    examples = [("a name", "neutral"), ("a class", "entailment"), ("bound", "contradiction")]
    options = {"source": HERE / folder, "steps": 1, "learning_rate": 1e-12, "quiet": True}
    trained = xlnet_ref.finetune("classify", examples, out=tmp_path / "run", window=4096, **options)
    assert differences(trained.model, folder, feeding_jobs) == []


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
