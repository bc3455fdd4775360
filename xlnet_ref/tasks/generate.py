"""Continuing prompts, one token at a time, together and on bounded memory."""

from __future__ import annotations  # or they would import np.random, which is slow

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress

import numpy as np

from ..call.backend import Backend, memory_bound
from ..decoding.beams import Goal, beam_search
from ..decoding.constraints import (
    Constraints,
    all_but,
    banned_by_ngrams,
    banned_by_phrases,
    penalize_repeats,
)
from ..decoding.decoder import (
    KEPT_TOKENS,
    Decoder,
    check_beams,
    held_keys,
    is_causal,
    require_factorization,
)
from ..decoding.sampling import Sampling
from ..decoding.streaming import TextStreamer
from ..errors import XLNetError, option_name
from ..options import check_int
from ..spec.arrays import Array, Ints, Mask
from ..text import layout
from . import inputs
from .generate_options import GenerateOptions, end_of_text, is_sampling, saved_settings, with_saved
from .inputs import Tokens, ids_of
from .task import Task

MAX_ROWS = 64
STEP_TOKENS = 16  # a step takes about as long as reading this many more tokens


@dataclass(frozen=True, kw_only=True)
class Generation:
    text: str  # of the new tokens, up to a stop string; empty without a tokenizer
    token_ids: list[int]  # the new tokens, the one that stopped them included
    stopped: bool  # by a stop token or string, rather than by `max_new_tokens`
    priming: str  # what the model read before the prompt
    generated_text: str = field(default="", repr=False, compare=False)  # the prompt and `text`


@dataclass
class _Row:
    index: int
    prompt: list[int]
    rng: np.random.Generator
    writer: TextStreamer | None
    new: list[int] = field(default_factory=list)
    stopped: bool = False


class PromptInput(inputs.TextInput):
    parameter = "prompts"


def generate(
    backend: Backend, prompts: Iterable[Tokens], options: GenerateOptions
) -> Iterator[Generation]:
    """Continue texts, or lists of token ids. Each gets the tokens that it would get alone.

    `stream` is called with a prompt's index and each new part of its text. A beam search knows
    its text only at the end.
    """
    found = dict(generate_each(backend, list(inputs.each(prompts, "prompts")), options))
    return (found[index] for index in range(len(found)))


