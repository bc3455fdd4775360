"""Texts without answers: a corpus to pretrain on, or the inputs of a task."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...errors import option_name
from . import names
from .columns import Columns, Text, assign_text, text_of
from .opening import read_source
from .options import ReadOptions, advice
from .records import first_records, usual_width
from .rows import Parts, read_rows
from .source import Data, OnError, Source
from .table import columns_of, named_table
from .tagged import conll_sentences, looks_like_conll, word_list
from .values import BadFileError, as_text, is_value


def read_lines(
    path: Data, options: ReadOptions | None = None, *, on_error: OnError = None
) -> Iterator[str]:
    """Lines without their ends, blank ones included.

    In a table, JSON Lines or a list, each text is a document: a blank line follows its lines.
    """
    return read_source(Source(options, on_error=on_error), path, _lines)


def read_texts(
    path: Data, options: ReadOptions | None = None, *, conll: bool = False
) -> Iterator[Text]:
    """One text or pair for each line or row, empty ones included.

    With `conll`, a .txt file or standard input may also have a word and its tag on each line.
    """
    return read_source(Source(options), path, partial(texts, conll=conll))


def _lines(source: Source) -> Iterator[str]:
    if source.format in (None, "fasttext") and not _asks_for_table(source):
        source.format = source.options.format or "text"
    for text in texts(source):
        for part in [text] if isinstance(text, str) else text:
            yield from part.replace("\r\n", "\n").split("\n")
        if source.format != "text":
            yield ""


def texts(
    source: Source,
    *,
    conll: bool = False,
    assign: Callable[[Columns], None] | None = None,
    parts: Parts | None = None,
) -> Iterator[Text]:
    def whole_line(text: str) -> str:
        source.kept = dict.fromkeys(source.keep, text)
        return as_text(text)

    is_open = source.format is None and not _asks_for_table(source)
    is_bare_tsv = source.format == "tsv" and not (source.options.format or _asks_for_table(source))
    may_be_conll = is_bare_tsv or (conll and source.format in (None, "tsv"))
    is_conll = source.format == "conll" or (may_be_conll and looks_like_conll(source))
    if is_open and not is_conll:
        source.format = "documents" if source.within else None if _is_table(source) else "text"
    if (is_conll or source.format == "text") and {*source.keep} - {"text"}:
        raise BadFileError(f"this is no table. Leave {option_name('keep')} out, or give it 'text'.")
    if source.format == "text":
        return source.parsed(source.lines, whole_line)
    if is_conll:
        return (whole_line(" ".join(x.words)) for x in conll_sentences(source, needs_tags=False))
    return source.parsed(read_rows(source, assign or _assign, parts=parts), _text)


def _assign(columns: Columns) -> None:
    has_text = any(column.name in " ".join(names.TEXT).split() for column in columns.all)
    if not has_text and columns.options.text_column is None:
        columns.find("words", names.WORDS[:1], "text_column")
    if "words" not in columns.roles:
        assign_text(columns)


def _text(row: dict[str, Any]) -> Text:
    return " ".join(word_list(row["words"])) if "words" in row else text_of(row)


def _asks_for_table(source: Source) -> bool:
    options = source.options
    return bool(options.delimiter or options.header or options.text_column or options.pair_column)


def _is_table(source: Source) -> bool:
    """As programs write one: with a known header, or with tabs between a text and its labels."""
    if named := named_table(source):
        delimiter, (header, *rows) = named
        is_spaced = delimiter != "\t" and any(cell.startswith(" ") for cell in header.cells)
        if not is_spaced and 2 * sum(len(x.cells) == len(header.cells) for x in rows) > len(rows):
            return True
    records = first_records(source, "\t")
    if sum(record.filled > 1 for record in records) <= 0.8 * len(records):
        return False
    found = [
        number
        for number, x in enumerate(columns_of(records, [""] * usual_width(records)), 1)
        if not (x.is_numeric or all(map(is_value, x.cells[1:] or x.cells)))
        and not (number > 1 and x.holds_classes and x.words < 1.5)
    ]
    if len(found) > 1:
        columns = ", or ".join(advice(text_column=number) for number in found[:5])
        raise BadFileError(
            f"cannot tell if the tabs separate columns. Pass {advice(format='text')} for whole "
            f"lines, or {columns} for one column.",
            records[0].line,
        )
    return bool(found)
