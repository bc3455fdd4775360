"""What the language-model tasks share: query rows, blanks, drawing a token and writing it out."""

from __future__ import annotations  # or they would import np.random, which is slow

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..call import checks
from ..call.backend import Backend, Mems, plain_segment
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError
from ..options import Options, number, option, whole
from ..spec.arrays import Array, Ints, Mask
from ..spec.backbone import Segment
from ..spec.losses import log_softmax
from ..text.tokenizer import Tokenizer
from . import inputs

MAX_LOGITS = 2**22  # held at once
KEPT_TOKENS = 8192  # in the memory of all rows together: 600 MB at the base shape
MASK = "<mask>"
LEFT_TO_RIGHT, RANDOM = "left-to-right", "random"

Order = str | Sequence[int] | Ints
Tokens = str | Sequence[int] | Ints  # a text, or its token ids


def is_causal(config: ModelConfig) -> bool:
    return config.objective == "ar" or config.attn_type == "uni"


def require_factorization(backend: Backend, task: str) -> None:
    if backend.config.objective == "mlm":
        raise XLNetError(
            f"{task} predicts tokens one after another, which a masked language model such as BERT "
            "never learned. Use fill, or an XLNet pretrained with the plm or ar objective."
        )
    backend.require_query_stream()


def ids_of(backend: Backend, value: Tokens) -> list[int]:
    if not inputs.is_list(value) or (len(value) and isinstance(value[0], str)):
        return backend.tokenizer.ids(inputs.one_text(value))
    if not len(value):
        return []
    count = len(backend.text) if backend.text else backend.config.vocab_size
    ids: list[int] = checks.indices("A list of token ids", value, count, ("length",)).tolist()
    return ids


def order_option(of: str) -> Any:
    def order(text: str) -> str | list[int]:
        return text if text in (LEFT_TO_RIGHT, RANDOM) else [int(n) for n in text.split(",")]

    meaning = f"{LEFT_TO_RIGHT}, {RANDOM}, or {of} such as 2,0,1, the first to be predicted first"
    return option(LEFT_TO_RIGHT, meaning, _checked_order, type=order)


def _checked_order(_: str, order: Order) -> str | list[int]:
    if isinstance(order, str):
        if order not in (LEFT_TO_RIGHT, RANDOM):
            raise XLNetError(
                f'order is {order!r:.40}. Use "{LEFT_TO_RIGHT}", "{RANDOM}" or a list of positions.'
            )
        return order
    positions: list[int] = checks.orders("order", order, ("length",)).tolist()
    return positions


def in_order(order: Order, rng: np.random.Generator, count: int, what: str) -> list[int]:
    """The numbers from 0 to count - 1."""
    if isinstance(order, str):
        return list(map(int, rng.permutation(count) if order == RANDOM else range(count)))
    if len(order) != count:
        raise XLNetError(
            f"order has {len(order)} positions, but there are {count} {what}. List each once."
        )
    return list(map(int, order))


def asking_next(token_BT: Ints, *, causal: bool) -> Segment:
    """These tokens, of which -1 is padding, and a dummy whose query row predicts what comes next.

    Tokens that are read together see each other, or if `causal` only those before them.
    """
    length = token_BT.shape[1]
    order_TT = np.tri(length + 1, dtype=bool) | (not causal)
    order_TT[:, -1] = False  # nobody sees the dummy
    token_BT = np.pad(token_BT, ((0, 0), (0, 1)))
    return replace(asking_for(np.maximum(token_BT, 0), order_TT, length), real_BT=token_BT >= 0)


def asking_for(token_BT: Ints, order_TT: Mask, position: int) -> Segment:
    """Read only the query stream at one position."""
    batch, length = token_BT.shape
    return replace(
        plain_segment(token_BT),
        order_BTT=np.broadcast_to(order_TT, (batch, length, length)),
        target_BP=np.full((batch, 1), position),
        used_BP=np.ones((batch, 1), bool),
        read_BN=np.full((batch, 1), length),
    )


def taken(backend: Backend, mems: Mems | None, row_N: Ints) -> Mems | None:
    """The memory of these rows. It is not copied if they are all of its rows, in order."""
    if mems is None or np.array_equal(row_N, np.arange(len(mems.real_BM))):
        return mems
    return backend.take(mems, row_N)


