"""A LoRA adapter from peft, merged into its base: W + scale B A."""

import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import XLNetError
from ..files.known_keys import ADAPTER
from ..files.reading import Stored, damaged, read_json
from ..spec.arrays import Array
from .config import ModelConfig
from .folder import open_weights
from .matching import Found, short_name

SETTINGS, WEIGHTS = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")
_HEADS = {
    "SEQ_CLS": "sequence",
    "TOKEN_CLS": "token",
    "QUESTION_ANS": "span",
    "CAUSAL_LM": "language",
}
_FACTOR = re.compile(r"(.+)\.lora_(A\.weight|embedding_A)")
_MERGE = "Merge it with peft's `merge_and_unload`, and save that model in a folder of its own."


@dataclass(frozen=True)
class LoraAdapter:
    path: Path
    settings: dict[str, Any]
    tensors: dict[str, Stored]  # under the names of the model that it was trained in

    def base(self) -> str:
        """A folder or a hub id. A relative path is often one from the adapter's own place."""
        name = self.settings.get("base_model_name_or_path")
        if not name or not isinstance(name, str):
            raise XLNetError(
                f"{self.path} names no base model. Set base_model_name_or_path there, or copy the "
                "adapter's files into the base model's folder."
            )
        places = (Path(name), self.path.parent / name, self.path.resolve().parents[1] / name)
        return str(next((place for place in places if place.is_dir()), name))

    def architecture(self, base: ModelConfig) -> str:
        heads, mapping = base.family.heads, self.settings.get("auto_mapping")
        named = mapping.get("base_model_class") if isinstance(mapping, dict) else None
        if any(named == head.architecture for head in heads.values()):
            return str(named)
        head = _HEADS.get(str(self.settings.get("task_type")), base.head)
        # Several heads share a task, and the base already has the right one.
        is_kept = (head == "span" and base.kind.finds_answers) or base.kind.ranks_options
        return base.architecture if is_kept else heads[head].architecture

    def merged(self, found: Found, config: ModelConfig) -> Found:
        """Tensors are still read one at a time, and merged as they are."""
        family, rest = config.family, dict(self.tensors)
        updates = {}
        for match in filter(None, map(_FACTOR.fullmatch, self.tensors)):
            module, is_table = match[1], match[2] == "embedding_A"
            a, b = rest.pop(match[0]), rest.pop(f"{module}.lora_{match[2].replace('A', 'B')}", None)
            if b is None or len(a.shape) != 2 or b.shape[1:] != a.shape[:1]:
                raise damaged(self.path, f"the factors of {module} do not fit each other")
            scale = self._scale(module, a.shape[0])
            shape = (b.shape[0], a.shape[1])[:: -1 if is_table else 1]
            updates[f"{module}.weight"] = Stored(shape, partial(_product, scale, b, a, is_table))
            if bias := rest.pop(f"{module}.lora_B.bias", None):
                updates[f"{module}.bias"] = Stored(bias.shape, partial(_scaled, scale, bias))
        for name in rest:
            if "lora_" in name:
                raise XLNetError(
                    f"{self.path.parent} has {name:.200}, which is not plain LoRA. {_MERGE}"
                )
        found = found | {
            short_name(n.replace(".base_layer", ""), family): x for n, x in rest.items()
        }
        for name, update in updates.items():
            name = short_name(name, family)
            if name not in found or found[name].shape != update.shape:
                raise XLNetError(
                    f"The adapter in {self.path.parent} changes {name:.200}, of shape "
                    f"{list(update.shape)}, which its base lacks. Use its own base."
                )
            if name in (family.embedding, family.tied) and config.kind.predicts_tokens:
                raise XLNetError(
                    f"The adapter in {self.path.parent} changes {name}, which unties the language "
                    f"head from the embedding. Load it without that head, as "
                    f"{family.heads['bare'].architecture}."
                )
            found[name] = Stored(update.shape, partial(_sum, found[name], update))
        return found

    def _scale(self, module: str, rank: int) -> float:
        """The rank is the factors' own, so rank_pattern needs no reading."""
        alpha = self.settings.get("lora_alpha", 8)
        try:
            by_name = (self.settings.get("alpha_pattern") or {}).items()
            alpha = next((x for key, x in by_name if re.match(rf"(.*\.)?({key})$", module)), alpha)
            return float(alpha / (math.sqrt(rank) if self.settings.get("use_rslora") else rank))
        except (AttributeError, TypeError, ArithmeticError, re.error) as error:
            raise damaged(self.path, f"lora_alpha or alpha_pattern: {error}") from error


def refuse_adapter(folder: Path) -> None:
    """Loading would merge it into whatever model is written there, even one that it is part of."""
    if found := [name for name in (SETTINGS, *WEIGHTS) if (folder / name).exists()]:
        raise XLNetError(
            f"Will not write a model into {folder}: it holds a LoRA adapter ({found[0]}), which "
            "would be merged into that model on loading. Choose another folder, or move the "
            "adapter's files away."
        )


def find_adapter(folder: Path) -> LoraAdapter | None:
    path = folder / SETTINGS
    weights = next((folder / name for name in WEIGHTS if (folder / name).exists()), None)
    if weights is None and not path.exists():
        return None
    if weights is None or not path.exists():
        raise XLNetError(
            f"{folder} has half an adapter: it needs both {SETTINGS} and {WEIGHTS[0]}. Copy the "
            "other there, or move this one away to load the base model alone."
        )
    ADAPTER.check(settings := read_json(path), path, _MERGE)
    # peft wraps the model twice. A state dictionary also has the adapter's name.
    plain = partial(re.sub, r"^base_model\.model\.|(\.modules_to_save)?\.default\b", "")
    return LoraAdapter(
        path, settings, {plain(name): x for name, x in open_weights(weights).items()}
    )


def _scaled(scale: float, x: Stored) -> Array:
    return scale * x.read().astype(np.float64)


def _product(scale: float, b: Stored, a: Stored, is_table: bool) -> Array:
    update: Array = _scaled(scale, b) @ _scaled(1, a)
    return update.T if is_table else update


def _sum(base: Stored, update: Stored) -> Array:
    numbers = base.read()
    return update.read() + numbers.astype(np.float64) if "float" in numbers.dtype.name else numbers
