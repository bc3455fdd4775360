"""Every intermediate value and gradient of one pass, under the names in docs/conformance.md."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..call.backend import Mems, every_row
from ..call.labels import has_labels, loss_for
from ..call.numpy_backend import NumpyBackend, as_memory
from ..call.numpy_call import NumpyCall
from ..call.request import Keywords, Request
from ..call.results import named_logits
from ..checkpoint.contents import Checkpoint
from ..errors import XLNetError
from ..model import Model
from ..spec import model as spec
from ..spec.arrays import Array, Mask
from ..spec.backbone import backbone
from ..spec.config import Run
from ..spec.masks import stream_masks
from ..spec.ops import take_rows

INPUT = "input/"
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
    _run(call, recorder)
    if has_labels(call.request):
        gradients = model.loss_and_gradients(**inputs, mems=mems).gradients
        # From the head down to the embedding, which is the order that they are computed in.
        names = sorted(reversed(gradients), key=lambda name: name == "inputs_embeds")
        recorder.values |= {f"gradient/{name}": gradients[name] for name in names}
    return recorder.values


def _checked(arrays: Arrays) -> Arrays:
    for name in arrays:
        if name not in INPUT_NAMES:
            raise XLNetError(f"{name!r} is not an input. The inputs are {', '.join(INPUT_NAMES)}.")
    return arrays


def _run(call: NumpyCall, recorder: "_Recorder") -> None:
    """`spec.model.loss_and_gradients`, except that the last layer computes all of its rows."""
    p, config, request = call.backend.parameters, call.backend.config, call.request
    segment = request.segment
    run = Run(differentiable=has_labels(request), observer=recorder.observe)
    whole = replace(segment, read_BN=every_row(len(segment.token_BT), 0, recorder.real_BQ.shape[1]))
    h_BQD, _, backbone_backward = backbone(p.backbone, config, whole, as_memory(request.mems), run)
    h_BND, take_backward = take_rows(h_BQD, segment.read_BN)
    real_BN = spec.real_rows(segment)
    recorder.record("last_hidden_state", h_BND, real_BN[..., None])
    if config.head == "bare":
        return
    logits, head_backward = spec.head(p, config, h_BND, real_BN, request.passage, run)
    for name, value in named_logits(config, request, logits).items():
        if value is not None:
            recorder.record(name, value, _counted_logits(name, value, request))
    if run.differentiable:
        loss, *dlogits = loss_for(config, request, h_BND.dtype)(*logits)
        recorder.values["loss"] = np.asarray(loss)
        _, dh_BND = head_backward(*dlogits)
        recorder.record("d_last_hidden_state", dh_BND, real_BN[..., None])
        backbone_backward(take_backward(dh_BND))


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

    def record_masks_and_memory(self) -> None:
        self.record_streams("visible", self.visible_BQK, self.real_BQ[..., None])
        if self.mems:
            for depth, state_BMD in enumerate(self.mems.states):
                self.record(f"layer{depth}/memory", state_BMD, self.mems.real_BM[..., None])

    def observe(self, name: str, value: Array) -> None:
        scope, _, kind = name.rpartition("/")
        if kind.removeprefix("d_") in ("key", "value"):
            self.record(name, value, self.real_BK[:, None, :, None])
        elif kind.endswith("score"):
            self.record_streams(name, value, (self.visible_BQK & self.real_BQ[..., None])[:, None])
        elif value.ndim == 4:
            self.record_streams(name, value, self.real_BQ[:, None, :, None])
        else:
            self.record_streams(name, value, self.real_BQ[..., None])
        if kind == "segment_score":  # the last of the three terms: most ports keep only their sum
            for stream in "hg":
                terms = [f"{scope}/{t}_score.{stream}" for t in ("content", "position", "segment")]
                if terms[0] in self.values:
                    content, position, segment = (self.values[term] for term in terms)
                    self.values[f"{scope}/score.{stream}"] = content + position + segment

    def record_streams(self, name: str, stacked: NDArray[Any], counted: Mask) -> None:
        """In every array that has both streams, the rows are the last axis but one."""
        for stream, rows in ("h", slice(self.length)), ("g", slice(self.length, None)):
            if stacked[..., rows, :].size:
                self.record(f"{name}.{stream}", stacked[..., rows, :], counted[..., rows, :])

    def record(self, name: str, value: NDArray[Any], counted: Mask) -> None:
        ignored = np.broadcast_to(~counted, value.shape)
        # A copy, because the spec reuses some of its arrays.
        self.values[name] = np.ma.masked_array(value, ignored, copy=True)
