"""Feeding engine.onnx, the one graph that serves every segment. `graph/engine.py` builds it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xlnet_ref.call.backend import Identity, Mems, every_row
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array, Ints, Mask
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.masks import stream_masks
from xlnet_ref.spec.memory import Keys, Memory, keys_after

from .cache import SPARE, Caches, Positions, Span, rounded_up
from .manifest import Manifest
from .sessions import Sessions

BLOCK_ROWS = 96  # at most. Smaller blocks waste fewer offsets, but read the keys more often.
CUDA_MULTIPLE = 8  # of rows and keys, for the fused attention kernel


@dataclass(frozen=True)
class Blocks:
    """Some rows of each text, as blocks that stand alike to the keys but for a shift."""

    visible_GBQC: Mask
    different_GBQC: Mask
    column_BQC: Ints  # the block's highest offset, less this pair's
    offset_GR: Ints  # from each block's highest down to its lowest

    @property
    def rows(self) -> int:
        return len(self.visible_GBQC) * self.visible_GBQC.shape[2]


class Encoder:
    def __init__(
        self, config: ModelConfig, manifest: Manifest, sessions: Sessions, identity: Identity
    ) -> None:
        self._config, self._sessions, self._identity = config, sessions, identity
        self._for_cuda = manifest.target == "cuda" or sessions.device == "cuda"
        self._multiple = CUDA_MULTIPLE if self._for_cuda else 1
        dtype = np.dtype(np.float16 if manifest.precision == "fp16" else np.float32)
        self.caches = Caches(config, sessions, dtype, self._multiple)
        self._positions = Positions(config, sessions)

    def encode(self, segment: Segment, mems: Mems | None, depth: int) -> tuple[Array, Mems]:
        """`Backend.encode`, with the states as they are after `depth` layers."""
        nothing = Mems((), segment.real_BT[:, :0], self._identity)
        if self._config.has_memory:
            return self._two_streams(segment, mems or nothing, depth)
        batch, length = segment.token_BT.shape
        position_BT = (
            every_row(batch, 0, length) if segment.position_BT is None else segment.position_BT
        )
        arrays = {
            "input_ids": segment.token_BT.astype(np.int64),
            "real": segment.real_BT,
            "token_type_ids": segment.segment_id_BT.astype(np.int64),
            "position_ids": position_BT.astype(np.int64),
        }
        rows = rounded_up(length, self._multiple)
        feeds = {name: _widened(x, rows) for name, x in arrays.items()}
        read = rounded_up(max(segment.read_BN.shape[1], 1), self._multiple)
        return self._run(feeds, segment.read_BN, rows, read, depth), nothing

    def _two_streams(self, segment: Segment, mems: Mems, depth: int) -> tuple[Array, Mems]:
        (batch, length), past = segment.token_BT.shape, mems.length
        memory = Memory((), mems.real_BM, mems.position_BM, mems.segment_id_BM)
        keys = keys_after(memory, segment.real_BT, segment.segment_id_BT, segment.position_BT)
        asked = segment.order_BTT, keys.real_BK, segment.target_BP, segment.used_BP
        content_BTK, query_BPK = stream_masks(self._config, *asked)
        kept = range(past + length)[segment.keep]
        tokens = _needed_tokens(segment, content_BTK, query_BPK, kept.stop - past if kept else 0)

        visible_BQK = np.hstack([content_BTK[:, :tokens], query_BPK])[..., : past + tokens]
        key_BQ = past + np.hstack([every_row(batch, 0, tokens), segment.target_BP])
        read_BN = segment.read_BN - (segment.read_BN >= length) * (length - tokens)
        decodes = segment.target_BP.shape[1] == 1 or tokens < SPARE
        spare = SPARE * decodes if kept else None
        with self.caches.room(mems.states[0] if past else None, batch, tokens, spare) as span:
            every = read = self._blocks(visible_BQK, key_BQ, keys, span)
            if read_BN.shape != key_BQ.shape or (read_BN != np.arange(key_BQ.shape[1])).any():
                chosen = np.arange(batch)[:, None], _widened(read_BN, max(read_BN.shape[1], 1))
                read = self._blocks(visible_BQK[chosen], key_BQ[chosen], keys, span)
            feeds = span.cache.feeds | self._view_feeds({"all": every, "read": read})
            feeds["input_ids"] = segment.token_BT[:, :tokens].astype(np.int64)
            feeds["query_count"] = np.array([every.rows - tokens], np.int64)
            feeds["slots"] = _slots(batch, self._config.n_head, span.stop, tokens)
            h_BND = self._run(feeds, read_BN, every.rows, read.rows, depth)
            new = Span(span.cache, span.start + kept.start, span.start + kept.stop)
            if kept:
                span.cache.filled = max(span.cache.filled, new.stop)
        memory = keys.as_memory((), segment.keep)
        places = memory.position_BM, memory.segment_id_BM
        return h_BND, Mems((new,) if kept else (), memory.real_BM, self._identity, *places)

    def _blocks(self, visible_BQK: Mask, key_BQ: Ints, keys: Keys, span: Span) -> Blocks:
        """`key_BQ` is the key at whose place each row stands. Rows that are added see nothing."""
        batch, rows, key_count = visible_BQK.shape
        text_B1 = np.arange(batch)[:, None]
        in_a_row_BK = every_row(batch, 0, keys.real_BK.shape[1])
        position_BK = in_a_row_BK if keys.position_BK is None else keys.position_BK
        position_BQ = position_BK[text_B1, key_BQ]
        count = 1 if self._for_cuda else -(-rows // BLOCK_ROWS)
        size = rounded_up(-(-rows // count), self._multiple)
        if (position_BQ[:, size:] - position_BQ[:, :-size] != size).any():
            count, size = 1, rows
        offset_BQK = position_BQ[:, :size, None] - position_BK[:, None, :key_count]
        highest, shift_G = offset_BQK.max(), size * np.arange(count)
        row_id_BQ = keys.segment_id_BK[text_B1, key_BQ]
        different_BQK = row_id_BQ[..., None] != keys.segment_id_BK[:, None, :key_count]

        def in_slots(x_BQK: Any, dtype: type, blocks: int) -> Any:
            y_BQC: Any = np.zeros((batch, blocks * size, span.cache.slots), dtype)
            y_BQC[:, : x_BQK.shape[1], span.start : span.start + key_count] = x_BQK
            return y_BQC.reshape(batch, blocks, size, -1).swapaxes(0, 1)

        return Blocks(
            visible_GBQC=in_slots(visible_BQK, bool, count),
            different_GBQC=in_slots(different_BQK, bool, count),
            column_BQC=in_slots(highest - offset_BQK, np.int32, 1)[0],
            offset_GR=np.arange(highest, offset_BQK.min() - 1, -1) + shift_G[:, None],
        )

    def _view_feeds(self, views: dict[str, Blocks]) -> dict[str, Any]:
        highest = max(int(blocks.offset_GR[-1, 0]) for blocks in views.values())
        lowest = min(int(blocks.offset_GR[0, -1]) for blocks in views.values())
        table = self._positions.covering(highest, lowest)
        feeds = dict(table.feeds)
        for which, blocks in views.items():
            feeds[f"{which}.offsets"] = (table.highest - blocks.offset_GR).astype(np.int64)
            feeds[f"{which}.visible"] = blocks.visible_GBQC
            feeds[f"{which}.different"] = blocks.different_GBQC
            feeds[f"{which}.columns"] = blocks.column_BQC
        return feeds

    def _run(self, feeds: dict[str, Any], read_BN: Ints, rows: int, read: int, depth: int) -> Array:
        """The graph has `rows` rows for each text, and reads `read` of them: padding included."""
        batch, layers = len(read_BN), self._config.n_layer
        feeds["read_rows"] = _widened(read_BN.astype(np.int64), read)
        feeds["early_rows"] = (np.arange(layers) == depth) * np.int64(batch * rows)
        outputs = self._sessions.run("engine", feeds, in_place=True)
        h_BND: Array
        if depth < layers:
            x_BQD = outputs["early_states"].reshape(batch, rows, -1)
            h_BND = x_BQD[np.arange(batch)[:, None], read_BN]
        else:
            h_BND = outputs["final_states"].reshape(batch, read, -1)[:, : read_BN.shape[1]]
        return h_BND


def _needed_tokens(segment: Segment, content_BTK: Mask, query_BPK: Mask, kept: int) -> int:
    """A last token that is not kept, read or seen only marks a target's place, and needs no row."""
    length = segment.token_BT.shape[1]
    is_idle = (
        max(kept, 1) < length
        and not (segment.read_BN == length - 1).any()
        and not content_BTK[:, :-1, -1].any()
        and not query_BPK[..., -1].any()
    )
    return length - is_idle


def _slots(batch: int, heads: int, first: int, count: int) -> Ints:
    """For each new token and head, its [text, head, slot] in the cache."""
    text, token, head = np.indices((batch, count, heads), np.int64)
    return np.stack([text, head, first + token], axis=-1).reshape(-1, heads, 3)


def _widened(x_BN: Any, width: int) -> Any:
    """With zeros on the right."""
    y_BN = np.zeros((len(x_BN), width), x_BN.dtype)
    y_BN[:, : x_BN.shape[1]] = x_BN
    return y_BN
