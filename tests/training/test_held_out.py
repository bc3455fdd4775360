"""The held-out split and its measures, keeping the best model, stopping early and freezing."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_onnx
import xlnet_ref
from tests.devices import DEVICE
from tests.models import random_model
from tests.training.runs import REVIEWS
from tests.training.test_losses import EXAMPLES
from xlnet_ref import XLNetError
from xlnet_ref.checkpoint.safetensors_file import read_tensors
from xlnet_ref.text.readers import Labelled, Scored
from xlnet_ref.training.data.dataset import split
from xlnet_ref.training.held_out import Validation, ValidationOptions
from xlnet_ref.training.run_folder import STATE

# What is learned from the reviews is wrong here, so the held-out loss rises.
CONTRARY = [(text, "true" if label == "false" else "false") for text, label in REVIEWS]
QUESTIONS = [("what is it", f"{text} and more " * 6, label) for text, label in REVIEWS[:4]]


@pytest.fixture(params=["numpy", "onnx"])
def tune(request, tmp_path):
    def tune(task="classify", examples=REVIEWS, out="out", **options):
        options = {
            "source": random_model(text=True),
            "learning_rate": 0.02,
            "quiet": True,
        } | options
        if request.param == "numpy":
            return xlnet_ref.finetune(task, examples, out=tmp_path / out, **options)
        options |= {"device": DEVICE, "threads": 1}
        return xlnet_onnx.finetune(task, examples, out=tmp_path / out, **options)

    return tune


def unchanged(before, after):
    return {
        name for name, x in after.tensors.items() if np.array_equal(x, before.tensors.get(name))
    }


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.floats(0.05, 0.5))
def test_each_class_gives_its_share_and_keeps_an_example(sizes, share):
    labels = [str(label) for label, size in enumerate([40, *sizes]) for _ in range(size)]
    items = [Labelled(str(line), (label,), False, line) for line, label in enumerate(labels)]
    kept, held = split(items, share)
    assert sorted(x.line for x in kept + held) == list(range(len(items)))
    assert {x.labels[0] for x in kept} == set(labels)
    taken = Counter(x.labels[0] for x in held)
    assert all(abs(taken[label] - share * size) <= 1 for label, size in Counter(labels).items())


def test_numbers_are_held_out_from_their_whole_range():
    held = split([Scored(str(n), float(n * 37 % 100), n) for n in range(100)], 0.1)[1]
    assert sorted(x.value // 10 for x in held) == list(range(10))


@pytest.mark.parametrize("task", [*EXAMPLES, "answer"])
def test_the_log_has_the_measures_that_evaluate_gives(tune, task):
    examples = EXAMPLES.get(task, QUESTIONS)
    trained = tune(task, examples, eval=examples, steps=2, window=32)
    expected = trained.model.evaluate(examples, window=32)
    assert {name: trained.measures[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    del expected["count"]
    logged = {name: trained.log[-1][f"held_out_{name}"] for name in expected}
    assert logged == pytest.approx(expected, abs=1e-4)


def test_the_held_out_loss_is_of_every_example(tune):
    many = [(f"the name is {n}", "true" if n % 3 else "false") for n in range(300)]
    trained = tune(eval=many, steps=1)
    results = trained.model.classify([text for text, _ in many])
    expected = -np.mean([np.log(x.scores[y]) for x, (_, y) in zip(results, many, strict=True)])
    assert trained.log[-1]["held_out_loss"] == pytest.approx(expected, rel=1e-4)


def test_the_best_model_is_kept_and_the_run_stops_early_also_across_a_resume(tune):
    options = {"eval": CONTRARY, "steps": 60, "eval_every": 4, "keep_best": "loss", "patience": 3}
    whole = tune(out="whole", **options)
    losses = {x["step"]: x["held_out_loss"] for x in whole.log if "held_out_loss" in x}
    del losses[0]  # random weights are never kept
    best = min(losses, key=losses.get)
    assert (whole.measures["best_step"], whole.measures["steps"]) == (best, best + 12)
    assert best + 12 < 60
    at_best = tune(callback=lambda entry: entry["step"] == best, **options)
    later = tune(resume=True, callback=lambda entry: entry["step"] == best + 5, **options)
    resumed = tune(resume=True, **options)
    for run in (at_best, later, resumed):
        assert unchanged(whole.model, run.model) == set(whole.model.tensors)
        assert run.measures["accuracy"] == whole.model.evaluate(CONTRARY)["accuracy"]
    assert resumed.measures == whole.measures == tune(resume=True, **options).measures


def test_higher_is_better_but_for_losses_and_a_tie_is_no_gain():
    log = [{"step": n, "held_out_f1": x, "held_out_mse": x} for n, x in enumerate([2, 1, 3, 3], 1)]

    def by(**options):
        return Validation(None, None, None, ValidationOptions(**options))

    assert [by(keep_best=name).best_step(log) for name in ("f1", "mse")] == [3, 2]
    assert [by(keep_best="f1", patience=n).has_stalled(log) for n in (1, 2)] == [True, False]
    # Random weights are never the best.
    assert by(keep_best="f1").best_step([{"step": 0, "held_out_f1": 9}, *log]) == 3


def test_a_split_is_reported_by_class(tune, tmp_path):
    trained = tune(eval_split=0.25, steps=1, per_class=True, errors=tmp_path / "errors.csv")
    assert [x["count"] for x in trained.measures["per_class"].values()] == [2, 2]
    mistakes = round(4 * (1 - trained.measures["accuracy"]))
    assert len((tmp_path / "errors.csv").read_text().splitlines()) == 1 + mistakes


@pytest.mark.parametrize("model_type", ["xlnet", "bert"])
@pytest.mark.parametrize("freeze", [0, 1, "backbone"])
def test_frozen_tensors_stay_and_the_others_learn_as_before(tune, tmp_path, model_type, freeze):
    sizes = {"max_positions": 64} if model_type == "bert" else {}
    start = random_model(
        "sequence",
        text=True,
        dtype="float32",
        labels=("false", "true"),
        model_type=model_type,
        **sizes,
    )
    options = {"source": start, "steps": 2, "clip": 0, "callback": lambda _: True}
    free, part = tune(out="free", **options).model, tune(freeze=freeze, **options).model
    marks = {0: ["embedding", "mask_emb"], 1: ["embedding", "mask_emb", "layer.0."]}
    marks = marks.get(freeze, ["transformer.", "bert."])
    frozen = {name for name in start.tensors if any(mark in name for mark in marks)}
    assert frozen <= unchanged(start, part)
    for name in start.tensors.keys() - frozen:
        np.testing.assert_allclose(part.tensors[name], free.tensors[name], atol=1e-6, err_msg=name)
    stored, _ = read_tensors(tmp_path / "out" / STATE)
    moments = {name.removeprefix("first/") for name in stored if name.startswith("first/")}
    assert moments == start.tensors.keys() - frozen
    resumed = tune(freeze=freeze, resume=True, **options).model
    assert frozen <= unchanged(start, resumed) != set(start.tensors)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep_best": "f1"}, "needs held-out data"),
        ({"patience": 2}, "needs held-out data"),
        ({"keep_best": "F-1", "eval_split": 0.2}, "one of loss, accuracy, f1"),
        ({"eval": REVIEWS, "eval_split": 0.2}, "only one of"),
        ({"eval_split": 0.01}, "holds out 0 of 16"),
        ({"eval_split": 0.2, "errors": "errors.doc"}, "End it in .csv"),
        ({"freeze": 3}, "at most the model's 2"),
        ({"freeze": "all"}, 'or "backbone"'),
        (
            {"freeze": 1, "source": random_model(text=True, model_type="albert", max_positions=64)},
            "layers are one",
        ),
    ],
)
def test_a_mistake_is_told_before_the_folder_is_made(tmp_path, options, cause):
    options = {"source": random_model(text=True)} | options
    with pytest.raises(XLNetError, match=cause):
        xlnet_ref.finetune("classify", REVIEWS, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
