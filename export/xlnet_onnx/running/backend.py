"""A bundle as a backend.

It runs engine.onnx and head.onnx. A version 1 bundle has no engine.onnx, so each request goes to
the fastest of the published graphs that can serve it.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from xlnet_ref.call.backend import Backend, Identity, Mems, plain_segment
from xlnet_ref.checkpoint.config import with_labels
from xlnet_ref.checkpoint.sentence import read_modules
from xlnet_ref.checkpoint.tokenizer_files import find_tokenizer
from xlnet_ref.errors import XLNetError, warn
from xlnet_ref.spec.answers import Passage
from xlnet_ref.spec.arrays import Array, Ints, Mask
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.heads import last_real
from xlnet_ref.spec.model import Logits

from .bundle import Bundle, Manifest, find_bundle, read_manifest
from .cache import memory_names
from .devices import Device, find_device
from .encoder import Encoder
from .program import DeviceArray
from .sessions import Sessions


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    threads: int | None = None
    pack_weights: bool = True
    label_names: Sequence[str] | None = None
    problem_type: str | None = None


class OnnxBackend(Backend):
    def __init__(self, bundle: Bundle, settings: Settings, *, ahead: bool = False) -> None:
        """With `ahead`, the graphs that every task needs begin to open at once."""
        self.bundle, self.settings, manifest = bundle, settings, bundle.manifest
        device = find_device(settings.device, settings.threads)
        if device.is_gpu and manifest.precision == "int8":
            raise XLNetError(
                f"onnxruntime has no integer products on {device.kind}, so this int8 bundle would "
                f"compute on the CPU. Use that, or `xlnet-onnx export --target {device.kind} "
                "--precision fp16`."
            )
        self.sessions = sessions = Sessions(
            bundle.folder, manifest, device, packs_weights=settings.pack_weights
        )
        is_foreign = device.is_gpu and manifest.target != device.kind
        role = "gpu" if is_foreign and "gpu" in manifest.graphs else "engine"
        if ahead:
            sessions.open_ahead(role, "positions")
        self.config = config = with_labels(
            manifest.model_config(), settings.label_names, settings.problem_type
        )
        self.text, self.modules = find_tokenizer(bundle.folder), read_modules(bundle.folder)
        if self.text and not config.has_memory:
            self.text = self.text.for_absolute_positions()
        self.has_query_stream = manifest.has_query_stream
        self._manifest = manifest
        self.batch_tokens, self.batch_padding = device.batch_tokens, device.batch_padding
        sizes = config.n_layer, config.d_model, config.n_head, config.d_head
        kind = f"onnx {manifest.precision} {device} {sizes} version {manifest.format_version}"
        self.identity = Identity(kind, tuple(manifest.weight_sample))
        self._memory_names = memory_names(config)
        self._depth = config.n_layer
        self._encoder = None
        if "engine" in manifest.graphs:
            self._encoder = Encoder(config, manifest, sessions, self.identity, role)
            self.keeps_positions = True

    @property
    def fingerprint(self) -> str:
        return self._manifest.fingerprint

    def origin(self, **changes: Any) -> tuple[Any, ...]:
        """What `reopened` needs in another process, perhaps with other settings."""
        settings = astuple(replace(self.settings, **changes))
        return self.bundle.source, self.bundle.revision, self.fingerprint, *settings

    def role(self, published: str) -> str:
        """The graph that does the work of a published one."""
        return self._encoder.role if self._encoder else published

    def as_on_gpu(self) -> "OnnxBackend":
        """The same bundle on the graph that a GPU would run, so that any machine can check it."""
        other = copy(self)
        other._encoder = Encoder(self.config, self._manifest, self.sessions, self.identity, "gpu")
        return other

    def published(self) -> "OnnxBackend":
        """The same bundle on the graphs that other programs run, so that those can be checked."""
        other = copy(self)
        other._encoder, other.keeps_positions = None, False
        return other

    def allowing(self, allow: Callable[[int], None]) -> "OnnxBackend":
        """`allow` is asked before each pass, with about how many bytes its attention takes."""
        other = copy(self)
        if self._encoder:
            other._encoder = copy(self._encoder)
            other._encoder.allow = allow
        return other

    def first_layers(self, count: int) -> "OnnxBackend":
        if not self._encoder:
            raise XLNetError(
                "A bundle of version 1 gives only the last layer's states. "
                "Leave out layer, or export the model again."
            )
        shallow = copy(self)
        shallow._depth = count
        return shallow

    def take_states(self, states: tuple[Any, ...], row_N: Ints) -> tuple[Any, ...]:
        if self._encoder:
            return tuple(self._encoder.caches.taken(held, np.asarray(row_N)) for held in states)
        return super().take_states(states, row_N)

    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        if self._encoder:
            return self._encoder.encode(segment, mems, self._depth)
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
            f"next.{name}": DeviceArray.empty(self.sessions.device, shape, self._manifest.dtype)
            for name in self._memory_names
        }
        outputs, states = self.sessions.run("recurrent", feeds, kept), tuple(kept.values())
        return outputs["last_hidden_state"], Mems(
            states, real_BK[:, start:stop], owner=self.identity
        )

    def head(self, h_BND: Array, real_BN: Mask, passage: Passage | None) -> Logits:
        feeds: dict[str, Any] = {"last_hidden_state": h_BND.astype(np.float32), "real": real_BN}
        if passage:
            start_B = np.full(len(h_BND), -1) if passage.start_B is None else passage.start_B
            feeds["allowed"] = passage.allowed_BT
            feeds["cls_index"] = passage.cls_B.astype(np.int64)
            feeds["start_positions"] = start_B.astype(np.int64)
        return self._logits(self.sessions.run("head", feeds))

    def predict(
        self, segment: Segment, mems: Mems | None = None, passage: Passage | None = None
    ) -> tuple[Logits, Mems]:
        if (
            not self._encoder
            and _is_plain(segment, mems)
            and self._one_graph_serves(segment, passage)
        ):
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

    def _logits(self, outputs: dict[str, Any]) -> Logits:
        if "start_logits" not in outputs:
            return (outputs["logits" if "logits" in outputs else "pooler_output"],)
        ends = outputs["start_logits"], outputs["end_logits"]
        return (*ends, outputs["cls_logits"]) if "cls_logits" in outputs else (np.stack(ends, -1),)

    def _no_mems(self, segment: Segment) -> Mems:
        batch = len(segment.token_BT)
        nothing = np.zeros((batch, self.config.n_head, 0, self.config.d_head), self._manifest.dtype)
        return Mems(
            (nothing,) * len(self._memory_names), np.ones((batch, 0), bool), owner=self.identity
        )


def reopened(source: str, revision: str | None, fingerprint: str, *settings: Any) -> OnnxBackend:
    bundle = find_bundle(source, revision)
    if bundle.manifest.fingerprint != fingerprint:
        raise XLNetError(
            f"{source} now holds another model than the engine that was pickled. "
            "Put the same bundle there, or load the new one."
        )
    return open_bundle(bundle, Settings(*settings))


def open_bundle(bundle: Bundle, settings: Settings, *, ahead: bool = False) -> OnnxBackend:
    backend = OnnxBackend(bundle, settings, ahead=ahead)
    folder, manifest = bundle.folder, bundle.manifest
    # An export takes the manifest away first and brings the new one last.
    if read_manifest(folder).fingerprint != manifest.fingerprint:
        raise XLNetError(f"{folder} was replaced while it was opened. Open it again.")
    if (device := backend.sessions.device).is_gpu:
        _try_one_token(backend, manifest, device)
        if manifest.format_version < 3:
            warn(f"{folder} is an older bundle, which runs partly on the CPU. Export it again.")
    return backend


def _try_one_token(backend: OnnxBackend, manifest: Manifest, device: Device) -> None:
    """Only a run shows whether CUDA has cuDNN, or a WebGPU adapter float16."""
    try:
        backend.encode(plain_segment(np.zeros((1, 1), np.int64)), None)
    except XLNetError as error:
        if manifest.precision == "fp16" and "requires f16" in str(error):
            raise XLNetError(
                f"{device} has no float16. Export the model again, in fp32."
            ) from error
        raise XLNetError(f"A first token failed on {device}. {device.install} ({error})") from error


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
