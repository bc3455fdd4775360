"""Fine-tuning losses: class weights, label smoothing, or the user's own."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checkpoint.config import MULTI_LABEL, REGRESSION, ModelConfig
from ..errors import OptionError, XLNetError, option_name
from ..options import Options, comma_separated, float_option, function_option, option
from ..spec import losses
from ..spec.arrays import Array
from ..spec.losses import IGNORED

Labels = NDArray[Any]


def _checked_weights(name: str, value: Any) -> Any:
    if isinstance(value, str) and value == "balanced":
        return value
    try:
        pairs = value
        if isinstance(value, str):
            cut = (pair.rpartition("=") for pair in comma_separated(value))
            pairs = {label.strip(): float(weight) for label, _, weight in cut}
        weights = {str(label): weight for label, weight in pairs.items()}
        if all(
            label and isinstance(w, Real) and 0 < float(w) < 1e9 for label, w in weights.items()
        ):
            return {label: float(weight) for label, weight in weights.items()}
    except (AttributeError, ValueError, OverflowError):
        pass
    example = "spam=5,ham=1" if isinstance(value, str) else '{"spam": 5}'
    raise OptionError(name, value, f'"balanced", or a weight above 0 by label, such as {example}')


@dataclass(frozen=True, kw_only=True)
class LossOptions(Options):
    title = "the loss"

    class_weights: str | Mapping[Any, float] | None = option(
        None,
        "balanced, or weights such as spam=5,ham=1; a label that is left out has 1",
        _checked_weights,
        metavar="WEIGHTS",
    )
    label_smoothing: float = float_option(
        0.0, "the share of a label that is spread over all classes", "[0, 1)", "SHARE"
    )
    loss: Callable[[Array, Labels], tuple[float, Array]] | None = function_option(
        "(logits, labels) gives the mean loss and its gradient at the logits"
    )


@dataclass(frozen=True)
class Criterion:
    """From the logits and a `Batch.label` to the loss and its gradient, as torch's would."""

    weight_C: Array | None = None
    smoothing: float = 0.0
    function: Callable[[Array, Labels], Any] | None = None

    def __call__(self, logits: Array, label: Labels) -> tuple[float, Array]:
        if label.dtype.kind == "f" and not self.function:
            weight_C = self.weights(logits.shape[1]).astype(logits.dtype)
            return losses.binary_cross_entropy(logits, self.smoothed(label), weight_C)
        # One row for each label: the options of a question come side by side.
        label_N = label if label.dtype.kind == "f" else label.reshape(-1)
        logits_NC = logits.reshape(len(label_N), -1)
        if self.function:
            loss, dlogits_NC = self._own(logits_NC, label_N)
        else:
            weight_C = self.weights(logits_NC.shape[1])
            loss, dlogits_NC = losses.weighted_cross_entropy(
                logits_NC, label_N, weight_C, self.smoothing
            )
        return loss, dlogits_NC.reshape(logits.shape)

    def weights(self, classes: int) -> Array:
        return np.ones(classes) if self.weight_C is None else self.weight_C

    def smoothed(self, flag_BC: Array) -> Array:
        """Each of several labels is a choice between two classes."""
        return flag_BC * (1 - self.smoothing) + self.smoothing / 2

    def terms(self, label: Labels) -> float:
        """What the loss is a mean over, by which the parts of a step are weighted."""
        if label.dtype.kind == "f":
            return len(label)
        counted = label[label != IGNORED]
        return counted.size if self.weight_C is None else float(self.weight_C[counted].sum())

    def _own(self, logits_NC: Array, label: Labels) -> tuple[float, Array]:
        assert self.function
        counted_N = label != IGNORED if label.ndim == 1 else np.ones(len(label), bool)
        dlogits_NC, shape = np.zeros_like(logits_NC), logits_NC[counted_N].shape
        if not counted_N.any():
            return 0.0, dlogits_NC
        result = self.function(logits_NC[counted_N], label[counted_N])
        try:
            loss, gradient = result
            if np.ndim(loss) == 0 and np.shape(gradient) == shape:
                dlogits_NC[counted_N] = gradient
                return float(loss), dlogits_NC
        except (TypeError, ValueError):
            pass
        raise XLNetError(
            f"{option_name('loss')} returned {result!r:.60} for logits of shape {shape}. Return "
            "the mean loss, and its gradient in the shape of the logits."
        )


def criterion_for(options: LossOptions, config: ModelConfig, labels: list[Any]) -> Criterion | None:
    """`labels` has each example's, as the loss will get it. None means the head's usual loss."""
    if not (given := options.given()):
        return None
    is_regression = config.kind.classifies and config.problem == REGRESSION
    for name in given:
        if name != "loss" and options.loss:
            raise XLNetError(
                f"{option_name('loss')} replaces the whole loss. Leave out {option_name(name)}."
            )
        needs_classes = name == "class_weights" and not config.kind.has_classes
        if config.kind.finds_answers or needs_classes or (is_regression and name != "loss"):
            raise XLNetError(f"{option_name(name)} does not apply to this task. Leave it out.")
    weights, weight_C = options.class_weights, None
    if isinstance(weights, Mapping):
        if unknown := [label for label in weights if label not in config.labels]:
            raise XLNetError(
                f"{option_name('class_weights')} names {unknown[0]!r:.60}, which is not among the "
                f"labels: {', '.join(config.labels):.200}. Spell it as they are."
            )
        weight_C = np.array([weights.get(label, 1.0) for label in config.labels])
    elif weights:
        weight_C = _balanced(config, labels)
    return Criterion(weight_C, options.label_smoothing, options.loss)


def _balanced(config: ModelConfig, labels: list[Any]) -> Array:
    """Each class counts as much in all; of several labels, each one's positives and negatives."""
    if config.kind.classifies and config.problem == MULTI_LABEL:
        positives_C = np.sum(labels, axis=0)
        is_mixed_C = (positives_C > 0) & (positives_C < len(labels))
        return np.where(is_mixed_C, (len(labels) - positives_C) / positives_C.clip(1), 1.0)
    flat: Iterable[int] = labels
    if config.kind.tags_tokens:
        flat = (tag for windows in labels for tags in windows for tag in tags if tag != IGNORED)
    counts = Counter(flat)
    each = counts.total() / len(counts)
    return np.array([each / counts.get(label, each) for label in range(len(config.labels))])


def probe(
    criterion: Criterion, config: ModelConfig, labels: list[Any], options: int
) -> list[float]:
    """The loss of fixed logits, and one number for its gradient. Every class gets its turn."""
    classes, rng = options if options > 1 else config.logit_count, np.random.default_rng(0)
    label: Labels = np.arange(max(classes, 32))[: 32 if config.seq2seq else 1024] % classes
    if config.kind.classifies and np.ndim(labels[0]):
        label = np.array(labels[:32], np.float32)
    logits_NC, direction_NC = 2 * rng.standard_normal((2, len(label), classes), np.float32)
    loss, dlogits_NC = criterion(logits_NC, label)
    found = [loss, float(np.vdot(dlogits_NC, direction_NC))]
    return [x if math.isfinite(x) else 0.0 for x in found]
