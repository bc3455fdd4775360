"""The log-likelihood of a text: every token is a target, so one pass gives all the factors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..call import checks
from ..call.backend import Backend, Mems, plain_segment
from ..errors import XLNetError, warn
from ..spec.arrays import Ints
from ..spec.objectives import plm
from ..text import layout
from . import inputs
from .batching import in_batches
from .language import is_causal, log_probabilities, require_factorization
from .recurrence import checked, keeping, memory_bound

LEFT_TO_RIGHT, RANDOM = "left-to-right", "random"
Order = str | Sequence[int] | Ints


@dataclass(frozen=True, kw_only=True)
class Likelihood:
    log_likelihood: float  # in nats
    perplexity: float  # 1 for an empty text
    tokens: tuple[str, ...]
    token_ids: tuple[int, ...]
    log_probabilities: tuple[float, ...]  # of each token, in the text's order
    order: tuple[int, ...]  # positions, the first to be predicted first
    windows: int  # with more than one, a token saw only a bounded memory of those before it


@dataclass(frozen=True)
class _Text:
    ids: list[int]
    order: list[int]


def perplexity(log_likelihood: float, tokens: int) -> float:
    return math.exp(min(-log_likelihood / max(tokens, 1), 700))  # past that, exp overflows


def score(
    backend: Backend,
    texts: Iterable[str],
    *,
    order: Order = LEFT_TO_RIGHT,
    seed: int = 0,
    window: int,
) -> Iterator[Likelihood]:
    tokenizer, bound = backend.tokenizer, memory_bound(backend.config, window)
    require_factorization(backend, "score")
    inputs.check_lengths(window)
    inputs.whole("seed", seed, 0)
    given = _checked_order(order)
    shuffled = given == RANDOM or (isinstance(given, list) and given != sorted(given))
    if shuffled and is_causal(backend.config):
        raise XLNetError("This model reads only from left to right. Leave out the order.")

    def prepared() -> Iterator[_Text]:
        warned = False
        for text in map(inputs.text, inputs.each(texts)):
            ids = tokenizer.ids(text)
            if len(ids) > window and shuffled:
                raise XLNetError(
                    f"{text!r:.40} has {len(ids):,} tokens, and past a window of {window:,} only "
                    "left to right is possible. Leave out the order, or use a larger window."
                )
            if len(ids) > window and not warned:
                warned = True
                warn(
                    f"A text of more than {window:,} tokens is scored left to right in windows, "
                    f"each with a memory of the {bound:,} tokens before it."
                )
            yield _Text(ids, _positions(given, seed, text, len(ids)))

    def run(batch: list[_Text]) -> Iterator[Likelihood]:
        parts = layout.pieces(len(batch[0].ids), window)
        found: list[list[float]] = [[] for _ in batch]
        ranks = [np.argsort(text.order).tolist() for text in batch]
        mems = None
        for part in parts if batch[0].ids else ():  # the first text is the longest
            ids, rank = [text.ids[part] for text in batch], [each[part] for each in ranks]
            values, mems = _one_pass(backend, ids, rank, mems, 0 if part is parts[-1] else bound)
            for so_far, more in zip(found, values, strict=True):
                so_far += more
        for text, log_p in zip(batch, found, strict=True):
            yield Likelihood(
                log_likelihood=math.fsum(log_p),
                perplexity=perplexity(math.fsum(log_p), len(log_p)),
                tokens=tuple(map(tokenizer.piece, text.ids)),
                token_ids=tuple(text.ids),
                log_probabilities=tuple(log_p),
                order=tuple(text.order),
                windows=len(parts),
            )

    yield from in_batches(prepared(), lambda text: len(text.ids), window, run)


def _checked_order(order: Order) -> str | list[int]:
    if isinstance(order, str):
        if order not in (LEFT_TO_RIGHT, RANDOM):
            raise XLNetError(
                f'order is {order!r:.40}. Use "{LEFT_TO_RIGHT}", "{RANDOM}" or a list of positions.'
            )
        return order
    positions: list[int] = checks.orders("order", order, ("length",)).tolist()
    return positions


def _positions(order: str | list[int], seed: int, text: str, length: int) -> list[int]:
    if order == RANDOM:  # seeded afresh, so that a text's order does not depend on its neighbours
        return list(map(int, np.random.default_rng(seed).permutation(length)))
    if isinstance(order, str):
        return list(range(length))
    if len(order) != length:
        raise XLNetError(
            f"order has {len(order)} positions, but {text!r:.40} has {length} tokens. "
            "List each token's position once, without <sep> and <cls>."
        )
    return order


def _one_pass(
    backend: Backend, ids: list[list[int]], ranks: list[list[int]], mems: Mems | None, bound: int
) -> tuple[list[list[float]], Mems]:
    """Each token's log-probability, and a memory of at most `bound` tokens."""
    token_BT = layout.pad_left(ids, backend.tokenizer.pad_id)
    rank_BT = layout.pad_left(ranks, -1)
    segment, label_BP = plm(plain_segment(token_BT, rank_BT >= 0), rank_BT, rank_BT >= 0)
    if bound:
        segment = keeping(segment, mems, token_BT.shape[1], bound)
    h_BPD, mems = backend.encode(checked(backend, segment, mems), mems)
    label_N = label_BP[segment.used_BP]
    log_p_N = np.concatenate(
        [
            log_p_NV[np.arange(len(log_p_NV)), label_N[rows]]
            for rows, log_p_NV in log_probabilities(backend, h_BPD[segment.used_BP])
        ]
    )
    ends = np.cumsum([len(row) for row in ids])
    return [values.tolist() for values in np.split(log_p_N, ends[:-1])], mems
