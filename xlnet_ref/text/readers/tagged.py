"""Sentences with a tag for each word: CoNLL columns, or rows that hold two lists."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from typing import Any

from ...errors import option_name
from . import names
from .columns import Column, Columns
from .objects import OBJECT_FORMATS
from .opening import read_source
from .options import ReadOptions
from .records import first_records, split
from .rows import read_rows
from .source import MAX_LINE, Data, OnError, Source, peek
from .values import BadFileError, BadValueError, as_label, as_list, as_text, shown

Cells = tuple[int, list[str]]  # with their line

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
    return read_source(Source(options, on_error=on_error), path, _tagged)


def _tagged(source: Source) -> Iterator[Tagged]:
    def assign(columns: Columns) -> None:
        columns.choose(words="text_column", tags="label_column")
        columns.find("words", (*names.WORDS, "text sentence"), "text_column", needed=True)
        columns.find("tags", names.TAGS, "label_column", needed=True)

    def tagged(row: dict[str, Any]) -> Tagged:
        words = word_list(row["words"])
        tags = tuple(as_label(tag, "tag") for tag in _items(row["tags"], "tags"))
        if len(words) != len(tags):
            raise BadValueError(f"{len(words)} words but {len(tags)} tags. Give one each.")
        return Tagged(words, tags, source.line)

    if source.format not in OBJECT_FORMATS and not _has_sentence_rows(source):
        return conll_sentences(source, needs_tags=True)
    return source.parsed(read_rows(source, assign, ("tokens", "tags")), tagged)


def word_list(value: Any) -> tuple[str, ...]:
    return tuple(as_text(word, "word") for word in _items(value, "words"))


def looks_like_conll(source: Source) -> bool:
    """Sentences can end in "E-mail" or "B-side" too, but not in "O"."""
    lines = [text for _, text in source.sample() if text.strip() and not _is_comment(text)]
    tagged = [text.split() for text in lines if len(text) < 500 and _ENDS_IN_TAG.fullmatch(text)]
    sure = any(cells[-1] == "O" for cells in tagged) or {*map(len, tagged)} == {2}
    return sure and len(tagged) >= max(2, 0.9 * len(lines) - 1) and not _has_sentence_rows(source)


def conll_sentences(source: Source, *, needs_tags: bool) -> Iterator[Tagged]:
    """A bad line costs its sentence."""
    has_entities = source.format != "xlsx" and looks_like_conll(source)
    head, rows = peek(dropwhile(lambda row: not row[1], _cells(source)), lambda _: 0)
    if not (first := [row for row in head if row[1] and row[1][0] != "-DOCSTART-"]):
        return
    source.line = first[0][0]
    columns = _word_columns(source, [cells for _, cells in first], needs_tags, has_entities)
    rows = dropwhile(lambda row: row[0] < first[0][0] + columns.has_header, rows)
    width, word, tag = len(columns.all), columns.roles["words"], columns.roles["tags"]
    for sentence in _sentences(rows, columns.roles.get("sentence")):
        words, tags = [], []
        try:
            for source.line, cells in sentence:
                if len(cells) != width:
                    raise BadValueError(
                        f"{len(cells)} column(s) where the first word has {width}. Give each line "
                        f"a word and its tag, or pass {option_name('delimiter')}; "
                        f"{option_name('skip_lines')} passes over a title."
                    )
                # CoNLL-U lists a contraction again beside its words.
                if width != 10 or not re.fullmatch(r"\d+[-.]\d+", cells[0]):
                    words.append(as_text(cells[word], "word"))
                    tags.append(as_label(cells[tag], "tag") if needs_tags else "")
        except BadValueError as error:
            source.reject(error)
        else:
            source.line = sentence[0][0]
            yield Tagged((*words,), (*tags,), source.line)
    if source.format != "xlsx":
        source.format = "conll"  # only now: in a file with that suffix, all quotes are words


def _sentences(rows: Iterator[Cells], id_column: int | None) -> Iterator[list[Cells]]:
    """One ends at a new sentence id if there is a column of those, and otherwise at a blank row."""
    sentence, name, size = list[Cells](), "", 0
    for line, cells in rows:
        is_blank = not cells or cells[0] == "-DOCSTART-"
        own = cells[id_column] if id_column is not None and id_column < len(cells) else ""
        if sentence and (own not in ("", name) or (is_blank and not name)):
            yield sentence
            sentence, size = [], 0
        if not is_blank:
            sentence.append((line, cells))
            name, size = own or name, size + sum(map(len, cells)) + 1
            if size > MAX_LINE:
                raise BadFileError("the sentence is too long. Put blank lines between them.", line)
    if sentence:
        yield sentence


def _items(value: Any, what: str) -> list[Any]:
    if (items := as_list(value)) is not None:
        return items
    if not isinstance(value, str):
        raise BadValueError(f"the {what} are {shown(value)}. Give a list.")
    return as_text(value, what).split()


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


def _cells(source: Source) -> Iterator[Cells]:
    if source.format == "xlsx":
        for before, record in pairwise([*source.content[:1], *source.content]):
            if record.line > before.line + 1:
                yield record.line - 1, []
            yield record.line, record.cells
        return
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
            cells = next(split([(number, text)], delimiter or "", quotes)).cells
        cells = [cell.strip(" ") for cell in cells]
        while cells and not cells[-1].strip():
            cells.pop()
        yield number, cells


def _word_columns(
    source: Source, rows: list[list[str]], needs_tags: bool, has_entities: bool
) -> Columns:
    options, cells, plain = source.options, rows[0], {names.plain(cell) for cell in rows[0]}
    given = {str(name) for name in (options.text_column, options.label_column) if name}
    named = plain & {*" ".join(names.WORDS).split(), "text"} and plain & {*_TAG_NAMES} - {"pos"}
    named = named or {name for name in given if name in cells and not name.isdigit()}
    is_header = bool(named) if options.header is None else options.header
    columns = Columns(source, [Column(cell if is_header else "") for cell in cells], is_header)
    columns.choose(words="text_column", tags="label_column")
    columns.find("words", names.WORDS, "text_column")
    columns.find("tags", names.TAGS, "label_column")
    columns.find("sentence", ("sentenceid sentid sentence sentenceno",))
    numbered = len(cells) > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", row[0]) for row in rows[:5])
    is_tag = [bool(_ENTITY_TAG.fullmatch(cell)) for cell in cells]
    if is_tag == [True, False] and not columns.roles and cells[0] != "O":
        columns.roles.update(words=1, tags=0)
    columns.roles.setdefault("words", 1 if numbered and len(cells) != 4 else 0)
    columns.roles.setdefault("tags", 3 if numbered and len(cells) == 10 else len(cells) - 1)
    if needs_tags and columns.roles["words"] == columns.roles["tags"]:
        columns.take("tags", [], "label_column")
    if has_entities and options.header is None and not (is_header or any(is_tag)):
        raise BadValueError(
            f"cannot tell if {shown(' '.join(cells))} is a header or data. Pass "
            f"{option_name('header', True)}, {option_name('header', False)} or "
            f"{option_name('skip_lines')}."
        )
    source.columns = columns.summary()
    return columns
