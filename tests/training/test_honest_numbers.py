"""Numbers that neither flatter a model nor depend on the targets' units or script."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_onnx
import xlnet_ref
from tests.models import random_model, small_tokenizer
from tests.training.test_retraining import BACKENDS, STILL, TEXTS
from xlnet_ref import XLNetError
from xlnet_ref.evaluation import metrics
from xlnet_ref.evaluation.text_metrics import bleu_tokenizer, text_metrics
from xlnet_ref.spec import attention, layer
from xlnet_ref.text.readers import Labelled, ReadOptions
from xlnet_ref.text.tokenizer.training import train_tokenizer
from xlnet_ref.training.data.dataset import split
from xlnet_ref.training.numpy_trainer import NumpyTrainer

VALUES = np.random.default_rng(0).normal(size=(len(TEXTS), 2))


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from("ab"), st.booleans()), max_size=80))
def test_a_split_keeps_identical_texts_on_one_side(drawn):
    drawn += [(n, "a", False) for n in range(30, 45)]
    items = [Labelled(f"Text  {n}" if odd else f"text {n}", (x,), False, 0) for n, x, odd in drawn]
    training, held_out = split(items, 0.3)
    assert len(training) + len(held_out) == len(items)
    assert {x.text.split()[1] for x in training}.isdisjoint(x.text.split()[1] for x in held_out)


def regression(out, values, package=xlnet_ref, texts=TEXTS, **options):
    examples = list(zip(texts, values.tolist(), strict=True))
    usual = {"source": random_model(text=True, dtype="float32"), "eval": examples, "dropout": 0}
    usual |= {"steps": 6, "learning_rate": 0.01, "quiet": True}
    run = package.finetune("regress", examples, out=out, **usual | options)
    return run, np.array([[*x.scores.values()] for x in run.model.classify(texts)])


def absolute_error(logits, labels):
    return np.abs(logits - labels).mean(), np.sign(logits - labels) / logits.size


@BACKENDS
@pytest.mark.parametrize(
    ("scale", "offset", "options"),
    [
        ([1e5], [3e5], {}),
        ([1e-6], [0], {}),
        ([1e4, 0.01], [-1e5, 1], {}),
        ([1e5], [3e5], {"window": 8, "texts": [f"{x} {x} {x}" for x in TEXTS]}),
        ([1e7], [3e7], {"loss": absolute_error}),
    ],
)
def test_regression_is_the_same_in_any_units(tmp_path, package, scale, offset, options):
    values = VALUES[:, : len(scale)]
    plain, expected = regression(tmp_path / "plain", values, package, **options)
    run, found = regression(tmp_path / "scaled", values * scale + offset, package, **options)
    np.testing.assert_allclose((found - offset) / scale, expected, atol=2e-3)
    assert run.measures["r2"] == pytest.approx(plain.measures["r2"], abs=1e-3)
    errors = found - (values * scale + offset)
    loss = np.abs(errors).mean() if "loss" in options else np.square(errors).mean()
    assert run.log[-1]["held_out_loss"] == pytest.approx(loss, rel=1e-3)
    assert run.log[1]["loss"] == pytest.approx(run.log[0]["held_out_loss"], rel=1e-3)


@BACKENDS
def test_a_regression_resumes_bit_for_bit(tmp_path, package):
    prices = VALUES[:, :1] * 1e5 + 3e5
    _, expected = regression(tmp_path / "whole", prices, package)
    regression(tmp_path / "parts", prices, package, callback=lambda x: x["step"] == 3)
    assert np.array_equal(regression(tmp_path / "parts", prices, package, resume=True)[1], expected)


def test_a_trained_regressor_is_kept_and_follows_new_units(tmp_path):
    first, before = regression(tmp_path / "first", VALUES[:, :1], steps=40)
    _, same = regression(tmp_path / "same", VALUES[:, :1], source=first.model, **STILL)
    np.testing.assert_allclose(same, before, atol=1e-5)
    run, _ = regression(tmp_path / "other", before * 1e3 + 1e6, source=first.model, **STILL)
    assert run.measures["start_r2"] > 0.999


def test_r2_is_scikit_learns():
    r2_score = pytest.importorskip("sklearn.metrics").r2_score
    for gold, found in (VALUES.T, ([1, 1], [1, 1]), ([1, 1], [1, 2])):
        assert metrics.regression(gold, found)["r2"] == pytest.approx(r2_score(gold, found))


TYPED = [
    "医生，你累了吗？",
    "请坐下！（１２）",
    "x = '' or ``y``",
    "½ ﬁn… ｶﾞ ², µ",
    "bán bạn 한국어 パン",
]


def test_a_learned_vocabulary_gives_its_text_back(tmp_path):
    learned = train_tokenizer([*TYPED, *["the name of a class"] * 2000, "é"], 200)
    xlnet_ref.create("tiny", tokenizer=learned).save(tmp_path)
    like = xlnet_ref.load(tmp_path, like="transformers").tokenizer
    for tokenizer in learned, xlnet_ref.load(tmp_path).tokenizer, like:
        for text in TYPED:
            assert tokenizer.decode(tokenizer.ids(text)) == text
            ids, spans = tokenizer.spans(apart := unicodedata.normalize("NFD", text))
            assert ids == learned.ids(text)
            if tokenizer is not like:
                assert "".join(apart[a:b] for a, b in spans) == apart.replace(" ", "")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("13a", "Он купил новую книгу, 東京 und Bücher."),
        ("zh", "医生，你累了吗？ OK"),
        ("char", "先生、お疲れですか。"),
        ("char", "คุณหมอเหนื่อยไหม"),
    ],
)
def test_bleu_and_rouge_follow_the_script(name, text):
    assert bleu_tokenizer(text) == name
    same, near = text_metrics([text], [text]), text_metrics([text], [text[2:]])
    assert same["bleu_tokenizer"] == name
    for measure in "bleu", "rouge1", "rouge2", "rougeL", "rougeLsum":
        assert same[measure] == pytest.approx(100)
        assert 50 < near[measure] < 100


def test_rouge_is_its_librarys_on_english():
    from rouge_score.rouge_scorer import RougeScorer

    gold, text = ["The cat sat down.", "It's a dog's life!"], ["A dog's life.", "The cat_2 sat."]
    kinds = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
    expected = RougeScorer(kinds).score("\n".join(gold), "\n".join(text))
    found = text_metrics([" ".join(gold)], [" ".join(text)])
    assert [found[x] for x in kinds] == pytest.approx([100 * expected[x].fmeasure for x in kinds])
    assert found["rougeLsum"] > found["rougeL"]


def test_evaluate_takes_several_references(tmp_path):
    pairs = [("a class", "the name of an object")]
    model = xlnet_ref.finetune(
        "seq2seq", pairs, out=tmp_path, steps=60, vocab_size=40, quiet=True
    ).model
    rows = [{"source": "a class", "one": "some other words", "two": pairs[0][1]}]
    for columns, score in (["one"], 0), (["one", "two"], 100):
        found = model.evaluate(rows, options=ReadOptions(label_column=columns))
        assert [found["bleu"], found["rouge2"], 100 * found["exact_match"]] == pytest.approx(
            [score] * 3
        )


@pytest.mark.parametrize("task", ["pretrain", "classify", "seq2seq"])
def test_the_graph_trainer_stops_if_the_spec_is_another_model(tmp_path, monkeypatch, task):
    feed_forward = layer.feed_forward
    monkeypatch.setattr(
        layer, "feed_forward", lambda p, c, x, *rest: feed_forward(p, c, x + 0.01 * x**2, *rest)
    )
    options = {"tokenizer": small_tokenizer(), "out": tmp_path, **STILL}
    with pytest.raises(XLNetError, match="would train another model"):
        if task == "pretrain":
            xlnet_onnx.pretrain(TEXTS * 9, **options)
        else:
            xlnet_onnx.finetune(task, [("a class", "a"), ("a name", "b")], **options)


def test_the_graph_trainer_notices_other_scores_under_small_weights(tmp_path, monkeypatch):
    softmax = attention.softmax
    monkeypatch.setattr(attention, "softmax", lambda score, visible: softmax(score / 2, visible))
    config = {"n_layer": 2, "d_model": 32, "n_head": 2, "d_inner": 32}
    options = {"tokenizer": small_tokenizer(), "out": tmp_path, "config": config, **STILL}
    with pytest.raises(XLNetError, match="would train another model"):
        xlnet_onnx.finetune("classify", [("a class", "a"), ("a name", "b")], **options)


def test_a_misspelt_key_in_a_new_config_is_named():
    with pytest.warns(xlnet_ref.XLNetWarning, match="clamp_lenn"):
        xlnet_ref.create({"n_layer": 1, "d_model": 8, "n_head": 2, "d_inner": 8, "clamp_lenn": 3})


def test_a_berts_rows_of_ids_start_at_its_first_position(tmp_path, monkeypatch):
    settings = {"model_type": "bert", "max_positions": 16, "objective": "mlm"}
    bert, seen, run = random_model(text=True, dtype="float32", **settings), [], NumpyTrainer.run

    def noting(trainer, batch, *rest):
        seen.append(
            batch.segment.real_BT.sum(axis=1) if batch.segment.real_BT[:, 0].all() else None
        )
        return run(trainer, batch, *rest)

    monkeypatch.setattr(NumpyTrainer, "run", noting)
    rows = [[10, 11, 12], list(range(20, 28))]
    xlnet_ref.pretrain(rows, source=bert, eval=rows * 2, length=8, out=tmp_path, **STILL)
    assert seen and all(lengths is not None for lengths in seen)
    assert {3, 8} == {*np.concatenate(seen).tolist()}
