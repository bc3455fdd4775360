"""Regression at any scale and offset: the head learns standardized targets.

The saved head has the scale folded into it, and every number outside the trainer is in the
targets' own units.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..checkpoint.config import ModelConfig
from ..spec.arrays import Array
from ..spec.backbone import Segment
from ..spec.memory import Memory
from .losses import Criterion
from .trainer import Batch, Outcome, State, Trainer

Weights = dict[str, Array]


@dataclass(frozen=True)
class TargetScale:
    output: str  # the head's last layer
    mean_C: Array
    std_C: Array
    gain_C: Array  # from a loss's gradient in the targets' units to that of the standardized head

    @classmethod
    def of(
        cls,
        config: ModelConfig,
        target_NC: Array,
        criterion: Criterion | None,
        stored: Any = None,
    ) -> "TargetScale":
        """`stored` has the means and deviations of a run that is under way."""
        std_C = target_NC.std(axis=0)
        mean_C, std_C = map(np.array, stored or (target_NC.mean(axis=0), np.where(std_C, std_C, 1)))
        gain_C = 1 / std_C
        if criterion:  # of unknown degree, so its first gradient gets the squared error's size
            _, dlogits_NC = criterion(np.broadcast_to(mean_C, target_NC.shape).copy(), target_NC)
            size = np.sqrt(np.mean(np.square(dlogits_NC * std_C))) * target_NC.size / 2
            gain_C = std_C / (size if 0 < size < np.inf else 1)
        return cls(config.family.heads["sequence"].output, mean_C, std_C, gain_C)

    def folded(self, weights: Weights) -> Weights:
        """With a head that gives the targets themselves."""
        return scaled_head(weights, self.output, self.std_C, self.mean_C)

    def standardized(self, weights: Weights) -> Weights:
        return scaled_head(weights, self.output, 1 / self.std_C, -self.mean_C / self.std_C)

    def in_units(self, logits_BC: Array) -> Array:
        return self.std_C * logits_BC + self.mean_C


def scaled_head(weights: Weights, output: str, factor_C: Array, shift_C: Array) -> Weights:
    """The weights of a model whose outputs are `factor_C * y + shift_C`."""
    weight, bias = f"{output}.weight", f"{output}.bias"
    return weights | {
        weight: (factor_C[:, None] * weights[weight]).astype(np.float32),
        bias: (factor_C * weights[bias] + shift_C).astype(np.float32),
    }


class Standardizing(Trainer):
    """Takes and gives the targets' units. The trainer inside, and its state, are standardized."""

    def __init__(self, inner: Trainer, scale: TargetScale) -> None:
        self._inner, self._scale = inner, scale

    def run(
        self, batch: Batch, memory: Memory | None, share: float, rng: np.random.Generator | None
    ) -> Outcome:
        scale, criterion = self._scale, batch.criterion

        def own_loss(logits_BC: Array, _: Array) -> tuple[float, Array]:
            assert criterion
            loss, dlogits_BC = criterion(scale.in_units(logits_BC), batch.label)
            return loss, dlogits_BC * scale.gain_C

        if batch.label_is_gradient:
            given = replace(batch, label=batch.label * scale.gain_C)
        else:
            given = replace(batch, label=(batch.label - scale.mean_C) / scale.std_C)
            given = replace(given, criterion=criterion and Criterion(function=own_loss))
        outcome = self._inner.run(given, memory, share, rng)
        if criterion:
            return outcome
        assert outcome.logits_BC is not None
        logits_BC = scale.in_units(outcome.logits_BC)
        terms_BC = batch.label * logits_BC if batch.label_is_gradient else None
        loss = np.mean((logits_BC - batch.label) ** 2) if terms_BC is None else terms_BC.sum()
        return Outcome(float(loss), outcome.memory, logits_BC)

    def encode(self, segment: Segment, memory: Memory | None) -> tuple[Array, Memory]:
        return self._inner.encode(segment, memory)

    def reduce(self, add_up: Callable[[Array], None]) -> None:
        self._inner.reduce(add_up)

    def update(self, rate: float) -> float:
        return self._inner.update(rate)

    def weights(self) -> Weights:
        return self._scale.folded(self._inner.weights())

    def state(self) -> State:
        return self._inner.state()
