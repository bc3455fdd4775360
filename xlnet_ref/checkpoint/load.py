"""Any XLNet checkpoint, as a config, checked tensors and a tokenizer."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Array
from . import hub, matching, tf_names
from .config import ARCHITECTURES, ModelConfig, parse_config
from .contents import Checkpoint
from .folder import AUTHORS_CONFIG, WEIGHT_SUFFIXES, find_config, find_weights, open_weights
from .matching import EMBEDDING, PREFIX, TIED
from .model_files import read_json
from .names import shapes
from .stored import Stored
from .tokenizer_files import find_tokenizer


def load_checkpoint(
    source: str | os.PathLike[str],
    *,
    dtype: Any = "float32",
    revision: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    headless: bool = False,
) -> Checkpoint:
    """Load a folder, one weights file in it, or a hub id.

    With `headless`, a head that is not whole is left out, and the result is a bare model.
    """
    dtype = _float_type(dtype)
    try:
        weights = _locate(source, revision)
        config, found = _described(weights, overrides)
        tokenizer = find_tokenizer(weights.parent)
    except OSError as error:
        raise XLNetError(
            f"Cannot read {source}: {error.strerror or error}. Check the path and its permissions."
        ) from error
    config = matching.matched(config, found, str(weights), headless=headless)
    if tokenizer is not None and len(tokenizer) > config.vocab_size:
        raise XLNetError(
            f"The tokenizer in {weights.parent} has {len(tokenizer)} tokens, but the model has "
            f"embeddings for {config.vocab_size}. Use the tokenizer that it was trained with."
        )
    tensors = {}
    for name in shapes(config):
        if (short := name.removeprefix(PREFIX)) in found:
            tensors[name] = _read(found[short], dtype, f"{short} in {weights}")
        if short == EMBEDDING and config.head == "language":  # first, while memory is still free
            _check_tied(config, found, tensors[name], weights)
    extra = {key: value for key, value in config.extra.items() if key != "tie_word_embeddings"}
    return Checkpoint(replace(config, extra=extra), tensors, tokenizer)


def _float_type(dtype: Any) -> np.dtype[Any]:
    for known in (np.dtype(np.float32), np.dtype(np.float64)):
        if dtype is known.type or str(dtype) == known.name:
            return known
    raise XLNetError(f"dtype is {dtype!r}, but must be 'float32' or 'float64'.")


def _locate(source: str | os.PathLike[str], revision: str | None) -> Path:
    """The file that holds or lists the weights."""
    if not isinstance(source, str | os.PathLike) or source == "":
        raise XLNetError(f"{source!r:.60} names no model. Give a folder or a hub id.")
    path = Path(os.path.expanduser(source))
    if not path.exists() and Path(f"{path}.index").exists():
        path = Path(f"{path}.index")  # TensorFlow names a checkpoint without the suffix
    if not path.exists():
        if isinstance(source, str) and hub.is_hub_id(source):
            return find_weights(hub.download(source, revision))
        raise XLNetError(f"There is no folder {source}. Give a model's folder or a hub id.")
    if revision is not None:
        raise XLNetError(f"{source} is on this computer, so it has no revision. Leave that out.")
    if path.is_dir():
        return find_weights(path)
    if path.suffix not in WEIGHT_SUFFIXES:
        raise XLNetError(f"{source} is a file. Name the model's folder; unpack an archive first.")
    return path


def _described(
    weights: Path, overrides: Mapping[str, Any] | None
) -> tuple[ModelConfig, dict[str, Stored]]:
    """The config, completed from the tensors where it is silent, and those tensors."""
    tensorflow = weights.suffix == ".index"
    path = find_config(weights.parent, tensorflow=tensorflow)
    values = read_json(path)

    def parsed() -> ModelConfig:
        authors = path.name == AUTHORS_CONFIG
        return parse_config(values, origin=str(path), authors=authors, overrides=overrides)

    config = parsed()
    if tensorflow:
        from .tf_bundle import open_bundle

        variables = open_bundle(weights)
        values = tf_names.implied_settings(variables) | values
        stored = tf_names.translate(variables, config.n_layer)
    else:
        stored = open_weights(weights)
    found = matching.without_prefix(stored, str(weights))
    if not values.get("architectures"):
        head = matching.implied_head(found)
        states_labels = values.get("id2label") or "num_labels" in values
        one_output = head == "sequence" and matching.implied_label_count(found, head) == 1
        if one_output and states_labels and len(config.labels) > 1:
            head = "choice"  # a regression would have one label
        values["architectures"] = [ARCHITECTURES[head]]
    if not values.get("id2label") and (count := matching.implied_label_count(found, parsed().head)):
        values["num_labels"] = count
    return parsed(), found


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
    if TIED in found:
        tied = found[TIED].shape == embedding.shape and np.array_equal(
            _read(found[TIED], embedding.dtype, f"{TIED} in {path}"), embedding
        )
    else:
        tied = config.extra.get("tie_word_embeddings") is not False
    if not tied:
        raise XLNetError(
            f"In {path}, {TIED} is not tied to the word embedding, as it is in XLNet. "
            "Load it without that head, as the architecture XLNetModel."
        )
