import numpy as np
import pytest

from tests.tasks.helpers import LONG, TEXTS, call, model, softmax

QUESTION, CONTEXT = "What is it?", TEXTS[3]


def logits(answerer, **keywords):
    """With only the context and <cls> allowed."""
    count = len(answerer.tokenizer.ids(CONTEXT))
    rest = len(answerer.tokenizer.encode(CONTEXT, QUESTION)) - count - 1
    return call(answerer, CONTEXT, QUESTION, p_mask=[[0] * count + [1] * rest + [0]], **keywords)


def edges(answerer):
    return {n: s for n, s in enumerate(answerer.tokenizer.spans(CONTEXT)[1]) if s[0] < s[1]}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("longest", [1, 4, 64])
def test_the_simple_head_finds_the_best_of_all_spans(seed, longest):
    answerer = model("span", seed=seed)
    out, spans = logits(answerer), edges(answerer)
    start, end = softmax(out.start_logits[0]), softmax(out.end_logits[0])
    best, a, b = max(
        (start[a] * end[b], a, b) for a in spans for b in spans if a <= b < a + longest
    )
    (got,) = answerer.answer(
        [(QUESTION, CONTEXT)], max_answer_length=longest, no_answer_threshold=1
    )
    assert (got.start, got.end, got.score) == (spans[a][0], spans[b][1], pytest.approx(best))
    assert got.no_answer_score == pytest.approx(start[-1] * end[-1] / (start[-1] * end[-1] + best))


@pytest.mark.parametrize("starts", [1, 3, 11])
def test_the_beam_follows_the_most_likely_starts(starts):
    answerer = model("beam", start_n_top=starts, end_n_top=2)
    out, spans = logits(answerer), edges(answerer)
    start, expected = softmax(out.start_logits[0]), {}
    for a in sorted(spans, key=lambda n: -start[n])[:starts]:
        end = softmax(logits(answerer, start_positions=[a]).end_logits[0])
        for b in sorted((b for b in spans if b >= a), key=lambda n: -end[n])[:2]:
            expected[spans[a][0], spans[b][1]] = start[a] * end[b]
    (got,) = answerer.answer(QUESTION, context=CONTEXT, top_k=100, no_answer_threshold=1)
    assert {(c.start, c.end): c.score for c in got.candidates} == pytest.approx(expected)
    assert got.score == pytest.approx(max(expected.values()))
    assert got.no_answer_score == pytest.approx(1 / (1 + np.exp(-out.cls_logits.item())))


@pytest.mark.parametrize("head", ["span", "beam"])
def test_no_answer(head):
    asked = [{"question": QUESTION, "context": CONTEXT}, (QUESTION, "")]
    doubted, empty = model(head).answer(asked, no_answer_threshold=0)
    assert (doubted.answer, doubted.start, doubted.end) == ("", 0, 0)
    assert doubted.score == doubted.no_answer_score and doubted.candidates
    assert (empty.answer, empty.score, empty.candidates) == ("", 1, ())


@pytest.mark.parametrize("head", ["span", "beam"])
def test_all_of_a_long_context_is_searched(head):
    (got,) = model(head).answer(QUESTION, context=LONG, window=32, top_k=10_000)
    assert all(LONG[c.start : c.end] == c.answer == c.answer.strip() != "" for c in got.candidates)
    assert min(c.start for c in got.candidates) < 30
    assert max(c.end for c in got.candidates) > len(LONG) - 30
    scores = [c.score for c in got.candidates]
    assert scores == sorted(scores, reverse=True)
