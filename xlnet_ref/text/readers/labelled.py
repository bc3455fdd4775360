"""Texts with classes, and texts with numbers."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from unicodedata import normalize

from ...errors import option_name
from . import names
from .columns import OUTPUT, Columns, Text, assign_text, text_of
from .opening import read_source
from .options import NO_SEPARATOR, ReadOptions, advice
from .rows import Row, read_rows
from .source import Data, OnError, Source, peek
from .values import (
    BadFileError,
    BadValueError,
    as_label,
    as_list,
    as_number,
    as_text,
    decimal_mark,
    is_missing,
    is_number,
    shown,
)

Labels = tuple[tuple[str, ...], bool]  # and whether they are a list

_JOINERS = ",;|，；、"
_IN_NAMES = "/+& "  # these join labels too, but are usual inside one
_MAX_CLASSES = 100_000  # whose spellings are remembered
_FLAGS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}


@dataclass(frozen=True)
class Labelled:
    text: Text
    labels: tuple[str, ...]  # exactly one, unless `multi`
    multi: bool
    line: int


@dataclass(frozen=True)
class Scored:
    text: Text
    value: float | tuple[float, ...]
    line: int
    names: tuple[str, ...] = ()  # of the targets, if there are several

    @property
    def values(self) -> tuple[float, ...]:
        return self.value if isinstance(self.value, tuple) else (self.value,)


def read_labelled(
    path: Data,
    options: ReadOptions | None = None,
    *,
    on_error: OnError = None,
    classes: Collection[str] = (),
) -> Iterator[Labelled]:
    """A label that is among the `classes` is never split or respelled."""
    source = Source(options, on_error=on_error)
    return read_source(source, path, partial(_labelled, classes=_Classes(source.options, classes)))


def read_scored(
    path: Data,
    options: ReadOptions | None = None,
    *,
    on_error: OnError = None,
    targets: Sequence[str] = (),
) -> Iterator[Scored]:
    """Columns called as all the `targets` are read, unless the options name others."""
    return read_source(Source(options, on_error=on_error), path, partial(_scored, usual=targets))


def _labelled(source: Source, classes: "_Classes") -> Iterator[Labelled]:
    head, rows = peek(_rows(source, names.LABEL), _size)
    classes.learn([row.get("label") for _, row in head])
    return source.parsed(rows, lambda row: Labelled(text_of(row), *classes.of(row), source.line))


class _Classes:
    """Turns cells into labels. The other rows show how a class is spelled, and what joins them."""

    def __init__(self, options: ReadOptions, known: Collection[str]) -> None:
        self._options, self._known = options, {*known}
        self._spellings = {_folded(label): label for label in known}
        self._has_whole_numbers = False
        self._of_cell = lru_cache(4096, typed=True)(self._of_value)

    def learn(self, values: list[Any]) -> None:
        cells = [str(x).strip() for x in values if isinstance(x, str | int) and not is_missing(x)]
        self._has_whole_numbers |= any(map(str.isdecimal, cells))
        for cell, _ in Counter(cells).most_common():
            if cell.isprintable():
                self._spelled(as_label(cell))

    def of(self, row: dict[str, Any]) -> Labels:
        if self._options.class_columns:
            return _flagged(_outputs(row)), True
        value = row["label"]
        return self._of_cell(value) if type(value) in (str, int) else self._of_value(value)

    def _of_value(self, value: Any) -> Labels:
        options, items = self._options, as_list(value)
        separator = None if items is not None else options.label_separator or self._joiner(value)
        if separator and separator != NO_SEPARATOR:
            items = [part for part in as_text(value, "label").split(separator) if part.strip()]
        if items is None and options.label_flags:
            raise BadValueError(
                f"{shown(value)} is no list of flags. Write [0, 1, 0], or pass "
                f"{option_name('label_separator')}."
            )
        if items is None:
            return (self._spelled(as_label(value)),), False
        if options.label_flags:
            return _flagged({str(index): flag for index, flag in enumerate(items)}), True
        labels = [self._spelled(as_label(item)) for item in items]
        # A list of the classes that apply would be in order, and have none twice.
        if options.label_flags is None and {*labels} <= {*_FLAGS} and labels != sorted({*labels}):
            raise BadFileError(
                f"{shown(value)} looks like one flag for each class. Pass "
                f"{advice(label_flags=True)} if it is, or {advice(label_flags=False)} if it lists "
                "the classes that apply."
            )
        return tuple(dict.fromkeys(labels)), True

    def _joiner(self, value: Any) -> str | None:
        """What joins several labels in this cell, each of which also stands alone in another."""
        cell = value.strip() if type(value) is str else ""
        if cell in self._known or (re.fullmatch(r"\d+,0+", cell) and not self._has_whole_numbers):
            return None
        for mark in filter(cell.__contains__, _JOINERS + _IN_NAMES):
            parts = [_folded(part.strip()) for part in cell.split(mark) if part.strip()]
            are_classes = bool(parts) and all(part in self._spellings for part in parts)
            if are_classes and mark in _JOINERS and not is_number(cell):
                return mark
            if are_classes or (parts and mark in _JOINERS):
                raise BadFileError(
                    f"cannot tell if {shown(cell)} is one label or several. Pass "
                    f"{advice(label_separator=mark)} if several, or "
                    f"{advice(label_separator=NO_SEPARATOR)} if one."
                )
        return None

    def _spelled(self, label: str) -> str:
        if label in self._known or len(self._spellings) > _MAX_CLASSES:
            return label
        return self._spellings.setdefault(_folded(label), label)


def _folded(label: str) -> str:
    """What the spellings of one class share. Single letters, such as a and A, may be two."""
    return normalize("NFKC", label).casefold().removesuffix(".") if label[1:] else label


def _flagged(flags: dict[str, Any]) -> tuple[str, ...]:
    applies = {}
    for name, flag in flags.items():
        applies[name] = _FLAGS.get(as_label(flag, f"flag of class {shown(name)}").lower())
        if applies[name] is None:
            raise BadValueError(f"the flag of class {shown(name)} is {shown(flag)}. Write 0 or 1.")
    return tuple(name for name in applies if applies[name])


def _scored(source: Source, usual: Sequence[str]) -> Iterator[Scored]:
    options = source.options
    if options.class_columns:
        raise BadFileError(
            f"regression has no classes. Repeat {option_name('label_column')} for each target."
        )

    def targets(columns: Columns) -> Sequence[str | int]:
        has_usual = {*map(names.plain, usual)} <= {column.name for column in columns.all}
        wanted = usual if has_usual and not options.label_column else options.label_columns
        return wanted if len(wanted) > 1 else ()

    head, rows = peek(_rows(source, names.SCORE, targets), _size)
    first = (cell for _, row in head for role, cell in row.items() if role not in ("text", "pair"))
    decimal = options.decimal or next(filter(None, map(decimal_mark, first)), None)

    def scored(row: dict[str, Any]) -> Scored:
        nonlocal decimal
        listed = as_list(row.get("label")) or [row.get("label")]
        cells = _outputs(row) or {f"LABEL_{number}": cell for number, cell in enumerate(listed)}
        decimal = decimal or next(filter(None, map(decimal_mark, cells.values())), None)
        values = tuple(as_number(cell, decimal) for cell in cells.values())
        if values[1:]:
            return Scored(text_of(row), values, source.line, (*cells,))
        return Scored(text_of(row), values[0], source.line)

    return source.parsed(rows, scored)


def _outputs(row: dict[str, Any]) -> dict[str, Any]:
    return {role.removeprefix(OUTPUT): row[role] for role in row if role.startswith(OUTPUT)}


def _size(row: Row) -> int:
    return len(str(row[1]["text"]))


def _rows(
    source: Source,
    label: names.Groups,
    targets: Callable[[Columns], Sequence[str | int]] = lambda _: (),
) -> Iterator[Row]:
    is_gold = False

    def assign(columns: Columns) -> None:
        nonlocal is_gold
        assign_text(columns, label, targets(columns))
        is_gold = columns.all[columns.roles.get("label", 0)].name == "goldlabel"

    if source.within and source.format in (None, "text") and not source.options.delimiter:
        source.format = "documents"
        if len(source.within) != 2:
            raise BadFileError(
                "this file has no class. Name the folder that has a subfolder for each class, and "
                "move any other text out of it."
            )
        if source.within[0] == "unsup":  # IMDB's reviews without a label
            source.skipped["file(s) in unsup"] += 1
            return
    if source.format in ("text", "conll", "fasta"):
        raise BadFileError(f"{source.format} has no labels. Give a table or JSON Lines.")
    for line, row in read_rows(source, assign, ("text", "label")):
        if is_gold and row.get("label") == "-":  # in SNLI, where the annotators did not agree
            source.skipped["row(s) with no gold label"] += 1
        elif source.format == "fasttext" and not any(row.values()):
            source.skipped["empty row(s)"] += 1
        else:
            yield line, row
