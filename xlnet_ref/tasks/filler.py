"""The steps of `fill`: each blank sees the context, and the choices made before it.

Context never sees a blank, and a blank sees only earlier ones. So a state never changes once it is
computed, and keys that carry their own positions can be kept in any order.
"""

from dataclasses import replace

import numpy as np

from ..call.backend import Backend, plain_segment, size_checked
from ..decoding.decoder import KEPT_TOKENS, Decoder, Stepper, held_keys, is_causal
from ..spec.arrays import Array, Ints
from ..spec.backbone import Segment
from ..spec.masks import CONTEXT, visible_in_order
from ..text import layout
from .windows import segment_of


def reads_once(backend: Backend, rows: int, length: int, blanks: int, beams: int) -> bool:
    """A masked model's context sees each token that is filled in, so its states do change."""
    config = backend.config
    can_cache = backend.keeps_positions and config.objective != "mlm" and not config.same_length
    fits = rows * held_keys(backend, beams, length, blanks) <= KEPT_TOKENS
    return can_cache and blanks > 1 and fits


class Filler(Stepper):
    """Predicts each text's blanks at its positions `turns`, of which all have as many.

    A text of more than `room` tokens comes alone, and a window moves along with its blanks.
    """

    def __init__(
        self, backend: Backend, ids: list[list[int]], turns: list[list[int]], beams: int, room: int
    ) -> None:
        self.backend, self._beams, self._room = backend, beams, room
        self._token_BT, self._window = layout.pad_left(ids, -1), slice(0, 0)
        self._turn_BP = np.array(turns) + (self._token_BT < 0).sum(axis=1, keepdims=True)
        self._rank_BT: Ints = self._token_BT[:, self._window]  # of the window's blanks
        self._decoder: Decoder | None = None  # or else each step reads the whole window again

    def next_states(self) -> Array:
        blank, length, margin = int(self._turn_BP[0, 0]), self._token_BT.shape[1], self._room // 4
        window = self._window
        if max(blank - margin, 0) < window.start or min(blank + margin + 1, length) > window.stop:
            self._move_window(max(0, min(blank - self._room // 2, length - self._room)))
        if self._decoder:
            return self._decoder.next_states()
        step = max(1, self.backend.batch_tokens // self._rank_BT.shape[1])
        batches = (self._whole(slice(n, n + step)) for n in range(0, len(self._token_BT), step))
        encode = self.backend.encode
        return np.concatenate(
            [encode(size_checked(self.backend, each, None), None)[0][:, 0] for each in batches]
        )

    def advance(self, parent_B: Ints, token_B: Ints) -> None:
        self._token_BT, self._rank_BT = self._token_BT[parent_B], self._rank_BT[parent_B]
        self._token_BT[np.arange(len(parent_B)), self._turn_BP[parent_B, 0]] = token_B
        self._turn_BP = self._turn_BP[parent_B, 1:]
        if self._decoder:
            self._decoder.advance(parent_B, token_B)

    def _move_window(self, start: int) -> None:
        backend, (rows, length) = self.backend, self._token_BT.shape
        self._window, self._decoder = slice(start, min(start + self._room, length)), None
        rank_BT = np.full((rows, length), CONTEXT)
        np.put_along_axis(rank_BT, self._turn_BP, np.arange(self._turn_BP.shape[1]), axis=1)
        self._rank_BT = rank_BT[:, self._window]
        width, blanks = self._rank_BT.shape[1], int((self._rank_BT[0] != CONTEXT).sum())
        if reads_once(backend, rows, width, blanks, self._beams):
            position_BT = np.argsort(self._rank_BT, axis=1, kind="stable")  # the context first
            context_BN = np.take_along_axis(self._token_BT, start + position_BT[:, :-blanks], 1)
            causal = is_causal(backend.config)
            self._decoder = Decoder(backend, context_BN, causal, self._beams, None, position_BT)

    def _whole(self, beams: slice) -> Segment:
        """The window of these beams, of which only the next blank is read."""
        backend, rank_BT = self.backend, self._rank_BT[beams]
        token_BT = self._token_BT[beams, self._window]
        blank_B1, length = self._turn_BP[beams, :1] - self._window.start, token_BT.shape[1]
        if backend.config.objective == "mlm":  # it learned to read <mask> as content
            tokenizer = backend.tokenizer
            rows = [layout.row(tokenizer, ids[ids >= 0].tolist()) for ids in token_BT]
            segment = segment_of(backend, rows)
            shift_B = segment.real_BT.argmax(axis=1) - (token_BT < 0).sum(axis=1)
            read_B1 = blank_B1 + shift_B[:, None] + len(tokenizer.layout.before)
            return replace(segment, read_BN=read_B1)
        order_BTT = visible_in_order(rank_BT, rank_BT != CONTEXT)
        return replace(
            plain_segment(np.maximum(token_BT, 0), token_BT >= 0),
            order_BTT=np.tril(order_BTT) if is_causal(backend.config) else order_BTT,
            target_BP=blank_B1,
            used_BP=np.ones(blank_B1.shape, bool),
            read_BN=np.full_like(blank_B1, length),
        )
