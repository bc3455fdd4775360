"""What a training backend must do. The loop, pretraining and fine-tuning know only this."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checkpoint.config import ModelConfig
from ..spec.answers import Passage
from ..spec.arrays import Array, Ints
from ..spec.backbone import Segment
from ..spec.memory import Memory
from .losses import Criterion

# The next-sentence head, a `Classifier`. It is trained and resumed, but is no part of the model.
NEXT_SENTENCE_HEAD = [
    f"next_sentence.{layer}.{kind}"
    for layer in ("summary", "output")
    for kind in ("weight", "bias")
]


@dataclass(frozen=True)
class Batch:
    """One pass. `segment.read_BN` names just the rows that the head needs.

    | Head | `label` |
    |---|---|
    | language, token | [B, N] classes, or `IGNORED` |
    | sequence | [B] classes; [B, C] numbers for regression and for multiple labels |
    | choice | [B / options], the right option of each question |
    | span, beam | [B, 2], the answer's start and end |
    """

    segment: Segment
    label: NDArray[Any]
    passage: Passage | None = None  # span and beam heads
    impossible_B: Array | None = None  # beam head: 1 where there is no answer
    is_next_B: Ints | None = None  # adds the loss of `objectives.with_next_sentence`
    bi_data: bool = False  # the second half of the rows is reversed text
    # Sequence and choice heads: `label` is [B, C] and holds the gradient at the logits, so the
    # loss is sum(label * logits). It serves a loss that spans several passes.
    label_is_gradient: bool = False
    criterion: Criterion | None = None  # in place of the head's usual loss


@dataclass(frozen=True)
class Outcome:
    loss: float  # the batch's own, whatever its share
    memory: Memory  # the keys `segment.keep`
    logits_BC: Array | None = None  # needed only if the label is an array of numbers


@dataclass(frozen=True)
class State:
    """All that training changes, by tensor name. The moments are as `AdamW` keeps them."""

    weights: dict[str, Array]
    first: dict[str, Array] = field(default_factory=dict)  # of those that learn, once updated
    second: dict[str, Array] = field(default_factory=dict)
    steps: int = 0


@dataclass(frozen=True)
class UpdateRule:
    """The settings of `AdamW`."""

    weight_decay: float = 0.01
    clip: float = 1.0
    layer_decay: float = 1.0
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    frozen: frozenset[str] = frozenset()  # tensors with no gradient and no moments

    def learning(self, weights: dict[str, Array]) -> dict[str, Array]:
        return {name: x for name, x in weights.items() if name not in self.frozen}


class Trainer(ABC):
    """Holds weights, their summed gradients and Adam's moments, wherever it computes."""

    @abstractmethod
    def run(
        self, batch: Batch, memory: Memory | None, share: float, rng: np.random.Generator | None
    ) -> Outcome:
        """Add `share` times the gradient of the batch's loss to the sum. 0 skips the backward.

        `rng` draws the dropout masks, the same ones from the same state. None turns dropout off.
        """

    @abstractmethod
    def encode(self, segment: Segment, memory: Memory | None) -> tuple[Array, Memory]:
        """As `Backend.encode`, with the present weights and no dropout."""

    @abstractmethod
    def reduce(self, add_up: Callable[[Array], None]) -> None:
        """Let `add_up` change the summed gradients in place, to take in those of other ranks.

        It gets C-contiguous arrays, the same sizes in the same order on every rank. A rank that
        has run nothing since the last update offers zeros.
        """

    @abstractmethod
    def update(self, rate: float) -> float:
        """Clip the sum, take Adam's step and clear the sum. Returns its norm before clipping.

        If that is not finite, the run ends and nothing more is saved.
        """

    @abstractmethod
    def weights(self) -> dict[str, Array]:
        """The model's, in the host's memory. The arrays may change with the next update."""

    @abstractmethod
    def state(self) -> State:
        """In the host's memory, to be saved. The arrays may change with the next update."""


# It may keep and change the state's arrays. The config's `bi_data` is off: each batch says.
NewTrainer = Callable[[ModelConfig, State, UpdateRule], Trainer]
