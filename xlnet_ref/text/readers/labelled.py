"""Texts with classes, and texts with numbers."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any
from unicodedata import normalize

from ...errors import spelled
from . import names
from .columns import OUTPUT, Columns, Text, assign_text, text_of
from .options import ReadOptions
from .rows import Row, read_rows
from .source import SAMPLE_LINES, Data, OnError, Source
from .values import BadValueError, as_label, as_list, as_number, decimal_mark, shown

_TOTALS = {"total", "totals", "grandtotal", "sum", "average", "mean"}
_MAX_SPELLINGS = 10_000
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
    path: Data, options: ReadOptions | None = None, *, on_error: OnError = None
) -> Iterator[Labelled]:
    return Source(options, on_error=on_error).read(path, _labelled)


def read_scored(
    path: Data,
    options: ReadOptions | None = None,
    *,
    on_error: OnError = None,
    targets: Sequence[str] = (),
) -> Iterator[Scored]:
    """Columns called as all the `targets` are read, unless the options name others."""
    return Source(options, on_error=on_error).read(path, partial(_scored, usual=targets))


def _labelled(source: Source) -> Iterator[Labelled]:
    spellings: dict[str, str] = {}
    has_bare = False
    for line, row in _rows(source, names.LABEL):
        with source.at(line):
            example = Labelled(text_of(row), *_labels(row, source.options), line)
            for label in example.labels if len(spellings) < _MAX_SPELLINGS else ():
                other = spellings.setdefault(normalize("NFKC", label).casefold(), label)
                if other != label:
                    both = f"the labels {shown(label)} and {shown(other)} count as two classes"
                    source.warn(line, f"{both}. Spell them alike if they are one.")
            cell = "" if example.multi else str(row["label"]).strip()
            if (has_bare := has_bare or cell.isdecimal()) and re.fullmatch(r"\d+,0", cell):
                step = f"If it is two, pass {spelled('label_separator', ',')}."
                source.warn(line, f"{shown(cell)} is read as the one label {cell[:-2]}. {step}")
            yield example


def _scored(source: Source, usual: Sequence[str]) -> Iterator[Scored]:
    options = source.options
    if options.class_columns:
        raise source.problem(
            1, f"regression has no classes. Repeat {spelled('label_column')} for each target."
        )

    def targets(columns: Columns) -> Sequence[str | int]:
        has_usual = not options.label_column and {*map(names.plain, usual)} <= {*columns.names}
        wanted = usual if has_usual else options.label_columns
        return wanted if len(wanted) > 1 else ()

    rows = _rows(source, names.SCORE, targets)
    head = list(islice(rows, SAMPLE_LINES))
    marks = (
        decimal_mark(cell)
        for _, row in head
        for role, cell in row.items()
        if role not in ("text", "pair")
    )
    decimal, total, count = options.decimal or next(filter(None, marks), None), 0.0, 0
    for line, row in chain(head, rows):
        with source.at(line):
            cells = _targets(row)
            decimal = decimal or next(filter(None, map(decimal_mark, cells.values())), None)
            values = tuple(as_number(cell, decimal) for cell in cells.values())
            text = text_of(row)
            yield (
                Scored(text, values, line, (*cells,))
                if values[1:]
                else Scored(text, values[0], line)
            )
            total, count, last = total + values[0], count + 1, values[0]
    if count > 3 and math.isclose(2 * last, total) and len(str(row["text"])) < 20:
        source.warn(line, "the last target is the sum of the others. Remove a row of totals.")


def _outputs(row: dict[str, Any]) -> dict[str, Any]:
    return {role.removeprefix(OUTPUT): row[role] for role in row if role.startswith(OUTPUT)}


def _targets(row: dict[str, Any]) -> dict[str, Any]:
    """By name: several columns, a list in one, or a number."""
    listed = as_list(row.get("label")) or [row.get("label")]
    return _outputs(row) or {f"LABEL_{number}": cell for number, cell in enumerate(listed)}


def _rows(
    source: Source,
    label: names.Groups,
    targets: Callable[[Columns], Sequence[str | int]] = lambda _: (),
) -> Iterator[Row]:
    is_gold = False

    def assign(columns: Columns) -> None:
        nonlocal is_gold
        assign_text(columns, source.options, label, targets(columns))
        is_gold = names.plain(columns.title(columns.roles.get("label", 0))) == "goldlabel"

    if source.within and source.format in (None, "text") and not source.options.delimiter:
        source.format = "documents"
        if len(source.within) != 2:
            raise source.problem(
                1, "no class. Name the folder that has a subfolder for each class."
            )
        if source.within[0] == "unsup":  # IMDB's reviews without a label
            source.skipped["file(s) in unsup"] += 1
            return
    if source.format in ("text", "conll"):
        raise source.problem(1, f"{source.format} has no labels. Give a table or JSON Lines.")
    line, row = 0, dict[str, Any]()
    for line, row in read_rows(source, assign, ("text", "label")):
        if (
            is_gold and row.get("label") == "-"
        ):  # in SNLI and MNLI, where the annotators did not agree
            source.skipped["row(s) with no gold label"] += 1
        elif source.format == "fasttext" and not any(row.values()):
            source.skipped["empty row(s)"] += 1
        else:
            if any(row.get(role, "-") in ("", None) for role in ("text", "pair")):
                source.warn(line, "a text is empty. Remove the row if it holds totals or units.")
            yield line, row
    if names.plain(row.get("text")) in _TOTALS and not source.within:
        source.warn(line, f"the last row is called {row['text']!r}. Remove a row of totals.")


def _labels(row: dict[str, Any], options: ReadOptions) -> tuple[tuple[str, ...], bool]:
    if options.class_columns:
        return _flagged(_outputs(row)), True
    value, separator = row["label"], options.label_separator
    items = as_list(value)
    if items is None and separator is None:
        if options.label_flags:
            raise BadValueError(
                f"{shown(value)} is no list of flags. Write [0, 1, 0], or pass "
                f"{spelled('label_separator')}."
            )
        return (as_label(value),), False
    if items is None:
        parts = value.split(separator) if isinstance(value, str) else [value]
        items = [part for part in parts if part is not None and str(part).strip()]
    if options.label_flags:
        return _flagged({str(index): flag for index, flag in enumerate(items)}), True
    labels = [as_label(item) for item in items]
    # A list of the classes that apply would be in order, and have none twice.
    if options.label_flags is None and set(labels) <= set(_FLAGS) and labels != sorted(set(labels)):
        raise BadValueError(
            f"{shown(value)} looks like one flag for each class. Pass "
            f"{spelled('label_flags', True)} if it is, or {spelled('label_flags', False)} if it "
            "lists the classes that apply."
        )
    return tuple(dict.fromkeys(labels)), True


def _flagged(flags: dict[str, Any]) -> tuple[str, ...]:
    applies = {}
    for name, flag in flags.items():
        applies[name] = _FLAGS.get(as_label(flag, f"flag of class {shown(name)}").lower())
        if applies[name] is None:
            raise BadValueError(f"the flag of class {shown(name)} is {shown(flag)}. Write 0 or 1.")
    return tuple(name for name in applies if applies[name])
