"""Feeding engine.onnx, the one graph that serves every segment. `graph/engine.py` builds it."""

from typing import Any

import numpy as np

from xlnet_ref.call.backend import Identity, Mems, every_row
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array, Ints, Mask
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.masks import stream_masks
from xlnet_ref.spec.memory import keys_after

from .blocks import GPU_MULTIPLE, in_blocks, widened
from .bundle import Manifest
from .cache import Caches, Positions, rounded_up
from .devices import TARGETS
from .program import DeviceArray
from .sessions import Sessions


class Encoder:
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
        self._for_gpu = role == "gpu" or sessions.device.is_gpu or TARGETS[manifest.target].for_gpu
        self._multiple = GPU_MULTIPLE if self._for_gpu else 1
        dtype = manifest.dtype
        self.caches = Caches(config, sessions, dtype, self._multiple)
        self._positions = Positions(config, sessions, dtype)

    def encode(self, segment: Segment, mems: Mems | None, depth: int) -> tuple[Array, Mems]:
        """`Backend.encode`, with the states as they are after `depth` layers."""
        nothing = Mems((), segment.real_BT[:, :0], owner=self._identity)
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
        feeds = {name: widened(x, rows) for name, x in arrays.items()}
        read = rounded_up(max(segment.read_BN.shape[1], 1), self._multiple)
        return self._run(feeds, {}, segment.read_BN, rows, read, depth), nothing

    def _two_streams(self, segment: Segment, mems: Mems, depth: int) -> tuple[Array, Mems]:
        (batch, length), past = segment.token_BT.shape, mems.length
        keys = keys_after(mems, segment.real_BT, segment.segment_id_BT, segment.position_BT)
        asked = segment.order_BTT, keys.real_BK, segment.target_BP, segment.used_BP
        content_BTK, query_BPK = stream_masks(self._config, *asked)
        kept = range(past + length)[segment.keep]
        tokens = _needed_tokens(segment, content_BTK, query_BPK, kept.stop - past if kept else 0)

        visible_BQK = np.hstack([content_BTK[:, :tokens], query_BPK])
        key_BQ = past + np.hstack([every_row(batch, 0, tokens), segment.target_BP])
        read_BN = segment.read_BN - (segment.read_BN >= length) * (length - tokens)
        every = read = in_blocks(visible_BQK, key_BQ, keys, self._for_gpu)
        if read_BN.shape != key_BQ.shape or (read_BN != np.arange(key_BQ.shape[1])).any():
            chosen = np.arange(batch)[:, None], widened(read_BN, max(read_BN.shape[1], 1))
            read = in_blocks(visible_BQK[chosen], key_BQ[chosen], keys, self._for_gpu)
        offset_R = np.concatenate([every.offset_GR, read.offset_GR], axis=None)
        table = self._positions.covering(int(offset_R.max()), int(offset_R.min()))

        old: Any = mems.states_LBMD[0] if past else None
        with self.caches.room(old, batch, tokens, keeps=bool(kept)) as (cache, slot_K):
            key_C = np.full(cache.slots, -1)
            key_C[slot_K] = np.arange(len(slot_K))
            feeds: dict[str, Any] = cache.feeds | table.feeds
            feeds |= every.feeds("all", key_C, table) | read.feeds("read", key_C, table)
            feeds["input_ids"] = segment.token_BT[:, :tokens].astype(np.int64)
            feeds["query_count"] = np.array([every.rows - tokens], np.int64)
            feeds["slots"] = _places(batch, self._config.n_head, slot_K[past:])
            h_BND = self._run(feeds, cache.as_outputs, read_BN, every.rows, read.rows, depth)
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
    ) -> Array:
        """The graph has `rows` rows for each text, and reads `read` of them: padding included."""
        batch, layers = len(read_BN), self._config.n_layer
        feeds["read_rows"] = widened(read_BN.astype(np.int64), read)
        count_L = (np.arange(layers) == depth) * np.int64(batch * rows)
        feeds |= {f"early_rows{n}": count_L[n : n + 1] for n in range(layers)}
        feeds["early_rows"] = count_L  # as a version 2 bundle takes them
        outputs = self._sessions.run(self.role, feeds, into)
        x_ND: Array = outputs["early_states" if depth < layers else "final_states"]
        if depth < layers:
            return x_ND.reshape(batch, rows, -1)[np.arange(batch)[:, None], read_BN]
        return x_ND.reshape(batch, read, -1)[:, : read_BN.shape[1]]


def _needed_tokens(segment: Segment, content_BTK: Mask, query_BPK: Mask, kept: int) -> int:
    """A last token that is not kept, read or seen only marks a target's place, and needs no row."""
    length = segment.token_BT.shape[1]
    is_idle = (
        max(kept, 1) < length
        and not (segment.read_BN == length - 1).any()
        and not content_BTK[:, :-1, -1].any()
        and not query_BPK[..., -1].any()
    )
    return int(length - is_idle)


def _places(batch: int, heads: int, slot_T: Ints) -> Ints:
    """For each new token and head, its [text, head, slot] in the cache."""
    text, token, head = np.indices((batch, len(slot_T), heads), np.int64)
    return np.stack([text, head, slot_T[token]], axis=-1).reshape(-1, heads, 3)
