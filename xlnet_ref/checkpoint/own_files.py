"""Telling which files of a checkpoint folder we wrote, and so may replace."""

from pathlib import Path

from ..errors import XLNetError
from .model_files import read_json
from .sentence import read_steps

# We write each group together, so its first file shows that the others are ours.
GROUPS = (
    ("config.json", "model.safetensors"),
    ("tokenizer_config.json", "tokenizer.json", "spiece.model", "vocab.txt"),
    ("training_state.safetensors", "log.jsonl", "loss.png", "corpus.tokens", "held_out.tokens"),
)


def checkpoint_files(folder: Path) -> list[Path]:
    """Empty unless we wrote the config. transformers passes our key on, but adds its own."""
    try:
        config, steps = read_json(folder / "config.json"), read_steps(folder)
    except XLNetError:
        return []
    if "xlnet_ref_format" not in config or "transformers_version" in config:
        return []
    names = [name for group in GROUPS if (folder / group[0]).exists() for name in group]
    paths = (folder / name for name in [*names, *(steps.files if steps else ())])
    return [path for path in paths if path.is_file()]
