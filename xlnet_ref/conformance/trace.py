"""Every intermediate value and gradient of one pass, under the names in docs/conformance.md."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..call.backend import Mems, every_row
from ..call.labels import has_labels, loss_for
from ..call.numpy_backend import NumpyBackend, NumpyCall
from ..call.request import Keywords, Request, named_logits
from ..checkpoint.contents import Checkpoint
from ..checkpoint.names import to_tensors
from ..errors import XLNetError
from ..model import Model
from ..spec import model as spec
from ..spec.arrays import Array, Mask
from ..spec.config import Run
from ..spec.masks import stream_masks

INPUT = "input/"
TERMS = ("content", "position", "segment")  # of an attention score
INPUT_NAMES = [
    "input_ids",
    "inputs_embeds",
    "head_mask",
    *(name for name in Keywords.__annotations__ if "mems" not in name),
]

Arrays = Mapping[str, Any]
Trace = dict[str, NDArray[Any]]  # in the order of computation; entries that do not count are masked


def trace(checkpoint: Checkpoint, inputs: Arrays, *, earlier: Sequence[Arrays] = ()) -> Trace:
    """Run `earlier` segments for their memory, then record the pass over `inputs`.

    Each is a mapping of the array call's keywords. With labels, the backward pass is recorded too.
    """
    model = Model(checkpoint)
    mems: Mems | None = None
    for arrays in earlier:
        mems = model(**_checked(arrays), mems=mems, use_mems=True).mems
    keywords: Any = {**_checked(inputs), "mems": mems}
    own = [keywords.pop(name, None) for name in ("input_ids", "inputs_embeds", "head_mask")]
    backend = NumpyBackend.of(checkpoint.config, checkpoint.tensors, checkpoint.tokenizer)
    call = NumpyCall(backend, checkpoint, own[0], own[1], own[2], keywords)

    recorder = _Recorder(call)
    recorder.values |= {INPUT + name: np.asarray(value) for name, value in inputs.items()}
    recorder.record_masks_and_memory()
    if step := _run(call, recorder):
        by_name = to_tensors(checkpoint.config, call.masked(step.gradients))
        # From the head down to the embedding, which is the order that they are computed in.
        gradients = {name: by_name[name] for name in reversed(checkpoint.tensors)}
        if "inputs_embeds" in inputs:
            gradients["inputs_embeds"] = step.dembedded_BTD.reshape(np.shape(own[1]))
        recorder.values |= {f"gradient/{name}": value for name, value in gradients.items()}
    return recorder.values


def _checked(arrays: Arrays) -> Arrays:
    for name in arrays:
        if name not in INPUT_NAMES:
            raise XLNetError(f"{name!r} is not an input. The inputs are {', '.join(INPUT_NAMES)}.")
    return arrays


def _run(call: NumpyCall, recorder: "_Recorder") -> spec.Step | None:
    """The spec's own pass, but reading every row, so that the last layer computes both streams."""
    p, config, request = call.backend.parameters, call.backend.config, call.request
    rows, read = recorder.real_BQ.shape[1], request.segment.read_BN.shape[1]
    whole = replace(request.segment, read_BN=every_row(len(recorder.real_BQ), 0, rows))
    arguments = p, config, whole, request.mems, request.passage
    run = Run(observer=recorder.observe)

    def record_logits(*logits: Array) -> spec.Logits:
        if rows > read:  # with targets, only the query stream's rows were asked for
            logits = (logits[0][:, -read:],)
        if config.has_pooler:
            pooled = call.backend.pooled(logits[0], request.segment.real_BT)
            recorder.record("pooler_output", pooled, np.array(True))
        for name, value in named_logits(config, request, logits).items():
            if value is not None:
                recorder.record(name, value, _counted_logits(name, value, request))
        return logits

    def recorded_loss(*logits: Array) -> tuple[float, *tuple[Array, ...]]:
        value, *dlogits = loss(*record_logits(*logits))
        recorder.values["loss"] = np.asarray(value)
        if rows > read:
            dlogits = [np.pad(dlogits[0], ((0, 0), (rows - read, 0), (0, 0)))]
        return value, *dlogits

    if not has_labels(request):
        record_logits(*spec.forward(*arguments, run)[0])
        return None
    loss = loss_for(config, request, p.backbone.embedding_VD.dtype)
    return spec.loss_and_gradients(*arguments, recorded_loss, run)


