"""Any checkpoint, as a config, checked tensors and a tokenizer."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import OptionError, XLNetError, option_name, warn
from ..files.reading import Stored, read_json
from ..spec.arrays import Array
from ..text.tokenizer.loading import TRAINED_BY, SavedBy, find_tokenizer, for_model, load_tokenizer
from ..text.tokenizer.tokenizer import Tokenizer
from . import hub, matching, tf_checkpoint
from .adapter import LoraAdapter, find_adapter
from .config import ModelConfig, numbered_labels, with_labels
from .config_file import check_keys, parse_config
from .contents import Checkpoint
from .folder import (
    AUTHORS_CONFIG,
    CONFIG,
    WEIGHT_SUFFIXES,
    find_config,
    find_weights,
    has_model,
    open_weights,
)
from .generation import with_generation
from .names import shapes
from .sentence import model_folder, read_modules


def load_checkpoint(
    source: str | os.PathLike[str],
    *,
    dtype: Any = "float32",
    revision: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    headless: bool = False,
    tokenizer: str | os.PathLike[str] | Tokenizer | None = None,
    like: str | None = None,
    segment_ids: bool | None = None,
    special_tokens: bool | None = None,
    label_names: Sequence[str] | None = None,
    problem_type: str | None = None,
) -> Checkpoint:
    """Load a folder, one weights file in it, or a hub id.

    With `headless`, a head that is not whole is left out, and the result is a bare model.
    """
    dtype = _float_type(dtype)
    preprocessing: dict[str, Any] = {
        "like": like,
        "segment_ids": segment_ids,
        "special_tokens": special_tokens,
    }
    try:
        path = locate(source, revision)
        folder = model_folder(path) if path.is_dir() else path.parent
        adapter = find_adapter(folder)
        weights = _base_weights(path if path.is_file() else folder, adapter)
        config, found, saved_by = _described(weights, overrides, adapter)
        if tokenizer is not None:
            tokenizer = named_tokenizer(tokenizer, saved_by, **preprocessing)
        # transformers trained any adapter, and a tokenizer that it saved beside one says which.
        by_peft = SavedBy(transformers=True) if adapter else None
        for place in dict.fromkeys([folder, weights.parent]):
            tokenizer = tokenizer or find_tokenizer(place, by_peft, **preprocessing)
        modules = read_modules(path) if path.is_dir() else None
    except OSError as error:
        raise XLNetError(
            f"Cannot read {source}: {error.strerror or error}. Check the path and its permissions."
        ) from error
    config = matching.matched(
        config,
        found,
        str(weights),
        headless=headless,
        is_chosen="architectures" in (overrides or {}),
    )
    config = with_labels(config, label_names, problem_type)
    if tokenizer is not None and len(tokenizer) > config.vocab_size:
        raise XLNetError(
            f"The tokenizer for {weights.parent} has {len(tokenizer)} tokens, but the model has "
            f"embeddings for {config.vocab_size}. Use the tokenizer that it was trained with."
        )
    tensors = {}
    for name in shapes(config):
        if (short := name.removeprefix(config.family.prefix)) in found:
            tensors[name] = _read(found[short], dtype, f"{short} in {weights}")
        if short == config.family.embedding and config.kind.predicts_tokens:
            _check_tied(config, found, tensors[name], weights)  # first, while memory is still free
    spare = {
        config.family.prefix + name: _read(tensor, dtype, f"{name} in {weights}")
        for name, tensor in found.items()
        if headless and name.startswith("pooler.")
    }
    extra = {k: x for k, x in config.extra.items() if k not in ("tie_word_embeddings", TRAINED_BY)}
    if tokenizer is None and saved_by.generation:  # for the tokenizer that is named later
        extra[TRAINED_BY] = saved_by.generation
    return Checkpoint(replace(config, extra=extra), tensors, tokenizer, modules, spare)


def _float_type(dtype: Any) -> np.dtype[Any]:
    for known in (np.dtype(np.float32), np.dtype(np.float64)):
        if dtype is known.type or str(dtype) == known.name:
            return known
    raise XLNetError(f"dtype is {dtype!r}, but must be 'float32' or 'float64'.")


def locate(source: str | os.PathLike[str], revision: str | None) -> Path:
    """The model's folder on this computer, or the weights file that was named."""
    if not isinstance(source, str | os.PathLike) or source == "":
        raise XLNetError(f"{source!r:.60} names no model. Give a folder or a hub id.")
    path = Path(os.path.expanduser(source))
    if not path.exists() and Path(f"{path}.index").exists():
        path = Path(f"{path}.index")  # TensorFlow names a checkpoint without the suffix
    if not path.exists():
        if isinstance(source, str) and hub.is_hub_id(source):
            return hub.download(source, revision)
        raise XLNetError(f"There is no folder {source}. Give a model's folder or a hub id.")
    if revision is not None:
        raise XLNetError(f"{source} is on this computer, so it has no revision. Leave that out.")
    if not path.is_dir() and path.suffix not in WEIGHT_SUFFIXES:
        raise XLNetError(f"{source} is a file. Name the model's folder; unpack an archive first.")
    return path


def named_tokenizer(
    source: str | os.PathLike[str] | Tokenizer, saved_by: SavedBy, **preprocessing: Any
) -> Tokenizer:
    """From a folder, one of a tokenizer's files, or a hub id, to feed a model that was so saved."""
    if isinstance(source, Tokenizer):
        return for_model(source, saved_by, **preprocessing)
    if not isinstance(source, str | os.PathLike):
        raise OptionError("tokenizer", source, "a path, a hub id or a model's tokenizer")
    path = Path(os.path.expanduser(source))
    if isinstance(source, str) and not path.exists() and hub.is_hub_id(source):
        path = hub.download_tokenizer(source)
    return load_tokenizer(path, saved_by, **preprocessing)


