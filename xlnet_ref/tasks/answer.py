"""Extractive answers: the best span over overlapping windows of the context, or no answer."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..call.backend import Backend
from ..errors import XLNetError
from ..spec.answers import Passage
from ..spec.arrays import Array, Ints
from ..spec.backbone import Segment
from ..spec.losses import log_softmax, sigmoid
from ..text import layout
from ..text.layout import AnswerWindow
from ..text.tokenizer import Span
from . import inputs
from .batching import in_batches, in_groups
from .recurrence import checked, segment_of

MAX_ANSWER_LENGTH = 64
_STARTS_AT_ONCE = 8


@dataclass(frozen=True, kw_only=True)
class Candidate:
    answer: str
    score: float
    start: int
    end: int


@dataclass(frozen=True, kw_only=True)
class Answer(Candidate):
    """If there is no answer, `answer` is "" at 0:0 and `score` is `no_answer_score`."""

    no_answer_score: float
    candidates: tuple[Candidate, ...]  # the best spans, whether or not there is an answer


@dataclass(frozen=True)
class _Findings:
    """What one window offers."""

    spans: list[tuple[float, Span]]  # log p(start) + log p(end), and the characters
    none: float  # the beam head's logit of no answer, or the simple head's log p(<cls>, <cls>)


def answer(
    backend: Backend,
    questions: Iterable[Any],
    *,
    context: str | None = None,
    top_k: int = 1,
    max_answer_length: int = MAX_ANSWER_LENGTH,
    no_answer_threshold: float = 0.5,
    window: int,
    stride: int | None = None,
) -> Iterator[Answer]:
    tokenizer, is_beam = backend.tokenizer, backend.config.head == "beam"
    inputs.require_head(backend.config, "answer", "span", "beam")
    inputs.check_lengths(window)
    inputs.whole("top_k", top_k, 1)
    inputs.whole("max_answer_length", max_answer_length, 1)
    inputs.number("no_answer_threshold", no_answer_threshold, 0, 1)
    if stride is not None:
        inputs.whole("stride", stride, 1)

    def group(value: Any) -> tuple[str, list[AnswerWindow]]:
        if context is None and isinstance(value, str):
            raise XLNetError(
                f"The question {value!r:.60} has no context. "
                "Pass a list of (question, context) pairs, or `context=`."
            )
        given = inputs.fields(value, "question", "context") if context is None else [value, context]
        asked, passage = inputs.text(given[0], "a question"), inputs.text(given[1], "a context")
        return passage, list(layout.answer_windows(tokenizer, asked, passage, window, stride))

    def search(parts: list[AnswerWindow]) -> Iterator[_Findings]:
        segment = checked(backend, segment_of(backend, [part.row for part in parts]), None)
        if is_beam:
            return _beam_search(backend, segment, parts, max_answer_length)
        return _span_search(backend, segment, parts, max_answer_length, top_k)

    def run(parts: Iterable[AnswerWindow]) -> Iterator[_Findings]:
        return in_batches(parts, lambda part: len(part.row), window, search)

    for passage, findings in in_groups(map(group, inputs.each(questions, "questions")), run):
        yield _decide(passage, findings, is_beam, top_k, no_answer_threshold)


def _passage(parts: list[AnswerWindow]) -> Passage:
    allowed_BT = layout.pad_left([part.allowed for part in parts], 0).astype(bool)
    return Passage(allowed_BT, np.full(len(parts), allowed_BT.shape[1] - 1), None)


def _log_probabilities(logits_T: Array, part: AnswerWindow) -> Array:
    """Over the allowed positions, and without the padding."""
    own_T = logits_T[-len(part.row) :].astype(np.float64)
    return log_softmax(np.where(part.allowed, own_T, -np.inf))


def _edges(part: AnswerWindow) -> Ints:
    """The tokens that can begin or end an answer: those of the context that have characters."""
    return np.flatnonzero([start < end for start, end in part.spans])


def _best(position_N: Ints, score_T: Array, count: int) -> Ints:
    return position_N[np.argsort(-score_T[position_N], kind="stable")[:count]]


def _span_search(
    backend: Backend, segment: Segment, parts: list[AnswerWindow], longest: int, count: int
) -> Iterator[_Findings]:
    """Start and end are independent, so every valid span can be tried."""
    (logits_BT2,), _ = backend.predict(segment, None, _passage(parts))
    for part, logits_T2 in zip(parts, logits_BT2, strict=True):
        start_T, end_T = (_log_probabilities(logits_T, part) for logits_T in logits_T2.T)
        edge_N = _edges(part)
        reach_NN = edge_N - edge_N[:, None]
        first_S, last_S = (edge_N[n] for n in np.nonzero((reach_NN >= 0) & (reach_NN < longest)))
        score_S = start_T[first_S] + end_T[last_S]
        spans = [
            (float(score_S[n]), (part.spans[first_S[n]][0], part.spans[last_S[n]][1]))
            for n in _best(np.arange(len(score_S)), score_S, count)
        ]
        yield _Findings(spans, float(start_T[-1] + end_T[-1]))


def _beam_search(
    backend: Backend, segment: Segment, parts: list[AnswerWindow], longest: int
) -> Iterator[_Findings]:
    """The end depends on the start, so only the likeliest starts are followed."""
    config, passage = backend.config, _passage(parts)
    h_BTD, _ = backend.encode(segment, None)
    start_BT, _, none_B = backend.head(h_BTD, segment.real_BT, passage)

    def ends_after(row: int, start_S: Ints) -> Iterator[Array]:
        for at in range(0, len(start_S), _STARTS_AT_ONCE):
            some_S = start_S[at : at + _STARTS_AT_ONCE]
            same_S = np.full(len(some_S), row)
            given = Passage(passage.allowed_BT[same_S], passage.cls_B[same_S], some_S)
            yield from backend.head(h_BTD[same_S], segment.real_BT[same_S], given)[1]

    for row, part in enumerate(parts):
        start_T, edge_N = _log_probabilities(start_BT[row], part), _edges(part)
        first_S = _best(edge_N, start_T, config.start_n_top)
        padding = start_BT.shape[1] - len(part.row)
        spans = []
        for first, logits_T in zip(first_S, ends_after(row, first_S + padding), strict=True):
            end_T = _log_probabilities(logits_T, part)
            valid_N = edge_N[(edge_N >= first) & (edge_N - first < longest)]
            spans += [
                (float(start_T[first] + end_T[last]), (part.spans[first][0], part.spans[last][1]))
                for last in _best(valid_N, end_T, config.end_n_top)
            ]
        yield _Findings(spans, float(none_B[row]))


def _decide(
    context: str, findings: list[_Findings], is_beam: bool, top_k: int, threshold: float
) -> Answer:
    ranked = sorted((span for found in findings for span in found.spans), key=lambda s: -s[0])
    best: dict[Span, float] = {}
    for log_probability, span in ranked:  # overlapping windows find the same span again
        if len(best) < top_k:
            best.setdefault(span, log_probability)
    candidates = tuple(
        Candidate(answer=context[start:end], score=math.exp(score), start=start, end=end)
        for (start, end), score in best.items()
    )
    # One window that holds the answer is enough, so the least doubtful one speaks for all.
    none = min(found.none for found in findings)
    doubt = float(sigmoid(np.array(none if is_beam else none - ranked[0][0]))) if ranked else 1.0
    if ranked and doubt <= threshold:
        return Answer(**vars(candidates[0]), no_answer_score=doubt, candidates=candidates)
    return Answer(
        answer="", score=doubt, start=0, end=0, no_answer_score=doubt, candidates=candidates
    )
