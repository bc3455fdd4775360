"""Sentences with a tag for each word: CoNLL columns, or rows that hold two lists."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ...errors import spelled
from . import names
from .columns import Columns
from .options import ReadOptions
from .rows import OBJECT_FORMATS, read_rows
from .source import MAX_LINE, Data, OnError, Source
from .table import first_records, split_records
from .values import BadValueError, as_label, as_list, as_text, shown

_ENTITY_TAG = re.compile(r"O|[BIESLUM]-\S+")
_ENDS_IN_TAG = re.compile(r"\S+(?:[\t ]+\S+){0,3}[\t ]+(?:O|[BIESLUM]-\S+)\s*")
_COMMENT = re.compile(r"# .*(?:=|:| .* )|# new(?:doc|par)")
_TAG_NAMES = " ".join(names.TAGS).split()


@dataclass(frozen=True)
class Tagged:
    words: tuple[str, ...]
    tags: tuple[str, ...]
    line: int


def read_tagged(
    path: Data, options: ReadOptions | None = None, *, on_error: OnError = None
) -> Iterator[Tagged]:
    return Source(options, on_error=on_error).read(path, _tagged)


def _tagged(source: Source) -> Iterator[Tagged]:
    def assign(columns: Columns) -> None:
        columns.choose(source.options, words="text", tags="label")
        columns.find("words", (*names.WORDS, "text sentence"), spelled("text_column"), needed=True)
        columns.find("tags", names.TAGS, spelled("label_column"), needed=True)

    if source.format not in OBJECT_FORMATS and not _has_sentence_rows(source):
        yield from conll_sentences(source, needs_tags=True)
        return
    for line, row in read_rows(source, assign, ("tokens", "tags")):
        with source.at(line):
            words = word_list(row["words"])
            tags = tuple(as_label(tag, "tag") for tag in _items(row["tags"], "tags"))
            if len(words) != len(tags):
                raise BadValueError(f"{len(words)} words but {len(tags)} tags. Give one each.")
            yield Tagged(words, tags, line)


def word_list(value: Any) -> tuple[str, ...]:
    return tuple(as_text(word, "word") for word in _items(value, "words"))


def looks_like_conll(source: Source) -> bool:
    """Sentences can end in "E-mail" or "B-side" too, but not in "O"."""
    lines = [text for _, text in source.sample() if text.strip() and not _is_comment(text)]
    tagged = [text.split() for text in lines if len(text) < 500 and _ENDS_IN_TAG.fullmatch(text)]
    sure = any(cells[-1] == "O" for cells in tagged) or {*map(len, tagged)} == {2}
    return sure and len(tagged) >= max(2, 0.9 * len(lines) - 1) and not _has_sentence_rows(source)


def conll_sentences(source: Source, *, needs_tags: bool) -> Iterator[Tagged]:
    for _, group in groupby(_words(source, needs_tags), lambda word: word[0]):
        _, lines, words, tags = zip(*group, strict=True)
        source.line = lines[0]
        if all(lines):
            yield Tagged(words, tags, lines[0])
    source.format = "conll"  # only now: in a file with that suffix, all quotes are words


def _words(source: Source, needs_tags: bool) -> Iterator[tuple[int, int, str, str]]:
    """Each word's sentence number, line, text and tag. Line 0 spoils its sentence."""
    columns, sentence, name, size, entities = None, 0, "", 0, looks_like_conll(source)
    for line, cells in _cells(source):
        if not cells or cells[0] == "-DOCSTART-":
            sentence, size = sentence + 1, 0
            continue
        word = sentence, 0, "", ""
        with source.at(line, fatal=columns is None or not needs_tags):
            if columns is None:
                columns = _word_columns(source, cells, needs_tags, entities)
                if columns.header:
                    continue
            if len(cells) != (width := len(columns.sample)):
                raise BadValueError(
                    f"{len(cells)} column(s) where the first word has {width}. Give each line a "
                    f"word and its tag, or pass {spelled('delimiter')}; {spelled('skip_lines')} "
                    "passes over a title."
                )
            if width == 10 and re.fullmatch(r"\d+[-.]\d+", cells[0]):
                continue  # CoNLL-U lists a contraction again beside its words
            row = {role: cells[index] for role, index in columns.roles.items()}
            if row.get("sentence", "") not in ("", name):
                sentence, name, size = sentence + 1, row["sentence"], 0
            if (size := size + len(row["words"]) + 1) > MAX_LINE:
                raise BadValueError("the sentence is too long. Put blank lines between sentences.")
            tag = as_label(row["tags"], "tag") if needs_tags else ""
            word = sentence, line, as_text(row["words"], "word"), tag
        yield word