def _base_weights(path: Path, adapter: LoraAdapter | None) -> Path:
    if adapter and (path.is_dir() or path.name.startswith("adapter_model")):
        path = adapter.path.parent
        if not has_model(path):
            base = adapter.base()
            try:
                path = locate(
                    base, None if os.path.exists(base) else adapter.settings.get("revision")
                )
            except XLNetError as error:
                raise XLNetError(
                    f"{path} is an adapter, whose base is needed too. {error} Correct "
                    f"base_model_name_or_path in {adapter.path.name}, if the base has moved."
                ) from error
            path = model_folder(path)
    return find_weights(path) if path.is_dir() else path


def _described(
    weights: Path, overrides: Mapping[str, Any] | None, adapter: LoraAdapter | None
) -> tuple[ModelConfig, dict[str, Stored], SavedBy]:
    """The config, completed from the tensors where it is silent; those tensors; and its writer."""
    tensorflow = weights.suffix == ".index"
    is_adapters = adapter and (adapter.path.parent / CONFIG).exists()
    path = find_config(
        adapter.path.parent if adapter and is_adapters else weights.parent, tensorflow=tensorflow
    )
    values = with_generation(read_json(path), path.parent)

    # The authors' pretraining writes a config.json, which transformers' `model_type` tells apart.
    authors = path.name == AUTHORS_CONFIG or (tensorflow and "model_type" not in values)

    def parsed() -> ModelConfig:
        return parse_config(values, origin=str(path), authors=authors, overrides=overrides)

    config = parsed()
    check_keys(values, config.family, str(path))
    if tensorflow:
        from .tf_checkpoint import open_bundle

        variables = open_bundle(weights)
        values = tf_checkpoint.implied_settings(variables) | values
        config, stored = parsed(), tf_checkpoint.translate(variables, config.n_layer)
    else:
        stored = open_weights(weights)
    found = matching.short_names(stored, config.family, str(weights))
    if adapter:
        values["architectures"] = [adapter.architecture(config)]
        base, found = found, adapter.merged(found, config := parsed())
        if (table := found.get(config.family.embedding)) and table.shape:  # it may have grown
            values["vocab_size"] = table.shape[0]
        if not is_adapters and matching.class_count(config, base) != matching.class_count(
            config, found
        ):
            values.pop("id2label", None)  # those of the head that it replaces
        config = parsed()
        replaced = matching.other_head_names(config) if config.kind.outputs else ()
        found = {name: x for name, x in found.items() if name not in replaced}
    saved_by = SavedBy.of(values)
    saved_by = replace(saved_by, transformers=True) if adapter else saved_by
    return _settled(config, found, values, overrides or {}, path), found, saved_by


def _settled(
    stated: ModelConfig,
    found: matching.Found,
    values: dict[str, Any],
    overrides: Mapping[str, Any],
    path: Path,
) -> ModelConfig:
    """Where a trainer has left the config silent or stale, the tensors decide."""
    config, named = stated, values.get("architectures")
    count = values.get("num_labels", values.get("_num_labels"))
    # The pretrained model's config is often copied beside fine-tuned weights.
    copied = stated.kind.predicts_tokens and not matching.has_head(stated, found)
    if "architectures" not in overrides and (copied or not named):
        known = count if type(count) is int else len(values.get("id2label") or ()) or None
        implied = matching.with_implied_head(stated, found, known)
        config = stated if copied and not implied.kind.outputs else implied
        if config.head != stated.head and (named or config.max_positions):
            warn(
                f"{path} says {stated.architecture if named else 'no architecture'}, but the "
                f"tensors fit {config.architecture}, so it is loaded as that. To choose another "
                "head, set architectures there."
            )
    counted = matching.with_counted_labels(config, found)
    if {"id2label", "num_labels"} & overrides.keys() or len(counted.labels) == len(config.labels):
        return config
    if not values.get("id2label"):
        return counted
    if count == len(counted.labels) or config.labels == numbered_labels(2):
        warn(
            f"id2label in {path} has {len(config.labels)} entries, but the head has "
            f"{len(counted.labels)} outputs, so the labels are numbered. Name them with "
            f"{option_name('label_names')}."
        )
        return counted
    return config


def _read(stored: Stored, dtype: np.dtype[Any], name: str) -> Array:
    numbers = stored.read()
    if "float" not in numbers.dtype.name:
        raise XLNetError(f"{name} is of type {numbers.dtype}. Use weights that are not quantized.")
    with np.errstate(all="ignore"):
        tensor: Array = np.require(numbers, dtype, ["C", "W", "A"])
        if not np.isfinite([tensor.min(), tensor.max()]).all():
            raise XLNetError(
                f"{name} has NaN or infinite values as {dtype}. The file is damaged or "
                "training diverged: use another copy or an earlier checkpoint."
            )
    return tensor


def _check_tied(
    config: ModelConfig, found: dict[str, Stored], embedding: Array, path: Path
) -> None:
    name = config.family.tied
    if name in found:
        tied = found[name].shape == embedding.shape and np.array_equal(
            _read(found[name], embedding.dtype, f"{name} in {path}"), embedding
        )
    else:
        tied = config.extra.get("tie_word_embeddings") is not False
    if not tied:
        raise XLNetError(
            f"In {path}, {name} is not tied to the word embedding, as it must be. "
            f"Load it without that head, as {config.family.heads['bare'].architecture}."
        )
