from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.helpers import LONG, TAGS, TEXTS, model, spy
from xlnet_ref.tasks import inputs, windows

NUMBERS = {
    "classify": lambda texts: [r.score for r in model("sequence").classify(texts, window=64)],
    "mean": lambda texts: model("bare").embed(texts, window=64),
    "cls": lambda texts: model("bare").embed(texts, window=64, pooling="cls"),
    "tokens": lambda texts: model("bare").embed(texts, window=64, pooling="none"),
    "tag": lambda texts: [
        [w.score for w in r.words] for r in model("token", labels=TAGS).tag(texts, window=64)
    ],
    "score": lambda texts: [r.log_probabilities for r in model("language").score(texts, window=64)],
    "span": lambda texts: [
        (r.score, r.start, r.end) for r in model("span").answer([("Who?", t) for t in texts])
    ],
    "beam": lambda texts: [
        (r.score, *(c.score for c in r.candidates))
        for r in model("beam").answer([("Who?", t) for t in texts], top_k=3, window=64)
    ],
    "choose": lambda texts: [
        r.scores for r in model("choice").choose([(t, "It", ["is", "is not"]) for t in texts])
    ],
}


@pytest.mark.filterwarnings("ignore:A text of more than")
@pytest.mark.parametrize("task", NUMBERS.values(), ids=NUMBERS)
def test_a_result_is_the_same_alone_and_in_any_batch(task):
    texts = [*TEXTS, LONG, *TEXTS[::-1]]
    for text, together in zip(texts, task(np.array(texts)), strict=True):
        np.testing.assert_allclose(together, task([text])[0], atol=1e-12)
    assert len(task([])) == 0


@given(st.lists(st.integers(0, 40) | st.integers(0, 700), max_size=200))
def test_batches_keep_to_their_budgets(lengths):
    batches = list(windows.plan(lengths, 512, 1536, 32))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for sizes in ([lengths[index] for index in batch] for batch in batches if len(batch) > 1):
        assert max(sizes) <= 512 and max(sizes) * len(sizes) <= 1536
        assert max(sizes) * len(sizes) - sum(sizes) <= 32


def test_short_texts_share_calls(monkeypatch):
    seen = spy(model("sequence"), monkeypatch)
    model("sequence").classify(TEXTS * 20)
    assert len(seen) <= len(TEXTS)


def test_an_endless_input_is_read_a_chunk_at_a_time():
    numbers = count()
    results = windows.in_batches(
        numbers, lambda n: 50 + n % 9, 512, lambda ns: [-n for n in ns], model("bare")._backend
    )
    assert [next(results) for _ in range(5)] == [0, -1, -2, -3, -4]
    assert next(numbers) <= windows.CHUNK_TOKENS / 50


def test_threads_can_share_a_model():
    classifier, jobs = model("sequence"), [[text, LONG] for text in TEXTS]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda texts: classifier.classify(texts, window=32), jobs))
    assert found == [classifier.classify(texts, window=32) for texts in jobs]


def test_a_progress_bar_gets_results_sooner():
    def read_before_the_first_result(progress):
        numbers = count()
        results = windows.in_batches(numbers, lambda n: 50, 512, list, model("bare")._backend)
        inputs.collected(islice(results, 1), [0], progress)
        return next(numbers)

    assert 4 * read_before_the_first_result(True) < read_before_the_first_result(False)
