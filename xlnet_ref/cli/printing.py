"""Results as lines to read."""

import re
from collections.abc import Sequence
from typing import Any

from ..spec.arrays import Array
from ..tasks.answer import Answer
from ..tasks.choose import Choice
from ..tasks.classify import Classification
from ..tasks.fill import Filling
from ..tasks.outputs import as_spreadsheet_text
from ..tasks.score import Likelihood
from ..tasks.tag import Tagging

_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def line(cells: Sequence[Any], kept: Sequence[Any] = ()) -> str:
    """One line, so that results line up with their inputs."""
    first = [_cell("" if value is None else str(value), is_kept=True) for value in kept]
    return "\t".join([*first, *map(_cell, cells)])


def _cell(value: Any, *, is_kept: bool = False) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else _BREAKS.sub(" ", str(value))
    text = as_spreadsheet_text(text, lightly=is_kept) if isinstance(value, str) else text
    # A quote inside a cell is text to every reader. One at its start is not.
    return '"' + text.replace('"', '""') + '"' if text.lstrip().startswith('"') else text


def classification(result: Classification) -> list[Any]:
    return [result.label, result.score]


def labels(result: Classification) -> list[Any]:
    """Any number of labels may apply, and so none."""
    return [cell for name in result.labels for cell in (name, result.scores[name])]


def ranking(result: Classification) -> list[Any]:
    names = sorted(result.scores, key=result.scores.__getitem__, reverse=True)
    return [cell for name in names for cell in (name, result.scores[name])]


def embedding(vectors: Array) -> list[Any]:
    rows = vectors.tolist() if vectors.ndim == 2 else [vectors.tolist()]
    return [" ".join(f"{x:.7g}" for x in row) for row in rows]


def tagging(result: Tagging) -> list[Any]:
    return [f"{e.text} ({e.label} {e.start}:{e.end})" for e in result.entities]


def answer(result: Answer) -> list[Any]:
    others = result.candidates[1:] if result.answer else ()
    return [cell for each in (result, *others) for cell in (each.answer, each.score)]


def choice(result: Choice) -> list[Any]:
    return [result.index, result.option, result.score]


def fillings(results: list[Filling]) -> list[Any]:
    return [cell for f in results for cell in (f.text, f.score)]


def likelihood(result: Likelihood) -> list[Any]:
    return [f"{result.log_likelihood:.4f}", len(result.tokens), f"{result.perplexity:.2f}"]
