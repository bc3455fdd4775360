"""The named model sizes, with the defaults for training each."""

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
    init_std: float  # at 0.02 a narrow model stalls
    learning_rate: float  # for pretraining, and for tags or answers from random weights
    scratch_learning_rate: float  # for fine-tuning from random weights
    finetuning_learning_rate: float  # for training a checkpoint further
    inner_ratio: int = 4  # of the feed-forward layer's width to the model's

    @property
    def config(self) -> ModelConfig:
        return ModelConfig(
            vocab_size=self.vocab_size,
            n_layer=self.n_layer,
            d_model=self.d_model,
            n_head=self.n_head,
            d_head=self.d_model // self.n_head,
            d_inner=self.inner_ratio * self.d_model,
            mem_len=None,
        )


SIZES = {
    "tiny": Size(2, 64, 2, 4000, 64, 32, 16, 3000, 0.1, 5e-3, 1e-3, 1e-3),
    "mini": Size(4, 128, 4, 5000, 64, 32, 16, 5000, 0.07, 3e-3, 5e-4, 3e-4, inner_ratio=2),
    "small": Size(4, 256, 4, 8000, 128, 96, 16, 10_000, 0.05, 1e-3, 3e-4, 1e-4),
    "base": Size(12, 768, 12, 32000, 512, 384, 2, 100_000, 0.02, 1e-4, 5e-5, 2e-5),
    "large": Size(24, 1024, 16, 32000, 512, 384, 2, 100_000, 0.02, 1e-4, 3e-5, 1e-5),
}


def size_for(config: ModelConfig, named: str | None) -> Size:
    """Whose defaults apply. A model of mini's width has those of tiny, unless mini is named."""
    usual = (size for name, size in SIZES.items() if name != "mini")
    return (
        SIZES[named] if named else min(usual, key=lambda x: abs(np.log(x.d_model / config.d_model)))
    )
