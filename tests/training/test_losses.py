"""Class weights, label smoothing and a loss of one's own."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.class_weight import compute_class_weight

import xlnet_ref
from tests.models import random_model
from tests.training.runs import REVIEWS, THINGS
from xlnet_ref import XLNetError
from xlnet_ref.checkpoint.config import MULTI_LABEL, ModelConfig, Seq2Seq
from xlnet_ref.spec.losses import cross_entropy
from xlnet_ref.training.losses import Criterion, LossOptions, criterion_for, probe

LOGITS = np.array([[1.0, -2.0, 0.5], [0.0, 3.0, -1.0], [200.0, 0.0, -200.0]])
WEIGHTS = np.array([0.5, 4.0, 1.5])
LABELS, FLAGS = np.array([2, -100, 1]), np.array([[1.0, 0, 1], [0, 0, 0], [0, 1, 1]])
TAGGED = [(["the", thing, "is"], ["O", "B-X", "O"]) for thing in THINGS] + [
    (["is"] * 60, ["O"] * 60)
]
OPTIONS = [("", f"the {thing}", ["is", "name", "code"], n % 3) for n, thing in enumerate(THINGS)]
EXAMPLES = {
    "classify": [*REVIEWS[:9], ("the name is true " * 20, "false")],
    "tag": TAGGED,
    "choose": OPTIONS,
    "regress": [(text, len(text)) for text, _ in REVIEWS],
}


def tune(task, out, examples=None, **options):
    usual = {"source": random_model(text=True), "steps": 3, "window": 32, "quiet": True}
    return xlnet_ref.finetune(task, examples or EXAMPLES[task], out=out, **usual | options)


def test_values_that_torch_gave():
    """From torch 2.13's cross_entropy and binary_cross_entropy_with_logits, on the arrays above."""
    loss, dlogits = Criterion(WEIGHTS, 0.1)(LOGITS, LABELS)
    assert loss == pytest.approx(139.7361439755)
    assert_allclose(
        dlogits,
        [
            [0.1671171132, -0.0157712832, -0.15134583],
            [0.0, 0.0, 0.0],
            [0.6878787879, -0.6787878788, -0.0090909091],
        ],
        atol=1e-9,
    )
    loss, dlogits = Criterion(WEIGHTS)(LOGITS, FLAGS)
    assert loss == pytest.approx(56.4246954748)
    assert_allclose(
        dlogits,
        [
            [-0.0149411901, 0.0132447691, -0.0629234448],
            [0.0555555556, 0.1058415696, 0.0298823802],
            [0.1111111111, -0.2222222222, -0.1666666667],
        ],
        atol=1e-9,
    )


@pytest.mark.parametrize("label", [np.array([2, 0]), FLAGS[::2]], ids=["classes", "flags"])
def test_smoothing_mixes_the_loss_with_that_of_every_label_alike(label):
    logits = np.array([[1.0, -2.0, 0.5], [0.0, 3.0, -1.0]])
    every = range(3) if label.ndim == 1 else (0, 1)
    alike = np.mean([Criterion()(logits, np.full_like(label, each))[0] for each in every])
    expected = 0.7 * Criterion()(logits, label)[0] + 0.3 * alike
    assert Criterion(smoothing=0.3)(logits, label)[0] == pytest.approx(expected)


def test_ignored_labels_count_for_nothing():
    assert (Criterion().terms(LABELS), Criterion(WEIGHTS).terms(LABELS)) == (2, 5.5)
    assert Criterion(WEIGHTS).terms(FLAGS) == len(FLAGS)
    for criterion in Criterion(WEIGHTS, 0.1), Criterion(function=cross_entropy):
        loss, dlogits = criterion(LOGITS, np.full(3, -100))
        assert loss == 0 and not dlogits.any()


def test_the_fingerprint_of_a_loss_is_what_saved_runs_hold():
    """A run resumes only if these numbers come again."""
    flags = [[n % 2, n % 3 == 0] for n in range(40)]
    runs = [
        (ModelConfig(head="sequence", labels=(*"abc",)), [0], 1),
        (ModelConfig(head="choice"), [0], 2),
        (ModelConfig(head="sequence", labels=(*"ab",), problem_type=MULTI_LABEL), flags, 1),
        (ModelConfig(head="token", labels=tuple(map(str, range(1100)))), [[[0]]], 1),
        (ModelConfig(head="language", vocab_size=50, seq2seq=Seq2Seq(8, 8, True)), [[0]], 1),
    ]
    saved = [
        [1.694177, -0.072274],
        [1.572983, -0.128116],
        [0.959367, 0.036639],
        [8.980513, 0.086103],
        [5.670933, 0.312925],
    ]
    assert_allclose([probe(Criterion(smoothing=0.1), *run) for run in runs], saved, atol=1e-5)
    assert probe(Criterion(function=lambda x, _: (np.nan, x * np.nan)), *runs[0]) == [0, 0]


