"""Attention's rows in blocks.

All Q rows would be scored against Q + K - 1 offsets, of which each row uses K. A block of b rows
in a row needs only b + K - 1, and its scores stay small. G counts the blocks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlnet_ref.call.backend import every_row
from xlnet_ref.spec.arrays import Ints, Mask
from xlnet_ref.spec.memory import Keys

from .cache import Table, rounded_up

BLOCK_ROWS = 96  # at most. Smaller blocks waste fewer offsets, but read the keys more often.
GPU_MULTIPLE = 8  # of rows and keys, for CUDA's fused attention kernel


@dataclass(frozen=True)
class Blocks:
    """Blocks of rows that stand alike to the keys, but for a shift."""

    visible_GBQK: Mask
    different_GBQK: Mask
    offset_GR: Ints  # from each block's highest down to its lowest
    column_BQK: Ints  # where each pair's offset is among those

    @property
    def rows(self) -> int:
        return len(self.visible_GBQK) * int(self.visible_GBQK.shape[2])

    def feeds(self, which: str, key_C: Ints, table: Table) -> dict[str, Any]:
        """`key_C` is the key in each slot of the cache, or -1."""
        valid_C = np.maximum(key_C, 0)
        return {
            f"{which}.visible": self.visible_GBQK.take(valid_C, axis=-1) & (key_C >= 0),
            f"{which}.different": self.different_GBQK.take(valid_C, axis=-1),
            f"{which}.columns": self.column_BQK.take(valid_C, axis=-1),
            f"{which}.offsets": (table.highest - self.offset_GR).astype(np.int64),
        }


def in_blocks(visible_BQK: Mask, key_BQ: Ints, keys: Keys, for_gpu: bool) -> Blocks:
    """Each row stands where the key `key_BQ` does. Rows that fill up a block see nothing."""
    batch, rows, key_count = visible_BQK.shape
    position_BK = every_row(batch, 0, key_count) if keys.position_BK is None else keys.position_BK
    own = np.arange(batch)[:, None], key_BQ
    position_BQ = position_BK[own]
    different_BQK = keys.segment_id_BK[own][..., None] != keys.segment_id_BK[:, None]

    count = 1 if for_gpu else -(-rows // BLOCK_ROWS)
    size = -(-rows // count)
    if (position_BQ[:, size:] - position_BQ[:, :-size] != size).any():
        count, size = 1, rows
    offset_BQK = position_BQ[:, :size, None] - position_BK[:, None]
    offset_R = np.arange(offset_BQK.max(), offset_BQK.min() - 1, -1)
    size = rounded_up(size, GPU_MULTIPLE) if for_gpu else size
    visible_GBQK, different_GBQK = (
        widened(x_BQK, count * size).reshape(batch, count, size, -1).swapaxes(0, 1)
        for x_BQK in (visible_BQK, different_BQK)
    )
    column_BQK = widened((offset_R[0] - offset_BQK).astype(np.int32), size)
    offset_GR = offset_R + size * np.arange(count)[:, None]
    return Blocks(visible_GBQK, different_GBQK, offset_GR, column_BQK)


def widened(x: NDArray[Any], width: int) -> NDArray[Any]:
    """With zeros at the end of the second axis."""
    if x.shape[1] == width:
        return x
    return np.hstack([x, np.zeros((len(x), width - x.shape[1], *x.shape[2:]), x.dtype)])
