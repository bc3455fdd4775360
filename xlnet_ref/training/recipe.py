"""The settings of a pretraining objective: their defaults, and which of them go together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..checkpoint.config import ModelConfig
from ..errors import XLNetError
from .options import flag, pick
from .sizes import nearest_size

MARKERS = 3  # <sep> <sep> <cls>
TARGET_SHARES = {"plm": 1 / 6, "mlm": 0.15, "ar": 1.0}


@dataclass(frozen=True)
class Recipe:
    objective: str
    batch_size: int
    accumulate: int
    length: int
    reuse_len: int  # the whole length, if a row has only one part
    mem_len: int  # 0 for no memory
    perm_size: int
    target_share: float
    spans: bool
    bi_data: bool
    next_sentence: bool


def recipe_for(
    given: Mapping[str, Any], config: ModelConfig, accumulate: int, *, ids: bool
) -> Recipe:
    size, objective = nearest_size(config), given.get("objective", config.objective)
    length = given.get("length", min(size.length, config.max_positions or size.length))
    _check_objective(given, config, objective, length, ids=ids)
    is_plain = ids or not config.has_memory
    reuse_len = length if is_plain else _reuse_len(given.get("reuse_len"), length)
    shorter_part = min(reuse_len, length - reuse_len) or length
    if given.get("perm_size", 0) > shorter_part:
        raise XLNetError(f"--perm-size must fit each part of a row. Use at most {shorter_part}.")
    recipe = pick(
        Recipe,
        given,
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
        next_sentence=False,
    )
    if recipe.bi_data and recipe.batch_size % 2:
        raise XLNetError(
            "Half of each batch is reversed. Use an even --batch-size, or --no-bi-data."
        )
    return recipe


def _check_objective(
    given: Mapping[str, Any], config: ModelConfig, objective: str, length: int, *, ids: bool
) -> None:
    def refuse(reason: str, *names: str) -> None:
        if used := [flag(name) for name in names if given.get(name)]:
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
                "Leave out --objective to train it as a masked language model."
            )
        refuse(f"A {title} has absolute positions, and reads each row alone", *two_parts)
        if length > positions:
            raise XLNetError(f"This {title} has {positions} positions. Use a smaller --length.")
    if ids:
        refuse("Each sequence of ids is read alone, and has no words", *two_parts, "spans")


def _reuse_len(given: int | None, length: int) -> int:
    most = length - MARKERS - 2
    if given and given > most:
        raise XLNetError(f"--reuse-len leaves no room for two segments. Use at most {most}.")
    return given or min(length // 2, most)