def around_blanks(tokenizer: Tokenizer, text: str) -> list[str]:
    return re.split("|".join(map(re.escape, [MASK, tokenizer.piece(tokenizer.mask_id)])), text)


def with_blanks(tokenizer: Tokenizer, parts: list[str]) -> tuple[list[int], list[int]]:
    """The ids of these parts with a blank between each two, and the blanks' positions."""
    # The token that fills a blank brings its own space.
    takes_space = not tokenizer.conventions.pipeline_fillings or any(
        x["lstrip"] for x in tokenizer.description["added_tokens"] if x["id"] == tokenizer.mask_id
    )
    read = [part.rstrip() if takes_space else part for part in parts[:-1]] + parts[-1:]
    ids, places = tokenizer.ids(read[0]), []
    for part in read[1:]:
        places.append(len(ids))
        ids += [tokenizer.mask_id, *_continuing(tokenizer, part)]
    return ids, places


def _continuing(tokenizer: Tokenizer, text: str) -> list[int]:
    """The tokens of text that follows a blank, without the space put before a text's start."""
    if tokenizer.conventions.pipeline_fillings:
        return tokenizer.ids(text)
    ids, spans = tokenizer.spans(")" + text)  # a bracket merges with next to nothing
    lead = next((n + 1 for n, (_, end) in enumerate(spans) if end == 1), None)
    return tokenizer.ids(text) if lead is None else ids[lead:]


def log_probabilities(backend: Backend, h_ND: Array) -> Iterator[tuple[slice, Array]]:
    """Each state's distribution over the vocabulary, for a few rows at a time."""
    step = max(1, MAX_LOGITS // backend.config.vocab_size)
    for start in range(0, len(h_ND), step):
        rows = slice(start, start + step)
        h_1ND = h_ND[None, rows]
        (logits_1NV,) = backend.head(h_1ND, np.ones(h_1ND.shape[:2], bool), None)
        yield rows, log_softmax(logits_1NV[0])


@dataclass(frozen=True, kw_only=True)
class Sampling(Options):
    """It is greedy, unless one of these asks for sampling. They apply in this order."""

    temperature: float | None = number(
        None, "1 when sampling, unless given; 0 is greedy", metavar="T"
    )
    top_k: int | None = whole(None, "sample from only the likeliest so many tokens")
    top_p: float | None = number(None, "sample from the fewest tokens that reach P", "(0, 1]", "P")
    seed: int | None = whole(None, "sample repeatably", 0)

    def new_rng(self) -> np.random.Generator:
        """Each text gets its own, so that its tokens do not depend on its neighbours."""
        return np.random.default_rng(self.seed)

    def draw(self, logits_V: Array, rng: np.random.Generator) -> int:
        if self.temperature == 0 or self == GREEDY:
            return int(logits_V.argmax())
        heat, top_k, top_p = self.temperature or 1, self.top_k, self.top_p
        token_K = np.arange(len(logits_V))
        if top_k is not None and top_k < len(logits_V):
            token_K = np.sort(np.argpartition(-logits_V, top_k - 1)[:top_k])
        with np.errstate(over="ignore"):  # a tiny temperature sends the losers to -inf
            p_K = np.exp((logits_V[token_K] - logits_V.max()).astype(np.float64) / heat)
        if top_p is not None:  # the fewest tokens that together reach top_p
            likeliest_K = np.argsort(-p_K)
            enough = np.searchsorted(np.cumsum(p_K[likeliest_K]), top_p * p_K.sum())
            p_K[likeliest_K[enough + 1 :]] = 0
        return int(rng.choice(token_K, p=p_K / p_K.sum()))


GREEDY = Sampling()


def penalized(logits_V: Array, seen: list[int], penalty: float) -> Array:
    """The repetition penalty of CTRL and transformers: it shrinks a seen token's logit."""
    if penalty == 1:
        return logits_V
    logits_V, seen_N = logits_V.copy(), logits_V[seen]
    logits_V[seen] = np.where(seen_N > 0, seen_N / penalty, seen_N * penalty)
    return logits_V


class Writer:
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
