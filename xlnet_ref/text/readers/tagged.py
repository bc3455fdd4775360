"""Sentences with a tag for each word: CoNLL columns, or rows that hold two lists."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xlnet_ref.text.readers import names
from xlnet_ref.text.readers.delimited import split_records
from xlnet_ref.text.readers.objects import OBJECT_FORMATS
from xlnet_ref.text.readers.options import ReadOptions
from xlnet_ref.text.readers.rows import Columns, at_line, read_rows
from xlnet_ref.text.readers.source import MAX_LINE, PathName, Source, open_source
from xlnet_ref.text.readers.values import BadValueError, as_label, as_list, as_text, shown

_ENTITY_TAG = re.compile(r"O|[BIESLU]-\S+")
_ENDS_IN_TAG = re.compile(r"\S+(?:[\t ]+\S+){0,3}[\t ]+(?:O|[BIESLU]-\S+)\s*")
_COMMENT = re.compile(r"# .*(?:=|:| .* )|# new(?:doc|par)")
_WORD_NAMES = " ".join(names.WORDS).split()
_TAG_NAMES = " ".join(names.TAGS).split()


@dataclass(frozen=True)
class Tagged:
    words: tuple[str, ...]
    tags: tuple[str, ...]
    line: int


def read_tagged(path: PathName, options: ReadOptions | None = None) -> Iterator[Tagged]:
    with open_source(path, options) as source:
        if source.format not in OBJECT_FORMATS and not _has_sentence_rows(source):
            yield from conll_sentences(source, needs_tags=True)
            return
        for line, row in read_rows(source, lambda columns: _assign(columns, source.options)):
            with at_line(source, line):
                words = word_list(row["words"])
                tags = tuple(as_label(tag, "tag") for tag in _items(row["tags"], "tags"))
                if len(words) != len(tags):
                    raise BadValueError(
                        f"{len(words)} words but {len(tags)} tags. Give each word one tag."
                    )
            yield Tagged(words, tags, line)


def word_list(value: Any) -> tuple[str, ...]:
    return tuple(as_text(word, "word") for word in _items(value, "words"))


def looks_like_conll(source: Source) -> bool:
    lines = [text for _, text in source.sample() if text.strip() and not _is_comment(text)]
    tagged = sum(bool(len(text) < 500 and _ENDS_IN_TAG.fullmatch(text)) for text in lines)
    return tagged >= max(2, 0.9 * len(lines) - 1) and not _has_sentence_rows(source)


def conll_sentences(source: Source, *, needs_tags: bool) -> Iterator[Tagged]:
    columns: Columns | None = None
    words: list[str] = []
    tags: list[str] = []
    start = width = size = 0
    sentence, entity_tags = "", looks_like_conll(source)
    for line, cells in _cells(source):
        if not cells or cells[0] == "-DOCSTART-":
            if words:
                yield Tagged(tuple(words), tuple(tags), start)
            words, tags, size = [], [], 0
            continue
        with at_line(source, line):
            if columns is None:
                columns, width = _word_columns(cells, source.options, needs_tags), len(cells)
                if columns.header:
                    continue
                if (
                    entity_tags
                    and source.options.header is None
                    and not any(map(_ENTITY_TAG.fullmatch, cells))
                ):
                    raise BadValueError(
                        f"cannot tell if {shown(' '.join(cells))} is a header or data. "
                        "Pass --header, --no-header or --skip-lines."
                    )
            if len(cells) != width:
                raise BadValueError(
                    f"{len(cells)} column(s) where the first word has {width}. Give each line a "
                    "word and its tag, or pass --delimiter; --skip-lines passes over a title."
                )
            if width == 10 and re.fullmatch(r"\d+[-.]\d+", cells[0]):
                continue  # CoNLL-U lists a contraction again beside its words
            if "sentence" in columns.roles and cells[columns.roles["sentence"]] not in (
                "",
                sentence,
            ):
                if words:
                    yield Tagged(tuple(words), tuple(tags), start)
                sentence, words, tags, size = cells[columns.roles["sentence"]], [], [], 0
            start = start if words else line
            words.append(cells[columns.roles["words"]])
            if needs_tags:
                tags.append(as_label(cells[columns.roles["tags"]], "tag"))
            size += len(words[-1]) + 1
            if size > MAX_LINE:
                raise BadValueError("the sentence is too long. Part sentences with blank lines.")
    if words:
        yield Tagged(tuple(words), tuple(tags), start)


def _assign(columns: Columns, options: ReadOptions) -> None:
    columns.choose("words", options.text_column, "--text-column")
    columns.choose("tags", options.label_column, "--label-column")
    columns.require("words", (*names.WORDS, "text sentence"), "--text-column")
    columns.require("tags", names.TAGS, "--label-column")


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
        records = list(split_records(source.sample(), delimiter, options.quotes))
        for start, header in enumerate(records[:10], 1):
            found = [i for i, cell in enumerate(header.cells) if names.plain(cell) in tag_names]
            below = (r.cells[i].strip() for r in records[start:] for i in found if i < len(r.cells))
            if len(header.cells) > 1 and any(" " in cell or cell[:1] == "[" for cell in below):
                return True
    return False


def _is_comment(text: str) -> bool:
    # "#" alone is also a word, and then a tag follows it.
    return (
        "\t" not in text
        and bool(_COMMENT.match(text[:200]))
        and not _ENTITY_TAG.fullmatch(text.split()[-1])
    )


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


def _word_columns(cells: list[str], options: ReadOptions, needs_tags: bool) -> Columns:
    plain = {names.plain(cell) for cell in cells}
    named = bool(plain & {*_WORD_NAMES, "text"} and plain & (set(_TAG_NAMES) - {"pos"}))
    named |= any(str(given) in cells and not str(given).isdigit() for given in
                 (options.text_column, options.label_column) if given)  # fmt: skip
    is_header = named if options.header is None else options.header
    columns = Columns(cells if is_header else None, [[cell] for cell in cells])
    columns.choose("words", options.text_column, "--text-column")
    columns.choose("tags", options.label_column, "--label-column")
    columns.find("words", names.WORDS, "--text-column")
    columns.find("tags", names.TAGS, "--label-column")
    columns.find("sentence", ("sentenceid sentid sentence sentenceno",))
    numbered = len(cells) > 2 and cells[0] in ("0", "1", "1-2", "1-3")
    tag_first = len(cells) == 2 and [bool(_ENTITY_TAG.fullmatch(c)) for c in cells] == [True, False]
    if tag_first and not columns.roles and cells[0] != "O":
        columns.roles.update(words=1, tags=0)
    columns.roles.setdefault("words", 1 if numbered and len(cells) != 4 else 0)
    columns.roles.setdefault("tags", 3 if numbered and len(cells) == 10 else len(cells) - 1)
    if needs_tags and columns.roles["words"] == columns.roles["tags"]:
        raise BadValueError(
            "found no tag beside the word. Give each line a word and its tag, "
            "or pass --text-column and --label-column."
        )
    return columns
