"""The model that a run starts from: a named size with its defaults, a config or a checkpoint."""

import hashlib
import json
import math
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.config import ModelConfig
from ..checkpoint.config_file import config_json, parse_config
from ..checkpoint.contents import Checkpoint
from ..checkpoint.folder import AUTHORS_CONFIG
from ..checkpoint.initial import initial_tensors, with_new_head
from ..checkpoint.load import load_checkpoint, named_tokenizer
from ..checkpoint.names import shapes
from ..errors import XLNetError, spelled, warn
from ..files.reading import read_json
from ..model import Model, float32_copy
from ..options import Options, check_whole, choice, instance, number, whole
from ..tasks.inputs import window_for
from ..text.tokenizer.loading import TRAINED_BY, SavedBy, find_tokenizer, for_model, load_tokenizer
from ..text.tokenizer.settings import WINDOW
from ..text.tokenizer.tokenizer import Tokenizer
from ..text.tokenizer.training import train_tokenizer
from .loop import Record
from .run_folder import Output, PathName


@dataclass(frozen=True)
class Size:
    n_layer: int
    d_model: int
    n_head: int
    vocab_size: int  # of a vocabulary that has to be learned
    length: int  # of a pretraining row
    mem_len: int
    batch_size: int
    steps: int
    spread: float  # the initial weights' standard deviation: at 0.02 a narrow model stalls
    rate: float  # for pretraining, and for tags or answers from random weights
    scratch_rate: float  # for fine-tuning from random weights
    tuning_rate: float  # for training a checkpoint further
    widening: int = 4  # of the feed-forward layer

    @property
    def config(self) -> ModelConfig:
        return ModelConfig(
            vocab_size=self.vocab_size,
            n_layer=self.n_layer,
            d_model=self.d_model,
            n_head=self.n_head,
            d_head=self.d_model // self.n_head,
            d_inner=self.widening * self.d_model,
            mem_len=None,
        )


SIZES = {
    "tiny": Size(2, 64, 2, 4000, 64, 32, 16, 3000, 0.1, 5e-3, 1e-3, 1e-3),
    "mini": Size(4, 128, 4, 5000, 64, 32, 16, 5000, 0.07, 3e-3, 5e-4, 3e-4, widening=2),
    "small": Size(4, 256, 4, 8000, 128, 96, 16, 10_000, 0.05, 1e-3, 3e-4, 1e-4),
    "base": Size(12, 768, 12, 32000, 512, 384, 2, 100_000, 0.02, 1e-4, 5e-5, 2e-5),
    "large": Size(24, 1024, 16, 32000, 512, 384, 2, 100_000, 0.02, 1e-4, 3e-5, 1e-5),
}


def size_for(config: ModelConfig, named: str | None) -> Size:
    """Whose defaults apply. A model of mini's width has those of tiny, unless mini is named."""
    usual = (size for name, size in SIZES.items() if name != "mini")
    return (
        SIZES[named] if named else min(usual, key=lambda x: abs(np.log(x.d_model / config.d_model)))
    )


@dataclass(frozen=True, kw_only=True)
class Origin(Options):
    """At most one of `source`, `config` and `size` is given; none means the tiny size."""

    title = "the model"

    source: PathName | Model | None = instance(
        None,
        "start from a checkpoint folder or a hub id",
        str | os.PathLike | Model,
        "a folder, a hub id or a model from xlnet_ref",
        flag="--from",
        metavar="MODEL",
    )
    size: str | None = choice(None, "start from random weights (default: tiny)", tuple(SIZES))
    config: PathName | Mapping[str, Any] | None = instance(
        None,
        "start from random weights, in the shape of this config.json",
        str | os.PathLike | Mapping,
        "a file or a dict",
        metavar="FILE",
    )
    tokenizer: PathName | Tokenizer | None = instance(
        None,
        "default: the model's, or learn a vocabulary",
        str | os.PathLike | Tokenizer,
        "a path or a model's tokenizer",
        metavar="PATH",
    )
    vocab_size: int | None = whole(None, "of a vocabulary that is learned", 2)
    dropout: float | None = number(None, "default: the config's", "[0, 1)", "P")

    @property
    def inputs(self) -> list[Any]:
        return [self.source, self.config, self.tokenizer]

    @property
    def is_sized(self) -> bool:
        return self.source is None and self.config is None

    @property
    def spread(self) -> float | None:
        return SIZES[self.size or "tiny"].spread if self.is_sized else None


