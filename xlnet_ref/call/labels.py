"""From transformers' label keywords to the loss that each head is trained with."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..checkpoint.config import MULTI_LABEL, REGRESSION, ModelConfig
from ..errors import XLNetError
from ..spec import losses
from ..spec.answers import Passage
from ..spec.arrays import Array, Ints
from ..spec.model import Loss
from . import checks
from .request import Request, named_logits


def has_labels(request: Request) -> bool:
    return "labels" in request.given or "end_positions" in request.given


def loss_for(config: ModelConfig, request: Request, dtype: np.dtype[Any]) -> Loss:
    if config.kind.loss is None:
        raise XLNetError(
            f"{config.architecture} has no head, and so no loss. Pass your own as loss=, "
            "or add a head with `xlnet-ref finetune --from`."
        )
    if request.passage:
        return partial(config.kind.loss, label=_answer_label(request, request.passage))
    if "labels" not in request.given:
        raise XLNetError("A loss needs labels. Pass labels=...")
    labels = request.given["labels"]
    if config.kind.classifies:
        return _sequence_loss(config, labels, request.lead[0], dtype)
    if config.kind.ranks_options:
        return _choice_loss(labels, request.lead)
    classes = config.vocab_size if config.kind.predicts_tokens else len(config.labels)
    label_BN = _classes(labels, classes, request.segment.read_BN.shape)
    if request.segment.used_BP.size and (label_BN[~request.segment.used_BP] >= 0).any():
        raise XLNetError("labels names a token for an all-zero target_mapping row. Put -100 there.")
    return lambda logits: losses.cross_entropy(logits, label_BN)


def own_loss(function: Callable[..., Any], config: ModelConfig, request: Request) -> Loss:
    """The user's loss, which sees the logits as the array call returns them."""
    if not callable(function) or has_labels(request):
        raise XLNetError("loss must be a function of the logits, in place of labels. Pass one.")

    def loss(*logits: Array) -> tuple[float, *tuple[Array, ...]]:
        named = named_logits(config, request, logits)
        shown = [named[name] for name in config.kind.outputs] or list(logits)
        result = function(*shown)
        if not isinstance(result, tuple | list) or len(result) != 1 + len(shown):
            wanted = ", ".join(f"d{name}" for name in config.kind.outputs or ["states"])
            raise XLNetError(f"loss must return (value, {wanted}). Add the gradient.")
        value = checks.reals("The loss's value", result[0], np.dtype(float), ())
        gradients = [
            checks.reals("The loss's gradient", gradient, x.dtype, x.shape)
            for gradient, x in zip(result[1:], shown, strict=True)
        ]
        if request.passage:  # a logit that is ruled out is a constant
            gradients[:2] = (gradient * request.passage.allowed_BT for gradient in gradients[:2])
        if len(gradients) > len(logits):  # the simple answer head has both in one array
            gradients = [np.stack(gradients, axis=-1)]
        return float(value), *(dx.reshape(x.shape) for dx, x in zip(gradients, logits, strict=True))

    return loss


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
    return lambda logits: losses.choice_loss(logits, label_B)


def _answer_label(request: Request, passage: Passage) -> losses.AnswerLabel:
    start_B, end_B = (_positions(request, passage, side) for side in ("start", "end"))
    batch = len(start_B)
    impossible_B = None
    if "is_impossible" in request.given:
        given = request.given["is_impossible"]
        impossible_B = checks.flags("is_impossible", given, (batch,), (batch, 1)).reshape(batch)
    return losses.AnswerLabel(passage.allowed_BT, start_B, end_B, impossible_B)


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
