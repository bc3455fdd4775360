"""Writing a folder that transformers can load, and telling which of its files we wrote."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..errors import XLNetError
from ..files.atomic import Inputs, check_folder, new_file, new_folder
from ..files.reading import read_json
from ..text.tokenizer.saving import save_tokenizer
from . import generation
from .adapter import refuse_adapter
from .config_file import config_json
from .contents import Checkpoint
from .folder import CONFIG, SAFETENSORS
from .names import backbone_prefix, shapes
from .safetensors_file import write_tensors
from .sentence import read_modules, write_modules


def check_model_folder(folder: Path, *, overwrite: bool, inputs: Inputs = ()) -> None:
    """Refuse a folder to write a model to, before the slow work that makes the model."""
    refuse_adapter(folder)
    check_folder(folder, overwrite=overwrite, own=checkpoint_files, inputs=inputs)


def save_checkpoint(
    checkpoint: Checkpoint,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    inputs: Iterable[str | os.PathLike[str]] = (),
) -> None:
    """Make `folder`, whole or not at all."""
    refuse_adapter(Path(folder))
    with new_folder(
        Path(folder), overwrite=overwrite, own=checkpoint_files, inputs=inputs
    ) as temporary:
        write_checkpoint(checkpoint, temporary)


def write_checkpoint(checkpoint: Checkpoint, folder: str | os.PathLike[str]) -> None:
    """Write into an existing folder, each file atomically and the config last."""
    _check(checkpoint)
    refuse_adapter(Path(folder))
    write_tensors(Path(folder, SAFETENSORS), checkpoint.tensors, {"format": "pt"})
    if checkpoint.tokenizer is not None:
        save_tokenizer(checkpoint.tokenizer, Path(folder))
    if checkpoint.modules is not None:
        write_modules(checkpoint.modules, Path(folder))
    files = {generation.FILE: checkpoint.config.extra.get(generation.KEY)}
    for name, values in (files | {CONFIG: config_json(checkpoint.config)}).items():
        if values is not None:
            with new_file(Path(folder, name)) as temporary:
                temporary.write_bytes(json.dumps(values, indent=2).encode() + b"\n")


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


# We write each group together, so its first file shows that the others are ours.
GROUPS = (
    ("config.json", "model.safetensors"),
    ("tokenizer_config.json", "tokenizer.json", "spiece.model", "vocab.txt"),
    ("training_state.safetensors", "log.jsonl", "loss.png", "corpus.tokens", "held_out.tokens"),
)


def checkpoint_files(folder: Path) -> list[Path]:
    """Empty unless we wrote the config. transformers passes our key on, but adds its own."""
    try:
        config, modules = read_json(folder / "config.json"), read_modules(folder)
    except XLNetError:
        return []
    if "xlnet_ref_format" not in config or "transformers_version" in config:
        return []
    names = [name for group in GROUPS if (folder / group[0]).exists() for name in group]
    names += [generation.FILE] if generation.KEY in config else []
    paths = (folder / name for name in [*names, *(modules.files if modules else ())])
    return [path for path in paths if path.is_file()]
