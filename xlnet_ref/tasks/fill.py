"""Filling blanks jointly: each blank sees the context, and the choices made before it.

Context never sees a blank, and a blank sees only earlier ones. So a state never changes once it is
computed, and keys that carry their own positions can be kept in any order.
"""

from __future__ import annotations  # or they would import np.random, which is slow

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..call.backend import Backend, Mems
from ..errors import XLNetError
from ..options import check_whole, whole
from ..spec.arrays import Array, Ints
from ..spec.backbone import Segment
from ..spec.masks import CONTEXT, visible_in_order
from ..text import layout
from ..text.tokenizer import Tokenizer
from . import inputs
from .decoding import (
    KEPT_TOKENS,
    MASK,
    RANDOM,
    Order,
    Sampling,
    around_blanks,
    asking_for,
    asking_next,
    in_order,
    is_causal,
    log_probabilities,
    order_option,
    taken,
    with_blanks,
)
from .task import Record, Task, TaskOptions
from .windows import checked, remembered, segment_of


class Rereading:
    """Reads the whole window again for each blank. `blanks` lists the open ones, in their order."""

    def __init__(self, backend: Backend, length: int, blanks: list[int]) -> None:
        self.backend = backend
        self.rank_T = np.full(length, CONTEXT)
        self.rank_T[blanks] = range(len(blanks))

    def states(self, token_BT: Ints, parent_B: Ints, blank: int) -> Array:
        """[B, D]. Each beam continues the one that was `parent_B` in the call before."""
        step = max(1, self.backend.batch_tokens // token_BT.shape[1])
        batches = (token_BT[start : start + step] for start in range(0, len(token_BT), step))
        segments = (checked(self.backend, self._segment(some, blank), None) for some in batches)
        return np.concatenate([self.backend.encode(each, None)[0][:, 0] for each in segments])

    def _segment(self, token_BT: Ints, blank: int) -> Segment:
        if self.backend.config.objective == "mlm":  # it learned to read <mask> as content
            tokenizer = self.backend.tokenizer
            rows = [layout.row(tokenizer, ids) for ids in token_BT.tolist()]
            read_B1 = np.full((len(rows), 1), len(tokenizer.layout.before) + blank)
            return replace(segment_of(self.backend, rows), read_BN=read_B1)
        rank_1T = self.rank_T[None]
        return asking_for(token_BT, visible_in_order(rank_1T, rank_1T != CONTEXT)[0], blank)


class Caching(Rereading):
    """Reads the context once. After that, each step reads only the token chosen last."""

    def __init__(self, backend: Backend, length: int, blanks: list[int]) -> None:
        super().__init__(backend, length, blanks)
        self._unread: list[int] = np.flatnonzero(self.rank_T == CONTEXT).tolist()
        self._mems: Mems | None = None

    def states(self, token_BT: Ints, parent_B: Ints, blank: int) -> Array:
        mems, unread = taken(self.backend, self._mems, parent_B), self._unread
        segment = replace(
            asking_next(token_BT[:, unread], causal=False),
            position_BT=np.tile([*unread, blank], (len(token_BT), 1)),
            keep=slice(0, remembered(mems) + len(unread)),
        )
        h_B1D, kept = self.backend.encode(checked(self.backend, segment, mems), mems)
        self._mems, self._unread = kept if kept.length else None, [blank]
        return h_B1D[:, 0]


def reads_once(backend: Backend, length: int, blanks: int, beams: int) -> bool:
    """A masked model's context sees each token that is filled in, so its states do change."""
    can_cache = backend.keeps_positions and backend.config.objective != "mlm"
    return can_cache and blanks > 1 and beams * length <= KEPT_TOKENS


def _reader(backend: Backend, length: int, blanks: list[int], beams: int) -> Rereading:
    kind = Caching if reads_once(backend, length, len(blanks), beams) else Rereading
    return kind(backend, length, blanks)


MIN_BEAMS, MAX_BEAMS = 5, 1000

# From the beams' log-probabilities so far, and those of each allowed word after each beam, to the
# next beams: (log-probability, the beam that it continues, its word).
Choose = Callable[[Array, Iterator[tuple[slice, Array]]], list[tuple[float, int, int]]]


@dataclass(frozen=True, kw_only=True)
class Filling:
    text: str  # with its blanks filled
    score: float  # the joint probability of the tokens
    tokens: tuple[str, ...]
    token_ids: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class FillOptions(TaskOptions, Sampling):
    top_k: int | None = whole(None, "how many fillings to list (5), or tokens to sample from")
    samples: int | None = whole(None, "how many fillings to sample (default: 1)", 1, MAX_BEAMS)
    order: Order = order_option("the blanks' numbers")


class Blanks(inputs.Texts):
    example = f"A few {MASK}."


def fill(backend: Backend, texts: Iterable[str], options: FillOptions) -> Iterator[list[Filling]]:
    """For each text, ways to put one token in each `<mask>`. The window lies around a blank.

    A beam search gives the likeliest. Any of temperature, top_p, seed and samples draws them
    instead, but with a random order, a seed alone only chooses that order.
    """
    config, tokenizer, given, seed = backend.config, backend.tokenizer, options.order, options.seed
    if is_causal(config):
        raise XLNetError(
            "This model reads only from left to right, so it cannot see what follows a blank. "
            "Use generate, or a model pretrained with the plm or mlm objective."
        )
    if config.objective != "mlm":
        backend.require_query_stream()
    room = layout.room(tokenizer, inputs.window_for(config, tokenizer, options.window))
    sampling = options.part(Sampling, temperature=1)
    asks = options.temperature, options.top_p, options.samples, None if given == RANDOM else seed
    is_sampling = any(ask is not None for ask in asks)
    count = options.samples or 1
    if not is_sampling:
        count = check_whole("top_k", options.top_k or MIN_BEAMS, 1, MAX_BEAMS)
    beams = count if is_sampling else max(count, MIN_BEAMS)

    def filled(value: str) -> list[Filling]:
        parts = around_blanks(tokenizer, text := inputs.one_text(value))
        if len(parts) == 1:
            if text.strip():
                raise XLNetError(f"{text!r:.60} has no blank. Write {MASK} for each token to fill.")
            return []
        ids, places = with_blanks(tokenizer, parts)
        rng = sampling.new_rng() if is_sampling else np.random.default_rng(seed or 0)
        turns = [places[n] for n in in_order(given, rng, len(places), f"blanks in {text!r:.40}")]
        choose = partial(_sampled, sampling, rng, beams) if is_sampling else partial(_best, beams)
        token_BT, score_B = _search(backend, ids, turns, choose, beams, room)
        return [
            _filling(tokenizer, parts, token_T, places, score)
            for token_T, score in zip(token_BT[:count], score_B.tolist(), strict=False)
        ]

    return inputs.parsed(texts, filled)


def _search(
    backend: Backend, ids: list[int], turns: list[int], choose: Choose, beams: int, room: int
) -> tuple[Ints, Array]:
    """The texts with all of their blanks filled, and the log-probabilities of those choices."""
    tokenizer, places = backend.tokenizer, set(turns)
    token_BT, score_B, parent_B = np.array([ids]), np.zeros(1), np.zeros(1, np.int64)
    part, margin = slice(0, 0), room // 4
    for turn, blank in enumerate(turns):
        around = max(blank - margin, 0), min(blank + margin + 1, len(ids))
        if around[0] < part.start or around[1] > part.stop:
            start = max(0, min(blank - room // 2, len(ids) - room))
            part = slice(start, min(start + room, len(ids)))
            still_open = [place - start for place in turns[turn:] if start <= place < part.stop]
            reader = _reader(backend, part.stop - start, still_open, beams)
        # A lone space only begins a word, which the next blank would have to spell.
        barred = tokenizer.special_ids | (set() if blank + 1 in places else tokenizer.space_ids)
        word_W = np.delete(
            np.arange(len(tokenizer)),
            [] if tokenizer.conventions.pipeline_fillings else list(barred),
        )
        h_BD = reader.states(token_BT[:, part], parent_B, blank - part.start)
        allowed = ((rows, log_p[:, word_W]) for rows, log_p in log_probabilities(backend, h_BD))
        score_B, parent_B, word_B = map(np.array, zip(*choose(score_B, allowed), strict=True))
        token_BT = token_BT[parent_B]
        token_BT[:, blank] = word_W[word_B]
    return token_BT, score_B


def _best(
    beams: int, score_B: Array, allowed: Iterator[tuple[slice, Array]]
) -> list[tuple[float, int, int]]:
    found = []
    for rows, log_p_NW in allowed:
        total_NW = score_B[rows, None] + log_p_NW
        count = min(beams, total_NW.size)
        for flat in np.argpartition(-total_NW.ravel(), count - 1)[:count].tolist():
            beam, word = divmod(flat, total_NW.shape[1])
            found.append((float(total_NW[beam, word]), rows.start + beam, word))
    return sorted(found, key=lambda each: (-each[0], *each[1:]))[:beams]


def _sampled(
    sampling: Sampling,
    rng: np.random.Generator,
    samples: int,
    score_B: Array,
    allowed: Iterator[tuple[slice, Array]],
) -> list[tuple[float, int, int]]:
    found = []
    for rows, log_p_NW in allowed:
        for beam, log_p_W in enumerate(log_p_NW, rows.start):
            for _ in range(samples // len(score_B)):  # at the first blank, all share one beam
                word = sampling.draw(log_p_W, rng)
                found.append((float(score_B[beam] + log_p_W[word]), beam, word))
    return found


def _filling(
    tokenizer: Tokenizer, parts: list[str], token_T: Ints, places: list[int], score: float
) -> Filling:
    chosen: list[int] = token_T[places].tolist()
    surfaces = [tokenizer.surface(id_) for id_ in chosen]
    text, tokens = parts[0], tuple(surface.strip() for surface in surfaces)
    for id_, surface, part in zip(chosen, surfaces, parts[1:], strict=True):
        # A token brings its own space, or joins the word before it. An added token is a word.
        if not surface.startswith(" ") and id_ not in tokenizer.added_ids:
            text = text.rstrip(" ")
        elif text[-1:].strip():
            text += " "
        text += surface.strip() + part
    if tokenizer.conventions.pipeline_fillings:  # it decodes the ids, so its text is normalized
        text = tokenizer.decode(token_T.tolist())
        tokens = tuple(tokenizer.join([tokenizer.piece(id_)]).strip() for id_ in chosen)
    return Filling(text=text, score=math.exp(score), tokens=tokens, token_ids=tuple(chosen))


def _json(results: list[Filling]) -> Record:
    records = [
        {"sequence": f.text, "score": f.score, "token": f.token_ids, "token_str": f.tokens}
        for f in results
    ]
    best = records[0] if records else {"sequence": "", "score": 1.0, "token": [], "token_str": []}
    return best | {"candidates": records}


TASK = Task(
    name="fill",
    summary="Fill each <mask> with a token, jointly.",
    example='"<mask> <mask> is a city."',
    heads=("language",),
    input=Blanks,
    options=FillOptions,
    run=fill,
    result=list[Filling],
    json=_json,
    cells=lambda results, _: [cell for each in results for cell in (each.text, each.score)],
)
