"""Texts with classes, and texts with numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from xlnet_ref.text.readers import names
from xlnet_ref.text.readers.options import ReadOptions
from xlnet_ref.text.readers.roles import CLASS, Text, assign_text, text_of
from xlnet_ref.text.readers.rows import Row, at_line, read_rows
from xlnet_ref.text.readers.source import SAMPLE_LINES, PathName, Source, open_source
from xlnet_ref.text.readers.values import (
    BadValueError,
    as_label,
    as_list,
    as_number,
    decimal_mark,
    shown,
)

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
    value: float
    line: int


def read_labelled(path: PathName, options: ReadOptions | None = None) -> Iterator[Labelled]:
    with open_source(path, options) as source:
        spellings: dict[str, str] = {}
        for line, row in _rows(source, names.LABEL):
            with at_line(source, line):
                labels, multi = _labels(row, source.options)
                example = Labelled(text_of(row), labels, multi, line)
            for label in labels if len(spellings) < _MAX_SPELLINGS else ():
                if spellings.setdefault(label.casefold(), label) not in (label, ""):
                    other, spellings[label.casefold()] = spellings[label.casefold()], ""
                    source.warn(
                        line,
                        f"the labels {shown(label)} and {shown(other)} count as two classes. "
                        "Spell them alike if they are one.",
                    )
            yield example


def read_scored(path: PathName, options: ReadOptions | None = None) -> Iterator[Scored]:
    with open_source(path, options) as source:
        if source.options.class_columns:
            raise source.problem(1, "regression has one target. Name it with --label-column.")
        rows = _rows(source, names.SCORE)
        head = list(islice(rows, SAMPLE_LINES))
        marks = (decimal_mark(row["label"]) for _, row in head)
        decimal = source.options.decimal or next(filter(None, marks), None)
        for line, row in chain(head, rows):
            decimal = decimal or decimal_mark(row["label"])
            with at_line(source, line):
                example = Scored(text_of(row), as_number(row["label"], decimal), line)
            yield example


def _rows(source: Source, label: names.Groups) -> Iterator[Row]:
    if source.format in ("text", "conll"):
        raise source.problem(
            1, f"a {source.format} file has no label for each text. Give a table or JSON Lines."
        )
    warned = False
    for line, row in read_rows(source, lambda columns: assign_text(columns, source.options, label)):
        if not warned and any(row.get(role, "-") in ("", None) for role in ("text", "pair")):
            warned = True
            source.warn(line, "a text is empty. Remove the row if it holds totals or units.")
        yield line, row


def _labels(row: dict[str, Any], options: ReadOptions) -> tuple[tuple[str, ...], bool]:
    if options.class_columns:
        flags = {role.removeprefix(CLASS): row[role] for role in row if role.startswith(CLASS)}
        return _flagged(flags), True
    value, separator = row["label"], options.label_separator
    items = as_list(value)
    if items is None and separator is None:
        if options.label_flags:
            raise BadValueError(
                f"{shown(value)} is no list of flags. Write [0, 1, 0], or pass --label-separator."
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
            f"{shown(value)} looks like one flag for each class. Pass --label-flags if it is, or "
            "--no-label-flags if it lists the classes that apply."
        )
    return tuple(dict.fromkeys(labels)), True


def _flagged(flags: dict[str, Any]) -> tuple[str, ...]:
    applies = {}
    for name, flag in flags.items():
        applies[name] = _FLAGS.get(as_label(flag, f"flag of class {shown(name)}").lower())
        if applies[name] is None:
            raise BadValueError(f"the flag of class {shown(name)} is {shown(flag)}. Write 0 or 1.")
    return tuple(name for name in applies if applies[name])
