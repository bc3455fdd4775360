"""Writing a folder that transformers can load."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..atomic import new_file, new_folder
from ..errors import XLNetError
from .config_file import config_json
from .contents import Checkpoint
from .folder import CONFIG, SAFETENSORS
from .names import backbone_prefix, shapes
from .own_files import checkpoint_files
from .safetensors_file import write_tensors
from .sentence import write_steps
from .tokenizer_files import save_tokenizer


def save_checkpoint(
    checkpoint: Checkpoint,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    inputs: Iterable[str | os.PathLike[str]] = (),
) -> None:
    """Make `folder`, whole or not at all."""
    with new_folder(
        Path(folder), overwrite=overwrite, own=checkpoint_files, inputs=inputs
    ) as temporary:
        write_checkpoint(checkpoint, temporary)


def write_checkpoint(checkpoint: Checkpoint, folder: str | os.PathLike[str]) -> None:
    """Write into an existing folder, each file atomically and the config last."""
    _check(checkpoint)
    write_tensors(Path(folder, SAFETENSORS), checkpoint.tensors, {"format": "pt"})
    if checkpoint.tokenizer is not None:
        save_tokenizer(checkpoint.tokenizer, Path(folder))
    if checkpoint.steps is not None:
        write_steps(checkpoint.steps, Path(folder))
    with new_file(Path(folder, CONFIG)) as temporary:
        temporary.write_bytes(json.dumps(config_json(checkpoint.config), indent=2).encode() + b"\n")


def _check(checkpoint: Checkpoint) -> None:
    """Never replace a good checkpoint with one that could not be loaded again."""
    expected = shapes(checkpoint.config)
    actual = {name: tensor.shape for name, tensor in checkpoint.tensors.items()}
    optional = backbone_prefix(checkpoint.config) + "mask_emb"
    if optional in expected:
        actual.setdefault(optional, expected[optional])
    if wrong := sorted({name for name, _ in expected.items() ^ actual.items()}):
        raise XLNetError(
            f"Cannot save: these tensors do not fit the config: {', '.join(wrong[:8])}. "
            "Keep the names and shapes that were loaded."
        )
    for name, tensor in checkpoint.tensors.items():
        if not np.isfinite([tensor.min(), tensor.max()]).all():
            raise XLNetError(
                f"Cannot save: {name} has NaN or infinite values. "
                "If training diverged, lower the learning rate."
            )
