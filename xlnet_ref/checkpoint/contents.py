"""What a model folder holds, whatever the format of its files."""

from dataclasses import dataclass, field

from ..spec.arrays import Array
from ..text.tokenizer.tokenizer import Tokenizer
from .config import ModelConfig
from .sentence import SentenceModules


@dataclass(frozen=True, eq=False)
class Checkpoint:
    config: ModelConfig
    tensors: dict[str, Array]  # as in `names.shapes(config)`; only mask_emb may be absent
    tokenizer: Tokenizer | None
    modules: SentenceModules | None = None  # of a sentence-transformers folder
    # Trained tensors that only another head uses, such as a masked-LM BERT's pooler.
    spare: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.tokenizer and not self.config.has_memory:
            object.__setattr__(self, "tokenizer", self.tokenizer.for_absolute_positions())
