"""The incremental decoder that `generate`, `seq2seq` and `fill` share.

A text's beams form a tree, and share one row of the cache. Each step appends their tokens side by
side, and a mask shows each beam only its ancestors, so no key is copied when a beam branches.
B counts the beams, N the cache's rows, and W the lanes: a row's beams.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..call.backend import (
    Backend,
    Mems,
    every_row,
    memory_length,
    size_checked,
    with_memory_kept,
)
from ..call.checks import MAX_ELEMENTS
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError, option_name
from ..spec.arrays import Array, Ints, Mask
from ..spec.backbone import Segment
from ..text import layout

MAX_LOGITS = 2**22  # held at once
KEPT_TOKENS = 8192  # in the memory of all rows together: 600 MB at the base shape
MAX_LANES = 64  # each lane is scored against every lane's keys, so more beams get a row each
IDLE_ROWS = 1 / 8  # the cache is copied once this share of its rows has no beam left
DEAD_KEYS = 32  # or once a row has this many keys that no beam sees, and a quarter of the others


def is_causal(config: ModelConfig) -> bool:
    return config.objective == "ar" or config.attn_type == "uni"


def require_factorization(backend: Backend, task: str) -> None:
    if backend.config.objective == "mlm":
        raise XLNetError(
            f"{task} predicts tokens one after another, which a masked language model such as BERT "
            "never learned. Use fill, or an XLNet pretrained with the plm or ar objective."
        )
    backend.require_query_stream()


def shares_rows(backend: Backend, beams: int) -> bool:
    """`same_length` limits a row's reach by the keys' order in the cache, not by position."""
    return backend.keeps_positions and not backend.config.same_length and beams <= MAX_LANES


def held_keys(backend: Backend, beams: int, given: int, new: int) -> int:
    """The most that one text has in the cache, if each beam writes `new` tokens after `given`."""
    return given * (1 if shares_rows(backend, beams) else beams) + beams * new


def check_beams(backend: Backend, beams: int, given: int, new: int) -> None:
    config = backend.config
    size = held_keys(backend, beams, given, new) * config.n_layer * config.d_model
    if beams > 1 and size > MAX_ELEMENTS:
        raise XLNetError(
            f"{beams:,} beams of {given + new:,} tokens would hold {size:,} numbers; the limit is "
            f"{MAX_ELEMENTS:,}. Lower {option_name('num_beams')} or "
            f"{option_name('max_new_tokens')}."
        )


def next_token_segment(token_NTW: Ints, *, causal: bool) -> Segment:
    """These tokens, of which -1 is padding. A lane's last is a dummy, whose query row is read.

    A lane's tokens see each other, or if `causal` only those before them, and never another lane's.
    """
    rows, length, lanes = token_NTW.shape
    time_T, lane_T = np.divmod(np.arange(length * lanes), lanes)
    order_TT = (lane_T[:, None] == lane_T) & (time_T < length - 1)
    order_TT &= time_T[:, None] >= time_T if causal else True
    token_NT, dummies = token_NTW.reshape(rows, -1), (length - 1) * lanes
    return Segment(
        token_BT=np.maximum(token_NT, 0),
        real_BT=token_NT >= 0,
        segment_id_BT=np.zeros_like(token_NT),
        order_BTT=np.broadcast_to(order_TT, (rows, *order_TT.shape)),
        target_BP=every_row(rows, dummies, dummies + lanes),
        used_BP=token_NTW[:, -1] >= 0,
        read_BN=every_row(rows, dummies + lanes, dummies + 2 * lanes),
        keep=slice(0, 0),
    )


def in_blocks(backend: Backend, h_ND: Array) -> list[Array]:
    """A few rows at a time, so that the logits of many rows need little memory."""
    step = max(1, MAX_LOGITS // backend.config.vocab_size)
    return [h_ND[start : start + step] for start in range(0, len(h_ND), step)]


def logits_in_blocks(backend: Backend, h_ND: Array) -> Iterator[Array]:
    return map(backend.token_logits, in_blocks(backend, h_ND))


class Stepper(ABC):
    """What sampling and beam search need: a beam for each text at first, then their children."""

    backend: Backend

    @abstractmethod
    def next_states(self) -> Array:
        """[B, D], from which the head predicts each beam's next token."""

    @abstractmethod
    def advance(self, parent_B: Ints, token_B: Ints) -> None:
        """Each new beam continues a parent with a token. Other beams leave for good."""

    def next_logits(self) -> Iterator[Array]:
        return logits_in_blocks(self.backend, self.next_states())

    def next_best(self, allowed_V: Mask, count: int) -> Iterator[tuple[Array, Ints]]:
        for h_ND in in_blocks(self.backend, self.next_states()):
            yield self.backend.best_tokens(h_ND, allowed_V, count)


