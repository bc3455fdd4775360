"""What a model folder holds, whatever the format of its files."""

from dataclasses import dataclass

from ..spec.arrays import Array
from ..text.tokenizer import Tokenizer
from .config import ModelConfig


@dataclass(frozen=True, eq=False)
class Checkpoint:
    config: ModelConfig
    tensors: dict[str, Array]  # as in `names.shapes(config)`; only mask_emb may be absent
    tokenizer: Tokenizer | None
