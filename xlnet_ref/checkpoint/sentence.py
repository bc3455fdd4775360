"""What a sentence-transformers folder does before and after its model."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..files.atomic import new_file
from ..files.known_keys import (
    SENTENCE,
    SENTENCE_ARGUMENTS,
    SENTENCE_MODEL,
    SENTENCE_STEP,
    KnownKeys,
)
from ..files.reading import damaged, read_bytes, read_json
from ..spec.arrays import Array
from .folder import CONFIG, SAFETENSORS, open_weights

MODULES, SETTINGS = "modules.json", "sentence_bert_config.json"
PROMPTS = "config_sentence_transformers.json"
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")

_FIRST_STEPS = ("Transformer", "XLNet", "BERT", "DistilBERT", "RoBERTa", "XLMRoBERTa", "ALBERT")
_ARGUMENTS = "model_args model_kwargs config_args config_kwargs tokenizer_args processor_kwargs"
# Older folders have a flag for each mode, and join the vectors in this order.
_MODE_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
# Their "cls" is the first token, even in XLNet, whose <cls> comes last.
_POOLINGS = {"cls": "first", "lasttoken": "last", "max": "max", "mean": "mean"}


@dataclass(frozen=True, eq=False)
class Dense:
    weight_OI: Array
    bias_O: Array
    activation: str  # one of ACTIVATIONS


@dataclass(frozen=True)
class Normalize:
    """Scale the vector to length 1."""


@dataclass(frozen=True, eq=False)
class SentenceModules:
    poolings: tuple[str, ...]  # "first", "last", "max" or "mean"; their vectors are joined
    after: tuple[Dense | Normalize, ...] = ()
    max_length: int | None = None  # if None, the tokenizer's
    lower_case: bool = False
    prompt: str = ""  # goes before every text
    prompts: Mapping[str, str] = field(default_factory=dict)  # to choose from, by name
    pools_prompt: bool = True
    dimensions: int | None = None  # a vector is cut to so many, after all steps
    activation: str | None = None  # of a cross-encoder, which has no pooling
    lacking: str | None = None  # a step that we cannot take: the model loads, and embed refuses
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # to be saved as read


class _UnknownStepError(Exception):
    pass


def model_folder(folder: Path) -> Path:
    """Where the config and the weights are: older folders keep them in `0_Transformer`."""
    modules = _modules(folder)
    return folder / modules[0]["path"] if modules else folder


def read_modules(folder: Path) -> SentenceModules | None:
    """None, unless this is a sentence-transformers folder."""
    modules = _modules(folder)
    if not modules:
        return None
    inner = folder / modules[0]["path"]
    sources = {
        SETTINGS: next(iter(sorted(inner.glob("sentence_*_config.json"))), inner / SETTINGS),
        PROMPTS: folder / PROMPTS,
    }
    for module in modules[1:]:
        for name in (CONFIG, SAFETENSORS, "pytorch_model.bin") if module["path"] else ():
            sources[f"{module['path']}/{name}"] = folder / module["path"] / name
    files = {name: read_bytes(path) for name, path in sources.items() if path.exists()}
    files[MODULES] = json.dumps([modules[0] | {"path": ""}, *modules[1:]], indent=2).encode()
    try:
        found = _read(folder, modules, sources[SETTINGS])
    except _UnknownStepError as step:
        found = SentenceModules((), lacking=f"{step!s:.80}")
    except (AttributeError, TypeError) as error:
        raise damaged(sources[SETTINGS], f"in it or in {PROMPTS}: {error}") from error
    return replace(found, files=files)


def _read(folder: Path, modules: list[dict[str, str]], path: Path) -> SentenceModules:
    if _kind(modules[0]) not in _FIRST_STEPS:
        raise _UnknownStepError(_kind(modules[0]))
    settings, model = _followed(path, SENTENCE), _followed(folder / PROMPTS, SENTENCE_MODEL)
    calls = settings.get("processing_kwargs") or {}
    groups = [*map(settings.get, _ARGUMENTS.split()), calls.get("text"), calls.get("common")]
    arguments = {key: value for group in groups for key, value in (group or {}).items()}
    for key in (
        *SENTENCE_ARGUMENTS.unfollowed(arguments),
        *arguments.keys() - SENTENCE_ARGUMENTS.known,
    ):
        raise _UnknownStepError(f"{key}={arguments[key]!r} in {SETTINGS}")
    lengths = (
        arguments.get("max_length"),
        arguments.get("model_max_length"),
        settings.get("max_seq_length"),
    )
    length = next((each for each in lengths if each is not None), None)
    if length is not None and not (type(length) is int and length > 3):
        raise damaged(path, f"max_seq_length is {length!r}")
    if (dimensions := model.get("truncate_dim")) is not None and not (
        type(dimensions) is int and dimensions > 0
    ):
        raise damaged(folder / PROMPTS, f"truncate_dim is {dimensions!r}")
    prompts = {name: str(text or "") for name, text in (model.get("prompts") or {}).items()}
    poolings, pools_prompt = _poolings(folder, modules[1]) if modules[1:] else ((), True)
    return SentenceModules(
        poolings,
        after=tuple(_step(folder, module) for module in modules[2:]),
        max_length=length,
        lower_case=bool(settings.get("do_lower_case")),
        prompt=prompts.get(str(model.get("default_prompt_name")), ""),
        prompts=prompts,
        pools_prompt=pools_prompt,
        dimensions=dimensions,
        activation=model.get("activation_fn"),
    )


def write_modules(steps: SentenceModules, folder: Path) -> None:
    """Write the files named in `steps.files`, so that sentence-transformers reads them too."""
    for name, content in steps.files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with new_file(folder / name) as temporary:
            temporary.write_bytes(content)


def _followed(path: Path, keys: KnownKeys, *, is_needed: bool = False) -> dict[str, Any]:
    values = read_json(path) if is_needed or path.exists() else {}
    for key in keys.unfollowed(values):
        raise _UnknownStepError(f"{key}={values[key]!r}")
    keys.warn_of_unknown(values, path)
    return values


def _modules(folder: Path) -> list[dict[str, str]]:
    path = folder / MODULES
    if not path.exists():
        return []
    content = read_bytes(path)
    try:
        modules: list[dict[str, str]] = json.loads(content)
        # A path is one plain name, so nothing outside the folder is read or written.
        if isinstance(modules, list) and all(
            re.fullmatch(r"(\w[\w.-]*)?", each["path"]) and each["type"].strip() for each in modules
        ):
            return modules
    except (ValueError, RecursionError, TypeError, KeyError, AttributeError):
        pass
    raise damaged(path, "not a list of steps, each with a type and a plain folder name")


def _kind(module: dict[str, str]) -> str:
    name = module["type"]
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _poolings(folder: Path, module: dict[str, str]) -> tuple[tuple[str, ...], bool]:
    if _kind(module) != "Pooling":
        raise _UnknownStepError(_kind(module))
    config = _followed(folder / module["path"] / CONFIG, SENTENCE_STEP, is_needed=True)
    flagged = [mode for flag, mode in _MODE_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    modes = [str(mode) for mode in (modes if isinstance(modes, list) else [modes])]
    if unknown := [mode for mode in modes if mode not in _POOLINGS]:
        raise _UnknownStepError(f"Pooling by {unknown[0]}")
    return tuple(_POOLINGS[mode] for mode in modes), bool(config.get("include_prompt", True))


def _step(folder: Path, module: dict[str, str]) -> Dense | Normalize:
    kind, place = _kind(module), folder / module["path"]
    if kind not in ("Dense", "Normalize"):
        raise _UnknownStepError(kind)
    config = _followed(place / CONFIG, SENTENCE_STEP, is_needed=kind == "Dense")
    if kind == "Normalize":
        return Normalize()
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in ACTIVATIONS:
        raise _UnknownStepError(f"Dense with {activation}")
    path = place / (SAFETENSORS if (place / SAFETENSORS).exists() else "pytorch_model.bin")
    tensors = {name: each.read().astype(np.float32) for name, each in open_weights(path).items()}
    weight_OI = tensors.get("linear.weight", np.zeros(0, np.float32))
    bias_O = tensors.get("linear.bias", np.zeros(weight_OI.shape[:1], np.float32))
    if weight_OI.ndim != 2 or bias_O.shape != weight_OI.shape[:1]:
        raise damaged(path, "no linear.weight with a bias that fits it")
    if not (np.isfinite(weight_OI).all() and np.isfinite(bias_O).all()):
        raise damaged(path, "NaN or infinite values")
    return Dense(weight_OI, bias_O, activation)
