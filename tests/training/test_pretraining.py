import json
import sys
from dataclasses import replace

import numpy as np
import pytest

import xlnet_ref
from benchmarks import new_york
from tests.models import random_checkpoint, random_model, small_tokenizer
from tests.training.runs import (
    gradients,
    refusal,
    result_of,
    small_model,
    write_corpus,
    write_reviews,
)
from xlnet_ref.training import train
from xlnet_ref.training.data.corpus import Corpus, corpus_lines, write_tokens
from xlnet_ref.training.data.pretraining_rows import Recipe, TwoSegments
from xlnet_ref.training.numpy_trainer import NumpyTrainer
from xlnet_ref.training.plot import plot_loss
from xlnet_ref.training.pretraining import CorpusBatches, _next_sentence_head
from xlnet_ref.training.trainer import State, UpdateRule

RECIPE = Recipe(
    objective="plm",
    batch_size=2,
    accumulate=1,
    length=16,
    reuse_len=8,
    mem_len=12,
    perm_size=8,
    target_share=1 / 3,
    spans=True,
    bi_data=True,
    next_sentence=False,
)
SHORT = ["--length", 16, "--batch-size", 4, "--steps", 2]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    write_tokens(corpus_lines([write_corpus(folder)]), small_tokenizer(), folder / "tokens")
    return Corpus.open(folder / "tokens")


def job_for(model, corpus, recipe, held_out=None):
    rows = (each and TwoSegments(each, model, recipe, None) for each in (corpus, held_out))
    return CorpusBatches(model.config, *rows)


@pytest.fixture
def pretrain(tmp_path):
    return ["pretrain", write_corpus(tmp_path), *small_model(tmp_path), "--out", tmp_path / "lm"]


@pytest.mark.parametrize("objective", ["plm", "mlm", "ar"])
@pytest.mark.parametrize("next_sentence", [False, True])
def test_accumulated_gradients_match_finite_differences(corpus, objective, next_sentence):
    recipe = replace(RECIPE, objective=objective, next_sentence=next_sentence, accumulate=2)
    model, rng = random_checkpoint(text=True), np.random.default_rng(0)
    judge = _next_sentence_head(model.config, 0) if next_sentence else {}
    start = model.tensors | {name: tensor.astype(float) for name, tensor in judge.items()}
    job = job_for(model, corpus, recipe)
    gradients(job, model.config, start, 0)
    memory, direction = dict(job.memory), {n: rng.normal(size=t.shape) for n, t in start.items()}

    def at(distance):
        job.memory = dict(memory)
        moved = {name: start[name] + distance * direction[name] for name in start}
        return gradients(job, model.config, moved, 1)

    slope = sum(np.vdot(gradient, direction[name]) for name, gradient in at(0)[1].items())
    assert slope == pytest.approx((at(1e-6)[0] - at(-1e-6)[0]) / 2e-6, rel=1e-6)


def test_memory_is_the_text_before_the_row(corpus):
    model = random_checkpoint(text=True, dropout=0)
    job, forgetful = (job_for(model, corpus, replace(RECIPE, mem_len=n)) for n in (12, 0))
    for step in range(3):
        for each in (job, forgetful):
            gradients(each, model.config, model.tensors, step)
    before = [corpus.read(12 * way, 12, way)[0] for way in (1, -1)]
    embedded = model.tensors["transformer.word_embedding.weight"][np.array(before)]
    np.testing.assert_array_equal(job.memory["0.0"], embedded)
    assert not forgetful.memory


def test_a_model_that_knows_only_frequencies_has_the_unigram_loss(corpus):
    model = random_checkpoint(text=True)
    model.tensors["transformer.word_embedding.weight"][:] = 0
    model.tensors["lm_loss.bias"][:] = np.log(corpus.counts(len(model.tokenizer)) + 1)
    job = job_for(model, corpus, RECIPE, Corpus.open(corpus.path, 0, 500))
    report = job.report(NumpyTrainer(model.config, State(model.tensors), UpdateRule()))
    assert report["held_out_loss"] == pytest.approx(report["unigram_loss"])


