"""Which tokens of a row are predicted, and in what order."""

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Ints, Mask
from ..spec.masks import CONTEXT
from .options import Sampler

SPAN_WORDS = np.arange(1, 6)
SPAN_ODDS = (1 / SPAN_WORDS) / (1 / SPAN_WORDS).sum()


def _goal(eligible_T: Mask, share: float) -> int:
    return min(max(round(share * len(eligible_T)), 1), int(eligible_T.sum()))


def single_targets(eligible_T: Mask, share: float, rng: np.random.Generator) -> Mask:
    chosen_T = np.zeros_like(eligible_T)
    chosen_T[rng.permutation(np.flatnonzero(eligible_T))[: _goal(eligible_T, share)]] = True
    return chosen_T


def span_targets(
    eligible_T: Mask, starts_word_T: Mask, share: float, rng: np.random.Generator
) -> Mask:
    """Spans of n whole words, with odds of 1/n, each somewhere in a context of n / share words.

    Spans that would exceed the share are left out, and single words make up any shortfall.
    """
    begins_T = starts_word_T | ~eligible_T
    begins_T[1:] |= ~eligible_T[:-1]
    begins_T[0] = True
    edges = [*np.flatnonzero(begins_T).tolist(), len(begins_T)]
    words = len(edges) - 1
    spans, context_start = [], 0
    for length, place in zip(
        rng.choice(SPAN_WORDS, words, p=SPAN_ODDS).tolist(), rng.random(words), strict=True
    ):
        context = round(length / share)
        first = context_start + int(place * (context - length + 1))
        if first >= words:
            break
        spans.append((first, min(first + length, words)))
        context_start += context
    rng.shuffle(spans)
    spans += [(word, word + 1) for word in rng.permutation(words).tolist()]

    chosen_T, missing = np.zeros_like(eligible_T), _goal(eligible_T, share)
    for first, stop in spans:
        span = slice(edges[first], edges[stop])
        gained = np.count_nonzero(eligible_T[span] & ~chosen_T[span])
        if gained <= missing:
            chosen_T[span] = eligible_T[span]
            missing -= int(gained)
        if not missing:
            break
    return chosen_T if chosen_T.any() else single_targets(eligible_T, share, rng)


def block_shuffle(length: int, perm_size: int, rng: np.random.Generator) -> Ints:
    """Each position's rank: blocks of `perm_size` follow each other, and share one shuffle."""
    block_T, within_T = np.divmod(np.arange(length), perm_size)
    rank_T: Ints = block_T * perm_size + rng.permutation(perm_size)[within_T]
    return rank_T


def ranks_and_targets(shuffle_T: Ints, chosen_T: Mask, is_marker_T: Mask) -> tuple[Ints, Mask]:
    """Markers, `<sep>` and `<cls>`, are ranked like targets but never predicted."""
    return np.where(chosen_T | is_marker_T, shuffle_T, CONTEXT), chosen_T & ~is_marker_T


def one_after_another(first_T: Ints, second_T: Ints) -> Ints:
    """Ranks under which the second part sees all of the first, and the first none of the second."""
    return np.concatenate([first_T, second_T - CONTEXT + first_T.max() + 1])


def sampled(
    sampler: Sampler, token_T: Ints, eligible_T: Mask, rng: np.random.Generator
) -> tuple[Ints, Mask]:
    """The ranks and targets that a user's sampler gives. It never sees markers or padding."""
    position_N = np.flatnonzero(eligible_T)
    answer = sampler(token_T[position_N], rng)
    order_P = np.asarray(answer) if np.size(answer) else np.zeros(0, int)
    is_list = order_P.ndim == 1 and order_P.dtype.kind in "iu"
    if not is_list or np.intersect1d(order_P, range(len(position_N))).size < order_P.size:
        raise XLNetError(
            f"The sampler returned {answer!r:.60} for {len(position_N)} ids. Return the targets' "
            f"positions, from 0 to {len(position_N) - 1}, each once, in the order of prediction."
        )
    rank_T = np.full(len(token_T), CONTEXT)
    rank_T[position_N[order_P]] = np.arange(len(order_P))
    return rank_T, rank_T != CONTEXT
