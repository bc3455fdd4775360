"""Matching the tensors in a file to a config, by name and shape alone."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ..errors import XLNetError, warn
from ..files.reading import Stored
from .config import ModelConfig, numbered_labels
from .families import HEADS, Family
from .names import Shape, head_shapes, shapes

Found = dict[str, Stored]  # by name, without the backbone's prefix


_OUTSIDE = "the wrapper's "  # before a tensor of its own, which is no head's whatever its name


def short_name(name: str, family: Family) -> str:
    short = name.removeprefix("module.").removeprefix(family.prefix)
    return re.sub(r"Norm\.gamma$", "Norm.weight", re.sub(r"Norm\.beta$", "Norm.bias", short))


def short_names(stored: dict[str, Stored], family: Family, origin: str) -> Found:
    """A wrapper around the model, such as DataParallel, puts its name before every tensor's."""
    stem = next(
        (n.removesuffix(family.embedding) for n in stored if n.endswith(family.embedding)), ""
    )
    wrapper = re.sub(f"(module\\.)?{re.escape(family.prefix)}$", "", stem)
    found: Found = {}
    for name, tensor in stored.items():
        is_inside = name.startswith(wrapper)
        short = short_name(name.removeprefix(wrapper), family) if is_inside else _OUTSIDE + name
        if short in found:
            raise XLNetError(f"{origin} has {short} twice, once as {name}. Save one model alone.")
        found[short] = tensor
    if family.embedding not in found and family.tied in found:  # safetensors keeps only one name
        found[family.embedding] = found[family.tied]
    # A BERT has its language head's bias twice. Where the two differ, transformers uses this one.
    if (twin := family.tied.replace("weight", "bias")) in found:
        found[f"{family.heads['language'].output}.bias"] = found[twin]
    return found


def with_implied_head(config: ModelConfig, found: Found, count: int | None) -> ModelConfig:
    """The head that the tensors are. `count` is the number of labels, if the config states one."""
    marked = [
        replace(config, head=head) for head in config.family.heads if not HEADS[head].ranks_options
    ]
    marked = [each for each in marked if _output(each, found)]
    whole = [each for each in marked if _short(each, head_shapes(each)).keys() <= found.keys()]
    config = next(iter(whole + marked), replace(config, head="bare"))
    is_choice = config.kind.classifies and class_count(config, found) == 1 and (count or 1) > 1
    return replace(config, head="choice") if is_choice else config  # a regressor has one label


def has_head(config: ModelConfig, found: Found) -> bool:
    return not config.kind.outputs or _output(config, found) is not None


def class_count(config: ModelConfig, found: Found) -> int | None:
    bias = _output(config, found) if config.kind.has_classes else None
    return bias.shape[0] if bias and len(bias.shape) == 1 else None


def with_counted_labels(config: ModelConfig, found: Found) -> ModelConfig:
    count = class_count(config, found)
    return replace(config, labels=numbered_labels(count)) if count else config


def _output(config: ModelConfig, found: Found) -> Stored | None:
    return found.get(f"{config.family.heads[config.head].output}.bias")


def matched(
    config: ModelConfig, found: Found, origin: str, *, headless: bool, is_chosen: bool = False
) -> ModelConfig:
    """The config that `found` fits exactly, or an error that names every difference.

    If the user has chosen the architecture, layers that lie on top of it are left out.
    """
    head = _short(config, head_shapes(config))
    if headless and any(name not in found or found[name].shape != head[name] for name in head):
        config, head = replace(config, head="bare"), {}
    pooler = f"{config.family.heads['bare'].dense}.weight"
    has_pooler = "has_pooler" in config.family.keys and pooler in found
    config = replace(config, has_pooler=has_pooler and not config.kind.outputs)
    expected = _short(config, shapes(config))
    missing = [name for name in expected if name not in found and name != "mask_emb"]
    misshapen = [
        f"{name} is {list(found[name].shape)} instead of {list(shape)}"
        for name, shape in expected.items()
        if name in found and found[name].shape != shape
    ]
    tied = {config.family.tied} if config.kind.predicts_tokens else set()
    unused = found.keys() - expected.keys() - tied - set(config.family.needless)
    other_heads = unused & other_head_names(config)
    backbone = {name.split(".")[0] for name in expected.keys() - head.keys()}
    on_top = {name for name in unused - other_heads if name.split(".")[0] not in backbone}
    other_heads |= on_top if is_chosen else set()
    faults = {"Missing": missing, "Misshapen": misshapen, "Surplus": sorted(unused - other_heads)}
    if any(faults.values()):
        listed = " ".join(f"{kind}: {_listed(names)}." for kind, names in faults.items() if names)
        advice = "Use the config that was saved with these weights."
        if missing and head.keys() >= set(missing):
            advice = (
                "Train that head with `xlnet-ref finetune --from`, or name another architecture."
            )
        if on_top and head.keys() >= set(missing) and unused <= on_top | other_heads:
            bare = config.family.heads["bare"].architecture
            advice = (
                "It seems to have layers of its own on top. To recover the backbone, run "
                f"`xlnet-ref convert MODEL DIR --architecture {bare}`."
            )
        raise XLNetError(
            f"{origin} does not fit its config ({config.architecture}). {listed} {advice}"
        )
    if other_heads:
        warn(
            f"{origin} is loaded as {config.architecture}, "
            f"which leaves out these tensors of a head: {_listed(sorted(other_heads))}."
        )
    return config


def _short(config: ModelConfig, named: dict[str, Shape]) -> dict[str, Shape]:
    return {name.removeprefix(config.family.prefix): shape for name, shape in named.items()}


def other_head_names(config: ModelConfig) -> set[str]:
    def names(head: str) -> set[str]:
        return set(_short(config, head_shapes(replace(config, head=head, summary_use_proj=True))))

    return {config.family.tied}.union(*map(names, config.family.heads)) - names(config.head)


def _listed(names: Iterable[str], limit: int = 16) -> str:
    shown = [name[:200] for name in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
