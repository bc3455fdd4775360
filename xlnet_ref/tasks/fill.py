"""Filling blanks jointly: each blank sees the context, and the choices made before it.

Context never sees a blank, and a blank sees only earlier ones. So a state never changes once it is
computed, and keys that carry their own positions can be kept in any order.
"""

from __future__ import annotations  # or they would import np.random, which is slow

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ..call.backend import Backend, plain_segment, size_checked
from ..decoding.beams import BeamOptions, Goal, Hypothesis, beam_search
from ..decoding.blanks import MASK, around_blanks, with_blanks
from ..decoding.constraints import Constraints, all_but
from ..decoding.decoder import KEPT_TOKENS, Decoder, Stepper, is_causal
from ..decoding.sampling import Sampling
from ..errors import XLNetError, option_name
from ..options import check_int, int_option
from ..spec.arrays import Array, Ints, Mask
from ..spec.losses import log_softmax
from ..spec.masks import CONTEXT, visible_in_order
from ..text import layout
from ..text.tokenizer.tokenizer import Tokenizer
from . import inputs
from .orders import RANDOM, Order, in_order, order_option
from .task import Record, Task, TaskOptions
from .windows import segment_of

MIN_BEAMS, MAX_BEAMS = 5, 1000


@dataclass(frozen=True, kw_only=True)
class Filling:
    text: str  # with its blanks filled; empty without a tokenizer
    score: float  # the joint probability of the tokens
    tokens: tuple[str, ...]
    token_ids: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class FillOptions(TaskOptions, Sampling):
    top_k: int | None = int_option(None, "how many fillings to list (5), or tokens to sample from")
    samples: int | None = int_option(None, "how many fillings to sample (default: 1)", 1, MAX_BEAMS)
    order: Order = order_option("the blanks' numbers")
    candidates: Iterable[str | int] | None = inputs.words_option(
        "fill blanks only with this word of one token; give it for each"
    )


class BlankInput(inputs.TextInput):
    example = f"A few {MASK}."


def fill(
    backend: Backend, texts: Iterable[str | Sequence[int | None]], options: FillOptions
) -> Iterator[list[Filling]]:
    """For each text, ways to put one token in each `<mask>`. The window lies around a blank.

    A text may be given as its token ids, with None for each blank. A beam search gives the most
    likely fillings. Any of temperature, top_p, seed and samples draws them instead, but with a
    random order, a seed alone only chooses that order.
    """
    config, rows, given, seed = backend.config, backend.row_format, options.order, options.seed
    if config.objective != "mlm":
        backend.require_query_stream()
    room = layout.room(rows, inputs.window_for(config, rows, options.window))
    allowed = _allowed(backend, options.candidates)
    sampling = options.part(Sampling, temperature=1)
    asks = options.temperature, options.top_p, options.samples, None if given == RANDOM else seed
    is_sampling = any(ask is not None for ask in asks)
    count = options.samples or 1
    if not is_sampling:
        count = check_int("top_k", options.top_k or MIN_BEAMS, 1, MAX_BEAMS)
    beams = count if is_sampling else max(count, MIN_BEAMS)

    def filled(value: Any) -> list[Filling]:
        parts, ids, places = _blanked(backend, value)
        if not places:
            return []
        rng = sampling.new_rng() if is_sampling else np.random.default_rng(seed or 0)
        turns = [places[n] for n in in_order(given, rng, len(places), f"blanks in {value!r:.40}")]
        if is_causal(config) and turns != [*range(len(ids) - len(turns), len(ids))]:
            raise XLNetError(
                "This model reads only from left to right, so it cannot see what follows a blank. "
                "Put the blanks last, or use a model pretrained with the plm or mlm objective."
            )
        filler = Filler(backend, ids, turns, beams, room)
        constraints = Constraints(lambda turn: allowed(turns[turn] + 1 in turns))
        if is_sampling:
            found = _sampled(filler, constraints, sampling, rng, count)
        else:
            goal = Goal(np.array([len(turns)]), lambda x_BL: x_BL[:, 0] < 0, constraints)
            (found,) = beam_search(filler, goal, BeamOptions(num_beams=beams, length_penalty=0))
        tokenizer = backend.maybe_tokenizer
        return [_filling(tokenizer, parts, ids, turns, each) for each in found[:count]]

    return inputs.parsed(texts, filled)


