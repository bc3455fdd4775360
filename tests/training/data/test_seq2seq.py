"""Fine-tuning on sources and targets."""

import json
from dataclasses import replace

import numpy as np
import pytest

import xlnet_onnx
import xlnet_ref
from tests.devices import DEVICE
from tests.models import SIZES, random_checkpoint, random_model, small_tokenizer
from tests.tasks.helpers import LONG, TEXTS
from tests.tasks.test_seq2seq import WINDOW, log_probabilities
from tests.training.runs import (
    THINGS,
    gradients,
    needs_mpi,
    on_two_ranks,
    result_of,
    small_model,
    write_rows,
)
from xlnet_ref import XLNetError, XLNetWarning
from xlnet_ref.text.readers import Paired
from xlnet_ref.training.data import seq2seq
from xlnet_ref.training.losses import Criterion
from xlnet_ref.training.trainer import Outcome

PAIRS = [
    (f"the {thing} is " * (1 + 3 * (n % 3)), f"a {thing}" * (1 + n % 2))
    for n, thing in enumerate(THINGS)
]


def tune(folder, examples=PAIRS, package=xlnet_ref, **options):
    usual = {"source": random_model(text=True), "steps": 2, "window": 8, "quiet": True}
    return package.finetune("seq2seq", examples, out=folder, **usual | options)


def job_of(texts, random_orders=0.0, criterion=None):
    start = random_checkpoint(text=True)
    examples = [seq2seq.encoded(Paired(pair, 0), start.tokenizer) for pair in texts]
    model = seq2seq.with_seq2seq_config(start, examples, WINDOW, None)
    return model, seq2seq.Seq2SeqBatches(model, examples, [], 8, 1, 0, criterion, random_orders)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_the_loss_is_the_targets_alone_whatever_shares_its_batch(smoothing):
    texts = [(TEXTS[0], "No."), ("", TEXTS[0]), (LONG, "a name"), (LONG[:150], TEXTS[4]), ("a", "")]
    model, job = job_of(texts, criterion=Criterion(smoothing=smoothing))
    losses = []
    for source, target in texts:
        ids = [*model.tokenizer.ids(target), model.tokenizer.sep_id]
        log_p = log_probabilities(xlnet_ref.Model(model), source, ids)
        losses += [*-(1 - smoothing) * log_p[range(len(ids)), ids] - smoothing * log_p.mean(axis=1)]
    config = replace(model.config, dropout=0, dropatt=0)
    assert gradients(job, config, model.tensors, 0)[0] == pytest.approx(np.mean(losses))


def test_a_share_of_the_targets_has_a_random_order_after_its_source():
    seen = []

    class Noting:
        def run(self, batch, *_):
            seen.extend(batch.segment.order_BTT)
            return Outcome(0, None)

    model, job = job_of([("No.", TEXTS[0])] * 8, random_orders=0.25)
    for step in range(50):
        for part in job.parts(step, 0, np.random.default_rng(step)):
            part.run(Noting(), 1, None)
    source = len(model.tokenizer.ids("No.")) + 1
    assert all(x[:, :source].all() and not x[:source, source:].any() for x in seen)
    turns = [x[source:, source:].sum(axis=1).tolist() for x in seen]
    assert all(sorted(turn) == list(range(len(turn))) for turn in turns)
    assert np.mean([turn != sorted(turn) for turn in turns]) == pytest.approx(0.25, abs=0.06)


def test_an_answer_in_an_earlier_window_is_learned_and_needs_the_memory(tmp_path):
    rng = np.random.default_rng(0)

    def example():
        word, filler = (
            rng.choice(THINGS[:4]),
            rng.choice(["the", "a", "is", "of"], rng.integers(17, 24)),
        )
        return " ".join([word, *filler]), word

    examples, shape = (
        [example() for _ in range(300)],
        SIZES | {"initializer_range": 0.2, "n_layer": 1},
    )
    start = {"source": None, "config": shape, "tokenizer": small_tokenizer(), "dropout": 0}
    model = tune(
        tmp_path / "out", examples[40:], steps=150, learning_rate=0.01, batch_size=16, **start
    ).model
    assert model.evaluate(examples[:40])["exact_match"] == 1
    last_windows = [(" ".join(source.split()[-7:]), target) for source, target in examples[:40]]
    assert model.evaluate(last_windows)["exact_match"] < 0.5


def test_onnxruntime_trains_and_measures_as_numpy_does(tmp_path):
    options = {"dropout": 0, "label_smoothing": 0.1, "random_orders": 0.5, "eval": PAIRS[:3]}
    expected = tune(tmp_path / "numpy", **options)
    found = tune(tmp_path / "onnx", PAIRS, xlnet_onnx, device=DEVICE, threads=1, **options)
    measures = found.model.evaluate(PAIRS[:3])
    names = [each.pop("bleu_tokenizer") for each in (measures, found.measures, expected.measures)]
    assert names == ["13a"] * 3
    assert found.measures == pytest.approx(expected.measures, rel=1e-4)
    assert measures.items() <= found.measures.items() and measures["chrf"] > 0
    assert found.log[-1]["held_out_chrf"] == measures["chrf"]
    assert found.log[-1]["held_out_loss"] == pytest.approx(expected.log[-1]["held_out_loss"], 1e-4)


