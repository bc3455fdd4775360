"""The named model sizes, and the training defaults that suit each."""

from dataclasses import dataclass

import numpy as np

from ..checkpoint.config import ModelConfig


@dataclass(frozen=True)
class Size:
    n_layer: int
    d_model: int
    n_head: int
    vocab_size: int  # of a vocabulary that has to be learned
    length: int  # of a pretraining row
    mem_len: int
    batch_size: int
    steps: int
    spread: float  # the initial weights' standard deviation: at 0.02 a narrow model stalls
    rate: float  # for pretraining, and for tags or answers from random weights
    scratch_rate: float  # for fine-tuning from random weights
    tuning_rate: float  # for training a checkpoint further

    @property
    def config(self) -> ModelConfig:
        return ModelConfig(
            vocab_size=self.vocab_size,
            n_layer=self.n_layer,
            d_model=self.d_model,
            n_head=self.n_head,
            d_head=self.d_model // self.n_head,
            d_inner=4 * self.d_model,
            mem_len=None,
        )


SIZES = {
    "tiny": Size(2, 64, 2, 4000, 64, 32, 16, 3000, 0.1, 5e-3, 1e-3, 1e-3),
    "small": Size(4, 256, 4, 8000, 128, 96, 16, 10_000, 0.05, 1e-3, 3e-4, 1e-4),
    "base": Size(12, 768, 12, 32000, 512, 384, 2, 100_000, 0.02, 1e-4, 5e-5, 2e-5),
    "large": Size(24, 1024, 16, 32000, 512, 384, 2, 100_000, 0.02, 1e-4, 3e-5, 1e-5),
}


def nearest_size(config: ModelConfig) -> Size:
    return min(SIZES.values(), key=lambda size: abs(np.log(size.d_model / config.d_model)))
