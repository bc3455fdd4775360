"""Every task gives the same answer on both backends, in one window and across several."""

from dataclasses import asdict, is_dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_onnx
import xlnet_ref
from tests.models import small_tokenizer
from tests.tasks.test_generate import CASES, GREEDY

WORDS = ["the", "object", "is", "returned", "1,000", "café", "東京", "<sep>", "class", ".", "😀"]
texts = st.lists(st.sampled_from(WORDS), max_size=30).map(" ".join)
short = st.lists(st.sampled_from(WORDS), min_size=1, max_size=2).map(" ".join)
batches = st.lists(texts, min_size=1, max_size=4)
windows = st.sampled_from([48, 512])


def assert_close(found, expected):
    """Results nest: strings and integers must be equal, and floats near."""
    if is_dataclass(expected):
        found, expected = asdict(found), asdict(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float | np.ndarray):
        np.testing.assert_allclose(found, expected, atol=5e-5, rtol=1e-4)
    else:
        assert found == expected


def assert_backends_agree(pair, task, *arguments, **options):
    found, expected = (getattr(b, task)(*arguments, **options) for b in (pair.engine, pair.model))
    assert_close(found, expected)


@pytest.mark.parametrize("problem", [None, "multi_label_classification", "regression"])
@given(inputs=st.lists(texts | st.tuples(texts, texts), min_size=1, max_size=4), window=windows)
def test_classify(exported, problem, inputs, window):
    assert_backends_agree(exported(problem_type=problem), "classify", inputs, window=window)


@given(inputs=batches, window=windows, multi_label=st.booleans())
def test_zero_shot(exported, inputs, window, multi_label):
    pair = exported(labels=("contradiction", "neutral", "entailment"))
    options = {"window": window, "multi_label": multi_label}
    assert_backends_agree(pair, "zero_shot", inputs, ["code", "prose"], **options)


@pytest.mark.parametrize("head", ["bare", "sequence"])
@given(inputs=batches, window=windows, pooling=st.sampled_from(["mean", "cls", "none"]))
def test_embed(exported, head, inputs, window, pooling):
    assert_backends_agree(exported(head), "embed", inputs, pooling=pooling, window=window)


@given(inputs=batches, window=windows)
def test_tag(exported, inputs, window):
    pair = exported("token", labels=("O", "B-name", "I-name"))
    assert_backends_agree(pair, "tag", inputs, window=window)


@pytest.mark.parametrize("head", ["span", "beam"])
@given(questions=st.lists(st.tuples(short, texts), min_size=1, max_size=3), window=windows)
def test_answer(exported, head, questions, window):
    assert_backends_agree(exported(head), "answer", questions, window=window)


@given(context=texts, question=short, window=windows)
def test_choose(exported, context, question, window):
    questions = [(context, question, ["yes", "no", "a class"])]
    assert_backends_agree(exported("choice"), "choose", questions, window=window)


@pytest.mark.parametrize("objective", ["plm", "mlm"])
@given(parts=st.lists(short, min_size=2, max_size=4))
def test_fill(exported, objective, parts):
    pair = exported("language", objective=objective)
    assert_backends_agree(pair, "fill", [" <mask> ".join(parts)], top_k=2)


@pytest.mark.filterwarnings("ignore:A text of more than")
@given(inputs=batches, options=st.sampled_from([{}, {"window": 16}, {"order": "random"}]))
def test_score(exported, inputs, options):
    assert_backends_agree(exported("language"), "score", inputs, **options)


@pytest.mark.parametrize("settings", [{}, {"mem_len": 6}, {"objective": "ar"}])
@given(prompt=texts, reread=st.integers(1, 3), seed=st.none() | st.integers(0, 9), window=windows)
def test_generate(exported, settings, prompt, reread, seed, window):
    options = {"max_new_tokens": 6, "reread": reread, "seed": seed, "window": window}
    assert_backends_agree(exported("language", **settings), "generate", prompt, **options)


@pytest.mark.parametrize("case", CASES[::2])
def test_the_exported_decoder_gives_the_greedy_tokens_of_transformers(case, tmp_path):
    xlnet_ref.load(GREEDY, overrides=case["settings"]).save(tmp_path / "model")
    xlnet_onnx.export(tmp_path / "model", tmp_path / "bundle")
    engine = xlnet_onnx.load(tmp_path / "bundle")
    engine._backend.maybe_tokenizer = small_tokenizer()
    found = engine.generate(case["prompt"], max_new_tokens=len(case["tokens"]), stop=[], window=512)
    assert found.token_ids == case["tokens"]
