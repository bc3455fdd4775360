"""Losses. Each returns its value and its gradient at the logits, where backward begins."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, Ints, Mask

IGNORED = -100  # a label that counts for nothing


def log_softmax(logits: Array) -> Array:
    shifted: Array = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def sigmoid(logits: Array) -> Array:
    return np.tanh(logits / 2) / 2 + 0.5


def cross_entropy(logits: Array, label: Ints) -> tuple[float, Array]:
    """The mean of -log softmax(logits)[label]. Its gradient is softmax(logits) - one_hot(label).

    That is the backward of `paper.predict` with its sign turned, as a loss is descended.
    """
    counted = label != IGNORED
    count = max(int(counted.sum()), 1)
    at_label = (*np.nonzero(counted), label[counted])
    shifted = logits - logits.max(axis=-1, keepdims=True)
    shifted_label = shifted[at_label]
    # Logits over a vocabulary are large, so one array becomes exp and then the gradient.
    exp = np.exp(shifted, out=shifted)
    total = exp.sum(axis=-1)
    loss = (np.log(total[counted]) - shifted_label).sum() / count
    dlogits = np.multiply(exp, (counted / (total * count))[..., None], out=exp)
    dlogits[at_label] -= 1 / count
    return float(loss), dlogits


def weighted_cross_entropy(
    logits: Array, label: Ints, weight_C: Array, smoothing: float
) -> tuple[float, Array]:
    """-sum(target log softmax(logits)), where the target is one_hot(label) with two changes.

    Smoothing spreads a share of it evenly over the classes. Each class's part is then weighted,
    and the mean is over the labels' weights rather than their number.
    """
    one_hot = label[..., None] == np.arange(len(weight_C))
    evenly = (label != IGNORED)[..., None] / len(weight_C)
    target = weight_C * ((1 - smoothing) * one_hot + smoothing * evenly)
    target = (target / ((one_hot * weight_C).sum() or 1)).astype(logits.dtype)
    log_p = log_softmax(logits)
    loss = -(target * log_p).sum()
    return float(loss), np.exp(log_p) * target.sum(axis=-1, keepdims=True) - target


def binary_cross_entropy(
    logits: Array, label: Array, weight_C: Array | float = 1.0
) -> tuple[float, Array]:
    """The mean of -w y log sigmoid(x) - (1 - y) log sigmoid(-x), with a weight w on the positives.

    That is (1 - y + w y) log(1 + e^x) - w y x.
    """
    positive, both = weight_C * label, 1 + (weight_C - 1) * label
    loss = np.mean(both * np.logaddexp(0, logits) - positive * logits)
    return float(loss), (both * sigmoid(logits) - positive) / logits.size


def squared_error(prediction: Array, label: Array) -> tuple[float, Array]:
    error = prediction - label
    return float(np.mean(error * error)), error * (2 / error.size)


def span_loss(
    start_BT: Array, end_BT: Array, allowed_BT: Mask, start_B: Ints, end_B: Ints
) -> tuple[float, Array, Array]:
    """The mean of the cross-entropies of an answer's start and end, over the allowed positions."""
    start_loss, dstart_BT = cross_entropy(np.where(allowed_BT, start_BT, -np.inf), start_B)
    end_loss, dend_BT = cross_entropy(np.where(allowed_BT, end_BT, -np.inf), end_B)
    return (start_loss + end_loss) / 2, dstart_BT / 2, dend_BT / 2


def choice_loss(logits_N1: Array, label_B: Ints) -> tuple[float, Array]:
    """Each option is a text with one logit, and the options of a question compete."""
    loss, dlogits_BC = cross_entropy(logits_N1.reshape(len(label_B), -1), label_B)
    return loss, dlogits_BC.reshape(logits_N1.shape)


@dataclass(frozen=True)
class AnswerLabel:
    allowed_BT: Mask  # where an answer may start or end
    start_B: Ints
    end_B: Ints
    impossible_B: Mask | None = None


def simple_answer_loss(logits_BT2: Array, label: AnswerLabel) -> tuple[float, Array]:
    start_BT, end_BT = logits_BT2[..., 0], logits_BT2[..., 1]
    loss, *dlogits = span_loss(start_BT, end_BT, label.allowed_BT, label.start_B, label.end_B)
    return loss, np.stack(dlogits, axis=-1)


def beam_answer_loss(
    start_BT: Array, end_BT: Array, none_B: Array, label: AnswerLabel
) -> tuple[float, Array, Array, Array]:
    """`span_loss`, plus half the loss of telling whether there is an answer, if that is known."""
    loss, dstart, dend = span_loss(start_BT, end_BT, label.allowed_BT, label.start_B, label.end_B)
    if label.impossible_B is None:
        return loss, dstart, dend, np.zeros_like(none_B)
    none_loss, dnone_B = binary_cross_entropy(none_B, label.impossible_B.astype(none_B.dtype))
    return loss + none_loss / 2, dstart, dend, dnone_B / 2
