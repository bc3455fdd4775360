"""Beam search, for many texts at once. It keeps and ranks its beams as transformers does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..call.checks import MAX_ELEMENTS
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError, spelled
from ..options import Options, number, whole
from ..spec.arrays import Array, Ints
from ..spec.losses import log_softmax

MAX_BEAMS = 4096


def beams_option(default: int) -> int:
    count: int = whole(default, "texts that the search keeps; 1 is greedy", 1, MAX_BEAMS)
    return count


@dataclass(frozen=True, kw_only=True)
class Beams(Options):
    num_beams: int = beams_option(1)
    length_penalty: float = number(
        1.0, "a log-probability is divided by the length to this power", "[-10, 10]"
    )
    no_repeat_ngram_size: int = whole(0, "no run of so many tokens comes twice; 0 allows any", 0)


class Decoder(Protocol):
    """A row for each beam. At first there is one for each text."""

    def next_logits(self) -> Array:
        """[B, V]"""

    def advance(self, parent_B: Ints, token_B: Ints) -> None:
        """Each new row continues a parent with a token. Other rows leave for good."""


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    score: float  # its log-probability; once it is finished, after the length penalty
    stopped: bool = False  # by its end, and not by the limit


@dataclass(frozen=True)
class Goal:
    """What one text may be."""

    limit: int  # of its tokens
    ends: Callable[[list[int]], bool]
    constrain: Callable[[list[int], Array], None]  # changes the next token's log-probabilities


def check_beams(config: ModelConfig, count: int, keys: int) -> None:
    """Each beam has a memory of its own."""
    if count > 1 and (size := count * keys * config.n_layer * config.d_model) > MAX_ELEMENTS:
        raise XLNetError(
            f"{count:,} beams of {keys:,} tokens would hold {size:,} numbers; the limit is "
            f"{MAX_ELEMENTS:,}. Lower {spelled('num_beams')} or {spelled('max_new_tokens')}."
        )


def repeating(tokens: list[int], size: int) -> list[int]:
    """The tokens that would end a run of `size` for the second time."""
    start = len(tokens) - size + 1
    last = tokens[start:]
    return [
        tokens[n + size - 1]
        for n in range(start if size else 0)
        if tokens[n : n + size - 1] == last
    ]


def beam_search(decoder: Decoder, goals: Sequence[Goal], options: Beams) -> list[Hypothesis]:
    """The best text for each goal."""
    searches = [_Search(goal, options) for goal in goals]
    going = searches
    while going:
        log_p_BV, start = log_softmax(decoder.next_logits()), 0
        chosen: list[tuple[int, int]] = []
        for search in going:
            stop = start + len(search.beams)
            chosen += [(start + beam, token) for beam, token in search.step(log_p_BV[start:stop])]
            start = stop
        if going := [search for search in going if search.beams]:
            decoder.advance(*np.array(chosen).T)
    return [search.finished[0] for search in searches]


class _Search:
    def __init__(self, goal: Goal, options: Beams) -> None:
        self._goal, self._width, self._power = goal, options.num_beams, options.length_penalty
        self.beams = [Hypothesis([], 0.0)]
        self.finished: list[Hypothesis] = []  # the best first

    def step(self, log_p_NV: Array) -> list[tuple[int, int]]:
        """For each new beam, the one that it continues and its token."""
        goal, width, old = self._goal, self._width, self.beams
        length = len(old[0].tokens) + 1
        for beam, log_p_V in zip(old, log_p_NV, strict=True):
            goal.constrain(beam.tokens, log_p_V)
        self.beams, chosen = [], list[tuple[int, int]]()
        # Twice the width, so that enough go on even if every beam offers its end.
        for place, (total, parent, token) in enumerate(_best(old, log_p_NV, 2 * width)):
            tokens = [*old[parent].tokens, token]
            if (has_ended := goal.ends(tokens)) or length >= goal.limit:
                if place < width:
                    self._finish(Hypothesis(tokens, total, has_ended))
            elif len(chosen) < width:
                self.beams.append(Hypothesis(tokens, total))
                chosen.append((parent, token))
        if not (self.beams or self.finished):  # every token was ruled out
            self._finish(old[0])
        self.finished = sorted(self.finished, key=lambda each: -each.score)[:width]
        # A guess, as a longer text might yet gain from the length penalty.
        is_full = self.beams and len(self.finished) == width
        if is_full and self.beams[0].score / length**self._power <= self.finished[-1].score:
            self.beams, chosen = [], []
        return chosen

    def _finish(self, found: Hypothesis) -> None:
        score = found.score / max(len(found.tokens), 1) ** self._power
        self.finished.append(Hypothesis(found.tokens, score, found.stopped))


def _best(beams: list[Hypothesis], log_p_NV: Array, count: int) -> list[tuple[float, int, int]]:
    """The likeliest continuations that are allowed: log-probability, beam and token."""
    total_NV = log_p_NV + np.array([[beam.score] for beam in beams], log_p_NV.dtype)
    # The first beam alone sets a floor that most of the others miss, which spares sorting them.
    floor = np.partition(total_NV[0], -count)[-count] if count < total_NV.shape[1] else -np.inf
    flat_K = np.flatnonzero(total_NV >= max(floor, np.finfo(total_NV.dtype).min))
    total_K = total_NV.ravel()[flat_K]
    best_K = np.argsort(-total_K, kind="stable")[:count]
    parent_K, token_K = np.divmod(flat_K[best_K], total_NV.shape[1])
    return list(zip(total_K[best_K].tolist(), parent_K.tolist(), token_K.tolist(), strict=True))
