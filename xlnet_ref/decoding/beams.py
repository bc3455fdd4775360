"""Beam search, for many texts at once. It keeps and ranks its beams as transformers does."""

from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..call.backend import most_likely
from ..options import Options, float_option, int_option
from ..spec.arrays import Array, Ints, Mask
from ..spec.losses import log_softmax
from .constraints import Constraints
from .decoder import Stepper

MAX_BEAMS = 4096


def beams_option(default: int | None) -> int:
    count: int = int_option(default, "the width of the beam search; 1 is greedy", 1, MAX_BEAMS)
    return count


def length_penalty_option(default: float | None) -> float:
    meaning = "a log-probability is divided by the length to this power"
    power: float = float_option(default, meaning, "[-10, 10]")
    return power


def ngram_option(default: int | None) -> int:
    size: int = int_option(default, "no n-gram of this size comes twice; 0 allows any", 0)
    return size


@dataclass(frozen=True, kw_only=True)
class BeamOptions(Options):
    num_beams: int = beams_option(1)
    length_penalty: float = length_penalty_option(1.0)
    no_repeat_ngram_size: int = ngram_option(0)


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    score: float  # its log-probability; once it is finished, after the length penalty


@dataclass(frozen=True)
class Goal:
    """What the texts may be."""

    limit_N: Ints  # of each one's tokens
    ends: Callable[[Ints], Mask]  # for each row of new tokens, whether its last one ends it
    constraints: Constraints
    early_stopping: bool | str = False  # as in transformers: True, False or "never"


def beam_search(decoder: Stepper, goal: Goal, options: BeamOptions) -> list[list[Hypothesis]]:
    """The finished beams of each text, the best first.

    B counts the beams of all texts, each text's together and the best first. N counts the texts
    that still have beams, and C each one's candidates.
    """
    width, power, count = options.num_beams, options.length_penalty, len(goal.limit_N)
    finished = _Finished(count, width, power)
    text_B, score_B, token_BL = np.arange(count), np.zeros(count), np.zeros((count, 0), np.int64)
    while True:
        # Twice the width, so that enough go on even if every beam offers its end.
        log_p_BK, token_BK = _next_tokens(decoder, goal.constraints, text_B, token_BL, 2 * width)
        total_BK = log_p_BK + score_B[:, None].astype(log_p_BK.dtype)
        text_N, first_N = np.unique(text_B, return_index=True)
        total_NC, parent_NC, choice_NC = _best_of_each(total_BK, text_B, first_N, 2 * width)
        token_NCL = np.dstack([token_BL[parent_NC], token_BK[parent_NC, choice_NC]])

        length, limit_N, exists_NC = token_NCL.shape[2], goal.limit_N[text_N], total_NC > -np.inf
        ends_NC = goal.ends(token_NCL.reshape(-1, length)).reshape(total_NC.shape)
        is_over_NC = ends_NC | (length >= limit_N[:, None])
        for n, c in np.argwhere((exists_NC & is_over_NC)[:, :width]):
            finished.add(text_N[n], token_NCL[n, c], total_NC[n, c])
        for n in np.flatnonzero(~exists_NC[:, 0]):  # every token was ruled out
            if not finished.texts[text_N[n]]:
                finished.add(text_N[n], token_BL[first_N[n]], score_B[first_N[n]])

        goes_NC = exists_NC & ~is_over_NC
        goes_NC &= goes_NC.cumsum(axis=1) <= width
        # By default a guess, as a longer text might yet gain from the length penalty.
        longest_N = limit_N if goal.early_stopping == "never" and power > 0 else length
        hope_N = np.where(goes_NC, total_NC, -np.inf).max(axis=1) / np.float64(longest_N) ** power
        worst_N = finished.worst_N[text_N]
        goes_on_N = worst_N == -np.inf if goal.early_stopping is True else hope_N > worst_N
        goes_NC &= goes_on_N[:, None]
        if not goes_NC.any():
            return finished.texts
        text_B, score_B = text_N[goes_NC.nonzero()[0]], total_NC[goes_NC]
        token_BL = token_NCL[goes_NC]
        decoder.advance(parent_NC[goes_NC], token_BL[:, -1])


def _next_tokens(
    decoder: Stepper, constraints: Constraints, text_B: Ints, token_BL: Ints, count: int
) -> tuple[Array, Ints]:
    """Each beam's most likely tokens, with their log-probabilities."""
    allowed_V = constraints.allowed(token_BL.shape[1])
    count = min(count, len(allowed_V))
    if constraints.adjust is None:
        blocks = list(decoder.next_best(allowed_V, count))
    else:  # it needs every token's score on the host
        beams, blocks = zip(text_B.tolist(), token_BL.tolist(), strict=True), []
        for log_p_NV in map(log_softmax, decoder.next_logits()):
            for log_p_V in log_p_NV:
                constraints.adjust(*next(beams), log_p_V)
            blocks.append(most_likely(log_p_NV, allowed_V, count))
    log_p, tokens = zip(*blocks, strict=True)
    return np.concatenate(log_p), np.concatenate(tokens)


def _best_of_each(
    total_BK: Array, text_B: Ints, first_N: Ints, count: int
) -> tuple[Array, Ints, Ints]:
    """Each text's highest totals in order, and their rows and columns. -inf stands for none."""
    width = np.bincount(text_B).max()
    beam_NW = np.minimum(first_N[:, None] + np.arange(width), len(text_B) - 1)
    is_own_NW = np.arange(width) < np.diff(first_N, append=len(text_B))[:, None]
    total_NC = np.where(is_own_NW[..., None], total_BK[beam_NW], -np.inf).reshape(len(first_N), -1)
    best_NC = np.argsort(-total_NC, axis=1, kind="stable")[:, :count]
    lane_NC, column_NC = np.divmod(best_NC, total_BK.shape[1])
    row_NC = np.take_along_axis(beam_NW, lane_NC, axis=1)
    return np.take_along_axis(total_NC, best_NC, axis=1), row_NC, column_NC


class _Finished:
    def __init__(self, count: int, width: int, power: float) -> None:
        self._width, self._power = width, power
        self.texts: list[list[Hypothesis]] = [[] for _ in range(count)]  # the best first
        self.worst_N = np.full(count, -np.inf)  # the last one's score, once a text has enough

    def add(self, text: int, token_L: Ints, total: float) -> None:
        found, score = self.texts[text], float(total) / max(len(token_L), 1) ** self._power
        insort(found, Hypothesis(token_L.tolist(), score), key=lambda each: -each.score)
        del found[self._width :]
        if len(found) == self._width:
            self.worst_N[text] = found[-1].score
