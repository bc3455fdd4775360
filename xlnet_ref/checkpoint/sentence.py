"""The steps that a sentence-transformers folder takes from the last states to one vector."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic import new_file
from ..spec.arrays import Array
from .folder import CONFIG, SAFETENSORS, open_weights
from .model_files import damaged, read_bytes, read_json

MODULES, SETTINGS = "modules.json", "sentence_bert_config.json"
PROMPTS = "config_sentence_transformers.json"
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid")

_VECTOR = "sentence_embedding"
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
    lacking: str | None = None  # a step that we cannot take: the model loads, and embed refuses
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # to be saved as read


class _UnknownStepError(Exception):
    pass


def model_folder(folder: Path) -> Path:
    """Where the config and the weights are: older folders keep them in `0_Transformer`."""
    modules = _modules(folder)
    return folder / modules[0]["path"] if modules else folder


def read_modules(folder: Path) -> SentenceModules | None:
    """None, unless this is a sentence-transformers folder with a step after the model."""
    modules = _modules(folder)
    if len(modules) < 2:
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
    settings, prompts = _optional(sources[SETTINGS]), _optional(sources[PROMPTS])
    length, named = settings.get("max_seq_length"), prompts.get("prompts")
    if length is not None and not (type(length) is int and length > 3):
        raise damaged(sources[SETTINGS], f"max_seq_length is {length!r}")
    prompt = named.get(str(prompts.get("default_prompt_name"))) if isinstance(named, dict) else ""
    try:
        poolings = _poolings(folder, modules[1], has_prompt=bool(prompt))
        after = tuple(_step(folder, module) for module in modules[2:])
    except _UnknownStepError as step:
        return SentenceModules((), lacking=f"{step!s:.80}", files=files)
    lower_case = bool(settings.get("do_lower_case"))
    return SentenceModules(poolings, after, length, lower_case, str(prompt or ""), files=files)


def write_modules(steps: SentenceModules, folder: Path) -> None:
    """Write the files named in `steps.files`, so that sentence-transformers reads them too."""
    for name, content in steps.files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with new_file(folder / name) as temporary:
            temporary.write_bytes(content)


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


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


def _poolings(folder: Path, module: dict[str, str], *, has_prompt: bool) -> tuple[str, ...]:
    if _kind(module) != "Pooling":
        raise _UnknownStepError(_kind(module))
    config = read_json(folder / module["path"] / CONFIG)
    flagged = [mode for flag, mode in _MODE_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    modes = [str(mode) for mode in (modes if isinstance(modes, list) else [modes])]
    if unknown := [mode for mode in modes if mode not in _POOLINGS]:
        raise _UnknownStepError(f"Pooling by {unknown[0]}")
    if has_prompt and not config.get("include_prompt", True):
        raise _UnknownStepError("Pooling without the prompt")
    return tuple(_POOLINGS[mode] for mode in modes)


def _step(folder: Path, module: dict[str, str]) -> Dense | Normalize:
    kind, place = _kind(module), folder / module["path"]
    if kind not in ("Dense", "Normalize"):
        raise _UnknownStepError(kind)
    config = (read_json if kind == "Dense" else _optional)(place / CONFIG)
    if any(config.get(f"module_{end}_name") not in (None, _VECTOR) for end in ("input", "output")):
        raise _UnknownStepError(f"{kind} of something other than the text's vector")
    if kind == "Normalize":
        return Normalize()
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if config.get("use_residual") or activation not in ACTIVATIONS:
        detail = "a residual" if config.get("use_residual") else activation
        raise _UnknownStepError(f"Dense with {detail}")
    path = place / (SAFETENSORS if (place / SAFETENSORS).exists() else "pytorch_model.bin")
    tensors = {name: each.read().astype(np.float32) for name, each in open_weights(path).items()}
    weight_OI = tensors.get("linear.weight", np.zeros(0, np.float32))
    bias_O = tensors.get("linear.bias", np.zeros(weight_OI.shape[:1], np.float32))
    if weight_OI.ndim != 2 or bias_O.shape != weight_OI.shape[:1]:
        raise damaged(path, "no linear.weight with a bias that fits it")
    return Dense(weight_OI, bias_O, activation)