def _blanked(backend: Backend, value: Any) -> tuple[list[str], list[int], list[int]]:
    """The text's parts around its blanks, if it is no list of ids; its ids; the blanks' places."""
    if inputs.is_ids(value):
        needs_mask = backend.config.objective == "mlm"
        mask = backend.tokenizer.mask_id if needs_mask else 0
        ids = inputs.ids_of(backend, [mask if id_ is None else id_ for id_ in value])
        parts, places = [], [at for at, id_ in enumerate(value) if id_ is None]
        blank, is_empty = "None", not ids
    else:
        parts = around_blanks(backend.tokenizer, text := inputs.one_text(value))
        ids, places = with_blanks(backend.tokenizer, parts)
        blank, is_empty = MASK, not text.strip()
    if not (places or is_empty):
        raise XLNetError(f"{value!r:.60} has no blank. Write {blank} for each token to fill.")
    return parts, ids, places


def _allowed(backend: Backend, candidates: Iterable[Any] | None) -> Callable[[bool], Mask]:
    """The tokens for a blank, given whether another blank follows it at once."""
    tokenizer, name = backend.maybe_tokenizer, option_name("candidates")
    if candidates is None:
        if tokenizer is None or tokenizer.conventions.pipeline_fillings:
            return lambda _: all_but(backend, ())
        # A lone space only begins a word, which the next blank would have to spell.
        special, spaces = tokenizer.special_ids, tokenizer.space_ids
        return lambda goes_on: all_but(backend, special if goes_on else special | spaces)
    allowed_V = np.zeros(backend.config.vocab_size, bool)
    for word in candidates:
        if len(ids := inputs.word_ids(backend, word, name)) > 1:
            raise XLNetError(
                f"{word!r:.40} in {name} has {len(ids)} tokens, but a blank takes one. Take it "
                "out, or compare whole texts with score."
            )
        allowed_V[ids] = True
    if not allowed_V.any():
        raise XLNetError(f"{name} is empty. Give some words or ids, or leave it out.")
    return lambda _: allowed_V


def reads_once(backend: Backend, length: int, blanks: int, beams: int) -> bool:
    """A masked model's context sees each token that is filled in, so its states do change."""
    config = backend.config
    can_cache = backend.keeps_positions and config.objective != "mlm" and not config.same_length
    return can_cache and blanks > 1 and beams * length <= KEPT_TOKENS


