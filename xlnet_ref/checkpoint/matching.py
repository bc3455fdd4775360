"""Matching the tensors in a file to a config, by name and shape alone."""

from collections.abc import Iterable
from dataclasses import replace

from ..errors import XLNetError, warn
from .config import ARCHITECTURES, ModelConfig
from .names import Shape, shapes
from .stored import Stored

PREFIX = "transformer."
EMBEDDING, TIED = "word_embedding.weight", "lm_loss.weight"
# A fine-tuned checkpoint may still carry the language head, so that one comes last.
_HEAD_MARKS = {
    "sequence": "logits_proj.",
    "token": "classifier.",
    "beam": "start_logits.",
    "span": "qa_outputs.",
    "language": "lm_loss.",
}


def without_prefix(stored: dict[str, Stored], origin: str) -> dict[str, Stored]:
    found: dict[str, Stored] = {}
    for name, tensor in stored.items():
        short = name.removeprefix("module.").removeprefix(PREFIX)  # DataParallel adds "module."
        if short in found:
            raise XLNetError(f"{origin} has {short} twice, once as {name}. Save one model alone.")
        found[short] = tensor
    if EMBEDDING not in found and TIED in found:  # safetensors keeps only one name of a tied pair
        found[EMBEDDING] = found[TIED]
    return found


def implied_head(found: dict[str, Stored]) -> str:
    present = (head for head, mark in _HEAD_MARKS.items() if any(n.startswith(mark) for n in found))
    return next(present, "bare")


def implied_label_count(found: dict[str, Stored], head: str) -> int | None:
    weight = found.get(f"{_HEAD_MARKS[head]}weight") if head in ("sequence", "token") else None
    return weight.shape[0] if weight and len(weight.shape) == 2 else None


def matched(
    config: ModelConfig, found: dict[str, Stored], origin: str, *, headless: bool
) -> ModelConfig:
    """The config that `found` fits exactly, or an error that names every difference."""
    backbone = _short_shapes(replace(config, head="bare"))
    head = {name: shape for name, shape in _short_shapes(config).items() if name not in backbone}
    if headless and any(name not in found or found[name].shape != head[name] for name in head):
        config, head = replace(config, head="bare"), {}
    expected = backbone | head
    missing = [name for name in expected if name not in found and name != "mask_emb"]
    misshapen = [
        f"{name} is {list(found[name].shape)} instead of {list(shape)}"
        for name, shape in expected.items()
        if name in found and found[name].shape != shape
    ]
    unused = found.keys() - expected.keys() - ({TIED} if config.head == "language" else set())
    other_heads = unused & _other_head_names(config)
    faults = {"Missing": missing, "Misshapen": misshapen, "Surplus": sorted(unused - other_heads)}
    if any(faults.values()):
        listed = " ".join(f"{kind}: {_listed(names)}." for kind, names in faults.items() if names)
        advice = "Use the config that was saved with these weights."
        if missing and head.keys() >= set(missing):
            advice = (
                "Train that head with `xlnet-ref finetune --from`, or name another architecture."
            )
        architecture = ARCHITECTURES[config.head]
        raise XLNetError(f"{origin} does not fit its config ({architecture}). {listed} {advice}")
    if other_heads:
        warn(
            f"{origin} is loaded as {ARCHITECTURES[config.head]}, "
            f"which leaves out these tensors of a head: {_listed(sorted(other_heads))}."
        )
    return config


def _short_shapes(config: ModelConfig) -> dict[str, Shape]:
    return {name.removeprefix(PREFIX): shape for name, shape in shapes(config).items()}


def _other_head_names(config: ModelConfig) -> set[str]:
    def names(head: str) -> set[str]:
        return set(_short_shapes(replace(config, head=head, n_layer=0, summary_use_proj=True)))

    return {TIED}.union(*map(names, ARCHITECTURES)) - names(config.head)


def _listed(names: Iterable[str], limit: int = 16) -> str:
    shown = [name[:200] for name in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
