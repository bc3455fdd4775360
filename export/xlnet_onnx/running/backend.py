"""A bundle as a backend: each request goes to the fastest graph that can serve it."""

from pathlib import Path
from typing import Any

import numpy as np

from xlnet_ref.call.backend import Backend, Identity, Mems
from xlnet_ref.checkpoint.tokenizer_files import find_tokenizer
from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.answers import Passage
from xlnet_ref.spec.arrays import Array, Mask
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.heads import last_real
from xlnet_ref.spec.model import Logits
from xlnet_ref.text.tokenizer import Tokenizer

from .manifest import Manifest
from .sessions import Sessions


class OnnxBackend(Backend):
    def __init__(self, manifest: Manifest, sessions: Sessions, tokenizer: Tokenizer | None) -> None:
        self.config = config = manifest.model_config()
        self.text = tokenizer
        self.has_query_stream = manifest.has_query_stream
        self.sessions = sessions
        sizes = config.n_layer, config.d_model, config.n_head, config.d_head
        kind = f"onnx {manifest.precision} {sessions.device} {sizes}"
        self.identity = Identity(kind, tuple(manifest.weight_sample))
        self._memory_dtype = np.float16 if manifest.precision == "fp16" else np.float32
        self._memory_names = [f"{x}{i}" for i in range(config.n_layer) for x in ("key", "value")]

    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        if _is_plain(segment, mems):
            h_BTD = self._run("hidden", _text_feeds(segment))["last_hidden_state"]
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
        for name, state in zip(self._memory_names, mems.states, strict=True):
            feeds[f"memory.{name}"] = state
        outputs = self._run("recurrent", feeds)
        states = tuple(outputs[f"next.{name}"] for name in self._memory_names)
        return outputs["last_hidden_state"], Mems(states, real_BK[:, start:stop], self.identity)

    def head(self, h_BND: Array, real_BN: Mask, passage: Passage | None) -> Logits:
        feeds: dict[str, Any] = {"last_hidden_state": h_BND.astype(np.float32), "real": real_BN}
        if passage:
            start_B = np.full(len(h_BND), -1) if passage.start_B is None else passage.start_B
            feeds["allowed"] = passage.allowed_BT
            feeds["cls_index"] = passage.cls_B.astype(np.int64)
            feeds["start_positions"] = start_B.astype(np.int64)
        return self._logits(self._run("head", feeds))

    def predict(
        self, segment: Segment, mems: Mems | None = None, passage: Passage | None = None
    ) -> tuple[Logits, Mems]:
        if _is_plain(segment, mems) and self._one_graph_serves(segment, passage):
            return self._logits(self._run("logits", _text_feeds(segment))), self._no_mems(segment)
        return super().predict(segment, mems, passage)

    def _one_graph_serves(self, segment: Segment, passage: Passage | None) -> bool:
        if self.config.head in ("sequence", "choice"):
            return True
        length = segment.token_BT.shape[1]
        reads_all = (
            segment.read_BN.shape[1] == length and (segment.read_BN == np.arange(length)).all()
        )
        if self.config.head == "beam" and passage:
            return (
                bool(reads_all)
                and passage.start_B is None
                and np.array_equal(passage.allowed_BT, segment.real_BT)
                and np.array_equal(passage.cls_B, last_real(segment.real_BT))
            )
        return bool(reads_all) and self.config.head in ("token", "span")

    def _run(self, role: str, feeds: dict[str, Any]) -> dict[str, Any]:
        outputs = self.sessions.run(role, feeds)
        if not all(np.isfinite(x).all() for x in outputs.values() if type(x) is np.ndarray):
            raise XLNetError(
                f"{self.sessions.graphs[role]} gave NaN or infinity: its weights are damaged, or "
                "too large for this precision. Export the model again, with precision fp32."
            )
        return outputs

    def _logits(self, outputs: dict[str, Any]) -> Logits:
        if "logits" in outputs:
            return (outputs["logits"],)
        ends = outputs["start_logits"], outputs["end_logits"]
        return (*ends, outputs["cls_logits"]) if "cls_logits" in outputs else (np.stack(ends, -1),)

    def _no_mems(self, segment: Segment) -> Mems:
        batch = len(segment.token_BT)
        nothing = np.zeros((batch, self.config.n_head, 0, self.config.d_head), self._memory_dtype)
        return Mems((nothing,) * len(self._memory_names), np.ones((batch, 0), bool), self.identity)


def open_backend(folder: Path, manifest: Manifest, device: str, threads: int | None) -> OnnxBackend:
    sessions = Sessions(folder, manifest.graphs, device, threads)
    return OnnxBackend(manifest, sessions, find_tokenizer(folder))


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