def create(
    config: PathName | Mapping[str, Any] | ModelConfig,
    *,
    seed: int = 0,
    tokenizer: PathName | Tokenizer | None = None,
) -> Model:
    """A model with random weights, which follow from `seed`.

    `config` is a size (tiny, mini, small, base or large), a config.json, or a dict of its values.
    The model has a language-model head, unless `architectures` names another. Without a
    `tokenizer` it takes ids; with one, its vocabulary has that tokenizer's size.
    """
    check_whole("seed", seed, 0)
    size = SIZES.get(config) if isinstance(config, str) else None
    shape = replace(size.config, head="language") if size else _config(config)
    text = _tokenizer(tokenizer)
    if text is not None:
        shape = replace(shape, vocab_size=len(text))
    return Model(_random(shape, text, seed, spread=size.spread if size else None))


def rng_for(number: int, purpose: str) -> np.random.Generator:
    """A stream apart from that of any batch."""
    return np.random.default_rng([number, 0, zlib.crc32(purpose.encode())])


def starting_point(
    origin: Origin, texts: Callable[[], Iterable[str]] | None, output: Output
) -> Checkpoint:
    """The checkpoint, or a config and a tokenizer with no tensors yet. No `texts` means ids."""
    tokenizer = _tokenizer(origin.tokenizer)
    if origin.vocab_size and (origin.source is not None or tokenizer is not None):
        raise XLNetError(
            f"{spelled('vocab_size')} is for a new vocabulary. Drop it, or {spelled('source')} and "
            f"{spelled('tokenizer')}."
        )
    if origin.source is None:
        start = _new(origin, tokenizer, texts, output)
    else:
        start = _loaded(origin.source, tokenizer)
        if texts and start.tokenizer is None:
            raise XLNetError(
                "The model to start from has no tokenizer. Name the one it used with "
                f"{spelled('tokenizer')}."
            )
    if output.resumes and start.tokenizer and (began := find_tokenizer(output.folder)):
        start = replace(start, tokenizer=start.tokenizer.with_manner(began.manner))
    config = start.config.for_tasks()
    if (rate := origin.dropout) is not None:
        config = replace(config, dropout=rate, dropatt=rate, summary_last_dropout=rate)
    return replace(start, config=config)


def _config(given: PathName | Mapping[str, Any] | ModelConfig) -> ModelConfig:
    if isinstance(given, ModelConfig):
        return given
    if isinstance(given, Mapping):
        values = dict(given)
        config = parse_config(values)
    elif isinstance(given, str | os.PathLike) and os.path.isfile(path := Path(given)):
        values = read_json(path)
        config = parse_config(values, origin=str(path), authors=path.name == AUTHORS_CONFIG)
    else:
        raise XLNetError(
            f"The config {given!s:.80} is not a file or a dict. Name a config.json, "
            f"or use a size: {', '.join(SIZES)}."
        )
    return config if values.get("architectures") else replace(config, head="language")


def _tokenizer(given: PathName | Tokenizer | None) -> Tokenizer | None:
    return None if given is None else named_tokenizer(given, SavedBy())


def _loaded(source: PathName | Model, tokenizer: Tokenizer | None) -> Checkpoint:
    if isinstance(source, Model):  # which stays as it is
        start = float32_copy(source)
    else:
        start = load_checkpoint(source, headless=True)
    known, config = start.tokenizer, start.config
    if tokenizer is None:
        return replace(start, modules=None)
    if len(tokenizer) > config.vocab_size or _pieces(known or tokenizer) != _pieces(tokenizer):
        raise XLNetError(
            "The tokenizer is not the vocabulary that the model to start from was trained with. "
            f"Leave out {spelled('tokenizer')}, or name the right one."
        )
    if known is None:
        tokenizer = for_model(tokenizer, SavedBy.of(dict(config.extra)))
    elif not tokenizer.manner.segment_ids_fixed:
        tokenizer = known
    config = replace(config, extra={k: x for k, x in config.extra.items() if k != TRAINED_BY})
    return replace(start, config=config, tokenizer=tokenizer, modules=None)


