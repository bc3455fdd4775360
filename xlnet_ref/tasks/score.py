"""The log-likelihood of a text: every token is a target, so one pass can give all the factors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ..call import checks
from ..call.backend import (
    Backend,
    Mems,
    memory_bound,
    memory_length,
    plain_segment,
    size_checked,
    with_memory_kept,
)
from ..checkpoint.config import ModelConfig
from ..decoding.decoder import is_causal, logits_in_blocks, require_factorization
from ..errors import XLNetError, warn
from ..options import int_option, option
from ..spec.arrays import Ints
from ..spec.losses import log_softmax
from ..spec.masks import CONTEXT
from ..spec.objectives import plm
from ..text import layout
from ..text.tokenizer.settings import WINDOW
from ..text.tokenizer.tokenizer import Span
from . import inputs
from .inputs import Tokens, ids_of
from .orders import RANDOM, Order, in_order, order_option
from .task import Task, TaskOptions
from .windows import in_batches

_PADDING = -2  # in place of a rank
_STEP = 256  # targets in one call, whose memory grows with targets times tokens


@dataclass(frozen=True, kw_only=True)
class Likelihood:
    log_likelihood: float  # in nats
    perplexity: float  # 1 for an empty text
    tokens: tuple[str, ...]  # those that were scored; empty without a tokenizer
    token_ids: tuple[int, ...]
    log_probabilities: tuple[float, ...]  # of each token, in the text's order
    order: tuple[int, ...]  # positions, the first to be predicted first
    windows: int  # with more than one, a token saw only a bounded memory of those before it


@dataclass(frozen=True)
class _Text:
    ids: list[int]
    order: list[int]  # the positions to score; the others are context


def perplexity(log_likelihood: float, tokens: int) -> float:
    return math.exp(min(-log_likelihood / max(tokens, 1), 700))  # past that, exp overflows


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(TaskOptions):
    order: Order = order_option("positions")
    seed: int = int_option(0, "of a random order", 0)
    spans: Iterable[Sequence[Span]] | None = option(
        None, "for each text, the (start, end) of the characters or ids to score", has_flag=False
    )


def span(text: str) -> Span:
    start, end = map(int, text.split(":"))
    return start, end


@dataclass(frozen=True, kw_only=True)
class SpanInput(inputs.TextInput):
    span: list[Span] | None = option(
        None,
        "score only these characters, given the rest; give it for each span",
        type=span,
        action="append",
        metavar="START:END",
    )

    def keywords(self, count: int) -> dict[str, Any]:
        return {"spans": [self.span] * count} if self.span else {}


def score(backend: Backend, texts: Iterable[Tokens], options: ScoreOptions) -> Iterator[Likelihood]:
    """The log-likelihood of each text, or list of token ids.

    A text longer than the window is scored left to right, with a memory of the tokens before.
    """
    require_factorization(backend, "score")
    window, given, spans = options.window or WINDOW, options.order, options.spans
    bound = memory_bound(backend.config, window)
    shuffled = given == RANDOM or (isinstance(given, list) and given != sorted(given))
    if is_causal(backend.config) and (shuffled or spans is not None):
        raise XLNetError("This model reads only from left to right. Leave out order and spans.")

    warned = False

    def prepared(item: tuple[Tokens, Any]) -> _Text:
        nonlocal warned
        text, chosen = item
        ids = ids_of(backend, text)
        if len(ids) > window and (shuffled or spans is not None):
            raise XLNetError(
                f"{text!r:.40} has {len(ids):,} tokens, and past a window of {window:,} only "
                "left to right is possible. Leave out order and spans, or use a larger window."
            )
        if len(ids) > window and not warned:
            warned = True
            warn(
                f"A text of more than {window:,} tokens is scored left to right in windows, "
                f"each with a memory of the {bound:,} tokens before it."
            )
        targets = range(len(ids)) if spans is None else _covered(backend, text, chosen)
        rng = np.random.default_rng(options.seed)  # afresh, so that neighbours do not matter
        turns = in_order(given, rng, len(targets), f"tokens to score in {text!r:.40}")
        return _Text(ids, [targets[turn] for turn in turns])

    def run(batch: list[_Text]) -> Iterator[Likelihood]:
        parts = layout.pieces(len(batch[0].ids), window)  # the first text is the longest
        found: list[list[float]] = [[] for _ in batch]
        ranks = [np.full(len(text.ids), CONTEXT) for text in batch]
        for rank_T, text in zip(ranks, batch, strict=True):
            rank_T[text.order] = range(len(text.order))
        mems = None
        for part in parts if any(text.order for text in batch) else ():
            ids, rank = [text.ids[part] for text in batch], [r[part].tolist() for r in ranks]
            values, mems = _one_window(backend, ids, rank, mems, 0 if part is parts[-1] else bound)
            for so_far, more in zip(found, values, strict=True):
                so_far += more
        for text, log_p in zip(batch, found, strict=True):
            scored = tuple(text.ids[position] for position in sorted(text.order))
            yield Likelihood(
                log_likelihood=math.fsum(log_p),
                perplexity=perplexity(math.fsum(log_p), len(log_p)),
                tokens=tuple(map(backend.maybe_tokenizer.piece, scored))
                if backend.maybe_tokenizer
                else (),
                token_ids=scored,
                log_probabilities=tuple(log_p),
                order=tuple(text.order),
                windows=len(parts),
            )

    items = inputs.parsed(_with_spans(texts, spans), prepared)
    yield from in_batches(items, lambda text: len(text.ids), window, run, backend)


def _with_spans(texts: Iterable[Tokens], spans: Any) -> Iterable[tuple[Tokens, Any]]:
    if spans is None:
        return ((text, None) for text in inputs.each(texts))
    every_text, every_span = list(inputs.each(texts)), list(inputs.each(spans, "spans"))
    if len(every_text) != len(every_span):
        raise XLNetError(
            f"There are {len(every_text)} texts, but spans has {len(every_span)} items. "
            "Give a list of (start, end) for each text."
        )
    return zip(every_text, every_span, strict=True)


def _covered(backend: Backend, text: Tokens, spans: Any) -> list[int]:
    """The tokens that overlap a span. A lone space goes with the word that it begins."""
    text = text if inputs.is_list(text) else inputs.one_text(text)
    pairs = checks.indices("A text's spans", spans, len(text) + 1, ("spans", 2), (2,)).reshape(
        -1, 2
    )
    if (pairs[:, 0] >= pairs[:, 1]).any():
        raise XLNetError(f"The spans {spans!r:.60} include an empty one. Give (start, end) pairs.")
    each_id = [(n, n + 1) for n in range(len(text))]
    places = backend.tokenizer.spans(text)[1] if isinstance(text, str) else each_id
    return [
        position
        for position, (start, end) in enumerate(places)
        if ((pairs[:, 0] < max(end, start + 1)) & (pairs[:, 1] > start)).any()
    ]


def _one_window(
    backend: Backend, ids: list[list[int]], ranks: list[list[int]], mems: Mems | None, bound: int
) -> tuple[list[list[float]], Mems | None]:
    """A token sees only those before it in the order, so a long text can be read in that order."""
    length, turn_T = len(ids[0]), np.argsort(ranks[0])
    is_shuffled = ranks[0] != sorted(ranks[0])
    must_be_whole = (
        CONTEXT in ranks[0]
        or backend.config.same_length
        or (is_shuffled and not backend.keeps_positions)
    )
    if len(ids) > 1 or length <= 4 * _STEP or must_be_whole:
        return _one_pass(backend, ids, ranks, mems, bound)
    log_p_T, everything = np.zeros(length), memory_length(mems) + length
    for part in layout.pieces(length, _STEP):
        at_N, kept = turn_T[part], bound if part.stop == length else everything
        own = [np.take(ids[0], at_N).tolist()], [list(range(len(at_N)))]
        found, mems = _one_pass(backend, *own, mems, kept, at_N[None] if is_shuffled else None)
        log_p_T[at_N] = found[0]
    return [log_p_T.tolist()], mems


def _one_pass(
    backend: Backend,
    ids: list[list[int]],
    ranks: list[list[int]],
    mems: Mems | None,
    bound: int,
    position_BT: Ints | None = None,
) -> tuple[list[list[float]], Mems]:
    """Each target's log-probability, and a memory of at most `bound` tokens."""
    token_BT, rank_BT = layout.pad_left(ids, 0), layout.pad_left(ranks, _PADDING)
    segment, label_BP = plm(plain_segment(token_BT, rank_BT != _PADDING), rank_BT, rank_BT >= 0)
    segment = replace(segment, position_BT=position_BT)
    if bound:
        segment = with_memory_kept(segment, mems, token_BT.shape[1], bound)
    h_BPD, mems = backend.encode(size_checked(backend, segment, mems), mems)
    label_N = label_BP[segment.used_BP]
    rows = chain.from_iterable(map(log_softmax, logits_in_blocks(backend, h_BPD[segment.used_BP])))
    log_p_N = np.array([log_p_V[label] for log_p_V, label in zip(rows, label_N, strict=True)])
    ends = np.cumsum(segment.used_BP.sum(axis=1))
    return [values.tolist() for values in np.split(log_p_N, ends[:-1])], mems


def _cells(result: Likelihood, _: ModelConfig) -> list[Any]:
    return [f"{result.log_likelihood:.4f}", len(result.tokens), f"{result.perplexity:.2f}"]


TASK = Task(
    name="score",
    summary="Give each text's log-likelihood, token count and perplexity.",
    example='"New York is a city."',
    heads=("language",),
    input=SpanInput,
    options=ScoreOptions,
    run=score,
    result=Likelihood,
    cells=_cells,
)