def generate_each(
    backend: Backend,
    prompts: Sequence[Tokens],
    options: GenerateOptions,
    wanted: Callable[[int, int], bool] = lambda index, written: True,
) -> Iterator[tuple[int, Generation]]:
    """Each prompt's index and result, as soon as it stops or is no longer `wanted`."""
    require_factorization(backend, "generate")
    options = with_saved(backend, options)
    sampling, window, stream = options.part(Sampling), options.window, options.stream
    reread, limit = check_int("reread", options.reread, 1, window // 2), options.max_new_tokens
    if (beams := options.num_beams) > 1 and is_sampling(options):
        raise XLNetError(
            f"A beam search does not sample. Leave out {option_name('num_beams')}, or "
            f"{option_name(next(iter(sampling.given())))}."
        )
    stop_ids, stop_strings = _stops(backend, options.stop)
    primed = ids_of(backend, options.priming) if options.priming else []
    lead = [*primed, backend.tokenizer.eod_id] if primed else []
    rows = [
        _Row(
            index,
            lead + prompt,
            sampling.new_rng(),
            TextStreamer(backend.maybe_tokenizer, stop_strings, stream and partial(stream, index))
            if backend.maybe_tokenizer
            else None,
        )
        for index, prompt in enumerate(inputs.parsed(prompts, partial(ids_of, backend)))
    ]
    causal, bound = is_causal(backend.config), memory_bound(backend.config, window)
    constraints_for = _constraints(backend, options, stop_ids)

    def ends(token_BL: Ints) -> Mask:
        ends_B = np.isin(token_BL[:, -1], [*stop_ids])
        if stop_strings:
            texts = map(backend.tokenizer.decode, token_BL.tolist())
            ends_B |= [any(stop in text for stop in stop_strings) for text in texts]
        return ends_B

    def write(row: _Row, token: int) -> None:
        row.new.append(token)
        row.stopped = token in stop_ids or bool(row.writer and row.writer.add(token))

    def drawn(decoder: Decoder, batch: list[_Row]) -> Iterator[_Row]:
        while batch:
            going, constraints = [], constraints_for(batch)
            logits = chain.from_iterable(decoder.next_logits())
            for place, (row, logits_V) in enumerate(zip(batch, logits, strict=True)):
                constraints.apply(place, row.new, logits_V)
                if can_go_on := logits_V.max() > -np.inf:
                    write(row, sampling.draw(logits_V[: backend.token_count], row.rng))
                if can_go_on and not row.stopped and is_open(row):
                    going.append(place)
                else:
                    yield row
            if batch := [batch[place] for place in going]:
                decoder.advance(np.array(going), np.array([row.new[-1] for row in batch]))

    def searched(decoder: Decoder, batch: list[_Row]) -> Iterator[_Row]:
        given = min(len(batch[0].prompt), bound)
        check_beams(backend, beams, given, min(limit, bound))
        early_stopping = saved_settings(backend, options).get("early_stopping", False)
        goal = Goal(np.full(len(batch), limit), ends, constraints_for(batch), early_stopping)
        for row, (best, *_) in zip(batch, beam_search(decoder, goal, options), strict=True):
            for token in best.tokens:
                write(row, token)
            yield row

    def is_open(row: _Row) -> bool:
        return len(row.new) < limit and wanted(row.index, len(row.new))

    def finished() -> Iterator[_Row]:
        for batch in _batches(backend, rows, window, limit, beams):
            going = [is_open(row) for row in batch]
            yield from (row for row, goes in zip(batch, going, strict=True) if not goes)
            if batch := list(compress(batch, going)):
                prompt_BT = layout.pad_left([row.prompt for row in batch], -1)
                decoder = Decoder(
                    backend, prompt_BT, causal, beams, reread=reread, window=window, bound=bound
                )
                yield from (searched if beams > 1 else drawn)(decoder, batch)

    for row in finished():
        yield row.index, _generation(backend, prompts[row.index], row, options.priming)


def _constraints(
    backend: Backend, options: GenerateOptions, stop_ids: set[int]
) -> Callable[[list[_Row]], Constraints]:
    """For any batch of rows."""
    words = [inputs.word_ids(backend, x, option_name("bad_words")) for x in options.bad_words or ()]
    phrases, banned = [x for x in words if len(x) > 1], {x[0] for x in words if len(x) == 1}
    penalty, size = options.repetition_penalty, options.no_repeat_ngram_size
    ends = {end for end in stop_ids if end < backend.token_count}
    early_V, late_V = all_but(backend, banned | ends), all_but(backend, banned)

    def allowed(written: int) -> Mask:
        return early_V if written < options.min_new_tokens else late_V

    def adjust(batch: list[_Row], number: int, new: list[int], score_V: Array) -> None:
        seen = batch[number].prompt + new
        penalize_repeats(score_V, seen, penalty)
        score_V[banned_by_ngrams(seen, size) + banned_by_phrases(seen, phrases)] = -np.inf

    adjusts = penalty != 1 or size or phrases
    return lambda batch: Constraints(allowed, partial(adjust, batch) if adjusts else None)


def _generation(backend: Backend, prompt: Tokens, row: _Row, priming: str) -> Generation:
    whole = text = row.writer.finish() if row.writer else ""
    if isinstance(prompt, str):
        tokenizer = backend.tokenizer
        ids = (id_ for id_ in row.new if id_ not in tokenizer.special_ids)
        is_spaced = tokenizer.surface(next(ids, tokenizer.pad_id)).startswith(" ")
        whole = prompt + (" " if is_spaced and prompt[-1:].strip() else "") + text
    return Generation(
        text=text, token_ids=row.new, stopped=row.stopped, priming=priming, generated_text=whole
    )


def _stops(backend: Backend, stop: Iterable[str | int] | None) -> tuple[set[int], list[str]]:
    if stop is None:
        return set(end_of_text(backend)), []
    ids, strings = set(), []
    for value in inputs.each(stop, "stop"):
        if not isinstance(value, str):
            ids.add(check_int("stop", value, 0, backend.token_count - 1))
        elif not value:
            raise XLNetError('A stop string is empty. Give text, or a token such as "<eod>".')
        elif (special := inputs.special_id(backend.tokenizer, value)) is not None:
            ids.add(special)
        else:
            strings.append(value)
    return ids, strings


def _batches(
    backend: Backend, rows: list[_Row], window: int, steps: int, beams: int
) -> Iterator[list[_Row]]:
    """Longest first, while padding costs less than more steps would, and the memory fits."""
    bound = memory_bound(backend.config, window)
    batch: list[_Row] = []
    for row in sorted(rows, key=lambda row: -len(row.prompt)):
        width = len((batch or [row])[0].prompt)
        padding = sum(width - len(each.prompt) for each in [*batch, row])
        count, new = len(batch) + 1, max(0, min(steps, bound - width))
        is_full = (
            count * beams > MAX_ROWS or count * held_keys(backend, beams, width, new) > KEPT_TOKENS
        )
        # Padding would move the cuts between windows, and would lengthen `same_length`'s reach.
        goes_alone = width >= window or (backend.config.same_length and padding > 0)
        if batch and (is_full or goes_alone or padding > steps * STEP_TOKENS):
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


TASK = Task(
    name="generate",
    summary="Continue a prompt.",
    example='"New York is" --top-p 0.9 --seed 1',
    heads=("language",),
    input=PromptInput,
    options=GenerateOptions,
    run=generate,
    result=Generation,
    json=lambda result: {"generated_text": result.generated_text} | vars(result),
    cells=lambda result, _: [result.text],
)
