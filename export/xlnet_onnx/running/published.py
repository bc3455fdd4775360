"""A bundle run on the graphs that it publishes for other programs.

That is how they are checked, and how a version 1 bundle runs, which has no others. Each request
goes to the fastest graph that can serve it.
"""

from typing import Any

import numpy as np

from xlnet_ref.call.backend import Mems
from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.answers import Passage
from xlnet_ref.spec.arrays import Array, Ints
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.heads import last_real
from xlnet_ref.spec.model import Logits

from .backend import OnnxBackend, Parts
from .cache import memory_names
from .program import DeviceArray


class PublishedBackend(OnnxBackend):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._memory_names = memory_names(self.config)

    def role(self, published: str) -> str:
        return published

    def first_layers(self, count: int) -> "PublishedBackend":
        raise XLNetError(
            "A bundle of version 1 gives only the last layer's states. "
            "Leave out layer, or export the model again."
        )

    def take_states(self, states: tuple[Any, ...], row_N1: Ints, key_NM: Ints) -> tuple[Any, ...]:
        return tuple(np.asarray(x_BHME)[row_N1, :, key_NM].swapaxes(1, 2) for x_BHME in states)

    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        if _is_plain(segment, mems):
            h_BTD = self._run_plain("hidden", segment)["last_hidden_state"]
            return h_BTD[np.arange(len(h_BTD))[:, None], segment.read_BN], self._no_mems(segment)
        mems = mems or self._no_mems(segment)
        real_BK = np.concatenate([mems.real_BM, segment.real_BT], axis=1)
        start, stop, _ = segment.keep.indices(real_BK.shape[1])
        feeds = _text_feeds(segment) | {
            "order_visible": segment.order_BTT,
            "target_positions": segment.target_BP.astype(np.int64),
            "target_used": segment.used_BP,
            "read_rows": segment.read_BN.astype(np.int64),
            "memory_real": mems.real_BM,
            "keep_start": np.array([start], np.int64),
            "keep_stop": np.array([stop], np.int64),
        }
        for name, state in zip(self._memory_names, mems.states_LBMD, strict=True):
            feeds[f"memory.{name}"] = state
        shape = len(real_BK), self.config.n_head, max(stop - start, 0), self.config.d_head
        kept: dict[str, Any] = {
            f"next.{name}": DeviceArray.empty(
                self.sessions.device, shape, self.bundle.manifest.dtype
            )
            for name in self._memory_names
        }
        outputs, states = self.sessions.run("recurrent", feeds, kept), tuple(kept.values())
        return outputs["last_hidden_state"], Mems(
            states, real_BK[:, start:stop], owner=self.identity
        )

    def predict(
        self, segment: Segment, mems: Mems | None = None, passage: Passage | None = None
    ) -> tuple[Logits, Mems]:
        if _is_plain(segment, mems) and self._one_graph_serves(segment, passage):
            return self._logits(self._run_plain("logits", segment)), self._no_mems(segment)
        return super().predict(segment, mems, passage)

    def _one_graph_serves(self, segment: Segment, passage: Passage | None) -> bool:
        if self.config.kind.reads == "summary":
            return True
        length = segment.token_BT.shape[1]
        reads_all = (
            segment.read_BN.shape[1] == length and (segment.read_BN == np.arange(length)).all()
        )
        if self.config.kind.follows_start and passage:
            return (
                bool(reads_all)
                and passage.start_B is None
                and np.array_equal(passage.allowed_BT, segment.real_BT)
                and np.array_equal(passage.cls_B, last_real(segment.real_BT))
            )
        return (
            bool(reads_all) and self.config.kind.is_trained and not self.config.kind.follows_start
        )

    def _run_plain(self, role: str, segment: Segment) -> dict[str, Any]:
        feeds = _text_feeds(segment)
        if segment.embedded_BTD is not None:
            role, feeds["inputs_embeds"] = "embeds", segment.embedded_BTD.astype(np.float32)
        return self.sessions.run(role, feeds)

    def _no_mems(self, segment: Segment) -> Mems:
        batch = len(segment.token_BT)
        nothing = np.zeros(
            (batch, self.config.n_head, 0, self.config.d_head), self.bundle.manifest.dtype
        )
        return Mems(
            (nothing,) * len(self._memory_names), np.ones((batch, 0), bool), owner=self.identity
        )


def _is_plain(segment: Segment, mems: Mems | None) -> bool:
    """No memory in or out, no targets and no order."""
    keeps_nothing = not range(segment.token_BT.shape[1])[segment.keep]
    has_no_past = mems is None or mems.length == 0
    return (
        has_no_past
        and keeps_nothing
        and not segment.target_BP.size
        and segment.order_BTT.all().item()
    )


def _text_feeds(segment: Segment) -> dict[str, Any]:
    return {
        "input_ids": segment.token_BT.astype(np.int64),
        "attention_mask": segment.real_BT.astype(np.int64),
        "token_type_ids": segment.segment_id_BT.astype(np.int64),
    }
