"""Filling blanks jointly, by beam search or by sampling."""

from __future__ import annotations  # or they would import np.random, which is slow

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ..call.backend import Backend
from ..decoding.beams import BeamOptions, Goal, Hypothesis, beam_search
from ..decoding.blanks import MASK, around_blanks, with_blanks
from ..decoding.constraints import Constraints, all_but
from ..decoding.decoder import held_keys, is_causal
from ..decoding.sampling import Sampling
from ..errors import XLNetError, option_name
from ..options import check_int, int_option
from ..spec.arrays import Mask
from ..spec.losses import log_softmax
from ..text import layout
from ..text.tokenizer.tokenizer import Tokenizer
from . import inputs
from .filler import Filler
from .orders import RANDOM, Order, in_order, order_option
from .task import Record, Task, TaskOptions
from .windows import in_batches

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


@dataclass(frozen=True)
class _Cloze:
    parts: list[str]  # around the blanks; none if it was given as ids
    ids: list[int]
    turns: list[int]  # the blanks' positions, in the order of filling
    rng: np.random.Generator

    @property
    def runs_on(self) -> tuple[bool, ...]:
        """For each turn, whether another blank stands right after it."""
        return tuple(at + 1 in self.turns for at in self.turns)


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

    def parsed(value: Any) -> _Cloze:
        parts, ids, places = _blanked(backend, value)
        rng = sampling.new_rng() if is_sampling else np.random.default_rng(seed or 0)
        what = f"blanks in {value!r:.40}"
        turns = [places[n] for n in in_order(given, rng, len(places), what)] if places else []
        if is_causal(config) and turns != [*range(len(ids) - len(turns), len(ids))]:
            raise XLNetError(
                "This model reads only from left to right, so it cannot see what follows a blank. "
                "Put the blanks last, or use a model pretrained with the plm or mlm objective."
            )
        return _Cloze(parts, ids, turns, rng)

    def filled(group: list[_Cloze]) -> list[list[Hypothesis]]:
        if not (runs_on := group[0].runs_on):
            return [[] for _ in group]
        filler = Filler(backend, [x.ids for x in group], [x.turns for x in group], beams, room)
        constraints = Constraints(lambda turn: allowed(runs_on[turn]))
        if is_sampling:
            return [_sampled(filler, group[0], constraints, sampling, count)]
        limit_N = np.full(len(group), len(runs_on))
        goal = Goal(limit_N, lambda token_BL: np.zeros(len(token_BL), bool), constraints)
        return beam_search(filler, goal, BeamOptions(num_beams=beams, length_penalty=0))

    def run(batch: list[_Cloze]) -> list[list[Filling]]:
        """Texts share a search if they allow the same tokens at each turn. Each samples alone."""
        groups, found = defaultdict(list), dict[int, list[Hypothesis]]()
        for number, text in enumerate(batch):
            groups[number if is_sampling else text.runs_on].append(number)
        for numbers in groups.values():
            found.update(zip(numbers, filled([batch[n] for n in numbers]), strict=True))
        return [
            [_filling(backend.maybe_tokenizer, text, each) for each in found[number][:count]]
            for number, text in enumerate(batch)
        ]

    def keys(text: _Cloze) -> int:
        return held_keys(backend, beams, len(text.ids), len(text.turns))

    return in_batches(inputs.parsed(texts, parsed), keys, room, run, backend)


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
            any_V = all_but(backend, ())
            return lambda _: any_V
        # A lone space only begins a word, which the next blank would have to spell.
        inner_V = all_but(backend, tokenizer.special_ids)
        last_V = all_but(backend, tokenizer.special_ids | tokenizer.space_ids)
        return lambda goes_on: inner_V if goes_on else last_V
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


def _sampled(
    filler: Filler, text: _Cloze, constraints: Constraints, sampling: Sampling, count: int
) -> list[Hypothesis]:
    samples = [Hypothesis([], 0.0)]
    for turn in range(1, len(text.turns) + 1):
        old, samples, chosen = samples, [], list[tuple[int, int]]()
        rows = chain.from_iterable(map(log_softmax, filler.next_logits()))
        for parent, (each, log_p_V) in enumerate(zip(old, rows, strict=True)):
            constraints.apply(0, each.tokens, log_p_V)
            for _ in range(count // len(old)):  # at the first blank, all share one row
                chosen.append((parent, token := sampling.draw(log_p_V, text.rng)))
                samples.append(
                    Hypothesis([*each.tokens, token], each.score + float(log_p_V[token]))
                )
        if turn < len(text.turns):
            filler.advance(*np.array(chosen).T)
    return samples


def _filling(tokenizer: Tokenizer | None, given: _Cloze, found: Hypothesis) -> Filling:
    token_T, turns, parts = np.array(given.ids), given.turns, given.parts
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