class Filler(Stepper):
    """Predicts the blanks at the positions `turns`, in a window that moves along with them."""

    def __init__(
        self, backend: Backend, ids: list[int], turns: list[int], beams: int, room: int
    ) -> None:
        self.turns, self.backend, self._beams, self._room = turns, backend, beams, room
        self._token_BT, self._turn, self._window = np.array([ids]), 0, slice(0, 0)
        self._decoder: Decoder | None = None  # or else each step reads the whole window again

    def next_states(self) -> Array:
        blank, length, margin = self.turns[self._turn], self._token_BT.shape[1], self._room // 4
        window = self._window
        if max(blank - margin, 0) < window.start or min(blank + margin + 1, length) > window.stop:
            self._move_window(max(0, min(blank - self._room // 2, length - self._room)))
        if self._decoder:
            return self._decoder.next_states()
        token_BT, blank = self._token_BT[:, self._window], blank - self._window.start
        step = max(1, self.backend.batch_tokens // token_BT.shape[1])
        batches = np.split(token_BT, range(step, len(token_BT), step))
        return np.concatenate([self._reread(some_BT, blank) for some_BT in batches])

    def advance(self, parent_B: Ints, token_B: Ints) -> None:
        self._token_BT = self._token_BT[parent_B]
        self._token_BT[:, self.turns[self._turn]] = token_B
        self._turn += 1
        if self._decoder:
            self._decoder.advance(parent_B, token_B)

    def _move_window(self, start: int) -> None:
        self._window = window = slice(start, min(start + self._room, self._token_BT.shape[1]))
        blanks = [at - start for at in self.turns[self._turn :] if start <= at < window.stop]
        self._rank_T, self._decoder = np.full(window.stop - start, CONTEXT), None
        self._rank_T[blanks] = range(len(blanks))
        if reads_once(self.backend, len(self._rank_T), len(blanks), self._beams):
            context_N = np.flatnonzero(self._rank_T == CONTEXT)
            context_BN = self._token_BT[:, start + context_N]
            position_BT = np.tile([*context_N, *blanks], (len(context_BN), 1))
            causal = is_causal(self.backend.config)
            self._decoder = Decoder(
                self.backend, context_BN, causal, self._beams, position_BT=position_BT
            )

    def _reread(self, token_BT: Ints, blank: int) -> Array:
        backend, rank_1T = self.backend, self._rank_T[None]
        if backend.config.objective == "mlm":  # it learned to read <mask> as content
            rows = [layout.row(backend.tokenizer, ids) for ids in token_BT.tolist()]
            read_B1 = np.full((len(rows), 1), len(backend.tokenizer.layout.before) + blank)
            segment = replace(segment_of(backend, rows), read_BN=read_B1)
        else:
            (batch, length), causal = token_BT.shape, is_causal(backend.config)
            order_TT = visible_in_order(rank_1T, rank_1T != CONTEXT)[0]
            order_TT &= np.tri(length, dtype=bool) | (not causal)
            segment = replace(
                plain_segment(token_BT),
                order_BTT=np.broadcast_to(order_TT, (batch, length, length)),
                target_BP=np.full((batch, 1), blank),
                used_BP=np.ones((batch, 1), bool),
                read_BN=np.full((batch, 1), length),
            )
        return backend.encode(size_checked(backend, segment, None), None)[0][:, 0]


def _sampled(
    filler: Filler,
    constraints: Constraints,
    sampling: Sampling,
    rng: np.random.Generator,
    count: int,
) -> list[Hypothesis]:
    samples = [Hypothesis([], 0.0)]
    for turn in range(1, len(filler.turns) + 1):
        old, samples, chosen = samples, [], list[tuple[int, int]]()
        rows = chain.from_iterable(map(log_softmax, filler.next_logits()))
        for parent, (each, log_p_V) in enumerate(zip(old, rows, strict=True)):
            constraints.apply(0, each.tokens, log_p_V)
            for _ in range(count // len(old)):  # at the first blank, all share one row
                chosen.append((parent, token := sampling.draw(log_p_V, rng)))
                samples.append(
                    Hypothesis([*each.tokens, token], each.score + float(log_p_V[token]))
                )
        if turn < len(filler.turns):
            filler.advance(*np.array(chosen).T)
    return samples


def _filling(
    tokenizer: Tokenizer | None,
    parts: list[str],
    ids: list[int],
    turns: list[int],
    found: Hypothesis,
) -> Filling:
    token_T = np.array(ids)
    token_T[turns] = found.tokens
    chosen: list[int] = token_T[sorted(turns)].tolist()
    text, tokens = "", tuple[str, ...]()
    if tokenizer and tokenizer.conventions.pipeline_fillings:  # its text is normalized
        text = tokenizer.decode(token_T.tolist())
        tokens = tuple(tokenizer.join([tokenizer.piece(id_)]).strip() for id_ in chosen)
    elif tokenizer:
        text = (
            _put_between(tokenizer, parts, chosen) if parts else tokenizer.decode(token_T.tolist())
        )
        tokens = tuple(tokenizer.surface(id_).strip() for id_ in chosen)
    return Filling(text=text, score=math.exp(found.score), tokens=tokens, token_ids=tuple(chosen))


def _put_between(tokenizer: Tokenizer, parts: list[str], chosen: list[int]) -> str:
    text = parts[0]
    for id_, part in zip(chosen, parts[1:], strict=True):
        # A token brings its own space, or joins the word before it. An added token is a word.
        surface = tokenizer.surface(id_)
        if not surface.startswith(" ") and id_ not in tokenizer.added_ids:
            text = text.rstrip(" ")
        elif text[-1:].strip():
            text += " "
        text += surface.strip() + part
    return text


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
    input=BlankInput,
    options=FillOptions,
    run=fill,
    result=list[Filling],
    json=_json,
    cells=lambda results, _: [cell for each in results for cell in (each.text, each.score)],
)