def _items(value: Any, what: str) -> list[Any]:
    if (items := as_list(value)) is not None:
        return items
    if not isinstance(value, str):
        raise BadValueError(f"the {what} are {shown(value)}. Give a list.")
    return value.split()


def _has_sentence_rows(source: Source) -> bool:
    """Whether this is a table with a sentence in each row: a cell then holds several tags."""
    options = source.options
    tag_names = {names.plain(options.label_column)} if options.label_column else set(_TAG_NAMES)
    for delimiter in () if source.format == "conll" else options.delimiter or "\t;,":
        records = first_records(source, delimiter)
        for start, header in enumerate(records[:10], 1):
            found = [i for i, cell in enumerate(header.cells) if names.plain(cell) in tag_names]
            below = (r.cells[i].strip() for r in records[start:] for i in found if i < len(r.cells))
            if len(header.cells) > 1 and any(" " in cell or cell[:1] == "[" for cell in below):
                return True
    return False


def _is_comment(text: str) -> bool:
    # "#" alone is also a word, and then a tag follows it.
    is_marked = "\t" not in text and _COMMENT.match(text[:200])
    return bool(is_marked) and not _ENTITY_TAG.fullmatch(text.split()[-1])


def _cells(source: Source) -> Iterator[tuple[int, list[str]]]:
    sample = [text for _, text in source.sample() if text.strip() and not _is_comment(text)]
    delimiter = source.options.delimiter
    for candidate in "\t;," if source.format == "csv" else "\t":
        if delimiter is None and 2 * sum(candidate in text for text in sample) > len(sample):
            delimiter = candidate
    for number, text in source.lines:
        if _is_comment(text):
            continue
        if delimiter in (None, " "):
            cells = re.split(r"[ \t]+", text.strip(" \t"))
        else:
            # A word never spans lines, and in CoNLL proper `"` is a word like any other.
            quotes = source.options.quotes
            if quotes is None:
                quotes = delimiter != "\t" or (source.format != "conll" and '""""' in text)
            cells = next(split_records([(number, text)], delimiter or "", quotes)).cells
        cells = [cell.strip(" ") for cell in cells]
        while cells and not cells[-1].strip():
            cells.pop()
        yield number, cells


def _word_columns(source: Source, cells: list[str], needs_tags: bool, entities: bool) -> Columns:
    options, plain = source.options, {names.plain(cell) for cell in cells}
    given = {str(name) for name in (options.text_column, options.label_column) if name}
    named = plain & {*" ".join(names.WORDS).split(), "text"} and plain & {*_TAG_NAMES} - {"pos"}
    named = named or {name for name in given if name in cells and not name.isdigit()}
    is_header = bool(named) if options.header is None else options.header
    columns = Columns(cells if is_header else None, [[cell] for cell in cells])
    columns.choose(options, words="text", tags="label")
    columns.find("words", names.WORDS, spelled("text_column"))
    columns.find("tags", names.TAGS, spelled("label_column"))
    columns.find("sentence", ("sentenceid sentid sentence sentenceno",))
    numbered = len(cells) > 2 and cells[0] in ("0", "1", "1-2", "1-3")
    is_tag = [bool(_ENTITY_TAG.fullmatch(cell)) for cell in cells]
    if is_tag == [True, False] and not columns.roles and cells[0] != "O":
        columns.roles.update(words=1, tags=0)
    columns.roles.setdefault("words", 1 if numbered and len(cells) != 4 else 0)
    columns.roles.setdefault("tags", 3 if numbered and len(cells) == 10 else len(cells) - 1)
    if needs_tags and columns.roles["words"] == columns.roles["tags"]:
        raise columns.unsettled("tags", spelled("label_column"))
    if entities and options.header is None and not (is_header or any(is_tag)):
        raise BadValueError(
            f"cannot tell if {shown(' '.join(cells))} is a header or data. Pass "
            f"{spelled('header', True)}, {spelled('header', False)} or {spelled('skip_lines')}."
        )
    source.columns = columns.summary()
    return columns
