"""Texts without answers: a corpus to pretrain on, or the inputs of a task."""

from collections.abc import Callable, Iterator
from functools import partial

from ...errors import spelled
from . import names
from .columns import Columns, Text, assign_text, text_of
from .options import ReadOptions
from .rows import Parts, read_rows
from .source import Data, OnError, Source
from .table import named_table
from .tagged import conll_sentences, looks_like_conll, word_list
from .values import as_text


def read_lines(
    path: Data, options: ReadOptions | None = None, *, on_error: OnError = None
) -> Iterator[str]:
    """Lines without their ends, blank ones included.

    In a table, JSON Lines or a list, each text is a document: a blank line follows its lines.
    """
    return Source(options, on_error=on_error).read(path, _lines)


def read_texts(
    path: Data, options: ReadOptions | None = None, *, conll: bool = False
) -> Iterator[Text]:
    """One text or pair for each line or row, empty ones included.

    With `conll`, a .txt file or standard input may also have a word and its tag on each line.
    """
    return Source(options).read(path, partial(texts, conll=conll))


def _lines(source: Source) -> Iterator[str]:
    if source.format in (None, "fasttext") and not _asks_for_table(source):
        source.format = source.options.format or "text"
    is_plain = source.format == "text"
    for text in texts(source):
        for part in [text] if isinstance(text, str) else text:
            yield from part.replace("\r\n", "\n").split("\n")
        yield from [""] * (not is_plain)


def texts(
    source: Source,
    *,
    conll: bool = False,
    assign: Callable[[Columns], None] | None = None,
    parts: Parts | None = None,
) -> Iterator[Text]:
    def as_usual(columns: Columns) -> None:
        named = set(columns.names) & set(" ".join(names.TEXT).split())
        if not named and source.options.text_column is None:
            columns.find("words", names.WORDS[:1], spelled("text_column"))
        if "words" not in columns.roles:
            assign_text(columns, source.options)

    is_open = source.format is None and not _asks_for_table(source)
    is_bare_tsv = source.format == "tsv" and not (source.options.format or _asks_for_table(source))
    may_be_conll = is_bare_tsv or (conll and source.format in (None, "tsv"))
    is_conll = source.format == "conll" or (may_be_conll and looks_like_conll(source))
    if is_open and not is_conll:
        source.format = "documents" if source.within else None if _is_table(source) else "text"
    if (is_conll or source.format == "text") and {*source.keep} - {"text"}:
        raise source.problem(
            1, f"this is no table. Leave {spelled('keep')} out, or give it 'text'."
        )
    if source.format == "text":
        for line, text in source.lines:
            source.kept = dict.fromkeys(source.keep, text)
            with source.at(line):
                yield as_text(text)
    elif is_conll:
        for each in conll_sentences(source, needs_tags=False):
            source.kept = dict.fromkeys(source.keep, text := " ".join(each.words))
            yield text
    else:
        for line, row in read_rows(source, assign or as_usual, parts=parts):
            with source.at(line):
                yield " ".join(word_list(row["words"])) if "words" in row else text_of(row)


def _asks_for_table(source: Source) -> bool:
    options = source.options
    return bool(options.delimiter or options.header or options.text_column or options.pair_column)


def _is_table(source: Source) -> bool:
    """As programs write one: with a known header and no space after the delimiter, or tabs."""
    if named := named_table(source):
        delimiter, (header, *rows) = named
        spaced = delimiter != "\t" and any(cell.startswith(" ") for cell in header.cells)
        if not spaced and 2 * sum(len(row.cells) == len(header.cells) for row in rows) > len(rows):
            return True
    lines = [line for line in source.sample() if line[1].strip()]
    tabbed = [number for number, text in lines if "\t" in text.strip()]
    if len(tabbed) > 0.8 * len(lines):
        source.warn(
            tabbed[0],
            f"tabs are read as separating columns. Pass {spelled('format', 'text')} if not.",
        )
    return len(tabbed) > 0.8 * len(lines)
