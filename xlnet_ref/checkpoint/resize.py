"""Adding tokens to a checkpoint's vocabulary."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..errors import XLNetError
from .contents import Checkpoint
from .names import backbone_prefix


def add_tokens(checkpoint: Checkpoint, tokens: Iterable[str]) -> Checkpoint:
    """A checkpoint that never splits `tokens`. It shares the tensors that do not change.

    A new token starts with the mean embedding and output bias of the old ones. Its logit is then
    their mean, so it takes little probability from them, which a random row would not promise.
    """
    config, old = checkpoint.config, checkpoint.tokenizer
    if old is None:
        raise XLNetError("The model has no tokenizer to add to. Copy its files into the folder.")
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
