"""The model that a run starts from: a size, a config file or a checkpoint."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..checkpoint.config import ARCHITECTURES, ModelConfig, config_json, parse_config
from ..checkpoint.contents import Checkpoint
from ..checkpoint.folder import AUTHORS_CONFIG
from ..checkpoint.initial import initial_tensors
from ..checkpoint.load import load_checkpoint
from ..checkpoint.model_files import read_json
from ..checkpoint.tokenizer_files import load_tokenizer
from ..errors import XLNetError, warn
from ..text.tokenizer import Tokenizer
from ..text.vocabulary import train_tokenizer
from .run_folder import Output, Record


@dataclass(frozen=True)
class Size:
    """A shape, and the defaults that suit it."""

    n_layer: int
    d_model: int
    n_head: int
    vocab_size: int  # of a vocabulary that has to be learned
    length: int  # of a pretraining row
    mem_len: int
    batch_size: int
    steps: int
    spread: float  # of the first weights: at 0.02 a narrow model stays a unigram one
    rate: float  # for pretraining, and for tags or answers from random weights
    scratch_rate: float  # for fine-tuning from random weights
    tuning_rate: float  # for training a checkpoint further


SIZES = {
    "tiny": Size(2, 64, 2, 4000, 64, 32, 16, 3000, 0.1, 5e-3, 1e-3, 1e-3),
    "small": Size(4, 256, 4, 8000, 128, 96, 16, 10_000, 0.05, 1e-3, 3e-4, 1e-4),
    "base": Size(12, 768, 12, 32000, 512, 384, 2, 100_000, 0.02, 1e-4, 5e-5, 2e-5),
    "large": Size(24, 1024, 16, 32000, 512, 384, 2, 100_000, 0.02, 1e-4, 3e-5, 1e-5),
}


@dataclass(frozen=True)
class Origin:
    """At most one of `source`, `config` and `size` is given; none means the tiny size."""

    source: str | None = None
    config: Path | None = None
    size: str | None = None
    tokenizer: Path | None = None
    vocab_size: int | None = None
    dropout: float | None = None


def nearest_size(config: ModelConfig) -> Size:
    return min(SIZES.values(), key=lambda size: abs(np.log(size.d_model / config.d_model)))


def rng_for(number: int, purpose: str) -> np.random.Generator:
    """A stream apart from that of any step, which is seeded with two numbers."""
    return np.random.default_rng([number, 0, zlib.crc32(purpose.encode())])


def starting_point(
    origin: Origin, texts: Callable[[], Iterable[str]], output: Output
) -> Checkpoint:
    """The checkpoint, or a config and a tokenizer with no tensors yet."""
    if origin.vocab_size and (origin.source or origin.tokenizer):
        raise XLNetError(
            "--vocab-size is for a new vocabulary. Drop it, or --from and --tokenizer."
        )
    start = _loaded(origin.source, origin) if origin.source else _new(origin, texts, output)
    if (rate := origin.dropout) is None:
        return start
    config = replace(start.config, dropout=rate, dropatt=rate, summary_last_dropout=rate)
    return replace(start, config=config)


def _loaded(source: str, origin: Origin) -> Checkpoint:
    start = load_checkpoint(source, headless=True)
    tokenizer = load_tokenizer(origin.tokenizer) if origin.tokenizer else start.tokenizer
    if tokenizer is None:
        raise XLNetError(f"{source} has no tokenizer. Name the one it used with --tokenizer.")
    known = start.tokenizer or tokenizer
    if len(tokenizer) > start.config.vocab_size or _pieces(known) != _pieces(tokenizer):
        raise XLNetError(
            f"{origin.tokenizer} is not the vocabulary that {source} was trained with. "
            "Leave out --tokenizer, or name the right one."
        )
    return replace(start, config=start.config.for_tasks(), tokenizer=tokenizer)


def _new(origin: Origin, texts: Callable[[], Iterable[str]], output: Output) -> Checkpoint:
    if path := origin.config:
        config = parse_config(
            read_json(path), origin=str(path), authors=path.name == AUTHORS_CONFIG
        )
    else:
        size = SIZES[origin.size or "tiny"]
        config = ModelConfig(
            vocab_size=size.vocab_size,
            n_layer=size.n_layer,
            d_model=size.d_model,
            n_head=size.n_head,
            d_head=size.d_model // size.n_head,
            d_inner=4 * size.d_model,
            mem_len=None,
        )
    if origin.tokenizer:
        tokenizer = load_tokenizer(origin.tokenizer)
    else:
        output.say("Learning a vocabulary.")
        tokenizer = train_tokenizer(texts(), origin.vocab_size or config.vocab_size)
    config = replace(config.for_tasks(), vocab_size=len(tokenizer), head="bare")
    return Checkpoint(config, {}, tokenizer)


def with_head(start: Checkpoint, config: ModelConfig, seed: int, *, keep: bool) -> Checkpoint:
    """The start's backbone under this config's head: the start's own if `keep`, or a random one."""
    if keep:
        return replace(start, config=config)
    if not start.tensors:
        return Checkpoint(
            config, initial_tensors(config, rng_for(seed, "weights")), start.tokenizer
        )
    is_bare = start.config.head == "bare"
    named = {"transformer." * is_bare + name: tensor for name, tensor in start.tensors.items()}
    backbone = {name: t for name, t in named.items() if name.startswith("transformer.")}
    shallow = initial_tensors(replace(config, n_layer=0, vocab_size=1), rng_for(seed, "weights"))
    head = {name: t for name, t in shallow.items() if not name.startswith("transformer.")}
    warn(
        f"The checkpoint, an {ARCHITECTURES[start.config.head]}, has no head that fits this task "
        f"and its labels. These tensors start from random weights: {', '.join(head)}."
    )
    return Checkpoint(config, backbone | head, start.tokenizer)


