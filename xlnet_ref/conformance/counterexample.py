"""The smallest case on which a port is wrong, and what it says about where to look."""

import os
import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..call.request import CallInputs
from ..errors import XLNetError
from ..files.atomic import new_folder
from .cases import Array, Arrays, write_case, write_checkpoint
from .port import Port, WrongAnswerError
from .shrinking import (
    TERMS,
    Fails,
    fewest_tensors,
    matters,
    smallest_shape,
    term_of,
    unusual_settings,
    without,
)
from .trial import Trial

PATIENCE = 30  # seconds of shrinking, which only a port that loads slowly uses up
SHOWN = 12  # numbers of one list
_VALUES = "attention's values and output"
_OF_A_HEAD = "p_mask", "cls_index", "start_positions"


@dataclass(frozen=True, repr=False)
class Counterexample:
    """The smallest failing case that was found. Print it to see it in words."""

    config: dict[str, Any]  # as in config.json
    inputs: CallInputs  # arrays by keyword; `inputs.earlier` has the calls that make its memory
    tensors: tuple[str, ...]  # those that must not be zero
    needs: tuple[str, ...]  # what the port is right without, in words
    detail: str  # the expected and the actual value, or the exception
    _trial: Trial = field(compare=False)
    _is_smallest: bool = True

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it to a new folder as a golden case, which `xlnet-ref trace` takes."""
        with new_folder(Path(folder), overwrite=False, own=lambda _: []) as temporary:
            write_checkpoint(temporary, self.config, self._trial.tensors)
            write_case(temporary, self._trial.case)

    def __repr__(self) -> str:
        trial, config = self._trial, self.config
        sizes = f"{config['n_layer']} layer(s) of width {config['d_model']}"
        which = "The smallest failing case" if self._is_smallest else "A small failing case"
        lines = [f"{which} has {sizes}, with {config['n_head']} head(s) of {config['d_head']}."]
        settings = [f"{name}={config[name]!r}" for name in unusual_settings(config)]
        lines.append(f"  Settings: {', '.join([*config['architectures'], *settings])}")
        for number, call in enumerate(trial.calls, 1):
            for row in range(len(call["input_ids"])):
                place = [f"call {number}"] if trial.calls[1:] else []
                place += [f"row {row}"] if len(call["input_ids"]) > 1 else []
                words = "; ".join(_row_in_words({name: x[row] for name, x in call.items()}))
                lines.append(f"  {(', '.join(place) or 'input').capitalize()}: {words}")
        lines.append("  Tensors that matter (the others are 0, or gains of 1):")
        for term, names in _by_term(trial).items():
            lines.append(f"    {term}: {_some([x.removeprefix('transformer.') for x in names])}")
        return "\n".join([*lines, f"  {self.detail}"])


def failure_of(port: Port, trial: Trial) -> Exception | None:
    try:
        trial.check(port)
    except Exception as error:  # whatever a port raises is a finding about it
        return error.with_traceback(None)
    return None


def one_line(error: Exception) -> str:
    text = " ".join(str(error).split())[:300]
    return text if isinstance(error, WrongAnswerError) else f"{type(error).__name__}: {text}"


def shrunk(port: Port, start: Trial) -> Counterexample | None:
    """None if the port does not fail on it again."""
    if (first := failure_of(port, start)) is None:
        return None
    deadline, details = time.monotonic() + PATIENCE, {id(start): (start, one_line(first))}

    def fails(trial: Trial) -> bool:
        """In the same way: a wrong answer must not turn into a crash, or one crash into another."""
        if time.monotonic() > deadline or not _is_valid(trial):
            return False
        error = failure_of(port, trial)
        if error is not None and type(error) is type(first):
            details[id(trial)] = trial, one_line(error)
        return id(trial) in details

    dense = smallest_shape(start, fails)
    trial = fewest_tensors(dense, fails)
    needs = _needs(trial, dense, fails, _is_the_heads(port, trial))
    names = tuple(name for name, value in trial.tensors.items() if value.any())
    detail, is_smallest = details[id(trial)][1], time.monotonic() <= deadline
    config, inputs = dict(trial.config), CallInputs(deepcopy(trial.calls))
    return Counterexample(config, inputs, names, needs, detail, trial, is_smallest)


def _is_valid(trial: Trial) -> bool:
    """The spec refuses some candidates, such as one that has lost its last label."""
    try:
        return bool(np.isfinite(trial.case.sensitivity))
    except XLNetError:
        return False


def _by_term(trial: Trial) -> dict[str, list[str]]:
    names = [name for name, value in trial.tensors.items() if matters(name, value)]
    found = {term: [name for name in names if term_of(name) == term] for term in TERMS}
    return {term: names for term, names in found.items() if names}


def _is_the_heads(port: Port, trial: Trial) -> bool | None:
    """Whether the port is right on the same model without its head. None if that is not known."""
    if trial.backward or not trial.parsed.kind.outputs:
        return None
    own = {name: x for name, x in trial.tensors.items() if name.startswith("transformer.")}
    tensors = {name.removeprefix("transformer."): value for name, value in own.items()}
    calls = [{k: x for k, x in call.items() if k not in _OF_A_HEAD} for call in trial.calls]
    bare = Trial(trial.config | {"architectures": ["XLNetModel"]}, tensors, calls, False)
    error = failure_of(port, bare)
    return True if error is None else False if isinstance(error, WrongAnswerError) else None


def _needs(trial: Trial, dense: Trial, fails: Fails, is_the_heads: bool | None) -> tuple[str, ...]:
    """The most telling first. A term that is left may be just one of several that would do."""

    def is_needed(term: str) -> bool:
        return not fails(without(dense, [x for x in dense.tensors if term_of(x) == term]))

    left = [term for term in _by_term(trial) if term != "the word embedding"]
    inputs, scores = [*_needed_inputs(trial)], [term for term in left if term.endswith(" term")]
    if not any(fails(_with_other_tokens(trial, shift)) for shift in (1, 2)):
        inputs.insert(0, "these very token ids (so the embedding's look-up)")
    if is_the_heads:
        return "the head, or what it is given (the model without a head is right)", *inputs
    terms = [x for x in left if x != _VALUES and (x not in scores or is_needed(x))]
    if scores and not {*scores} & {*terms}:
        terms.insert(0, "any one term of attention's score (so their scale, or the softmax)")
    if _VALUES in left and not scores:
        inputs.append("attention without scores (the states that it mixes, its mask or output)")
    if all("norm" in term for term in terms) and not inputs:
        head = "" if is_the_heads is False else ", or the head"
        terms.append(f"the residual path (the embedding, the sums and the norms{head})")
    return *terms, *inputs


def _with_other_tokens(trial: Trial, shift: int) -> Trial:
    size = trial.config["vocab_size"]
    calls = [call | {"input_ids": (call["input_ids"] + shift) % size} for call in trial.calls]
    return replace(trial, calls=calls)


def _needed_inputs(trial: Trial) -> Iterator[str]:
    config, calls = trial.config, trial.calls
    yield from (f"{name}={config[name]!r}" for name in unusual_settings(config))
    given = {name for call in calls for name in call}
    longest = max(call["input_ids"].shape[-1] for call in calls)
    slots = max(
        call["target_mapping"].shape[1] if "target_mapping" in call else 0 for call in calls
    )
    needs = {
        "memory": len(calls) == 2,
        f"memory over {len(calls)} calls": len(calls) > 2,
        "a target (the query stream)": slots == 1,
        f"{slots} target slots (the query stream)": slots > 1,
        "perm_mask": "perm_mask" in given,
        "attention_mask": "attention_mask" in given,
        "token_type_ids": "token_type_ids" in given,
        "several rows in the batch": len(calls[0]["input_ids"]) > 1 + config["bi_data"],
        "several heads": config["n_head"] > 1,
        "n_head * d_head unlike d_model": config["n_head"] * config["d_head"] != config["d_model"],
        f"{config['n_layer']} layers": config["n_layer"] > 1,
        f"{longest} tokens": longest > 3,
    }
    yield from (words for words, is_needed in needs.items() if is_needed)


def _row_in_words(row: Arrays) -> Iterator[str]:
    yield f"token ids {_some(row['input_ids'].tolist())}"
    for name, value in row.items():
        if name == "perm_mask":
            yield _order_in_words(value > 0)
        elif name == "target_mapping":
            slots = [int(one_hot.argmax()) if one_hot.any() else "unused" for one_hot in value]
            yield f"predicts position(s) {_some(slots)}"
        elif name != "input_ids":
            yield f"{name} {_some(np.atleast_1d(value).tolist())}"


def _order_in_words(hidden_TT: Array) -> str:
    order = [n for n in np.argsort(-hidden_TT.sum(axis=1), kind="stable") if hidden_TT[n, n]]
    rank_T = np.full(len(hidden_TT), -1)
    rank_T[order] = range(len(order))
    if not np.array_equal(hidden_TT, (rank_T >= 0) & (rank_T >= rank_T[:, None])):
        return f"perm_mask {_some(hidden_TT.astype(int).tolist()):.200}"
    context = "context" if len(order) < len(rank_T) else "no context"
    return f"order: {context}, then position(s) {_some(order) or 'none'}"


def _some(values: list[Any]) -> str:
    rest = f", and {len(values) - SHOWN:,} more" if len(values) > SHOWN else ""
    return ", ".join(map(str, values[:SHOWN])) + rest