@pytest.mark.parametrize("package", [xlnet_ref, xlnet_onnx])
def test_a_loss_of_ones_own_gets_the_targets_logits(tmp_path, package):
    options = {"dropout": 0, "package": package, "freeze": 1}
    own = tune(tmp_path / "own", loss=Criterion(), **options)
    assert own.measures == pytest.approx(tune(tmp_path / "usual", **options).measures, rel=1e-5)


def test_a_resumed_run_is_the_same_run_and_keeps_the_best(tmp_path):
    options = {"steps": 6, "batch_size": 3, "random_orders": 0.5, "eval_split": 0.25}
    options |= {"eval_every": 2, "keep_best": "chrf"}
    whole = tune(tmp_path / "whole", **options)
    tune(tmp_path / "out", callback=lambda entry: entry["step"] == 3, **options)
    with pytest.raises(XLNetError, match=r"random_orders was 0\.5"):
        tune(tmp_path / "out", resume=True, **options | {"random_orders": 0.2})
    resumed = tune(tmp_path / "out", resume=True, **options)
    assert resumed.measures == whole.measures
    assert whole.measures["chrf"] == max(x.get("held_out_chrf", 0) for x in whole.log)


@needs_mpi
def test_two_ranks_equal_one_process(tmp_path, capsys):
    file = write_rows(tmp_path / "pairs.jsonl", [{"source": a, "target": b} for a, b in PAIRS])
    words = ["finetune", "seq2seq", file, *small_model(tmp_path), "--steps", 4, "--window", 8]
    words += ["--batch-size", 3, "--accumulate", 2, "--random-orders", 0.5]
    alone, _ = result_of(capsys, *words, "--out", tmp_path / "alone")
    done = on_two_ranks("-m", "xlnet_ref", *words, "--out", tmp_path / "out", "--quiet", "--json")
    assert json.loads(done.stdout)["train_loss"] == pytest.approx(alone["train_loss"], rel=1e-5)


def test_the_defaults_of_mini_apply_only_when_it_is_named(tmp_path):
    start = {"source": None, "tokenizer": small_tokenizer(), "steps": 1, "warmup": 0}
    named = tune(tmp_path / "named", size="mini", **start)
    config = named.model.config
    assert (config.n_layer, config.d_model, config.n_head, config.d_inner) == (4, 128, 4, 256)
    assert named.log[0]["learning_rate"] == 3e-3
    assert named.model.tensors["transformer.word_embedding.weight"].std() == pytest.approx(
        0.07, 0.02
    )
    same_width = tune(tmp_path / "same", config=tmp_path / "named/config.json", **start)
    assert same_width.log[0]["learning_rate"] == 5e-3


def test_a_model_that_is_trained_for_something_else_forgets_its_task(tmp_path):
    first = tune(tmp_path / "first").model
    assert (first.config.objective, first.config.seq2seq.window) == ("ar", 8)
    again = xlnet_ref.pretrain([LONG] * 3, source=first, steps=1, out=tmp_path / "lm", quiet=True)
    assert again.model.config.seq2seq is None


def test_targets_that_the_vocabulary_cannot_spell_are_bad_rows(tmp_path):
    with pytest.raises(XLNetError, match="row 9: the vocabulary lacks '中'"):
        tune(tmp_path / "out", [*PAIRS, ("a", "a 中")])
    with pytest.warns(XLNetWarning, match="Skipped"):
        run = tune(tmp_path / "out", [*PAIRS, ("a", "a 中")], on_error="skip")
    assert run.measures["skipped_rows"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"source": random_model(text=True, model_type="bert", max_positions=9)},
            "no query stream",
        ),
        ({"source": random_model("sequence", text=True)}, "cannot be trained as a language model"),
        ({"class_weights": "balanced"}, "does not apply"),
        ({"eval_targets": ["a"]}, "needs their sources"),
        ({"examples": [("a", "a " * 2048)]}, "row 1: the target has 2,048 tokens"),
        ({"examples": ["a", "b"], "targets": ["a"]}, "one target for each source"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(tmp_path, options, message):
    with pytest.raises(XLNetError, match=message):
        tune(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_other_tasks_refuse_its_options(tmp_path):
    with pytest.raises(XLNetError, match="`targets` is for the task seq2seq"):
        xlnet_ref.finetune("classify", ["a"], targets=["b"], out=tmp_path / "out")
