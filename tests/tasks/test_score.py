import math

import numpy as np
import pytest

from tests.models import random_model
from tests.tasks.helpers import LONG, TEXTS, model, softmax
from xlnet_ref import XLNetWarning
from xlnet_ref.tasks.score import _one_pass


@pytest.mark.parametrize("order", ["left-to-right", "random"])
def test_one_pass_equals_predicting_each_token_with_the_later_ones_erased(order):
    lm = model("language")
    (got,) = lm.score([TEXTS[0]], order=order, seed=3)
    assert list(got.token_ids) == lm.tokenizer.ids(TEXTS[0])
    assert (list(got.order) == sorted(got.order)) == (order != "random")
    rank, length = np.argsort(got.order), len(got.order)
    for position, token in enumerate(got.token_ids):
        out = lm(
            [np.where(rank < rank[position], got.token_ids, 0)],
            perm_mask=[rank[:, None] <= rank],
            target_mapping=[[np.arange(length) == position]],
        )
        expected = math.log(softmax(out.logits[0, 0])[token])
        assert got.log_probabilities[position] == pytest.approx(expected, abs=1e-10)
    assert got.log_likelihood == pytest.approx(sum(got.log_probabilities))
    assert got.perplexity == pytest.approx(math.exp(-got.log_likelihood / length))
    assert lm.score([TEXTS[0]], order=got.order) == [got]


@pytest.mark.parametrize("rank", [[0, 1], [1, 0]])
def test_the_probabilities_of_all_texts_of_one_length_sum_to_one(rank):
    lm = model("language", vocab_size=12)
    texts = [[a, b] for a in range(12) for b in range(12)]
    found, _ = _one_pass(lm._backend, texts, [rank] * len(texts), None, 0)
    assert np.exp(np.sum(found, axis=1)).sum() == pytest.approx(1, abs=1e-12)


def test_a_random_order_does_not_depend_on_the_other_texts():
    lm = model("language")
    assert lm.score(TEXTS, order="random")[-1].order == lm.score(TEXTS[-1], order="random")[0].order


def test_windows_with_full_memory_equal_one_pass_and_say_so(monkeypatch):
    lm = model("language", mem_len=1000)
    (whole,) = lm.score([LONG])
    monkeypatch.setattr("xlnet_ref.decoding.decoder.MAX_LOGITS", 2000)
    with pytest.warns(XLNetWarning, match="left to right in windows"):
        (cut,) = lm.score([LONG], window=32)
    assert whole.windows == 1 < cut.windows
    assert cut.log_probabilities == pytest.approx(whole.log_probabilities, abs=1e-10)


@pytest.mark.parametrize(
    "options", [{}, {"order": "random"}, {"window": 20}, {"spans": [[(3, 30), (40, 44)]]}]
)
@pytest.mark.filterwarnings("ignore:A text of more")
def test_reading_a_window_in_steps_changes_nothing(monkeypatch, options):
    scorer, ids = random_model("language"), [np.random.default_rng(0).integers(40, size=50)]
    (whole,) = scorer.score(ids, **options)
    monkeypatch.setattr("xlnet_ref.tasks.score._STEP", 4)
    (stepped,) = scorer.score(ids, **options)
    assert stepped.log_probabilities == pytest.approx(whole.log_probabilities, abs=1e-10)


def test_only_texts_past_the_window_get_the_warning_and_only_once(recwarn):
    lm = model("language")
    lm.score([[30] * 8], window=8), lm.score([[30] * 8], window=8, order="random")
    assert not recwarn.list
    assert [x.windows for x in lm.score([[30] * 9, [30] * 17], window=8)] == [2, 3]
    assert len(recwarn.list) == 1


def test_a_span_takes_the_tokens_that_it_overlaps_and_a_lone_space_before_them():
    lm, text = model("language"), "a Zx Qj of Vk"
    ids, places = lm.tokenizer.spans(text)
    assert {start % 2 for start, end in places if start == end} == {0, 1}
    for at in (n for n, letter in enumerate(text) if letter != " "):
        (found,) = lm.score([text], spans=[[(at, at + 1)]])
        expected = [n for n, (start, end) in enumerate(places) if start == at or start < at < end]
        assert (found.order, found.token_ids) == (tuple(expected), tuple(ids[n] for n in expected))
