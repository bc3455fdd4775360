"""Weight initialization: of a new model, a new head, or new tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import XLNetError, option_name
from ..spec.arrays import Array
from .config import MULTI_LABEL, ModelConfig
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


def large_tensors(config: ModelConfig, rng: np.random.Generator) -> dict[str, Array]:
    """float64, for checks: weights are large and no bias is zero, so every term shows."""
    std = 1.2 / np.sqrt(config.d_model)
    return {
        name: rng.normal(name.lower().endswith("norm.weight"), std, shape)
        for name, shape in shapes(config).items()
    }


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


def with_rows(
    checkpoint: Checkpoint, rows: Sequence[int | None], rng: np.random.Generator
) -> Checkpoint:
    """A head with these of its outputs. Each None is a new one, which at first is never chosen."""
    config, tensors = checkpoint.config, dict(checkpoint.tensors)
    weight, bias = (f"{config.family.heads[config.head].output}.{x}" for x in ("weight", "bias"))
    old_CD, old_C = tensors[weight], tensors[bias]
    # Labels that compete lose nothing to the mean of their logits. Others start improbable.
    competes = not (config.kind.classifies and config.problem == MULTI_LABEL)
    new_D, new = (old_CD.mean(axis=0), old_C.mean()) if competes else (0 * old_CD[0], -2)
    noise_CD = rng.standard_normal((len(rows), old_CD.shape[1])) * 1e-3
    new_rows = [new_D + noise_CD[n] if row is None else old_CD[row] for n, row in enumerate(rows)]
    tensors[weight] = np.array(new_rows, old_CD.dtype)
    tensors[bias] = np.array([new if row is None else old_C[row] for row in rows], old_C.dtype)
    return replace(checkpoint, tensors=tensors)


def add_tokens(checkpoint: Checkpoint, tokens: Iterable[str]) -> Checkpoint:
    """A checkpoint that never splits `tokens`. It shares the tensors that do not change.

    A new token starts with the mean embedding and output bias of the old ones. Its logit is then
    their mean, so it takes little probability from them, which a random row would not promise.
    """
    config, old = checkpoint.config, checkpoint.tokenizer
    if old is None:
        raise XLNetError(
            f"The model has no tokenizer to add to. Name it with {option_name('tokenizer')}."
        )
    tokenizer = old.with_tokens(tokens)
    size = max(config.vocab_size, len(tokenizer))  # spare rows at the end are used first
    tensors = dict(checkpoint.tensors)
    bias = f"{config.family.heads['language'].output}.bias"
    for name in (backbone_prefix(config) + config.family.embedding, bias):
        if name in tensors:
            rows = tensors[name]
            grown = np.empty((size, *rows.shape[1:]), rows.dtype)
            grown[: len(rows)] = rows
            grown[len(old) : len(tokenizer)] = rows[: len(old)].mean(axis=0, dtype=np.float64)
            tensors[name] = grown
    return replace(
        checkpoint, config=replace(config, vocab_size=size), tensors=tensors, tokenizer=tokenizer
    )
