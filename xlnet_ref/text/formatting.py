"""Values as JSON, and as cells in which users' text stays text."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# What starts like a formula and cannot be one: signs alone, a handle that names no cell, such as
# @ada, and an id in which a letter follows the first digits, such as -4Xk.
_NO_FORMULA = re.compile(r"[-+@]+|@(?![A-Za-z]{1,3}\d+$)\w+|[-+]+\d+(?![eE][-+]?\d)[A-Za-z_][\w-]*")


def to_json(value: Any, *, indent: int | None = None) -> str:
    """JSON that any parser reads. It has no Infinity or NaN, so those become null."""
    try:
        return json.dumps(value, indent=indent, allow_nan=False, default=_plain)
    except ValueError:
        return json.dumps(_finite(value), indent=indent, default=_plain)


def _plain(value: Any) -> Any:
    """An array as a list, and a date or a decimal as its text."""
    return _finite(value.tolist()) if hasattr(value, "tolist") else str(value)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def line(cells: Sequence[Any], kept: Sequence[Any] = ()) -> str:
    """One line, so that results line up with their inputs."""
    first = [_cell("" if value is None else str(value)) for value in kept]
    return "\t".join([*first, *map(_cell, cells)])


def _cell(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else _BREAKS.sub(" ", str(value))
    text = as_spreadsheet_text(text) if isinstance(value, str) else text
    # A quote inside a cell is text to every reader. One at its start is not.
    return '"' + text.replace('"', '""') + '"' if text.lstrip().startswith('"') else text


def as_spreadsheet_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would take for a formula."""
    text = cell.strip()
    if not text.startswith(("=", "+", "-", "@")) or _NO_FORMULA.fullmatch(text):
        return cell
    from .readers.values import is_number  # a first answer seldom waits for it

    # A printed vector is several numbers, while -1 -2 is a sum.
    is_numeric = is_number(text) or ("." in text and all(map(is_number, text.split())))
    return cell if is_numeric else "'" + cell