def test_balanced_weights_are_scikit_learns_or_the_odds_against_a_label():
    options, config = (
        LossOptions(class_weights="".join("balanced")),
        ModelConfig(head="sequence", labels=(*"abc",)),
    )
    labels = [0] * 7 + [1] * 2 + [2]
    expected = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    assert_allclose(criterion_for(options, config, labels).weight_C, expected)
    tagger = ModelConfig(head="token", labels=(*"abc",))
    windows = [[[-100, *labels[:4]], labels[4:8]], [labels[8:]]]
    assert_allclose(criterion_for(options, tagger, windows).weight_C, expected)
    read = "".join(MULTI_LABEL)  # as from a file: equal, but another object
    several = ModelConfig(head="sequence", labels=(*"abc",), problem_type=read)
    tagger = replace(tagger, problem_type=read)
    assert_allclose(criterion_for(options, tagger, windows).weight_C, expected)
    flags = [[1, 0, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert_allclose(criterion_for(options, several, flags).weight_C, [1 / 3, 3, 1])
    assert_allclose(criterion_for(options, several, [[1, 1, 0], [1, 0, 1]]).weight_C, 1)
    by_name = LossOptions(class_weights="c=0.5,a=3")
    assert_allclose(criterion_for(by_name, config, labels).weight_C, [3, 1, 0.5])


def test_the_first_loss_is_the_weighted_mean_over_the_whole_step(tmp_path):
    """However the step is cut into batches, and with a text of several windows among them."""
    start = random_model("sequence", text=True, labels=("false", "true"))
    texts, gold = zip(*EXAMPLES["classify"], strict=True)
    log_p = np.log([[*x.scores.values()] for x in start.classify(texts, window=32)])
    label, weight = np.array([x == "true" for x in gold], int), np.array([1, 7])
    own = -(weight[label] * log_p[np.arange(10), label]).sum()
    expected = (0.8 * own - 0.1 * (weight * log_p).sum()) / weight[label].sum()
    options = {"class_weights": {"true": 7}, "label_smoothing": 0.2, "dropout": 0, "source": start}
    runs = [
        tune("classify", tmp_path / str(n), batch_size=10 // n, accumulate=n, **options)
        for n in (1, 5)
    ]
    assert [run.log[0]["loss"] for run in runs] == pytest.approx([expected] * 2, rel=1e-5)
    assert runs[0].log[0]["gradient_norm"] == pytest.approx(
        runs[1].log[0]["gradient_norm"], rel=1e-4
    )


@pytest.mark.parametrize("task", EXAMPLES)
def test_twice_the_usual_loss_as_ones_own(tmp_path, task):
    def twice(logits, labels):
        assert logits.ndim == 2 and len(labels) == len(logits) and labels.min() >= 0
        if task == "regress":
            return 2 * np.mean((logits - labels) ** 2), 4 * (logits - labels) / logits.size
        loss, dlogits = cross_entropy(logits, labels)
        return 2 * loss, 2 * dlogits

    usual = tune(task, tmp_path / "a", eval=EXAMPLES[task], steps=1)
    own = tune(task, tmp_path / "b", eval=EXAMPLES[task], steps=1, loss=twice)
    for key in ("loss", "gradient_norm", "held_out_loss"):
        assert own.log[0][key] == pytest.approx(2 * usual.log[0][key], rel=1e-3)


def test_a_changed_loss_does_not_resume_but_the_same_one_does(tmp_path):
    def weighing(weight):
        return lambda logits, labels: Criterion(np.array([1.0, weight]))(logits, labels)

    whole = tune("classify", tmp_path / "whole", loss=weighing(3))
    tune("classify", tmp_path / "out", loss=weighing(3), callback=lambda _: True)
    for other, cause in ({"loss": weighing(3.1)}, "gives other results"), ({}, "loss was"):
        with pytest.raises(XLNetError, match=cause):
            tune("classify", tmp_path / "out", resume=True, **other)
    resumed = tune("classify", tmp_path / "out", loss=weighing(3), resume=True)
    assert [x["loss"] for x in resumed.log] == [x["loss"] for x in whole.log]


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("classify", {"class_weights": {"True": 2}}, "names 'True', which is not among"),
        ("classify", {"class_weights": {"true": 0}}, "above 0"),
        ("classify", {"class_weights": {"true": float("nan")}}, "above 0"),
        ("classify", {"class_weights": {"true": -1}}, "above 0"),
        ("classify", {"class_weights": {"true": 1e9}}, "above 0"),
        ("classify", {"class_weights": {"true": 1e30}}, "above 0"),
        ("classify", {"class_weights": {"true": "2"}}, "above 0"),
        ("classify", {"class_weights": np.array([1, 2])}, "by label"),
        ("classify", {"loss": lambda logits, _: (logits[:1, 0], logits)}, "the mean loss"),
        ("classify", {"loss": lambda logits, _: (0, logits[..., None])}, "in the shape"),
        ("classify", {"class_weights": [1, 2]}, "by label"),
        ("classify", {"class_weights": "1,2"}, "spam=5,ham=1"),
        ("classify", {"class_weights": "balanced", "loss": cross_entropy}, "replaces the whole"),
        ("classify", {"loss": lambda logits, _: logits.sum()}, "its gradient in the shape"),
        ("classify", {"loss": lambda logits, _: (0, logits[0])}, "its gradient in the shape"),
        ("choose", {"class_weights": "balanced"}, "does not apply"),
        ("regress", {"label_smoothing": 0.1}, "does not apply"),
    ],
)
def test_a_mistake_is_told_before_the_folder_is_made(tmp_path, task, options, cause):
    with pytest.raises(XLNetError, match=cause):
        tune(task, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_an_answer_head_keeps_its_own_loss_and_one_tag_is_no_regression():
    smoothing = LossOptions(label_smoothing=0.1)
    with pytest.raises(XLNetError, match="does not apply"):
        criterion_for(smoothing, ModelConfig(head="span"), [])
    with pytest.raises(XLNetError, match="does not apply"):
        criterion_for(
            smoothing, ModelConfig(head="sequence", problem_type="".join("regression")), []
        )
    assert criterion_for(smoothing, ModelConfig(head="token", labels=("O",)), [])
