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
from ..checkpoint.config_file import check_keys, config_json, parse_config
from ..checkpoint.contents import Checkpoint
from ..checkpoint.folder import AUTHORS_CONFIG
from ..checkpoint.initial import initial_tensors, with_new_head
from ..checkpoint.load import load_checkpoint, named_tokenizer
from ..checkpoint.names import shapes
from ..errors import OptionError, XLNetError, option_name, warn
from ..files.reading import read_json
from ..model import Model, float32_copy
from ..options import Options, check_int, choice_option, float_option, int_option, typed_option
from ..tasks.inputs import window_for
from ..text.tokenizer.loading import TRAINED_BY, SavedBy, find_tokenizer, for_model, load_tokenizer
from ..text.tokenizer.settings import WINDOW
from ..text.tokenizer.tokenizer import Tokenizer
from ..text.tokenizer.training import train_tokenizer
from .loop import Record
from .run_folder import PathName, RunOptions
from .sizes import SIZES


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    """At most one of `source`, `config` and `size` is given; none means the tiny size."""

    title = "the model"

    source: PathName | Model | None = typed_option(
        None,
        "start from a checkpoint folder or a hub id",
        str | os.PathLike | Model,
        "a folder, a hub id or a model from xlnet_ref",
        flag="--from",
        metavar="MODEL",
    )
    size: str | None = choice_option(
        None, "start from random weights (default: tiny)", tuple(SIZES)
    )
    config: PathName | Mapping[str, Any] | None = typed_option(
        None,
        "start from random weights, in the shape of this config.json",
        str | os.PathLike | Mapping,
        "a file or a dict",
        metavar="FILE",
    )
    tokenizer: PathName | Tokenizer | None = typed_option(
        None,
        "default: the model's, or learn a vocabulary",
        str | os.PathLike | Tokenizer,
        "a path or a model's tokenizer",
        metavar="PATH",
    )
    vocab_size: int | None = int_option(None, "of a vocabulary that is learned", 2)
    dropout: float | None = float_option(None, "default: the config's", "[0, 1)", "P")

    @property
    def inputs(self) -> list[Any]:
        return [self.source, self.config, self.tokenizer]

    @property
    def is_sized(self) -> bool:
        return self.source is None and self.config is None

    @property
    def init_std(self) -> float | None:
        return SIZES[self.size or "tiny"].init_std if self.is_sized else None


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
    check_int("seed", seed, 0)
    size = SIZES.get(config) if isinstance(config, str) else None
    shape = replace(size.config, head="language") if size else _config(config)
    text = _tokenizer(tokenizer)
    if text is not None:
        shape = replace(shape, vocab_size=len(text))
    return Model(_random(shape, text, seed, init_std=size.init_std if size else None))


def rng_for(number: int, purpose: str) -> np.random.Generator:
    """A stream apart from that of any batch."""
    return np.random.default_rng([number, 0, zlib.crc32(purpose.encode())])


def starting_point(
    model_options: ModelOptions, texts: Callable[[], Iterable[str]] | None, output: RunOptions
) -> Checkpoint:
    """The checkpoint, or a config and a tokenizer with no tensors yet. No `texts` means ids."""
    tokenizer = _tokenizer(model_options.tokenizer)
    if model_options.vocab_size and (model_options.source is not None or tokenizer is not None):
        raise XLNetError(
            f"{option_name('vocab_size')} is for a new vocabulary. Drop it, or "
            f"{option_name('source')} and {option_name('tokenizer')}."
        )
    if model_options.source is None:
        start = _new(model_options, tokenizer, texts, output)
    else:
        start = _loaded(model_options.source, tokenizer)
        if texts and start.tokenizer is None:
            raise XLNetError(
                "The model to start from has no tokenizer. Name the one it used with "
                f"{option_name('tokenizer')}."
            )
    if output.resumes and start.tokenizer and (began := find_tokenizer(output.folder)):
        start = replace(start, tokenizer=start.tokenizer.with_settings(began.manner))
    config = start.config.for_tasks()
    if (rate := model_options.dropout) is not None:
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
    check_keys(values, config.family, "The config" if isinstance(given, Mapping) else str(given))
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
            f"Leave out {option_name('tokenizer')}, or name the right one."
        )
    if known is None:
        tokenizer = for_model(tokenizer, SavedBy.of(dict(config.extra)))
    elif not tokenizer.manner.segment_ids_fixed:
        tokenizer = known
    config = replace(config, extra={k: x for k, x in config.extra.items() if k != TRAINED_BY})
    return replace(start, config=config, tokenizer=tokenizer, modules=None)


