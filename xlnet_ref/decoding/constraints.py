"""Which tokens may come next, in sampling and in a beam search."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..call.backend import Backend
from ..spec.arrays import Array, Mask


@dataclass(frozen=True)
class Constraints:
    # [V], after this many new tokens. It is the same for all texts, so a device can apply it.
    allowed: Callable[[int], Mask]
    # Given a text's number and its new tokens, this changes the next token's scores in place.
    adjust: Callable[[int, list[int], Array], None] | None = None

    def apply(self, text: int, new: list[int], score_V: Array) -> None:
        if self.adjust:
            self.adjust(text, new, score_V)
        score_V[~self.allowed(len(new))] = -np.inf


def all_but(backend: Backend, banned: Iterable[int]) -> Mask:
    """A model may have more rows than its tokenizer has tokens, and those are never chosen."""
    allowed_V = np.arange(backend.config.vocab_size) < backend.token_count
    allowed_V[list(banned)] = False
    return allowed_V


def banned_by_ngrams(tokens: list[int], size: int) -> list[int]:
    """The tokens that would end a run of `size` for the second time."""
    start = len(tokens) - size + 1
    last = tokens[start:]
    return [
        tokens[n + size - 1]
        for n in range(start if size else 0)
        if tokens[n : n + size - 1] == last
    ]


def banned_by_phrases(tokens: list[int], phrases: Sequence[list[int]]) -> list[int]:
    """The tokens that would complete one of these phrases, each of two tokens or more."""
    return [last for *start, last in phrases if tokens[-len(start) :] == start]


def penalize_repeats(score_V: Array, seen: list[int], penalty: float) -> None:
    """The repetition penalty of CTRL and transformers: it shrinks a seen token's score."""
    seen_N = score_V[seen]
    score_V[seen] = np.where(seen_N > 0, seen_N / penalty, seen_N * penalty)
