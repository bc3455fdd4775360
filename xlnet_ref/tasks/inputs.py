"""What users pass to a task, checked: texts, options, and whether the head can do it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..call.limits import MAX_WINDOW
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError
from ..text import layout
from ..text.tokenizer import Tokenizer

Text = str | Sequence[str]  # a text, or a pair of texts
WINDOW = 512

_HEADS = {  # what each head is, and the tasks that it can do
    "bare": ("no head", "embed"),
    "language": ("a language-model head", "fill, score, generate or embed"),
    "sequence": ("a classification head", "classify or embed"),
    "token": ("a tagging head", "tag or embed"),
    "choice": ("a multiple-choice head", "choose or embed"),
    "span": ("an answer head", "answer or embed"),
    "beam": ("an answer head", "answer or embed"),
}


def require_head(config: ModelConfig, task: str, *heads: str) -> None:
    if config.head not in heads:
        has, tasks = _HEADS[config.head]
        source = "use a pretrained model" if "language" in heads else "run `xlnet-ref finetune`"
        raise XLNetError(
            f"{task} needs {_HEADS[heads[0]][0]}, but this model has {has}. "
            f"It can {tasks}; to get that head, {source}."
        )


def whole(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise XLNetError(f"{name} is {value!r:.40}. Give a whole number {_range(low, high)}.")
    return int(value)


def number(name: str, value: Any, low: float, high: float = math.inf) -> float:
    if isinstance(value, bool) or not (
        isinstance(value, Real) and low <= float(value) <= high and math.isfinite(value)
    ):
        raise XLNetError(f"{name} is {value!r:.40}. Give a number {_range(low, high)}.")
    return float(value)


def _range(low: float, high: float) -> str:
    return f"of at least {low}" if high == math.inf else f"from {low} to {high}"


def check_lengths(window: int, max_length: int | None = None) -> None:
    whole("window", window, layout.MIN_WINDOW, MAX_WINDOW)
    if max_length is not None:
        whole("max_length", max_length, layout.CLOSING + 2)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def each(values: Any, name: str = "texts") -> Iterator[Any]:
    """The inputs of a task. A lone string is one input, not a list of letters."""
    if isinstance(values, str):
        return iter([values])
    # A set has no order for results to follow, and a table iterates over its column names.
    if not (isinstance(values, bytes | Mapping | set | frozenset) or hasattr(values, "columns")):
        try:
            items: Iterator[Any] = iter(values)
            return items
        except TypeError:
            pass
    raise XLNetError(f"{name} must be a list, not {type(values).__name__}. Pass a list.")


def text(value: Any, what: str = "each input") -> str:
    if not isinstance(value, str):
        raise XLNetError(f"Expected a str for {what}, but got {value!r:.60}. Pass text.")
    return str(value)  # NumPy has a subclass of its own


def strings(values: Any, name: str) -> list[str]:
    return [text(value, f"each of the {name}") for value in each(values, name)]


def fields(value: Any, *names: str) -> list[Any]:
    """The parts of an input that is given as a tuple, or as a dict with these keys."""
    if isinstance(value, Mapping) and all(name in value for name in names):
        return [value[name] for name in names]
    if is_list(value) and len(value) == len(names):
        return list(value)
    raise XLNetError(
        f"Each input must be ({', '.join(names)}) or a dict with those keys, "
        f"not {value!r:.60}. Pass a list of them."
    )


def token_pairs(
    tokenizer: Tokenizer, texts: Iterable[Text], max_length: int | None
) -> Iterator[tuple[list[int], list[int] | None]]:
    for value in each(texts):
        if is_list(value) and len(value) == 2:
            first, second = (tokenizer.ids(text(part, "each half of a pair")) for part in value)
            yield layout.truncate(first, second, max_length)
        elif isinstance(value, str):
            yield layout.truncate(tokenizer.ids(value), None, max_length)
        else:
            raise XLNetError(f"Cannot read {value!r:.60}. Pass a str, or a pair of them.")
