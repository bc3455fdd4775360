"""Shrinking a failing trial: first its shape, and then which of its tensors are not zero.

Hypothesis can shrink only what it drew, and takes thousands of calls. This also starts from a
golden case, and takes about a hundred.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..checkpoint.config_file import parse_config
from ..checkpoint.initial import large_tensors
from ..spec.losses import IGNORED
from .cases import PLAIN, Array, Arrays, case_folder, read_checkpoint
from .trial import Trial

Fails = Callable[[Trial], bool]
Candidates = Callable[[Trial], Iterator[Trial]]

MIN_WIDTH = 4  # below it, different mistakes give the same wrong numbers
SETTINGS = (
    "ff_activation", "layer_norm_eps", "attn_type", "same_length", "clamp_len", "bi_data",
    "mem_len", "reuse_len", "summary_type", "summary_activation",
)  # fmt: skip
# The term that each tensor belongs to, in the order in which they are set to zero. The query goes
# before the biases, which can stand in for it and belong to one term each.
TERMS = {
    "the feed-forward block": r"ff\.layer_\d",
    "the query projection": r"rel_attn\.q$",
    "attention's segment term": r"seg_embed|r_s_bias",
    "attention's position term": r"rel_attn\.r$|r_r_bias",
    "attention's content term": r"rel_attn\.k$|r_w_bias",
    "attention's values and output": r"rel_attn\.[vo]$",
    "the query stream's start": r"mask_emb",
    "the norm after attention": r"rel_attn\.layer_norm",
    "the norm after the feed-forward block": r"ff\.layer_norm",
    "the word embedding": r"word_embedding",
    "the head": r"",
}
_POSITIONS = "start_positions", "end_positions", "cls_index"


def term_of(name: str) -> str:
    return next(term for term, pattern in TERMS.items() if re.search(pattern, name))


def is_gain(name: str) -> bool:
    return name.lower().endswith("norm.weight")


def matters(name: str, value: Array) -> bool:
    """A gain of 1 only passes its input on."""
    return bool(value.any()) and not (is_gain(name) and (value == 1).all())


def unusual_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Each setting that differs from the plain case's, with the value that it has there."""
    usual = read_checkpoint(case_folder(PLAIN))[0]
    return {name: usual[name] for name in SETTINGS if config.get(name, usual[name]) != usual[name]}


def smallest_shape(trial: Trial, fails: Fails) -> Trial:
    steps = _calls, _layers, _keywords, _rows, _settings, _tokens, _targets, _sizes, _segment_ids
    before = None
    while trial is not before:
        before = trial
        for candidates in steps:
            while smaller := next(filter(fails, candidates(trial)), None):
                trial = smaller
    return trial


def fewest_tensors(trial: Trial, fails: Fails) -> Trial:
    """Whole terms go first, and then single tensors."""
    terms = [[name for name in trial.tensors if term_of(name) == term] for term in TERMS]
    singles = [[name] for names in terms for name in names]
    for names in [*terms, *singles]:
        names = [name for name in names if matters(name, trial.tensors[name])]
        if names and fails(smaller := without(trial, names)):
            trial = smaller
    return trial


def without(trial: Trial, names: list[str]) -> Trial:
    plain = {name: np.full_like(trial.tensors[name], is_gain(name)) for name in names}
    return replace(trial, tensors=trial.tensors | plain)


def _resized(trial: Trial, **sizes: int) -> Trial:
    """Tensors whose shapes change are drawn anew."""
    config = trial.config | sizes
    drawn = large_tensors(parse_config(config), np.random.default_rng(0))
    same = {name: x for name, x in trial.tensors.items() if x.shape == drawn.get(name, x[:0]).shape}
    return replace(trial, config=config, tensors=drawn | same)


def _with_call(trial: Trial, index: int, call: Arrays) -> Trial:
    return replace(trial, calls=[*trial.calls[:index], call, *trial.calls[index + 1 :]])


def _parts(count: int) -> Iterator[Array]:
    """What to keep of `count` things: all but a half, then all but a quarter, and so on."""
    size = count // 2
    while size:
        starts = range(0, count, size)
        for start in starts if len(starts) <= 12 else (0, count - size):
            yield np.delete(np.arange(count), slice(start, start + size))
        size //= 2


