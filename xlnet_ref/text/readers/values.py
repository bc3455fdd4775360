"""Cells and JSON values as texts, labels, lists and numbers."""

import ast
import json
import math
import re
import reprlib
import warnings
from typing import Any, Self

from ...errors import option_name
from . import names


class BadValueError(Exception):
    """A fault in one row. `Source` adds the file and the line."""


class BadFileError(Exception):
    """A fault that no row can be skipped for, such as a file with two readings."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class BadCell(str):
    """A cell that has no value. It spoils its row only in a column that the task needs."""

    reason: str

    def __new__(cls, shows: str, reason: str) -> Self:
        cell = super().__new__(cls, shows)
        cell.reason = reason
        return cell

    @classmethod
    def error(cls, shows: str, where: str = "its cell") -> Self:
        return cls(shows, f"{where} holds the error {shows}. Fix it in the spreadsheet")


_NUMBER = re.compile(r"[-+−]?(?:\d[\d.,' \u00a0\u202f]*+|[.,]\d++)(?:[eE][-+]?\d+)?")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}(?:[T, ]+\d\d?:\d\d.{0,24})?")
_DATE_WORDS = re.compile(
    r"(?i:\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]*"
    r"|\b(?:at|am|pm)\b|(?<=\d)(?:st|nd|rd|th))|\b(?:[A-Z]{2,3}T|UTC)\b"
)
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")  # Thai, Lao, Japanese and Chinese
_NARROW = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)} | {ord("−"): ord("-")}
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0{1,2})?|(-?\d+)\.0+")
_EXPONENT = re.compile(r"-?\d(?:\.\d+)?[eE]\+0\d")
_THOUSANDS_OR_FRACTION = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
ERRORS = {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"}
_MISSING = {"", "nan", "NaN", "NULL", "<NA>", *ERRORS}
_MAX_LIST_CELL = 2**18
_SHORT = reprlib.Repr()
_SHORT.maxstring = 60


def shown(value: object) -> str:
    return _SHORT.repr(value)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.translate(_NARROW)))


def is_date(cell: str) -> bool:
    if len(cell) > 50 or not re.search(r"\d\D+\d", cell):
        return False
    rest, count = _DATE_WORDS.subn("", cell)
    return bool(_DATE.fullmatch(cell) or (count and re.fullmatch(r"[-+\d\s,.:/]+", rest)))


def is_value(cell: str) -> bool:
    """Whether a cell is plainly neither a text nor a name: a number, a date, a usual label."""
    cell = cell.strip()
    is_word = len(cell) < 20 and names.plain(cell) in names.COMMON_LABELS
    return is_word or is_number(cell) or is_date(cell) or (cell != "" and cell in _MISSING)


def word_count(cell: str) -> float:
    """A list or an object counts as one, and so do two characters of a script without spaces."""
    if re.match(r"""[\[{]\s*['"\d\[{]""", cell):
        return 1
    return max(len(cell.split()), len(_UNSPACED.findall(cell)) / 2)


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, str | float) and str(value).strip() in _MISSING)


def as_text(value: Any, what: str = "text") -> str:
    if type(value) is not str:
        if isinstance(value, BadCell):
            raise BadValueError(f"the {what} is missing: {value.reason}.")
        if value is None or (isinstance(value, float) and math.isnan(value)):
            raise BadValueError(f'the {what} is null. Fill it in, or write "" for an empty one.')
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise BadValueError(f"the {what} is {shown(value)}. It must be a string.")
    text = str(value)
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise BadValueError(
            f"the {what} has a byte that does not fit the file's encoding, or half of a \\u "
            f"surrogate pair. Fix it, or pass {option_name('encoding')}."
        )
    return text


def as_kept(value: Any) -> Any:
    if isinstance(value, BadCell):
        return str(value) if value in ERRORS else None
    return as_text(value, "kept column") if isinstance(value, str) else value


def as_label(value: Any, what: str = "label") -> str:
    if is_missing(value) and not isinstance(value, BadCell):
        raise BadValueError(
            f"the {what} is missing. Add it, or pass {option_name('skip_lines')} for a title."
        )
    label = str(value) if isinstance(value, bool) else as_text(value, what).strip()
    if len(label) < 40 and (whole := _WHOLE.fullmatch(digits := label.translate(_NARROW))):
        return whole[1] or whole[2]
    if len(label) < 40 and _EXPONENT.fullmatch(digits) and float(digits).is_integer():
        return str(int(float(digits)))  # as np.savetxt writes it
    return label.lower() if label.lower() in ("true", "false") else label


def as_list(value: Any) -> list[Any] | None:
    """A list, also one that was written into a cell as JSON or as Python prints it."""
    value = unpacked(value)
    return value if isinstance(value, list) else None


def unpacked(value: Any) -> Any:
    cell = value.strip() if isinstance(value, str) else ""
    if cell[:1] + cell[-1:] not in ("[]", "{}") or len(cell) > _MAX_LIST_CELL:
        return value
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    if re.search(r"""[^\[,:\s]['"]\s+['"]""", cell) and not re.search(r"""['"],\s*['"]""", cell):
        # Python would join these strings into one.
        raise BadValueError(f"the list {shown(cell)} has no commas. Write it as JSON.")
    if re.search(r"\b0[xXoObB]\w{100}", cell):
        return value  # a number too long for Python to print
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def decimal_mark(value: Any) -> str | None:
    """The decimal mark that a value proves its file to use. 1,234 proves nothing."""
    cell = value.strip() if isinstance(value, str) else ""
    marks = [character for character in cell if character in ".,"]
    if not marks or not is_number(cell) or _THOUSANDS_OR_FRACTION.fullmatch(cell):
        return None
    return marks[-1] if marks.count(marks[-1]) == 1 else None


def as_number(value: Any, decimal: str | None) -> float:
    if is_missing(as_text(value, "target") if isinstance(value, str) else value):
        raise BadValueError("the target is missing. Fill it in or remove the row.")
    cell = str(value).strip().translate(_NARROW)
    if isinstance(value, str) and is_number(cell):
        if decimal is None and "," in cell and _THOUSANDS_OR_FRACTION.fullmatch(cell):
            raise BadValueError(
                f"the comma in {cell} may mark decimals or thousands. Pass "
                f"{option_name('decimal')} to say which is the decimal mark."
            )
        decimal = decimal or decimal_mark(cell) or "."
        whole, mark, fraction = cell.partition(decimal)
        if re.fullmatch(r"[-+]?[1-9]\d{0,2}(?:[.,' \u00a0\u202f]\d{3})+", whole):
            whole = re.sub(r"[^-+\d]", "", whole)
        elif re.search("[.,]", whole):
            raise BadValueError(
                f"{shown(cell)} does not fit the decimal mark {decimal!r}. Use one mark throughout "
                f"the file, or pass {option_name('decimal')}."
            )
        cell = f"{whole}.{fraction}" if mark else whole
    try:
        number = float(cell)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise BadValueError(
            f"the target {shown(value)} is not a finite number. Fix it, or name the right column "
            f"with {option_name('label_column')}."
        )
    return number
