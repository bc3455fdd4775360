"""A bundle as a backend: engine.onnx runs the layers, and head.onnx the head."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import numpy as np

from xlnet_ref.call.backend import Backend, Identity, Mems
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.sentence import SentenceModules
from xlnet_ref.spec.answers import Passage
from xlnet_ref.spec.arrays import Array, Ints, Mask
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.model import Logits
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer

from .encoder import EngineEncoder
from .program import DeviceArray
from .sessions import Sessions

SMALLEST_PROBABILITY = 1e-30  # below it, float32 soon has too few digits for a logarithm


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    threads: int | None = None
    pack_weights: bool = True
    label_names: Sequence[str] | None = None
    problem_type: str | None = None


@dataclass(frozen=True)
class Parts:
    """An open bundle. Several backends may run it, each on other graphs."""

    sessions: Sessions
    settings: Settings
    config: ModelConfig
    maybe_tokenizer: Tokenizer | None
    modules: SentenceModules | None


class OnnxBackend(Backend):
    """What is the same whichever graphs run the layers."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self.sessions, self.settings = parts, parts.sessions, parts.settings
        self.config = parts.config
        self.maybe_tokenizer = parts.maybe_tokenizer
        self.modules = parts.modules
        self.bundle, device, config = self.sessions.bundle, self.sessions.device, parts.config
        manifest = self.bundle.manifest
        self.has_query_stream = manifest.has_query_stream
        self.batch_tokens, self.batch_padding = device.batch_tokens, device.batch_padding
        sizes = config.n_layer, config.d_model, config.n_head, config.d_head
        kind = f"onnx {manifest.precision} {device} {sizes} version {manifest.format_version}"
        self.identity = Identity(kind, tuple(manifest.weight_sample))

    @property
    def fingerprint(self) -> str:
        return self.bundle.manifest.fingerprint

    def origin(self, **changes: Any) -> tuple[Any, ...]:
        """What `reopened` needs in another process, perhaps with other settings."""
        settings = astuple(replace(self.settings, **changes))
        return self.bundle.source, self.bundle.revision, self.fingerprint, *settings

    @abstractmethod
    def role(self, published: str) -> str:
        """The graph that does the work of a published one."""

    def allowing(self, allow: Callable[[int], None]) -> Self:
        """`allow` is asked before each pass, with about how many bytes its attention takes."""
        return self

    def head(self, h_BND: Array, real_BN: Mask, passage: Passage | None) -> Logits:
        feeds: dict[str, Any] = {"last_hidden_state": h_BND.astype(np.float32), "real": real_BN}
        if passage:
            start_B = np.full(len(h_BND), -1) if passage.start_B is None else passage.start_B
            feeds["allowed"] = passage.allowed_BT
            feeds["cls_index"] = passage.cls_B.astype(np.int64)
            feeds["start_positions"] = start_B.astype(np.int64)
        return self._logits(self.sessions.run("head", feeds))

    def _logits(self, outputs: dict[str, Any]) -> Logits:
        if "start_logits" not in outputs:
            return (outputs["logits" if "logits" in outputs else "pooler_output"],)
        ends = outputs["start_logits"], outputs["end_logits"]
        return (*ends, outputs["cls_logits"]) if "cls_logits" in outputs else (np.stack(ends, -1),)


class EngineBackend(OnnxBackend):
    keeps_positions = True

    def __init__(self, parts: Parts, role: str) -> None:
        super().__init__(parts)
        manifest, self._depth = self.bundle.manifest, self.config.n_layer
        self._encoder = EngineEncoder(self.config, manifest, self.sessions, self.identity, role)

    def role(self, published: str) -> str:
        return self._encoder.role

    def allowing(self, allow: Callable[[int], None]) -> Self:
        limited = copy(self)
        limited._encoder = copy(self._encoder)
        limited._encoder.allow = allow
        return limited

    def first_layers(self, count: int) -> Self:
        shallow = copy(self)
        shallow._depth = count
        return shallow

    def take_states(self, states: tuple[Any, ...], row_N1: Ints, key_NM: Ints) -> tuple[Any, ...]:
        return tuple(self._encoder.caches.taken(held, row_N1, key_NM) for held in states)

    def best_tokens(self, h_ND: Array, allowed_V: Mask, count: int) -> tuple[Array, Ints]:
        """The logits stay on the device. An older bundle lacks the graph for that."""
        if "best" not in self.sessions.graphs:
            return super().best_tokens(h_ND, allowed_V, count)
        shape = 1, len(h_ND), len(allowed_V)
        logits = {"logits": DeviceArray.empty(self.sessions.device, shape, np.float32)}
        self.sessions.run("head", {"last_hidden_state": h_ND[None].astype(np.float32)}, logits)
        asked = {"allowed": allowed_V, "count": np.array([count], np.int64)}
        best_NK, p_NK, token_NK = (x[0] for x in self.sessions.run("best", logits | asked).values())
        if p_NK[:, 0].min() < SMALLEST_PROBABILITY:
            return super().best_tokens(h_ND, allowed_V, count)
        log_p_NK = best_NK - best_NK[:, :1] + np.log(p_NK[:, :1])
        return np.where(allowed_V[token_NK], log_p_NK, -np.inf), token_NK

    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        return self._encoder.encode(segment, mems, self._depth)
