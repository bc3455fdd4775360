"""The most likely spans in a batch of windows, for each of the two answer heads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..call.backend import Backend
from ..spec.answers import Passage
from ..spec.arrays import Array, Ints, Mask
from ..spec.backbone import Segment
from ..spec.losses import log_softmax
from ..text import layout
from ..text.layout import AnswerWindow
from ..text.tokenizer.tokenizer import Tokenizer

# Which positions share the softmax, and the list of those that can begin or end an answer
Rules = Callable[[Tokenizer, AnswerWindow], tuple[Mask, Ints]]
_STARTS_AT_ONCE = 8


@dataclass(frozen=True)
class Findings:
    """What one window offers."""

    spans: list[tuple[float, int, int]]  # log p(start) + log p(end), and the two positions
    none: float  # the beam head's logit of no answer, or the simple head's log p(<cls>, <cls>)


def _as_trained(_: Tokenizer, part: AnswerWindow) -> tuple[Mask, Ints]:
    """An answer lies in the context, and begins and ends with tokens that have characters."""
    edge_N = part.first + np.flatnonzero([start < end for start, end in part.spans])
    return np.array(part.allowed, bool), edge_N


def span_search(
    backend: Backend,
    segment: Segment,
    parts: list[AnswerWindow],
    longest: int,
    count: int,
    rules: Rules = _as_trained,
) -> Iterator[Findings]:
    """Start and end are independent, so every valid span can be tried."""
    passage, own = _passage(backend.tokenizer, parts)
    (logits_BT2,), _ = backend.predict(segment, None, passage)
    for part, columns, logits_T2 in zip(parts, own, logits_BT2, strict=True):
        allowed_T, edge_N = rules(backend.tokenizer, part)
        start_T, end_T = (_normalized(logits_T, allowed_T) for logits_T in logits_T2[columns].T)
        reach_NN = edge_N - edge_N[:, None]
        first_S, last_S = (edge_N[n] for n in np.nonzero((reach_NN >= 0) & (reach_NN < longest)))
        score_S = start_T[first_S] + end_T[last_S]
        best = _best(np.arange(len(score_S)), score_S, count)
        spans = [(float(score_S[n]), int(first_S[n]), int(last_S[n])) for n in best]
        yield Findings(spans, float(start_T[part.none] + end_T[part.none]))


def beam_search(
    backend: Backend, segment: Segment, parts: list[AnswerWindow], longest: int
) -> Iterator[Findings]:
    """The end depends on the start, so only the most likely starts are followed."""
    config, (passage, own) = backend.config, _passage(backend.tokenizer, parts)
    h_BTD, _ = backend.encode(segment, None)
    start_BT, _, none_B = backend.head(h_BTD, segment.real_BT, passage)

    def ends_after(row: int, start_S: Ints) -> Iterator[Array]:
        for at in range(0, len(start_S), _STARTS_AT_ONCE):
            some_S = own[row].start + start_S[at : at + _STARTS_AT_ONCE]
            same_S = np.full(len(some_S), row)
            given = Passage(passage.allowed_BT[same_S], passage.cls_B[same_S], some_S)
            yield from backend.head(h_BTD[same_S], segment.real_BT[same_S], given)[1][:, own[row]]

    for row, part in enumerate(parts):
        allowed_T, edge_N = _as_trained(backend.tokenizer, part)
        start_T = _normalized(start_BT[row, own[row]], allowed_T)
        first_S = _best(edge_N, start_T, config.start_n_top)
        spans = []
        for first, logits_T in zip(first_S, ends_after(row, first_S), strict=True):
            end_T = _normalized(logits_T, allowed_T)
            valid_N = edge_N[(edge_N >= first) & (edge_N - first < longest)]
            spans += [
                (float(start_T[first] + end_T[last]), int(first), int(last))
                for last in _best(valid_N, end_T, config.end_n_top)
            ]
        yield Findings(spans, float(none_B[row]))


def _passage(tokenizer: Tokenizer, parts: list[AnswerWindow]) -> tuple[Passage, list[slice]]:
    """What the head is told, and the columns of the batch in which each row stands."""
    allowed_BT = layout.pad(tokenizer, [part.allowed for part in parts], 0).astype(bool)
    own = [layout.columns(tokenizer, len(part.row), allowed_BT.shape[1]) for part in parts]
    none_B = np.array([row.start + part.none for row, part in zip(own, parts, strict=True)])
    return Passage(allowed_BT, none_B, None), own


def _normalized(logits_T: Array, allowed_T: Mask) -> Array:
    return log_softmax(np.where(allowed_T, logits_T.astype(np.float64), -np.inf))


def _best(position_N: Ints, score_T: Array, count: int) -> Ints:
    return position_N[np.argsort(-score_T[position_N], kind="stable")[:count]]
