"""Continuing prompts, one token at a time, together and on bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import numpy as np

from ..call.backend import Backend, Mems
from ..call.limits import MAX_WINDOW
from ..errors import XLNetError
from ..spec.arrays import Array
from ..text import layout
from . import inputs
from .language import KEPT_TOKENS, Tokens, asking_next, ids_of, require_factorization
from .recurrence import checked, keeping, memory_bound, remembered
from .sampling import GREEDY, Sampling, penalized
from .writing import Writer

MAX_NEW_TOKENS = 32
GENERATION_WINDOW = 2048  # wide, as past it the tokens may differ from those of transformers
MAX_ROWS = 64
_STEP_TOKENS = 16  # a step takes about as long as reading this many more tokens
_END_OF_TEXT = 2  # </s>, where transformers stops unless the config names another token


@dataclass(frozen=True, kw_only=True)
class Generation:
    text: str  # of the new tokens, up to a stop string; empty without a tokenizer
    token_ids: list[int]  # the new tokens, the one that stopped them included
    stopped: bool  # by a stop token or string, rather than by `max_new_tokens`
    priming: str  # what the model read before the prompt


@dataclass
class _Row:
    index: int
    prompt: list[int]
    limit: int
    rng: np.random.Generator
    writer: Writer | None
    new: list[int] = field(default_factory=list)
    stopped: bool = False


def generate_each(
    backend: Backend,
    prompts: Sequence[Tokens],
    sampling: Sampling = GREEDY,
    *,
    max_new_tokens: int | Sequence[int] = MAX_NEW_TOKENS,
    repetition_penalty: float = 1.0,
    stop: Iterable[str | int] | None = None,
    priming: str = "",
    reread: int = 2,
    window: int = GENERATION_WINDOW,
    stream: Callable[[int, str], object] | None = None,
    wanted: Callable[[int], bool] = lambda index: True,
) -> Iterator[tuple[int, Generation]]:
    """Each prompt's index and result, as soon as it stops or is no longer `wanted`."""
    require_factorization(backend, "generate")
    inputs.whole("window", window, layout.MIN_WINDOW, MAX_WINDOW)
    inputs.whole("reread", reread, 1, window // 2)
    inputs.number("repetition_penalty", repetition_penalty, 1e-3, 1e6)
    is_list = isinstance(max_new_tokens, list) and len(max_new_tokens) == len(prompts)
    limits = np.array(max_new_tokens if is_list else [max_new_tokens], object)
    limit_N = np.resize([inputs.whole("max_new_tokens", n, 0, 2**31) for n in limits], len(prompts))
    stop_ids, stop_strings = _stops(backend, stop)
    primed = ids_of(backend, priming) if inputs.text(priming, "the priming") else []
    lead = [*primed, backend.tokenizer.eod_id] if primed else []
    rows = [
        _Row(
            index,
            lead + prompt,
            int(limit_N[index]),
            sampling.new_rng(),
            Writer(backend.text, stop_strings, stream and partial(stream, index))
            if backend.text
            else None,
        )
        for index, prompt in enumerate(inputs.parsed(prompts, partial(ids_of, backend)))
    ]
    choices = len(backend.text) if backend.text else backend.config.vocab_size
    for batch in _batches(backend, rows, window):
        decoder = _Decoder(backend, [row.prompt for row in batch], reread, window)
        while True:
            going = [len(r.new) < r.limit and not r.stopped and wanted(r.index) for r in batch]
            for row in (row for row, goes in zip(batch, going, strict=True) if not goes):
                text = row.writer.finish() if row.writer else ""
                yield (
                    row.index,
                    Generation(text=text, token_ids=row.new, stopped=row.stopped, priming=priming),
                )
            if not (batch := list(compress(batch, going))):
                break
            for row, logits_V in zip(batch, decoder.next_logits(going), strict=True):
                logits_V = penalized(logits_V, row.prompt + row.new, repetition_penalty)
                row.new.append(token := sampling.draw(logits_V[:choices], row.rng))
                row.stopped = token in stop_ids or bool(row.writer and row.writer.add(token))
            decoder.add([row.new[-1] for row in batch])


def _stops(backend: Backend, stop: Iterable[str | int] | None) -> tuple[set[int], list[str]]:
    if stop is None:
        ends = backend.config.extra.get("eos_token_id", _END_OF_TEXT if backend.text else None)
        return {end for end in (ends if isinstance(ends, list) else [ends]) if type(end) is int}, []
    ids, strings = set(), []
    last = (len(backend.text) if backend.text else backend.config.vocab_size) - 1
    for value in inputs.each(stop, "stop"):
        if not isinstance(value, str):
            ids.add(inputs.whole("A stop token", value, 0, last))
        elif not value:
            raise XLNetError('A stop string is empty. Give text, or a token such as "<eod>".')
        elif same := {
            n for n in backend.tokenizer.special_ids if backend.tokenizer.piece(n) == value
        }:
            ids |= same
        else:
            strings.append(value)
    return ids, strings


def _batches(backend: Backend, rows: list[_Row], window: int) -> Iterator[list[_Row]]:
    """Longest first, while padding costs less than more steps would, and the memory fits."""
    bound = memory_bound(backend.config, window)
    batch: list[_Row] = []
    for row in sorted(rows, key=lambda row: -len(row.prompt)):
        width = len((batch or [row])[0].prompt)
        steps = max(each.limit for each in [*batch, row])
        padding = sum(width - len(each.prompt) for each in [*batch, row])
        is_full = (len(batch) + 1) * max(width, min(width + steps, bound)) > KEPT_TOKENS
        # Padding would move the cuts between windows, and would lengthen `same_length`'s reach.
        goes_alone = width >= window or (backend.config.same_length and padding > 0)
        if batch and (
            is_full or goes_alone or padding > steps * _STEP_TOKENS or len(batch) == MAX_ROWS
        ):
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


class _Decoder:
    """Each step reads the unread tokens. All rows end in one column, with any padding before."""

    def __init__(
        self, backend: Backend, prompts: list[list[int]], reread: int, window: int
    ) -> None:
        self._backend, self._reread, self._window = backend, reread, window
        self._bound = memory_bound(backend.config, window)
        self._unread_BT = layout.pad_left(prompts, -1)
        self._mems: Mems | None = None

    def next_logits(self, going: list[bool]) -> Array:
        """[B, V], for the rows that go on. The others leave for good."""
        backend = self._backend
        if not all(going):
            self._unread_BT = self._unread_BT[going]
            self._mems = self._mems and backend.take(self._mems, np.flatnonzero(going))
        *early, last = layout.pieces(self._unread_BT.shape[1], self._window - 1)
        for part in early:
            segment = asking_next(backend.config, self._unread_BT[:, part])
            segment = keeping(segment, self._mems, part.stop - part.start, self._bound)
            _, self._mems = backend.encode(checked(backend, segment, self._mems), self._mems)
        unread_BT = self._unread_BT[:, last]
        length = unread_BT.shape[1]
        again = min(self._reread - 1, length)
        # As in transformers, the bound counts the dummy and the tokens that are read again.
        keys = remembered(self._mems) + length + 1
        end = keys - 1 - again
        keep = slice(min(max(0, keys - self._bound), end), end)
        segment = replace(asking_next(backend.config, unread_BT), keep=keep)
        (logits_B1V,), kept = backend.predict(checked(backend, segment, self._mems), self._mems)
        self._mems, self._unread_BT = kept if kept.length else None, unread_BT[:, length - again :]
        return logits_B1V[:, 0]

    def add(self, tokens: list[int]) -> None:
        self._unread_BT = np.column_stack([self._unread_BT, tokens])
