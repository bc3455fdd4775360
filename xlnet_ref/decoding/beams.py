"""Beam search, for many texts at once. It keeps and ranks its beams as transformers does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..call.checks import MAX_ELEMENTS
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError, option_name
from ..options import Options, float_option, int_option
from ..spec.arrays import Array, Ints
from ..spec.losses import log_softmax

MAX_BEAMS = 4096


def beams_option(default: int) -> int:
    count: int = int_option(default, "the width of the beam search; 1 is greedy", 1, MAX_BEAMS)
    return count


@dataclass(frozen=True, kw_only=True)
class BeamOptions(Options):
    num_beams: int = beams_option(1)
    length_penalty: float = float_option(
        1.0, "a log-probability is divided by the length to this power", "[-10, 10]"
    )
    no_repeat_ngram_size: int = int_option(0, "no n-gram of this size comes twice; 0 allows any", 0)


class Stepper(Protocol):
    """What the search needs of a decoder: a row for each beam, and at first one for each text."""

    def next_logits(self) -> Iterator[Array]:
        """[B, V], in blocks of rows."""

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
            f"{MAX_ELEMENTS:,}. Lower {option_name('num_beams')} or "
            f"{option_name('max_new_tokens')}."
        )


def banned_by_ngrams(tokens: list[int], size: int) -> list[int]:
    """The tokens that would end a run of `size` for the second time."""
    start = len(tokens) - size + 1
    last = tokens[start:]
    return [
        tokens[n + size - 1]
        for n in range(start if size else 0)
        if tokens[n : n + size - 1] == last
    ]


def beam_search(
    decoder: Stepper, goals: Sequence[Goal], options: BeamOptions
) -> list[list[Hypothesis]]:
    """The finished texts for each goal, the best first."""
    active = searches = [_Search(goal, options) for goal in goals]
    while active:
        blocks = map(log_softmax, decoder.next_logits())
        log_p_NV = next(blocks)
        chosen, row = list[tuple[int, int]](), 0
        for search in active:
            count, done = len(search.beams), 0
            while done < count:  # its beams may lie in several blocks
                log_p_NV = log_p_NV if len(log_p_NV) else next(blocks)
                own_NV, log_p_NV = log_p_NV[: count - done], log_p_NV[count - done :]
                search.extend(done, own_NV)
                done += len(own_NV)
            chosen += [(row + beam, token) for beam, token in search.select()]
            row += count
        if active := [search for search in active if search.beams]:
            decoder.advance(*np.array(chosen).T)
    return [search.finished for search in searches]


class _Search:
    def __init__(self, goal: Goal, options: BeamOptions) -> None:
        self._goal, self._width, self._power = goal, options.num_beams, options.length_penalty
        self.beams = [Hypothesis([], 0.0)]
        self.finished: list[Hypothesis] = []  # the best first
        self._candidates: list[tuple[float, int, int]] = []  # log-probability, beam and token

    def extend(self, first: int, log_p_NV: Array) -> None:
        """Note the best continuations of the beams from `first` on."""
        beams = self.beams[first : first + len(log_p_NV)]
        for beam, log_p_V in zip(beams, log_p_NV, strict=True):
            self._goal.constrain(beam.tokens, log_p_V)
        # Twice the width, so that enough go on even if every beam offers its end.
        best = _best(beams, log_p_NV, 2 * self._width)
        self._candidates += [(total, first + beam, token) for total, beam, token in best]

    def select(self) -> list[tuple[int, int]]:
        """For each new beam, the one that it continues and its token."""
        goal, width, old = self._goal, self._width, self.beams
        length, ranked = len(old[0].tokens) + 1, sorted(self._candidates, key=lambda x: -x[0])
        self.beams, self._candidates, chosen = [], [], list[tuple[int, int]]()
        for place, (total, parent, token) in enumerate(ranked[: 2 * width]):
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
    """The most likely continuations that are allowed: log-probability, beam and token."""
    total_NV = log_p_NV + np.array([[beam.score] for beam in beams], log_p_NV.dtype)
    # The first beam alone sets a floor that most of the others miss, which spares sorting them.
    floor = np.partition(total_NV[0], -count)[-count] if count < total_NV.shape[1] else -np.inf
    flat_K = np.flatnonzero(total_NV >= max(floor, np.finfo(total_NV.dtype).min))
    total_K = total_NV.ravel()[flat_K]
    best_K = np.argsort(-total_K, kind="stable")[:count]
    parent_K, token_K = np.divmod(flat_K[best_K], total_NV.shape[1])
    return list(zip(total_K[best_K].tolist(), parent_K.tolist(), token_K.tolist(), strict=True))