def lowest_layers(start: Checkpoint, count: int) -> Checkpoint:
    """Top layers serve pretraining most, so they cost least to drop (Sajjad et al. 2020)."""
    if count > start.config.n_layer:
        raise OptionError("layers", count, f"at most the model's {start.config.n_layer}")
    config = replace(start.config, n_layer=count)
    kept = shapes(config)
    return replace(
        start, config=config, tensors={k: x for k, x in start.tensors.items() if k in kept}
    )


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
    return replace(start, tokenizer=tokenizer.with_settings(replace(manner, pairs=pairs)))


def _new(
    model_options: ModelOptions,
    tokenizer: Tokenizer | None,
    texts: Callable[[], Iterable[str]] | None,
    output: RunOptions,
) -> Checkpoint:
    config = (
        SIZES[model_options.size or "tiny"].config
        if model_options.is_sized
        else _config(model_options.config or {})
    )
    size = model_options.vocab_size or config.vocab_size
    if texts and tokenizer is None:
        if output.resumes:  # another version might learn another vocabulary from the same text
            tokenizer = load_tokenizer(output.folder)
        else:
            output.say("Learning a vocabulary.")
            tokenizer = train_tokenizer(texts(), size)
            if config.segment_count in (1, 2):  # a BERT has no row for <cls>'s segment id
                tokenizer = tokenizer.with_settings(replace(tokenizer.manner, segment_ids=False))
    config = replace(config, vocab_size=len(tokenizer) if tokenizer else size, head="bare")
    return Checkpoint(config, {}, tokenizer)


def _random(
    config: ModelConfig, tokenizer: Tokenizer | None, seed: int, *, init_std: float | None
) -> Checkpoint:
    """A size's `init_std` is large enough for a narrow model to learn several things."""
    drawn = replace(config, initializer_range=init_std) if init_std else config
    return Checkpoint(config, initial_tensors(drawn, rng_for(seed, "weights")), tokenizer)


def with_head(
    start: Checkpoint,
    config: ModelConfig,
    seed: int,
    *,
    keep: bool,
    init_std: float | None,
    quiet: bool = False,
) -> Checkpoint:
    """The start's backbone under this config's head: the start's own if `keep`, or a random one."""
    config = replace(config, seq2seq=None)
    if not start.tensors:
        return _random(config, start.tokenizer, seed, init_std=init_std)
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
    start: Checkpoint, model_options: ModelOptions, objective: str, mem_len: int, seed: int
) -> Checkpoint:
    config = replace(start.config, head="language", objective=objective, seq2seq=None)
    prefix = config.family.prefix
    found = {name.removeprefix(prefix) for name in start.tensors}
    if found and (missing := [n for n in shapes(config) if n.removeprefix(prefix) not in found]):
        raise XLNetError(
            f"The checkpoint has no {' or '.join(missing[:2])}, so it cannot be trained as a "
            "language model. Use the language model that it was fine-tuned from, or a new "
            f"{option_name('size')}."
        )
    if mem_len and not found:
        config = replace(config, mem_len=mem_len)
    return with_head(start, config, seed, keep=True, init_std=model_options.init_std)


def _pieces(tokenizer: Tokenizer) -> list[str]:
    return [tokenizer.piece(id_) for id_ in range(len(tokenizer))]


def model_settings(model: Checkpoint, start: Checkpoint, model_options: ModelOptions) -> Record:
    """Enough to tell whether a resumed run began with this model. The seed tells random ones."""
    weights = 0
    for name in sorted(start.tensors):
        weights = zlib.crc32(np.ascontiguousarray(start.tensors[name]).data, weights)
    config = config_json(model.config)
    config = {key: value for key, value in config.items() if not key.startswith("xlnet_ref_")}
    return {
        "vocab_size": model_options.vocab_size,
        **{f"the config's {key}": value for key, value in config.items()},
        "the vocabulary's hash": digest(_pieces(model.tokenizer) if model.tokenizer else ()),
        "the source's hash": f"{weights:08x}",
    }


def digest(values: Iterable[object]) -> str:
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(json.dumps(value).encode())
    return hashed.hexdigest()[:16]
