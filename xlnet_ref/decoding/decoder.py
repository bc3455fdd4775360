"""The incremental decoder that `generate`, `seq2seq` and `fill` share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..call.backend import (
    Backend,
    Mems,
    memory_length,
    plain_segment,
    size_checked,
    with_memory_kept,
)
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError
from ..spec.arrays import Array, Ints, Mask
from ..spec.backbone import Segment
from ..text import layout

MAX_LOGITS = 2**22  # held at once
KEPT_TOKENS = 8192  # in the memory of all rows together: 600 MB at the base shape


def is_causal(config: ModelConfig) -> bool:
    return config.objective == "ar" or config.attn_type == "uni"


def require_factorization(backend: Backend, task: str) -> None:
    if backend.config.objective == "mlm":
        raise XLNetError(
            f"{task} predicts tokens one after another, which a masked language model such as BERT "
            "never learned. Use fill, or an XLNet pretrained with the plm or ar objective."
        )
    backend.require_query_stream()


def next_token_segment(token_BT: Ints, *, causal: bool) -> Segment:
    """These tokens, of which -1 is padding, and a dummy whose query row predicts what comes next.

    Tokens that are read together see each other, or if `causal` only those before them.
    """
    length = token_BT.shape[1]
    order_TT = np.tri(length + 1, dtype=bool) | (not causal)
    order_TT[:, -1] = False  # nobody sees the dummy
    token_BT = np.pad(token_BT, ((0, 0), (0, 1)))
    return replace(query_segment(np.maximum(token_BT, 0), order_TT, length), real_BT=token_BT >= 0)


def query_segment(token_BT: Ints, order_TT: Mask, position: int) -> Segment:
    """Read only the query stream at one position."""
    batch, length = token_BT.shape
    return replace(
        plain_segment(token_BT),
        order_BTT=np.broadcast_to(order_TT, (batch, length, length)),
        target_BP=np.full((batch, 1), position),
        used_BP=np.ones((batch, 1), bool),
        read_BN=np.full((batch, 1), length),
    )


def logits_in_blocks(backend: Backend, h_ND: Array) -> Iterator[Array]:
    """[n, V] for a few rows at a time, so that many rows need little memory."""
    step = max(1, MAX_LOGITS // backend.config.vocab_size)
    for start in range(0, len(h_ND), step):
        h_1ND = h_ND[None, start : start + step]
        yield backend.head(h_1ND, np.ones(h_1ND.shape[:2], bool), None)[0][0]


@dataclass
class Decoder:
    """Rows of text with a cache. Each step reads only the tokens that the cache lacks.

    By default each token follows the one before. With positions, any order will do, because a
    cached key keeps its own position.
    """

    backend: Backend
    unread_BT: Ints  # -1 is padding, on the left
    causal: bool  # whether tokens that are read together see only those before them
    mems: Mems | None = None
    position_BT: Ints | None = None  # of the unread tokens, and then of each step's prediction
    segment_id: int = 0
    reread: int = 1  # last tokens that each step reads together
    window: int | None = None  # tokens that are read at once
    bound: float = math.inf  # on the tokens in the cache

    def next_logits(self) -> Iterator[Array]:
        if self.window:
            *early, last = layout.pieces(self.unread_BT.shape[1], self.window - 1)
            for part in early:
                segment = next_token_segment(self.unread_BT[:, part], causal=self.causal)
                self._read(
                    with_memory_kept(segment, self.mems, part.stop - part.start, int(self.bound))
                )
            self.unread_BT = self.unread_BT[:, last]
        length = self.unread_BT.shape[1]
        again = min(self.reread - 1, length)
        # As in transformers, the bound counts the dummy and the tokens that are read again.
        keys = memory_length(self.mems) + length + 1
        stop = keys - 1 - again
        segment = replace(
            next_token_segment(self.unread_BT, causal=self.causal),
            segment_id_BT=np.full((len(self.unread_BT), length + 1), self.segment_id),
            keep=slice(int(min(max(0, keys - self.bound), stop)), stop),
        )
        if self.position_BT is not None:
            segment = replace(segment, position_BT=self.position_BT[:, : length + 1])
            self.position_BT = self.position_BT[:, length - again :]
        self.unread_BT = self.unread_BT[:, length - again :]
        return logits_in_blocks(self.backend, self._read(segment)[:, 0])

    def advance(self, parent_B: Ints, token_B: Ints) -> None:
        if self.mems and not np.array_equal(parent_B, np.arange(len(self.unread_BT))):
            self.mems = self.backend.take(self.mems, parent_B)
        self.unread_BT = np.column_stack([self.unread_BT[parent_B], token_B])
        if self.position_BT is not None:
            self.position_BT = self.position_BT[parent_B]

    def _read(self, segment: Segment) -> Array:
        h_BND, kept = self.backend.encode(size_checked(self.backend, segment, self.mems), self.mems)
        self.mems = kept if kept.length else None
        return h_BND
