"""The authors' TensorFlow variables, under transformers' names and layouts."""

import re
from collections.abc import Iterator
from typing import Any

from ..errors import XLNetError
from .families import XLNET
from .stored import Stored

_TRAINING_STATE = re.compile(r"global_step|beta[12]_power|.*/(Adam|Adam_1|adam_m|adam_v)")
_PER_LAYER = re.compile(r"model/transformer/(r_[wrs]_bias|seg_embed)")
_CHOICE_SCOPE = r"^(model/)?logits/dense/"
_RENAMED = (
    (r"^model/transformer/word_embedding/lookup_table$", "word_embedding/weight"),
    (r"^model/transformer/mask_emb/mask_emb$", "mask_emb"),
    (r"^model/transformer/layer_(\d+)/rel_attn/([qkvro])/kernel$", r"layer/\1/rel_attn/\2"),
    (r"^model/transformer/layer_(\d+)/(rel_attn|ff)/LayerNorm/", r"layer/\1/\2/layer_norm/"),
    (r"^model/transformer/layer_(\d+)/", r"layer/\1/"),
    (r"^model/lm_loss/", "lm_loss/"),
    (r"^model/sequnece_summary/", "sequence_summary/"),  # the authors' spelling
    (r"^model/(classification|regression)_[^/]*/logit/", "logits_proj/"),
    (_CHOICE_SCOPE, "logits_proj/"),
    (r"^model/(start_logits|end_logits|answer_class)/", r"\1/"),
    (r"/(kernel|gamma)$", "/weight"),
    (r"/beta$", "/bias"),
)


def translate(variables: dict[str, Stored], layers: int) -> dict[str, Stored]:
    tensors: dict[str, Stored] = {}
    sources: dict[str, str] = {}
    for source, variable in variables.items():
        for name, tensor in _translated(source, variable, layers):
            if sources.setdefault(name, source) != source:
                raise XLNetError(
                    f"The checkpoint has both {sources[name]} and {source}. "
                    "Save it again with one task's head."
                )
            tensors[name] = tensor
    return tensors


def implied_settings(variables: dict[str, Stored]) -> dict[str, Any]:
    """What the authors give as command-line flags, and so is not in xlnet_config.json."""
    settings: dict[str, Any] = {}
    if any(re.match(_CHOICE_SCOPE, name) for name in variables):
        settings["architectures"] = [XLNET.heads["choice"].architecture]
    if any(name.endswith("/logit/kernel") for name in variables):
        settings["summary_use_proj"] = any("/sequnece_summary/" in name for name in variables)
    return settings


def _translated(name: str, variable: Stored, layers: int) -> Iterator[tuple[str, Stored]]:
    if _TRAINING_STATE.fullmatch(name):
        return
    if match := _PER_LAYER.fullmatch(name):
        stacked = len(variable.shape) == (4 if match[1] == "seg_embed" else 3)
        if stacked and variable.shape[0] != layers:
            raise XLNetError(
                f"{name} has {variable.shape[0]} layers, but the config has {layers}. "
                "Use the config that was saved with these weights."
            )
        for depth in range(layers):  # with untie_r false, each layer gets its own copy
            tensor = _row(variable, depth) if stacked else variable
            yield f"layer.{depth}.rel_attn.{match[1]}", tensor
        return
    renamed = name
    for pattern, replacement in _RENAMED:
        renamed = re.sub(pattern, replacement, renamed)
    if name.endswith("/kernel") and renamed.endswith("/weight"):
        yield renamed.replace("/", "."), Stored(variable.shape[::-1], lambda: variable.read().T)
    else:
        yield renamed.replace("/", "."), variable


def _row(variable: Stored, index: int) -> Stored:
    return Stored(variable.shape[1:], lambda: variable.read()[index].copy())