def for_finetuning(
    start: Checkpoint, window: int | None, max_length: int | None, *, pairs: bool, is_resumed: bool
) -> Checkpoint:
    """The start, fed as it will be in this run. The model keeps these settings."""
    tokenizer, config = start.tokenizer, start.config
    assert tokenizer is not None
    manner = tokenizer.manner
    if window or max_length:
        window = window_for(config, tokenizer, max_length or window)
        manner = replace(manner, window=window, max_length=max_length)
    if not is_resumed:
        usual = config.seq2seq.window if config.seq2seq else WINDOW
        manner = replace(manner, window=manner.window or usual)
        # A language model knows segment ids from its pretraining, whatever its tokenizer sends.
        has_rows = max(tokenizer.layout.segments(1, 1)) < (config.segment_count or math.inf)
        if not (config.kind.is_trained or manner.segment_ids_fixed):
            manner = replace(manner, segment_ids=has_rows)
    return replace(start, tokenizer=tokenizer.with_manner(replace(manner, pairs=pairs)))


def _new(
    origin: Origin,
    tokenizer: Tokenizer | None,
    texts: Callable[[], Iterable[str]] | None,
    output: Output,
) -> Checkpoint:
    config = (
        SIZES[origin.size or "tiny"].config if origin.is_sized else _config(origin.config or {})
    )
    size = origin.vocab_size or config.vocab_size
    if texts and tokenizer is None:
        if output.resumes:  # another version might learn another vocabulary from the same text
            tokenizer = load_tokenizer(output.folder)
        else:
            output.say("Learning a vocabulary.")
            tokenizer = train_tokenizer(texts(), size)
            if config.segment_count in (1, 2):  # a BERT has no row for <cls>'s segment id
                tokenizer = tokenizer.with_manner(replace(tokenizer.manner, segment_ids=False))
    config = replace(config, vocab_size=len(tokenizer) if tokenizer else size, head="bare")
    return Checkpoint(config, {}, tokenizer)


def _random(
    config: ModelConfig, tokenizer: Tokenizer | None, seed: int, *, spread: float | None
) -> Checkpoint:
    """A size's `spread` is large enough for a narrow model to learn several things."""
    drawn = replace(config, initializer_range=spread) if spread else config
    return Checkpoint(config, initial_tensors(drawn, rng_for(seed, "weights")), tokenizer)


def with_head(
    start: Checkpoint,
    config: ModelConfig,
    seed: int,
    *,
    keep: bool,
    spread: float | None,
    quiet: bool = False,
) -> Checkpoint:
    """The start's backbone under this config's head: the start's own if `keep`, or a random one."""
    config = replace(config, seq2seq=None)
    if not start.tensors:
        return _random(config, start.tokenizer, seed, spread=spread)
    if keep:
        return replace(start, config=config)
    model, new = with_new_head(start, config, rng_for(seed, "weights"))
    if start.config.kind.is_trained and not quiet:  # a pretrained model is expected to need one
        warn(
            f"The checkpoint ({start.config.architecture}) has no head that fits this task and its "
            f"labels. These tensors start from random weights: {', '.join(new)}."
        )
    return model


def language_model(
    start: Checkpoint, origin: Origin, objective: str, mem_len: int, seed: int
) -> Checkpoint:
    config = replace(start.config, head="language", objective=objective, seq2seq=None)
    prefix = config.family.prefix
    found = {name.removeprefix(prefix) for name in start.tensors}
    if found and (missing := [n for n in shapes(config) if n.removeprefix(prefix) not in found]):
        raise XLNetError(
            f"The checkpoint has no {' or '.join(missing[:2])}, so it cannot be trained as a "
            "language model. Use the language model that it was fine-tuned from, or a new "
            f"{spelled('size')}."
        )
    if mem_len and not found:
        config = replace(config, mem_len=mem_len)
    return with_head(start, config, seed, keep=True, spread=origin.spread)


def _pieces(tokenizer: Tokenizer) -> list[str]:
    return [tokenizer.piece(id_) for id_ in range(len(tokenizer))]


def model_settings(model: Checkpoint, start: Checkpoint, origin: Origin) -> Record:
    """Enough to tell whether a resumed run began with this model. The seed tells random ones."""
    weights = 0
    for name in sorted(start.tensors):
        weights = zlib.crc32(np.ascontiguousarray(start.tensors[name]).data, weights)
    config = config_json(model.config)
    config = {key: value for key, value in config.items() if not key.startswith("xlnet_ref_")}
    return {
        "vocab_size": origin.vocab_size,
        **{f"the config's {key}": value for key, value in config.items()},
        "the vocabulary's hash": digest(_pieces(model.tokenizer) if model.tokenizer else ()),
        "the source's hash": f"{weights:08x}",
    }


def digest(values: Iterable[object]) -> str:
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(json.dumps(value).encode())
    return hashed.hexdigest()[:16]
