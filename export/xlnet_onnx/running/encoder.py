"""Feeding engine.onnx, the one graph that serves every segment. `graph/engine.py` builds it.

Attention's rows go in blocks. All Q rows would be scored against Q + K - 1 offsets, of which each
row uses K. A block of b rows in a row needs only b + K - 1, and its scores stay small. G counts
the blocks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlnet_ref.call.backend import Identity, Mems, every_row
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array, Ints, Mask
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.bert import positions
from xlnet_ref.spec.masks import stream_masks
from xlnet_ref.spec.memory import Keys, keys_after

from .bundle import Manifest
from .cache import Caches, Positions, Table, rounded_up
from .devices import TARGETS
from .program import DeviceArray
from .sessions import Sessions

BLOCK_ROWS = 96  # at most. Smaller blocks waste fewer offsets, but read the keys more often.
LARGE = 2**26  # bytes for attention, past which a run gives its memory back
GPU_MULTIPLE = 8  # of rows and keys, for CUDA's fused attention kernel


@dataclass(frozen=True)
class Blocks:
    """Blocks of rows with the same relative positions, but for a shift."""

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


def in_blocks(
    visible_BQK: Mask, key_BQ: Ints, keys: Keys, for_gpu: bool, needs: Callable[[int, int], None]
) -> Blocks:
    """Each row stands where the key `key_BQ` does. Rows that fill up a block see nothing.

    `needs` is told how many pairs of a row and a key there are, in all and in one block.
    """
    batch, rows, key_count = visible_BQK.shape
    position_BK = every_row(batch, 0, key_count) if keys.position_BK is None else keys.position_BK
    own = np.arange(batch)[:, None], key_BQ
    position_BQ = position_BK[own]

    count = 1 if for_gpu else -(-rows // BLOCK_ROWS)
    size = -(-rows // count)
    if (position_BQ[:, size:] - position_BQ[:, :-size] != size).any():
        count, size = 1, rows
    needs(visible_BQK.size, batch * size * key_count)
    different_BQK = keys.segment_id_BK[own][..., None] != keys.segment_id_BK[:, None]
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


class EngineEncoder:
    def __init__(
        self,
        config: ModelConfig,
        manifest: Manifest,
        sessions: Sessions,
        identity: Identity,
        role: str,
    ) -> None:
        self._config, self._sessions, self._identity = config, sessions, identity
        self.role = role
        self.allow: Callable[[int], None] = lambda _: None  # may refuse a run of so many bytes
        self._for_gpu = role == "gpu" or sessions.device.is_gpu or TARGETS[manifest.target].for_gpu
        self._multiple = GPU_MULTIPLE if self._for_gpu else 1
        dtype = manifest.dtype
        self.caches = Caches(config, sessions, dtype, self._multiple, self._for_gpu)
        self._positions = Positions(config, sessions, dtype)

    def encode(self, segment: Segment, mems: Mems | None, depth: int) -> tuple[Array, Mems]:
        """`Backend.encode`, with the states as they are after `depth` layers."""
        nothing = Mems((), segment.real_BT[:, :0], owner=self._identity)
        if self._config.has_memory:
            return self._two_streams(segment, mems or nothing, depth)
        length = segment.token_BT.shape[1]
        arrays = {
            "input_ids": segment.token_BT.astype(np.int64),
            "real": segment.real_BT,
            "token_type_ids": segment.segment_id_BT.astype(np.int64),
            "position_ids": positions(self._config, segment).astype(np.int64),
        }
        rows = rounded_up(length, self._multiple)
        feeds = {name: widened(x, rows) for name, x in arrays.items()}
        read = rounded_up(max(segment.read_BN.shape[1], 1), self._multiple)
        return self._run(feeds, {}, segment.read_BN, rows, read, depth), nothing

    def _two_streams(self, segment: Segment, mems: Mems, depth: int) -> tuple[Array, Mems]:
        (batch, length), past = segment.token_BT.shape, mems.length
        keys = keys_after(mems, segment.real_BT, segment.segment_id_BT, segment.position_BT)
        asked = segment.order_BTT, keys.real_BK, segment.target_BP, segment.used_BP
        content_BTK, query_BPK = stream_masks(self._config, *asked, segment.memory_BTM)
        kept = range(past + length)[segment.keep]
        tokens = _needed_tokens(segment, content_BTK, query_BPK, kept.stop - past if kept else 0)

        sizes: list[int] = []

        def needs(pairs: int, at_once: int) -> None:
            """Masks take about 20 bytes for each pair, and scores 20 more for each head."""
            sizes.append(20 * (pairs + at_once * self._config.n_head))
            self.allow(round(sizes[-1] * self._sessions.device.memory_factor))

        visible_BQK = np.hstack([content_BTK[:, :tokens], query_BPK])
        key_BQ = past + np.hstack([every_row(batch, 0, tokens), segment.target_BP])
        read_BN = segment.read_BN - (segment.read_BN >= length) * (length - tokens)
        every = read = in_blocks(visible_BQK, key_BQ, keys, self._for_gpu, needs)
        if read_BN.shape != key_BQ.shape or (read_BN != np.arange(key_BQ.shape[1])).any():
            chosen = np.arange(batch)[:, None], widened(read_BN, max(read_BN.shape[1], 1))
            read = in_blocks(visible_BQK[chosen], key_BQ[chosen], keys, self._for_gpu, needs)
        offset_R = np.concatenate([every.offset_GR, read.offset_GR], axis=None)
        # A next window will reach further back, and a table that grows is held twice for a moment.
        highest = max(int(offset_R.max()), len(kept) + tokens)
        table = self._positions.covering(highest, int(offset_R.min()))

        old: Any = mems.states_LBMD[0] if past else None
        with self.caches.room(old, batch, tokens, keeps=bool(kept)) as (cache, slot_K):
            key_C = np.full(cache.slots, -1)
            key_C[slot_K] = np.arange(len(slot_K))
            feeds: dict[str, Any] = cache.feeds | table.feeds
            feeds |= every.feeds("all", key_C, table) | read.feeds("read", key_C, table)
            feeds["input_ids"] = segment.token_BT[:, :tokens].astype(np.int64)
            feeds["query_count"] = np.array([every.rows - tokens], np.int64)
            feeds["slots"] = _places(batch, self._config.n_head, slot_K[past:])
            shape = read_BN, every.rows, read.rows, depth
            h_BND = self._run(feeds, cache.as_outputs, *shape, is_large=sizes[0] > LARGE)
            states: Any = (cache.hold(slot_K[kept.start : kept.stop]),) if kept else ()
        return h_BND, Mems(**vars(keys.as_memory(states, segment.keep)), owner=self._identity)

    def _run(
        self,
        feeds: dict[str, Any],
        into: dict[str, DeviceArray],
        read_BN: Ints,
        rows: int,
        read: int,
        depth: int,
        is_large: bool = False,
    ) -> Array:
        """The graph has `rows` rows for each text, and reads `read` of them: padding included."""
        batch, layers = len(read_BN), self._config.n_layer
        feeds["read_rows"] = widened(read_BN.astype(np.int64), read)
        count_L = (np.arange(layers) == depth) * np.int64(batch * rows)
        feeds |= {f"early_rows{n}": count_L[n : n + 1] for n in range(layers)}
        feeds["early_rows"] = count_L  # as a version 2 bundle takes them
        outputs = self._sessions.run(self.role, feeds, into, is_large=is_large)
        x_ND: Array = outputs["early_states" if depth < layers else "final_states"]
        if depth < layers:
            return x_ND.reshape(batch, rows, -1)[np.arange(batch)[:, None], read_BN]
        return x_ND.reshape(batch, read, -1)[:, : read_BN.shape[1]]


def _needed_tokens(segment: Segment, content_BTK: Mask, query_BPK: Mask, kept: int) -> int:
    """Last tokens that are not kept, read or seen only mark targets' places, and need no row."""
    length, read_BN = len(segment.token_BT.T), segment.read_BN
    if not segment.target_BP.size:
        return length
    seen_TT = content_BTK[..., -length:].any(axis=0) & ~np.eye(length, dtype=bool)
    needed_T: Any = seen_TT.any(axis=0) | query_BPK[..., -length:].any(axis=(0, 1))
    needed_T[read_BN[read_BN < length]] = needed_T[: max(kept, 1)] = True
    return int(np.flatnonzero(needed_T)[-1]) + 1


def _places(batch: int, heads: int, slot_T: Ints) -> Ints:
    """For each new token and head, its [text, head, slot] in the cache."""
    text, token, head = np.indices((batch, len(slot_T), heads), np.int64)
    return np.stack([text, head, slot_T[token]], axis=-1).reshape(-1, heads, 3)
