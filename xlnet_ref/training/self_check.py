"""Before the first step, a trainer must show that it trains the model of the spec."""

from dataclasses import replace

import numpy as np

from ..checkpoint.config import ModelConfig
from ..checkpoint.initial import large_tensors
from ..errors import BackendError
from ..spec.arrays import Array
from ..spec.memory import Memory
from ..spec.model import real_rows
from .numpy_trainer import NumpyTrainer
from .trainer import Batch, NewTrainer, Outcome, State, Trainer, UpdateRule

TOLERANCE = 1e-4  # as for a float32 export


class SpecTrainer(NumpyTrainer):
    """It notes the first batch that it is given."""

    def __init__(self, config: ModelConfig, weights: dict[str, Array]) -> None:
        super().__init__(config, State(weights), UpdateRule())
        self.first: Batch | None = None

    def run(
        self, batch: Batch, memory: Memory | None, share: float, rng: np.random.Generator | None
    ) -> Outcome:
        self.first = self.first or batch
        return super().run(batch, memory, share, rng)


def require_same_model(
    new_trainer: NewTrainer, trainer: Trainer, config: ModelConfig, spec: SpecTrainer
) -> None:
    """On the batch that `spec` has noted."""
    if (batch := spec.first) is None:
        return
    if batch.criterion and batch.criterion.function:  # Python computes that on both
        batch = replace(batch, criterion=None)
    _compare(trainer, spec, batch)
    # A new model attends almost evenly, which hides its scores. A small one with the same settings
    # and large weights shows them.
    small = replace(config, n_layer=2, d_model=16, n_head=2, d_head=8, d_inner=16)
    drawn = large_tensors(small, np.random.default_rng(0))
    weights = {name: value.astype(np.float32) for name, value in drawn.items()}
    twin = new_trainer(small, State(weights), UpdateRule())
    _compare(twin, SpecTrainer(small, weights), replace(batch, is_next_B=None))


def _compare(trainer: Trainer, spec: Trainer, batch: Batch) -> None:
    real_BN = real_rows(batch.segment)

    def results(each: Trainer) -> dict[str, Array]:
        # A new head's loss hardly depends on the layers below it, so their states count too.
        states = each.encode(batch.segment, None)[0][real_BN]
        return {"loss": np.array(each.run(batch, None, 0, None).loss), "final states": states}

    expected, found = results(spec), results(trainer)
    for name, values in expected.items():
        error = np.abs(found[name] - values).max() / max(np.abs(values).max(), 1)
        if np.isfinite(values).all() and not error <= TOLERANCE:
            raise BackendError(
                f"On a first batch, the training graph's {name} and the spec's differ by "
                f"{error:.1e}, over {TOLERANCE:.0e}, so it would train another model. If you "
                "changed the spec, change xlnet_onnx/graph/training to match, or train with "
                "xlnet-ref. Otherwise use another device, and please report it."
            )