def language_model(
    start: Checkpoint, origin: Origin, objective: str, mem_len: int, seed: int
) -> Checkpoint:
    needed = ("lm_loss.bias", "transformer.mask_emb")
    found = {name.removeprefix("transformer.") for name in start.tensors}
    if found and (missing := [n for n in needed if n.removeprefix("transformer.") not in found]):
        raise XLNetError(
            f"The checkpoint has no {' or '.join(missing)}, so it cannot be pretrained further. "
            "Use the language model that it was fine-tuned from, or start anew with --size."
        )
    config = replace(start.config, head="language", objective=objective)
    if mem_len and not start.tensors:
        config = replace(config, mem_len=mem_len)
    if origin.source or origin.config:
        return with_head(start, config, seed, keep=bool(start.tensors))
    return with_spread_weights(start, config, seed)


def with_spread_weights(start: Checkpoint, config: ModelConfig, seed: int) -> Checkpoint:
    """Random weights that are large enough for a narrow model to learn several things at once."""
    wide = replace(config, initializer_range=nearest_size(config).spread)
    return replace(with_head(start, wide, seed, keep=False), config=config)


def tokenizer_of(model: Checkpoint) -> Tokenizer:
    assert model.tokenizer is not None
    return model.tokenizer


def _pieces(tokenizer: Tokenizer) -> list[str]:
    return [tokenizer.piece(id_) for id_ in range(len(tokenizer))]


def model_settings(model: Checkpoint) -> Record:
    """Enough to tell whether a resumed run began with this model."""
    weights = 0
    for name in sorted(model.tensors):
        weights = zlib.crc32(np.ascontiguousarray(model.tensors[name]).data, weights)
    return {
        **{f"the config's {key}": value for key, value in config_json(model.config).items()},
        "the vocabulary's hash": digest(_pieces(tokenizer_of(model))),
        "the first weights' hash": f"{weights:08x}",
    }


def digest(values: Iterable[object]) -> str:
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(json.dumps(value).encode())
    return hashed.hexdigest()[:16]
