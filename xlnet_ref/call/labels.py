"""From transformers' label keywords to the loss that each head is trained with."""

from typing import Any

import numpy as np

from ..checkpoint.config import MULTI_LABEL, REGRESSION, ModelConfig
from ..errors import XLNetError
from ..spec import losses
from ..spec.answers import Passage
from ..spec.arrays import Array, Ints
from ..spec.model import Loss
from . import checks
from .request import Request


def has_labels(request: Request) -> bool:
    return "labels" in request.given or "end_positions" in request.given


def loss_for(config: ModelConfig, request: Request, dtype: np.dtype[Any]) -> Loss:
    if config.head == "bare":
        raise XLNetError(
            "An XLNetModel has no head, and so no loss. `xlnet-ref finetune --from` adds one."
        )
    if request.passage:
        return _answer_loss(config, request, request.passage, dtype)
    if "labels" not in request.given:
        raise XLNetError("A loss needs labels. Pass labels=...")
    labels = request.given["labels"]
    if config.head == "sequence":
        return _sequence_loss(config, labels, request.lead[0], dtype)
    if config.head == "choice":
        return _choice_loss(labels, request.lead)
    classes = config.vocab_size if config.head == "language" else len(config.labels)
    label_BN = _classes(labels, classes, request.segment.read_BN.shape)
    if request.segment.used_BP.size and (label_BN[~request.segment.used_BP] >= 0).any():
        raise XLNetError("labels names a token for an all-zero target_mapping row. Put -100 there.")
    return lambda logits: losses.cross_entropy(logits, label_BN)


def _classes(labels: Any, count: int, *shapes: checks.Axes) -> Ints:
    label = checks.indices("labels", labels, count, *shapes, ignored=losses.IGNORED)
    if (label == losses.IGNORED).all():
        raise XLNetError("Every label is -100, so there is no loss. Label at least one position.")
    return label


def _sequence_loss(config: ModelConfig, labels: Any, batch: int, dtype: np.dtype[Any]) -> Loss:
    classes = len(config.labels)
    # Like transformers, take one value for each class to mean multiple labels.
    per_class = checks.numbers("labels", labels, (batch,), (batch, "classes")).size > batch
    if config.problem == REGRESSION:
        shapes = [(batch, classes), (batch,)] if classes == 1 else [(batch, classes)]
        value_BC = checks.reals("labels", labels, dtype, *shapes).reshape(batch, classes)
        return lambda logits: losses.squared_error(logits, value_BC)
    if config.problem == MULTI_LABEL or (config.problem_type is None and per_class):
        share_BC = checks.reals("labels", labels, dtype, (batch, classes))
        if share_BC.min() < 0 or share_BC.max() > 1:
            raise XLNetError("labels must lie between 0 and 1: one for each class of each text.")
        return lambda logits: losses.binary_cross_entropy(logits, share_BC)
    label_B = _classes(labels, classes, (batch,), (batch, 1)).reshape(batch)
    return lambda logits: losses.cross_entropy(logits, label_B)


def _choice_loss(labels: Any, lead: tuple[int, ...]) -> Loss:
    if len(lead) != 2:
        raise XLNetError("A loss over choices needs input_ids of shape [batch, choices, length].")
    label_B = _classes(labels, lead[1], lead[:1], (lead[0], 1)).reshape(-1)

    def loss(logits: Array) -> tuple[float, Array]:
        value, dlogits = losses.cross_entropy(logits.reshape(lead), label_B)
        return value, dlogits.reshape(logits.shape)

    return loss


def _answer_loss(
    config: ModelConfig, request: Request, passage: Passage, dtype: np.dtype[Any]
) -> Loss:
    start_B, end_B = (_positions(request, passage, side) for side in ("start", "end"))
    batch = len(start_B)
    impossible_B = None
    if "is_impossible" in request.given:
        given = request.given["is_impossible"]
        impossible_B = checks.flags("is_impossible", given, (batch,), (batch, 1)).reshape(batch)

    def simple(logits_BT2: Array) -> tuple[float, Array]:
        start_BT, end_BT = logits_BT2[..., 0], logits_BT2[..., 1]
        value, *dlogits = losses.span_loss(start_BT, end_BT, passage.allowed_BT, start_B, end_B)
        return value, np.stack(dlogits, axis=-1)

    def beam(start_BT: Array, end_BT: Array, none_B: Array) -> tuple[float, Array, Array, Array]:
        value, dstart, dend = losses.span_loss(start_BT, end_BT, passage.allowed_BT, start_B, end_B)
        if impossible_B is None:
            return value, dstart, dend, np.zeros_like(none_B)
        none_value, dnone_B = losses.binary_cross_entropy(none_B, impossible_B.astype(dtype))
        return value + none_value / 2, dstart, dend, dnone_B / 2

    return beam if config.head == "beam" else simple


def _positions(request: Request, passage: Passage, side: str) -> Ints:
    name = f"{side}_positions"
    if name not in request.given:
        raise XLNetError("An answer head's loss needs both start_positions and end_positions.")
    batch, length = passage.allowed_BT.shape
    position_B = checks.integers(name, request.given[name], (batch,), (batch, 1)).reshape(batch)
    # As in transformers, a position past the end is an answer outside this window.
    position_B = np.where(position_B >= length, losses.IGNORED, position_B)
    checks.indices(name, position_B, length, (batch,), ignored=losses.IGNORED)
    counted = np.flatnonzero(position_B >= 0)
    if not passage.allowed_BT[counted, position_B[counted]].all():
        raise XLNetError(f"{name} points at padding, or at a token that p_mask rules out.")
    return position_B
