"""Weights before any training."""

import numpy as np

from ..spec.arrays import Array
from .config import ModelConfig
from .names import shapes


def initial_tensors(config: ModelConfig, rng: np.random.Generator) -> dict[str, Array]:
    """float32. Norms start as the identity, dense biases at zero, and the rest small and normal."""
    tensors: dict[str, Array] = {}
    for name, shape in shapes(config).items():
        if name.endswith(("layer_norm.weight", "LayerNorm.weight")):
            tensors[name] = np.ones(shape, np.float32)
        elif name.endswith(".bias"):
            tensors[name] = np.zeros(shape, np.float32)
        else:
            tensors[name] = rng.standard_normal(shape, np.float32)
            tensors[name] *= config.initializer_range
    return tensors
