"""The keywords of `finetune` and `pretrain`, and their checks. Each is also a flag.

docs/training.md explains them. None always means the default.
"""

import difflib
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, Literal, Required, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..checkpoint.config import OBJECTIVES, PROBLEMS
from ..errors import XLNetError, XLNetWarning
from ..model import Model
from ..spec.arrays import Ints
from ..text.layout import MIN_WINDOW
from ..text.tokenizer import Tokenizer
from .loop import Record
from .sizes import SIZES

PathName = str | os.PathLike[str]
Sampler = Callable[[Ints, np.random.Generator], ArrayLike]  # ids -> target positions, in order
Picked = TypeVar("Picked")


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`."""

    format: str | None
    encoding: str | None
    skip_lines: int | None
    delimiter: str | None
    quotes: bool | None
    header: bool | None
    text_column: str | int | None
    pair_column: str | int | None
    label_column: str | int | None
    question_column: str | int | None
    label_separator: str | None
    label_flags: bool | None
    class_columns: Sequence[str | int] | None
    decimal: str | None


class TrainingOptions(ReadKeywords, total=False):
    out: Required[PathName]
    eval: Any  # held-out data, in any form that the training data may take
    resume: bool
    overwrite: bool
    checkpoint_every: int | None
    seed: int | None
    quiet: bool
    callback: Callable[[Record], object] | None  # gets each step's entry; True stops the run

    source: PathName | Model | None  # the flag is --from
    size: Literal["tiny", "small", "base", "large"] | None
    config: PathName | Mapping[str, Any] | None
    tokenizer: PathName | Tokenizer | None
    vocab_size: int | None
    dropout: float | None

    steps: int | None
    batch_size: int | None
    accumulate: int | None
    learning_rate: float | None
    warmup: float | None
    decay: Literal["linear", "cosine"] | None
    weight_decay: float | None
    clip: float | None
    layer_decay: float | None


class FinetuneOptions(TrainingOptions, total=False):
    epochs: int | None
    head: Literal["beam", "span"] | None
    window: int | None
    max_length: int | None
    label_names: Sequence[str] | None
    problem_type: str | None


class PretrainOptions(TrainingOptions, total=False):
    objective: Literal["plm", "mlm", "ar"] | None
    length: int | None
    reuse_len: int | None
    mem_len: int | None
    perm_size: int | None
    target_share: float | None
    spans: bool | None
    bi_data: bool | None
    next_sentence: bool
    ids: bool
    sampler: Sampler | None


CHOICES: dict[str, Sequence[str]] = {
    "size": tuple(SIZES),
    "decay": ("linear", "cosine"),
    "head": ("beam", "span"),
    "problem_type": (*PROBLEMS, *PROBLEMS.values()),
    "objective": OBJECTIVES,
}
LEAST = {
    **dict.fromkeys(("steps", "epochs", "batch_size", "accumulate", "checkpoint_every"), 1),
    **{"seed": 0, "vocab_size": 2, "window": MIN_WINDOW, "max_length": MIN_WINDOW},
    **{"length": 8, "reuse_len": 1, "mem_len": 0, "perm_size": 1},
}
INTERVALS = {
    "dropout": ("[", 0, 1, ")"),
    "learning_rate": ("(", 0, math.inf, ")"),
    "warmup": ("[", 0, 1, "]"),
    "weight_decay": ("[", 0, math.inf, ")"),
    "clip": ("[", 0, math.inf, ")"),
    "layer_decay": ("(", 0, 1, "]"),
    "target_share": ("(", 0, 1, "]"),
}
_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(
        ("resume", "overwrite", "quiet", "spans", "bi_data", "next_sentence", "ids"),
        (bool, "True or False"),
    ),
    **dict.fromkeys(("callback", "sampler"), (Callable, "a function")),
    "out": (str | os.PathLike, "a folder's path"),
    "source": (str | os.PathLike | Model, "a folder, a hub id or a model from xlnet_ref"),
    "config": (str | os.PathLike | Mapping, "a file or a dict"),
    "tokenizer": (str | os.PathLike | Tokenizer, "a path or a model's tokenizer"),
    "label_names": (list | tuple, "a list of names"),
}
_RIVALS = (
    *(("resume", "overwrite"), ("steps", "epochs"), ("window", "max_length")),
    *(("source", "size"), ("source", "config"), ("size", "config")),
)


def flag(name: str) -> str:
    return "--from" if name == "source" else "--" + name.replace("_", "-")


def checked(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """The options that are given, with numbers as Python's own."""
    known = list(kind.__annotations__)
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The keywords are {', '.join(known)}."
        raise XLNetError(f"There is no keyword {name}. {hint}")
    given = {name: _value(name, value) for name, value in options.items() if value is not None}
    if "out" not in given:
        raise XLNetError("--out is missing. Name a folder to write the model to.")
    for one, other in _RIVALS:
        if given.get(one, False) is not False and given.get(other, False) is not False:
            raise XLNetError(f"Give only one of {flag(one)} and {flag(other)}, not both.")
    return given


def _value(name: str, value: Any) -> Any:
    def require(holds: bool, expected: str) -> None:
        if not holds:
            raise XLNetError(f"{flag(name)} must be {expected}, not {value!r:.60}.")

    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if name in LEAST:
        is_whole = is_number and isinstance(value, Integral)
        require(is_whole and value >= LEAST[name], f"a whole number of at least {LEAST[name]}")
        return int(value)
    if name in INTERVALS:
        opening, low, high, closing = INTERVALS[name]
        is_end = is_number and (value, "[]") in ((low, f"{opening}]"), (high, f"[{closing}"))
        require(is_end or (is_number and low < value < high), f"in {opening}{low}, {high}{closing}")
        return float(value)
    if name in CHOICES:
        require(isinstance(value, str) and value in CHOICES[name], " or ".join(CHOICES[name]))
    elif name in _KINDS:
        require(isinstance(value, _KINDS[name][0]), _KINDS[name][1])
    return value


def pick(kind: type[Picked], given: Mapping[str, Any], **defaults: Any) -> Picked:
    """A dataclass, from the options that have its fields' names."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**defaults | {name: value for name, value in given.items() if name in names})


@contextmanager
def naming_keywords() -> Iterator[None]:
    """Messages are written for the commands. In Python, let them name keywords instead."""
    show = warnings.showwarning

    def show_keywords(message: Warning | str, *rest: Any, **keywords: Any) -> None:
        if isinstance(message, XLNetWarning):
            message = XLNetWarning(_as_keywords(str(message)))
        show(message, *rest, **keywords)

    warnings.showwarning = show_keywords
    try:
        yield
    except XLNetError as error:
        error.args = (_as_keywords(str(error)),)
        raise
    finally:
        warnings.showwarning = show


def _as_keywords(message: str) -> str:
    names = {flag(name): name for name in FinetuneOptions.__annotations__}
    names |= {flag(name): name for name in PretrainOptions.__annotations__}

    def keyword(match: re.Match[str]) -> str:
        if name := names.get(match[0]):
            return f"`{name}`"
        name = names.get(match[0].replace("--no-", "--"))
        return f"`{name}=False`" if name else match[0]

    return re.sub(
        r"(?<![\w/])--[a-z][a-z-]*", keyword, message.replace(" (overwrite=True in Python)", "")
    )