@dataclass
class Decoder(Stepper):
    """Texts with a cache. Each step reads only the tokens that the cache lacks.

    By default each token follows the one before. With positions, any order will do, because a
    cached key keeps its own position.
    """

    backend: Backend
    unread_BT: Ints  # -1 is padding, on the left
    causal: bool  # whether tokens that are read together see only those before them
    beams: int = 1  # the most that a text will have
    mems: Mems | None = None
    position_BT: Ints | None = None  # of the unread tokens, and then of each step's prediction
    segment_id: int = 0
    reread: int = 1  # last tokens that each step reads together
    window: int | None = None  # tokens that are read at once
    bound: float = math.inf  # on the tokens that a beam remembers

    def __post_init__(self) -> None:
        self._rows, self._is_tree = len(self.unread_BT), False
        self._row_B: Ints = np.arange(self._rows)
        self._lane_B: Ints = np.zeros_like(self._row_B)
        self._sees_BM: Mask | None = None  # each beam's own keys in its row, from the first step on

    def next_states(self) -> Array:
        sees_BM = self._start() if self._sees_BM is None else self._sees_BM
        length = self.unread_BT.shape[1]
        again = min(self.reread - 1, length)
        token_NTW = self._by_lane(self._with_dummy(self.unread_BT), -1)
        segment = next_token_segment(token_NTW, causal=self.causal)

        own_BTW = (self.unread_BT[:, : length - again, None] >= 0) & (
            self._lane_B[:, None, None] == np.arange(token_NTW.shape[2])
        )
        sees_BK = np.hstack([sees_BM, own_BTW.reshape(len(own_BTW), -1)])
        # As in transformers, the bound counts the dummy and the tokens that are read again.
        if sees_BK.shape[1] > (most := self.bound - 1 - again):
            sees_BK &= sees_BK[:, ::-1].cumsum(axis=1)[:, ::-1] <= most
        first = int(np.append(sees_BK.any(axis=0), True).argmax())

        segment = replace(
            segment,
            segment_id_BT=segment.segment_id_BT + self.segment_id,
            keep=slice(first, sees_BK.shape[1]),
            position_BT=self._positions(token_NTW.shape),
        )
        if self._is_tree:
            sees_NWM = self._by_lane(sees_BM, False).swapaxes(1, 2)
            segment = replace(segment, memory_BTM=np.tile(sees_NWM, (1, length + 1, 1)))
        h_NWD = self._read(segment)
        self._sees_BM, self.unread_BT = sees_BK[:, first:], self.unread_BT[:, length - again :]
        if self.position_BT is not None:
            self.position_BT = self.position_BT[:, length - again :]
        return h_NWD[self._row_B, self._lane_B]

    def advance(self, parent_B: Ints, token_B: Ints) -> None:
        assert self._sees_BM is not None
        self.unread_BT = np.column_stack([self.unread_BT[parent_B], token_B])
        if self.position_BT is not None:
            self.position_BT = self.position_BT[parent_B]
        row_B, sees_BM = self._row_B[parent_B], self._sees_BM[parent_B]
        source_N, new_row_B = np.unique(row_B, return_inverse=True)
        must_part = len(source_N) < len(row_B) and not shares_rows(self.backend, self.beams)
        if must_part:
            source_N, new_row_B = row_B, np.arange(len(row_B))
        self._row_B, self._lane_B, self._sees_BM = row_B, _places_in_groups(new_row_B), sees_BM
        self._is_tree |= len(source_N) < len(row_B)

        live_NM = sees_BM if must_part else self._by_lane(sees_BM, False)[source_N].any(axis=2)
        live = int(live_NM.sum(axis=1).max())
        is_idle = len(source_N) <= (1 - IDLE_ROWS) * self._rows
        if must_part or is_idle or live_NM.shape[1] - live >= max(DEAD_KEYS, live / 4):
            # Each row's live keys go last, in their order. Any before them are seen by no beam.
            key_NM = np.argsort(live_NM, axis=1, kind="stable")[:, live_NM.shape[1] - live :]
            self.mems = (
                self.backend.take(self.mems, source_N, key_NM) if self.mems and live else None
            )
            self._sees_BM = np.take_along_axis(sees_BM, key_NM[new_row_B], axis=1)
            self._rows, self._row_B = len(source_N), new_row_B

    def _start(self) -> Mask:
        """Read all windows of a long prompt but its last, and say which keys are no padding."""
        if self.window:
            *early, last = layout.pieces(self.unread_BT.shape[1], self.window - 1)
            for part in early:
                token_BT1 = self._with_dummy(self.unread_BT[:, part])[..., None]
                segment = next_token_segment(token_BT1, causal=self.causal)
                count = part.stop - part.start
                self._read(with_memory_kept(segment, self.mems, count, int(self.bound)))
            self.unread_BT = self.unread_BT[:, last]
        return self.mems.real_BM if self.mems else np.zeros((self._rows, 0), bool)

    def _positions(self, shape: tuple[int, ...]) -> Ints | None:
        """None while the tokens stand in a row after the memory. A row's lanes share positions."""
        rows, length, lanes = shape
        if self.position_BT is not None:
            position_NT = np.tile(self.position_BT[0, :length], (rows, 1))  # for an idle row
            position_NT[self._row_B] = self.position_BT[:, :length]
            return position_NT.repeat(lanes, axis=1)
        if not self._is_tree:
            return None
        known_NM = self.mems.position_BM if self.mems else None
        start = memory_length(self.mems) if known_NM is None else int(known_NM.max()) + 1
        return every_row(rows, start, start + length).repeat(lanes, axis=1)

    def _by_lane(self, x_BT: NDArray[Any], fill: int) -> NDArray[Any]:
        x_NTW = np.full((self._rows, x_BT.shape[1], self._lane_B.max() + 1), fill, x_BT.dtype)
        x_NTW[self._row_B, :, self._lane_B] = x_BT
        return x_NTW

    @staticmethod
    def _with_dummy(token_BT: Ints) -> Ints:
        return np.hstack([token_BT, np.zeros((len(token_BT), 1), np.int64)])

    def _read(self, segment: Segment) -> Array:
        h_BND, kept = self.backend.encode(size_checked(self.backend, segment, self.mems), self.mems)
        self.mems = kept if kept.length else None
        return h_BND


def _places_in_groups(group_B: Ints) -> Ints:
    """How many earlier entries have the same value."""
    order_B, place_B = np.argsort(group_B, kind="stable"), np.empty_like(group_B)
    place_B[order_B] = np.arange(len(group_B)) - np.searchsorted(group_B[order_B], group_B[order_B])
    return place_B
