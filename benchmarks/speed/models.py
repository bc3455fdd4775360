"""Seeded random checkpoints at the released shapes, and their bundles. Speed ignores the values."""

from dataclasses import dataclass, replace
from itertools import chain, islice, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np

import xlnet_onnx
from xlnet_onnx.running.devices import Device
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.contents import Checkpoint
from xlnet_ref.checkpoint.initial import initial_tensors
from xlnet_ref.checkpoint.save import save_checkpoint
from xlnet_ref.text.tokenizer.description import to_sentencepiece
from xlnet_ref.text.tokenizer.loading import load_tokenizer
from xlnet_ref.text.tokenizer.pieces import SPACE, SPECIAL_PIECES
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer
from xlnet_ref.training.sizes import SIZES

THREADS = 2
TWO_THREADS = Device(threads=THREADS)
BASE = {"d_model": 768, "n_layer": 12, "n_head": 12, "d_head": 64, "d_inner": 3072}
SMALL = {"d_model": 128, "n_layer": 4, "n_head": 4, "d_head": 32, "d_inner": 512}
CONFIGS = {
    "base": ModelConfig(**BASE, mem_len=None, head="sequence"),
    "base-lm": ModelConfig(**BASE, mem_len=None, head="language"),
    "large": ModelConfig(mem_len=None, head="sequence"),
    "mini-lm": replace(SIZES["mini"].config, head="language"),
    "small-lm": ModelConfig(**SMALL, mem_len=None, head="language"),
}


@dataclass(frozen=True)
class Workspace:
    folder: Path
    tokenizer: Path | None = None  # without one, a made-up vocabulary
    sentences: Path | None = None
    small: bool = False  # every model takes the small shape, to try the benchmark itself
    device: Device = TWO_THREADS

    def config(self, name: str) -> ModelConfig:
        return replace(CONFIGS[name], **SMALL) if self.small else CONFIGS[name]

    def checkpoint(self, name: str) -> Path:
        path = self.folder / name
        if not path.exists():
            tensors = initial_tensors(self.config(name), np.random.default_rng(0))
            tokenizer = load_tokenizer(self.tokenizer) if self.tokenizer else made_up_vocabulary()
            fits = len(tokenizer) <= self.config(name).vocab_size
            save_checkpoint(
                Checkpoint(self.config(name), tensors, tokenizer if fits else None), path
            )
        return path

    def bundle(self, name: str, precision: str = "fp32") -> Path:
        path = self.folder / f"{name}-{precision}"
        if not path.exists():
            xlnet_onnx.export(self.checkpoint(name), path, precision, self.device.kind)
        return path

    def standalone(self, precision: str) -> Path:
        path = self.folder / f"standalone-{precision}"
        if not path.exists():
            xlnet_onnx.export(self.checkpoint("base"), path, precision, standalone=True)
        return path

    def engine(self, name: str, precision: str = "fp32") -> xlnet_onnx.Engine:
        return xlnet_onnx.load(self.bundle(name, precision), str(self.device), self.device.threads)


def made_up_vocabulary() -> Tokenizer:
    """As large as the released one, so that every id has a piece."""
    words = (SPACE + "".join(letters) for letters in product(ascii_lowercase, repeat=4))
    pieces = islice(chain(SPECIAL_PIECES, SPACE + ascii_lowercase, words), 32000)
    model = {"unk_id": 0, "vocab": [(piece, -1.0) for piece in pieces]}
    return Tokenizer(to_sentencepiece({"model": model}))


def random_text(batch: int, length: int) -> dict[str, np.ndarray]:
    token_ids = np.random.default_rng(length).integers(9, 32000, (batch, length))
    segment_ids = np.zeros_like(token_ids)
    token_ids[:, -2:], segment_ids[:, -1] = (4, 3), 2
    return {
        "input_ids": token_ids,
        "attention_mask": np.ones_like(token_ids),
        "token_type_ids": segment_ids,
    }