def _calls(trial: Trial) -> Iterator[Trial]:
    for index in range(len(trial.calls) - trial.backward) if trial.calls[1:] else ():
        yield replace(trial, calls=trial.calls[:index] + trial.calls[index + 1 :])
    if trial.calls[1:] and not trial.backward:  # memory may only have made the text longer
        joined = np.hstack([call["input_ids"] for call in trial.calls])
        yield replace(trial, calls=[{"input_ids": joined}])


def _layers(trial: Trial) -> Iterator[Trial]:
    count = trial.config["n_layer"]
    yield from (_resized(trial, n_layer=n) for n in sorted({1, count // 2, count - 1} - {0, count}))


def _keywords(trial: Trial) -> Iterator[Trial]:
    groups = ["target_mapping", "perm_mask"], ["target_mapping"], ["perm_mask"]
    for index, call in enumerate(trial.calls):
        for names in (*groups, ["attention_mask"], ["token_type_ids"]):
            if call.keys() >= {*names}:
                fewer = {name: value for name, value in call.items() if name not in names}
                if "target_mapping" in names and "labels" in call:
                    fewer["labels"] = call["input_ids"]
                yield _with_call(trial, index, fewer)


def _rows(trial: Trial) -> Iterator[Trial]:
    """With `bi_data`, a row goes together with its reversed partner."""
    count, halves = len(trial.calls[0]["input_ids"]), 1 + trial.config["bi_data"]
    for kept in _parts(count // halves):
        rows = np.concatenate([kept + half * count // 2 for half in range(halves)])
        yield replace(trial, calls=[{k: x[rows] for k, x in call.items()} for call in trial.calls])


def _settings(trial: Trial) -> Iterator[Trial]:
    for name, usual in unusual_settings(trial.config).items():
        value = trial.config[name]
        lower = (
            sorted({1, value // 2, value - 1} - {0, value}) if type(value) is int and value else []
        )
        yield from (replace(trial, config=trial.config | {name: x}) for x in [usual, *lower])


def _tokens(trial: Trial) -> Iterator[Trial]:
    for index, call in enumerate(trial.calls):
        for kept in _parts(call["input_ids"].shape[-1]):
            fewer = _with_tokens(call, kept, trial.parsed.kind.reads == "rows")
            if fewer and fewer.get("attention_mask", np.ones(1)).any(axis=-1).all():
                yield _with_call(trial, index, fewer)


def _with_tokens(call: Arrays, kept: Array, labels_each_row: bool) -> Arrays | None:
    """None if a position that the call names is not kept."""
    found = dict(call)
    for name, value in call.items():
        if name in _POSITIONS:
            if not np.isin(value, kept).all():
                return None
            found[name] = np.searchsorted(kept, value)
        elif name == "perm_mask":
            found[name] = value[:, kept][:, :, kept]
        elif name == "labels" and "target_mapping" in call:
            found[name] = np.where(call["target_mapping"][..., kept].any(axis=-1), value, IGNORED)
        elif value.ndim > 1 and (name != "labels" or labels_each_row):
            found[name] = value[..., kept]
    return found


def _targets(trial: Trial) -> Iterator[Trial]:
    for index, call in enumerate(trial.calls):
        if "target_mapping" in call:
            for kept in _parts(call["target_mapping"].shape[1]):
                slots = {x: call[x][:, kept] for x in ("target_mapping", "labels") if x in call}
                yield _with_call(trial, index, call | slots)


def _sizes(trial: Trial) -> Iterator[Trial]:
    config = trial.config
    for heads, head_width in (1, MIN_WIDTH), (2, MIN_WIDTH // 2), (1, config["d_model"]):
        if (heads, head_width) < (config["n_head"], config["d_head"]):
            yield _resized(trial, d_model=heads * head_width, n_head=heads, d_head=head_width)


def _segment_ids(trial: Trial) -> Iterator[Trial]:
    for index, call in enumerate(trial.calls):
        ids = call.get("token_type_ids", np.zeros(1, int))
        for old in np.unique(ids)[::-1]:
            for new in range(old):
                lower = np.where(ids == old, new, ids)
                yield _with_call(trial, index, call | {"token_type_ids": lower})
