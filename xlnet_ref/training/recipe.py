"""The settings of a pretraining objective: their defaults, and which of them go together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..checkpoint.config import OBJECTIVES, ModelConfig
from ..errors import XLNetError, spelled
from ..options import choice, number, switch, whole
from .loop import Batching
from .sizes import nearest_size

MARKERS = 3  # <sep> <sep> <cls>
TARGET_SHARES = {"plm": 1 / 6, "mlm": 0.15, "ar": 1.0}


@dataclass(frozen=True, kw_only=True)
class Recipe(Batching):
    """A field is None only until `recipe_for` has decided it."""

    title = "the objective"

    objective: str = choice(None, "default: plm, or the model's own", OBJECTIVES)
    length: int = whole(None, "tokens in a row (default: by size)", 8)
    reuse_len: int = whole(None, "the part of a row that is remembered (default: half)")
    mem_len: int = whole(None, "tokens in memory, or 0 for none (default: by size)", 0)
    perm_size: int = whole(None, "the longest stretch that is shuffled")
    target_share: float = number(None, "default: 1/6 for plm, 0.15 for mlm", "(0, 1]", "P")
    spans: bool = switch(None, "targets are spans of whole words (default: for plm)")
    bi_data: bool = switch(None, "half of each batch is reversed (default: not for ar)")
    next_sentence: bool = switch(False, "add next-sentence prediction")


def recipe_for(options: Recipe, config: ModelConfig, accumulate: int, *, ids: bool) -> Recipe:
    given = options.given()
    size, objective = nearest_size(config), given.get("objective", config.objective)
    length = given.get("length", min(size.length, config.max_positions or size.length))
    _check_objective(given, config, objective, length, ids=ids)
    is_plain = ids or not config.has_memory
    reuse_len = length if is_plain else _reuse_len(given.get("reuse_len"), length)
    shorter_part = min(reuse_len, length - reuse_len) or length
    if given.get("perm_size", 0) > shorter_part:
        raise XLNetError(
            f"{spelled('perm_size')} must fit each part of a row. Use at most {shorter_part}."
        )
    recipe = options.part(
        Recipe,
        objective=objective,
        batch_size=size.batch_size,
        accumulate=accumulate,
        length=length,
        reuse_len=reuse_len,
        mem_len=0 if is_plain else size.mem_len,
        perm_size=shorter_part,
        target_share=TARGET_SHARES[objective],
        spans=objective == "plm" and not ids,
        bi_data=objective != "ar" and not is_plain,
    )
    if recipe.bi_data and recipe.batch_size % 2:
        raise XLNetError(
            f"Half of each batch is reversed. Use an even {spelled('batch_size')}, or "
            f"{spelled('bi_data', False)}."
        )
    return recipe


def _check_objective(
    given: Mapping[str, Any], config: ModelConfig, objective: str, length: int, *, ids: bool
) -> None:
    def refuse(reason: str, *names: str) -> None:
        if used := [spelled(name) for name in names if given.get(name)]:
            raise XLNetError(f"{reason}. Leave out {' and '.join(used)}.")

    sampling = "target_share", "spans", "perm_size"
    two_parts = "reuse_len", "mem_len", "bi_data", "next_sentence"
    if objective == "ar":
        refuse("The objective ar has one order, and every token is a target", *sampling, "sampler")
    if "sampler" in given:
        refuse("The sampler chooses the targets and their order", *sampling)
    if positions := config.max_positions:
        title = config.family.title
        if objective != "mlm":
            raise XLNetError(
                f"The objective {objective} needs a query stream, which a {title} does not have. "
                f"Leave out {spelled('objective')} to train it as a masked language model."
            )
        refuse(f"A {title} has absolute positions, and reads each row alone", *two_parts)
        if length > positions:
            raise XLNetError(
                f"This {title} has {positions} positions. Use a smaller {spelled('length')}."
            )
    if ids:
        refuse("Each sequence of ids is read alone, and has no words", *two_parts, "spans")


def _reuse_len(given: int | None, length: int) -> int:
    most = length - MARKERS - 2
    if given and given > most:
        raise XLNetError(
            f"{spelled('reuse_len')} leaves no room for two segments. Use at most {most}."
        )
    return given or min(length // 2, most)