def test_it_beats_the_unigram_model_and_leaves_a_model(pretrain, tmp_path, capsys, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(train, "plot_loss", plot_loss)
    (tmp_path / "corpus.txt").write_text("the name of the class is a list of code\n" * 400)
    budget = ["--length", 16, "--steps", 80, "--learning-rate", 0.02, "--dropout", 0]
    result, _ = result_of(capsys, *pretrain, *budget)
    assert result["held_out_loss"] < result["unigram_loss"] - 0.3
    log = [json.loads(line) for line in (tmp_path / "lm/log.jsonl").read_text().splitlines()]
    assert [entry["step"] for entry in log] == list(range(81))
    assert log[-1]["held_out_loss"] < log[20]["held_out_loss"] < log[0]["loss"]
    assert (tmp_path / "lm/loss.png").read_bytes().startswith(b"\x89PNG")
    assert not list((tmp_path / "lm").glob("*.tokens"))
    tuning = [write_reviews(tmp_path), "--from", tmp_path / "lm", "--out", tmp_path / "tuned"]
    result_of(capsys, "finetune", "classify", *tuning, "--steps", 1)


@pytest.mark.parametrize("objective", ["plm", "mlm", "ar"])
def test_the_config_records_the_objective(pretrain, tmp_path, capsys, objective):
    result_of(capsys, *pretrain, *SHORT, "--objective", objective, "--next-sentence")
    further = ["--from", tmp_path / "lm", "--out", tmp_path / "more"]
    result_of(capsys, *pretrain[:2], *SHORT, *further)
    config = xlnet_ref.load(tmp_path / "more").config
    assert (config.objective, config.bi_data, config.reuse_len) == (objective, False, None)


def test_each_ablation_changes_the_result(pretrain, capsys):
    ablations = ["--seed=0", "--no-memory", "--no-spans", "--no-bi-data", "--next-sentence"]
    ablations += ["--target-share=0.5", "--perm-size=2", "--reuse-len=4", "--accumulate=2"]
    runs = [result_of(capsys, *pretrain, *SHORT, "--overwrite", flag)[0] for flag in ablations]
    assert len({run["train_loss"] for run in runs}) == len(ablations)


def test_without_matplotlib_there_is_a_warning(pretrain, capsys, monkeypatch):
    monkeypatch.setattr(train, "plot_loss", plot_loss)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "needs matplotlib" in result_of(capsys, *pretrain, *SHORT)[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--batch-size", 3], "even --batch-size"),
        (["--reuse-len", 14], "at most 11"),
        (["--perm-size", 9], "at most 8"),
        (["--objective", "ar", "--spans"], "every token is a target"),
        (["--target-share", 0], "Expected a number in (0, 1]"),
        (["--learning-rate", "nan"], "Expected a number in"),
        (["--vocab-size", 100], "--vocab-size is for a new vocabulary"),
        (["--eval", "absent.txt"], "absent.txt is not a file"),
        (["--length", 100_000], "fit in one window"),
        (["--resume", "--overwrite"], "only one"),
    ],
)
def test_mistakes_are_named(pretrain, tmp_path, capsys, options, message):
    assert message in refusal(capsys, *pretrain, *SHORT, *options)
    assert not (tmp_path / "lm").exists()


def test_too_little_text_does_not_cost_the_old_model(pretrain, tmp_path, capsys):
    result_of(capsys, *pretrain, *SHORT)
    (tmp_path / "corpus.txt").write_text("a name")
    assert "one row takes 16" in refusal(capsys, *pretrain, *SHORT, "--overwrite")
    xlnet_ref.load(tmp_path / "lm")


@pytest.mark.parametrize(
    ("head", "missing"), [("sequence", "lm_loss.bias"), ("language", "mask_emb")]
)
def test_it_starts_no_tensor_from_random_weights(pretrain, tmp_path, capsys, head, missing):
    model = random_model(head, text=True)
    model.tensors.pop("transformer.mask_emb" if head == "language" else "", None)
    model.save(tmp_path / "start")
    further = ["--from", tmp_path / "start", "--out", tmp_path / "lm"]
    assert missing in refusal(capsys, *pretrain[:2], *further)


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "albert"])
def test_a_bert_goes_on_as_a_masked_language_model(tmp_path, capsys, model_type):
    random_model(text=True, model_type=model_type, max_positions=16).save(tmp_path / "start")
    (tmp_path / "corpus.txt").write_text("the name of the name of the name\n" * 400)
    words = ["pretrain", tmp_path / "corpus.txt", "--from", tmp_path / "start"]
    words += ["--out", tmp_path / "lm"]
    assert "needs a query stream" in refusal(capsys, *words, "--objective", "plm")
    assert "Leave out --mem-len" in refusal(capsys, *words, "--mem-len", 8)
    assert f"has {14 if model_type == 'roberta' else 16} positions" in refusal(
        capsys, *words, "--length", 17
    )
    result, _ = result_of(capsys, *words, "--steps", 40, "--learning-rate", 0.03)
    assert result["held_out_loss"] < 2
    assert xlnet_ref.load(tmp_path / "lm").config.model_type == model_type


def test_only_the_permutation_model_learns_that_york_follows_new():
    joint, independent = np.log(4), 3.5 * np.log(2)
    assert new_york.best_possible() == pytest.approx({"plm": joint, "mlm": independent})
    assert joint <= new_york.learning_curve("plm")[-1][1] < joint + 0.03
    assert independent <= new_york.learning_curve("mlm")[-1][1] < independent + 0.03