def _counted_logits(name: str, logits: Array, request: Request) -> Mask:
    if request.passage and name != "cls_logits":
        return request.passage.allowed_BT & request.segment.real_BT
    return spec.real_rows(request.segment)[..., None] if logits.ndim == 3 else np.array(True)


class _Recorder:
    """Splits the spec's stacked rows into the two streams, and masks what has no meaning."""

    def __init__(self, call: NumpyCall) -> None:
        self.values: Trace = {}
        self.mems, segment = call.request.mems, call.request.segment
        self.length = segment.token_BT.shape[1]
        remembered = [self.mems.real_BM] if self.mems else []
        self.real_BK = np.concatenate([*remembered, segment.real_BT], axis=1)
        self.real_BQ = np.concatenate([segment.real_BT, segment.used_BP], axis=1)
        masks = stream_masks(
            call.backend.config, segment.order_BTT, self.real_BK, segment.target_BP, segment.used_BP
        )
        self.visible_BQK = np.concatenate(masks, axis=1)
        self.last_block = f"layer{call.backend.config.n_layer - 1}/feed_forward"
        self.read_BN1 = spec.real_rows(segment)[..., None]

    def record_masks_and_memory(self) -> None:
        self.record_streams("visible", self.visible_BQK, self.real_BQ[..., None])
        if self.mems:
            for depth, state_BMD in enumerate(self.mems.states_LBMD):
                self.record(f"layer{depth}/memory", state_BMD, self.mems.real_BM[..., None])

    def observe(self, name: str, value: Array) -> None:
        scope, _, kind = name.rpartition("/")
        if name == f"{self.last_block}/d_output":
            self.record("d_last_hidden_state", value[:, -self.read_BN1.shape[1] :], self.read_BN1)
        if kind == "probability":
            self.record_score(scope)
        if kind.removeprefix("d_") in ("key", "value"):
            self.record(name, value, self.real_BK[:, None, :, None])
        elif kind in ("sinusoids", "position_key"):  # by offset, for both streams
            self.record(name, value, np.array(True))
        elif kind.endswith("score"):
            self.record_streams(name, value, (self.visible_BQK & self.real_BQ[..., None])[:, None])
        elif value.ndim == 4:
            self.record_streams(name, value, self.real_BQ[:, None, :, None])
        else:
            self.record_streams(name, value, self.real_BQ[..., None])
        if name == f"{self.last_block}/output":
            self.record("last_hidden_state", value[:, -self.read_BN1.shape[1] :], self.read_BN1)

    def record_score(self, scope: str) -> None:
        """Most ports keep only the sum of the terms. BERT has just one."""
        for stream in "hg":
            names = [f"{scope}/{term}_score.{stream}" for term in TERMS]
            if terms := [self.values[name] for name in names if name in self.values]:
                self.values[f"{scope}/score.{stream}"] = sum(terms[1:], terms[0])

    def record_streams(self, name: str, stacked: NDArray[Any], counted: Mask) -> None:
        """In every array that has both streams, the rows are the last axis but one."""
        for stream, rows in ("h", slice(self.length)), ("g", slice(self.length, None)):
            if stacked[..., rows, :].size:
                self.record(f"{name}.{stream}", stacked[..., rows, :], counted[..., rows, :])

    def record(self, name: str, value: NDArray[Any], counted: Mask) -> None:
        ignored = np.broadcast_to(~counted, value.shape)
        # A copy, because the spec reuses some of its arrays.
        self.values[name] = np.ma.masked_array(value, ignored, copy=True)
