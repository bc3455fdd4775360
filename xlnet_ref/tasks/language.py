"""What `fill`, `score` and `generate` share: who may do them, and reading a query row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..call import checks
from ..call.backend import Backend, plain_segment
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError
from ..options import option
from ..spec.arrays import Array, Ints, Mask
from ..spec.backbone import Segment
from ..spec.losses import log_softmax
from . import inputs

MAX_LOGITS = 2**22  # held at once
KEPT_TOKENS = 8192  # in the memory of all rows together: 600 MB at the base shape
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


def asking_next(config: ModelConfig, token_BT: Ints) -> Segment:
    """These tokens, of which -1 is padding, and a dummy whose query row predicts what comes next.

    Tokens that are read together see each other, unless the model never learned to.
    """
    length = token_BT.shape[1]
    order_TT = np.tri(length + 1, dtype=bool) | (not is_causal(config))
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


def log_probabilities(backend: Backend, h_ND: Array) -> Iterator[tuple[slice, Array]]:
    """Each state's distribution over the vocabulary, for a few rows at a time."""
    step = max(1, MAX_LOGITS // backend.config.vocab_size)
    for start in range(0, len(h_ND), step):
        rows = slice(start, start + step)
        h_1ND = h_ND[None, rows]
        (logits_1NV,) = backend.head(h_1ND, np.ones(h_1ND.shape[:2], bool), None)
        yield rows, log_softmax(logits_1NV[0])
