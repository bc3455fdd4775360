"""Continuing a prompt, one token at a time, on bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ..call.backend import Backend, Mems, plain_segment
from ..errors import XLNetError
from ..spec.arrays import Array, Mask
from ..text import layout
from ..text.tokenizer import Tokenizer
from . import inputs
from .language import asking_for, is_causal, require_factorization
from .recurrence import checked, keeping, memory_bound, remembered

MAX_NEW_TOKENS = 32
GENERATION_WINDOW = 2048  # wide, as past it the tokens may differ from those of transformers
_END_OF_TEXT = 2  # </s>, where transformers stops unless the config names another token


@dataclass(frozen=True, kw_only=True)
class Generation:
    text: str  # of the new tokens, up to a stop string
    token_ids: list[int]  # the new tokens, the one that stopped them included
    stopped: bool  # by a stop token or string, rather than by `max_new_tokens`
    priming: str  # what the model read before the prompt


def generate(
    backend: Backend,
    prompt: str,
    sample: Callable[[Array], int],
    *,
    max_new_tokens: int,
    stop: Iterable[str | int] | None,
    priming: str,
    reread: int,
    window: int,
    stream: Callable[[str], object] | None,
) -> Generation:
    tokenizer = backend.tokenizer
    require_factorization(backend, "generate")
    inputs.check_lengths(window)
    inputs.whole("max_new_tokens", max_new_tokens, 0, 2**31)
    inputs.whole("reread", reread, 1, window // 2)
    if stream is not None and not callable(stream):
        raise XLNetError("stream must be a function, which gets each new part of the text.")
    stop_ids, stop_strings = _stops(backend, stop)
    primed = tokenizer.ids(inputs.text(priming, "the priming"))
    ids = [*primed, tokenizer.eod_id] if primed else []
    ids += tokenizer.ids(inputs.text(prompt, "the prompt"))

    writer, new, stopped = _Writer(tokenizer, stop_strings, stream), [], False
    for token in islice(_tokens(backend, ids, sample, reread, window), max_new_tokens):
        new.append(token)
        if stopped := token in stop_ids or writer.add(token):
            break
    return Generation(text=writer.finish(), token_ids=new, stopped=stopped, priming=priming)


def _stops(backend: Backend, stop: Iterable[str | int] | None) -> tuple[set[int], list[str]]:
    tokenizer = backend.tokenizer
    if stop is None:
        ends = backend.config.extra.get("eos_token_id", _END_OF_TEXT)
        return {end for end in (ends if isinstance(ends, list) else [ends]) if type(end) is int}, []
    special = {tokenizer.piece(id_): id_ for id_ in tokenizer.special_ids}
    ids, strings = set(), []
    for value in inputs.each(stop, "stop"):
        if not isinstance(value, str):
            ids.add(inputs.whole("A stop token", value, 0, len(tokenizer) - 1))
        elif value in special:
            ids.add(special[value])
        elif value:
            strings.append(value)
        else:
            raise XLNetError('A stop string is empty. Give text, or a token such as "<eod>".')
    return ids, strings


def _tokens(
    backend: Backend, prompt: list[int], sample: Callable[[Array], int], reread: int, window: int
) -> Iterator[int]:
    """Each step reads the unread tokens and a dummy, whose query row predicts the next token."""
    bound = memory_bound(backend.config, window)
    *early, last = layout.pieces(len(prompt), window - 1)
    mems: Mems | None = None
    for part in early:
        token_1T = np.array([prompt[part]])
        length = token_1T.shape[1]
        segment = replace(
            plain_segment(token_1T),
            order_BTT=_order(backend, length)[None],
            read_BN=np.full((1, 1), length - 1),
        )
        segment = keeping(segment, mems, length, bound)
        _, mems = backend.encode(checked(backend, segment, mems), mems)
    unread = prompt[last]
    while True:
        order_TT = _order(backend, len(unread) + 1)
        order_TT[:, -1] = False  # nobody sees the dummy
        segment = asking_for(np.array([[*unread, 0]]), order_TT, len(unread))
        again = min(reread - 1, len(unread))
        # As in transformers, the bound counts the dummy and the tokens that are read again.
        keys = remembered(mems) + len(unread) + 1
        end = keys - 1 - again
        segment = replace(segment, keep=slice(min(max(0, keys - bound), end), end))
        (logits_11V,), kept = backend.predict(checked(backend, segment, mems), mems)
        mems = kept if kept.length else None
        token = sample(logits_11V[0, 0, : len(backend.tokenizer)])
        yield token
        unread = [*unread[len(unread) - again :], token]


def _order(backend: Backend, length: int) -> Mask:
    """Tokens that are read together see each other, unless the model never learned to."""
    everything_TT = np.ones((length, length), bool)
    return np.tril(everything_TT) if is_causal(backend.config) else everything_TT


class _Writer:
    """Turns tokens into text as they come, holding back what may begin a stop string."""

    def __init__(
        self, tokenizer: Tokenizer, stops: list[str], stream: Callable[[str], object] | None
    ) -> None:
        self._tokenizer, self._stops, self._stream = tokenizer, stops, stream
        self._recent: list[int] = []  # enough to tell whether a space comes next
        self._held = ""
        self._written: list[str] = []

    def add(self, token: int) -> bool:
        """Whether this token completes a stop string."""
        if token in self._tokenizer.special_ids:
            return False
        decode = self._tokenizer.decode
        self._held += decode([*self._recent, token])[len(decode(self._recent)) :]
        self._recent = [token] if decode([token]) else [*self._recent[:2], token]
        found = [at for stop in self._stops if (at := self._held.find(stop)) >= 0]
        if found:
            self._held = self._held[: min(found)]
            return True
        open_ended = (
            at
            for at in range(len(self._held))
            if any(stop.startswith(self._held[at:]) for stop in self._stops)
        )
        self._write(next(open_ended, len(self._held)))
        return False

    def finish(self) -> str:
        self._write(len(self._held))
        return "".join(self._written)

    def _write(self, count: int) -> None:
        text, self._held = self._held[:count], self._held[count:]
        if text:
            self._written.append(text)
            if self._stream:
                self._stream(text)
