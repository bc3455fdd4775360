"""The states that predict a text's blanks, one blank after another, for several beams at once.

Context never sees a blank, and a blank sees only earlier ones. So a state never changes once it is
computed, and keys that carry their own positions can be kept in any order.
"""

from dataclasses import replace

import numpy as np

from ..call.backend import Backend, Mems
from ..spec.arrays import Array, Ints
from ..spec.backbone import Segment
from ..spec.masks import CONTEXT, visible_in_order
from ..text import layout
from .language import KEPT_TOKENS, asking_for, asking_next
from .recurrence import checked, remembered, segment_of


class Rereading:
    """Reads the whole window again for each blank. `blanks` lists the open ones, in their order."""

    def __init__(self, backend: Backend, length: int, blanks: list[int]) -> None:
        self.backend = backend
        self.rank_T = np.full(length, CONTEXT)
        self.rank_T[blanks] = range(len(blanks))

    def states(self, token_BT: Ints, parent_B: Ints, blank: int) -> Array:
        """[B, D]. Each beam continues the one that was `parent_B` in the call before."""
        step = max(1, self.backend.batch_tokens // token_BT.shape[1])
        batches = (token_BT[start : start + step] for start in range(0, len(token_BT), step))
        segments = (checked(self.backend, self._segment(some, blank), None) for some in batches)
        return np.concatenate([self.backend.encode(each, None)[0][:, 0] for each in segments])

    def _segment(self, token_BT: Ints, blank: int) -> Segment:
        if self.backend.config.objective == "mlm":  # it learned to read <mask> as content
            tokenizer = self.backend.tokenizer
            rows = [layout.row(tokenizer, ids) for ids in token_BT.tolist()]
            read_B1 = np.full((len(rows), 1), len(tokenizer.layout.before) + blank)
            return replace(segment_of(self.backend, rows), read_BN=read_B1)
        rank_1T = self.rank_T[None]
        return asking_for(token_BT, visible_in_order(rank_1T, rank_1T != CONTEXT)[0], blank)


class Caching(Rereading):
    """Reads the context once. After that, each step reads only the token chosen last."""

    def __init__(self, backend: Backend, length: int, blanks: list[int]) -> None:
        super().__init__(backend, length, blanks)
        self._unread: list[int] = np.flatnonzero(self.rank_T == CONTEXT).tolist()
        self._mems: Mems | None = None

    def states(self, token_BT: Ints, parent_B: Ints, blank: int) -> Array:
        mems, unread = self._mems, self._unread
        if mems and not np.array_equal(parent_B, np.arange(len(mems.real_BM))):
            mems = self.backend.take(mems, parent_B)
        segment = replace(
            asking_next(self.backend.config, token_BT[:, unread]),
            position_BT=np.tile([*unread, blank], (len(token_BT), 1)),
            keep=slice(0, remembered(mems) + len(unread)),
        )
        h_B1D, kept = self.backend.encode(checked(self.backend, segment, mems), mems)
        self._mems, self._unread = kept if kept.length else None, [blank]
        return h_B1D[:, 0]


def reader(backend: Backend, length: int, blanks: list[int], beams: int) -> Rereading:
    """A masked model's context sees each token that is filled in, so its states do change."""
    can_cache = backend.keeps_positions and backend.config.objective != "mlm"
    is_worth_it = len(blanks) > 1 and beams * length <= KEPT_TOKENS
    return (Caching if can_cache and is_worth_it else Rereading)(backend, length, blanks)
