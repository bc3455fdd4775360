"""Weights before any training."""

from dataclasses import replace

import numpy as np

from ..spec.arrays import Array
from .config import ModelConfig
from .contents import Checkpoint
from .names import backbone_prefix, head_shapes, shapes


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


def with_new_head(
    start: Checkpoint, config: ModelConfig, rng: np.random.Generator
) -> tuple[Checkpoint, list[str]]:
    """The start's backbone under the config's head, and the names of the tensors that are new."""
    old, prefix = backbone_prefix(start.config), backbone_prefix(config)
    trained = {
        prefix + n.removeprefix(old): t for n, t in start.tensors.items() if n.startswith(old)
    }
    trained |= start.spare
    config = replace(config, has_pooler=False)
    shallow = initial_tensors(replace(config, n_layer=0, vocab_size=1), rng)
    new = {name: shallow[name] for name in head_shapes(config) if name not in trained}
    kept = {name: trained[name] for name in shapes(config) if name in trained}
    return Checkpoint(config, kept | new, start.tokenizer), list(new)
