"""Sources with their targets: in two columns, or in two files that go line by line."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

from ...errors import FLAGS, XLNetError, spelled
from . import names
from .columns import Columns, Text
from .options import ReadOptions
from .rows import read_rows
from .source import Data, OnError, Source
from .table import named_table
from .texts import texts
from .values import BadValueError, as_text

_NAMES = {*" ".join(names.SOURCE + names.TARGET + names.TEMPLATE).split(), *names.LANGUAGES}


@dataclass(frozen=True)
class Paired:
    text: tuple[str, str]  # the source and the target
    line: int


def read_paired(
    path: Data,
    options: ReadOptions | None = None,
    *,
    on_error: OnError = None,
    targets: Data | None = None,
) -> Iterator[Paired]:
    """With `targets`, line n of `path` goes with line n of that."""
    if targets is None:
        return Source(options, on_error=on_error).read(path, _in_columns)
    one, other = Source(options), Source(options)
    first = list(one.read(path, partial(_lines, "source")))
    second = list(other.read(targets, partial(_lines, "target")))
    longer = max(first, second, key=len)
    if any(text.strip() for text in longer[min(len(first), len(second)) :]):
        raise XLNetError(
            f"{one.name} has {len(first):,} line(s), but {other.name} has "
            f"{len(second):,}. Give one target for each source, line by line."
        )
    lines = enumerate(zip_longest(first, second, fillvalue=""), 1)
    return (Paired(both, line) for line, both in lines if "".join(both).strip())


def sources(source: Source) -> Iterator[Text]:
    """What a model is given: a source, with its template if a column has one."""

    def assign(columns: Columns) -> None:
        columns.choose(source.options, text="text", pair="pair")
        columns.find("pair", names.TEMPLATE, spelled("pair_column"))
        _find_source(columns)

    source.known |= _NAMES
    return texts(source, assign=assign, parts=_unwrapped)


def _lines(side: str, source: Source) -> Iterator[str]:
    """A bad line is never skipped, as the rest would no longer match."""
    if source.format in (None, "fasttext"):  # so that a tab is text
        source.format = source.options.format or "text"
    if source.format not in ("text", "memory"):
        raise source.problem(
            1,
            f"this looks like {source.format}, but {spelled('targets')} is for two plain files. "
            f"Pass {spelled('format', 'text')}, or give one table with both columns.",
        )
    for text in texts(source):
        if not isinstance(text, str):
            raise source.problem(source.line, f"this is a pair. Give one text as the {side}.")
        yield text


def _in_columns(source: Source) -> Iterator[Paired]:
    options = source.options
    advice = f"Give two columns, or name a file of targets with {spelled('targets')}."
    if "eval_targets" in (FLAGS.get() or ()):
        advice += f" For {spelled('eval')}, that is {spelled('eval_targets')}."

    def assign(columns: Columns) -> None:
        if len(columns.header or columns.sample) < 2:
            raise BadValueError(f"there is no target. {advice}")
        columns.choose(options, text="text", target="pair" if options.pair_column else "label")
        columns.find("target", names.TARGET, spelled("label_column"))
        _find_source(columns)
        if "target" not in columns.roles:
            if len(free := _free(columns)) != 1:
                raise columns.unsettled("target", spelled("label_column"))
            columns.roles["target"] = free[0]

    source.known |= _NAMES
    is_bare = source.format is None and not options.delimiter
    if source.format in ("text", "conll", "fasttext") or (is_bare and not _is_table(source)):
        raise source.problem(1, f"these are lines of text, with no targets. {advice}")
    for line, row in read_rows(source, assign, ("source", "target"), parts=_unwrapped):
        with source.at(line):
            both = as_text(row["text"]), as_text(row["target"], "target")
            if not all(map(str.strip, both)):
                source.warn(
                    line, "a source or target is empty. Remove the row if it is no example."
                )
            yield Paired(both, line)


def _is_table(source: Source) -> bool:
    """Commas are no sign of one, as prose has them too."""
    lines = [text for _, text in source.sample() if text.strip()]
    return bool(named_table(source)) or 2 * sum("\t" in text for text in lines) >= len(lines)


def _find_source(columns: Columns) -> None:
    """By its name, or else the first of a table's two. The order of keys means nothing."""
    columns.find("text", names.SOURCE, spelled("text_column"))
    if "text" not in columns.roles:
        free = _free(columns)
        is_first = len(free) == 2 and columns.sample and not columns.roles
        if not (len(free) == 1 or is_first):
            raise columns.unsettled("source", spelled("text_column"))
        columns.roles["text"] = free[0]


def _free(columns: Columns) -> list[int]:
    every = [n for n, cells in enumerate(columns.sample or columns.header or ()) if any(cells)]
    free = [index for index in every if index not in columns.roles.values()]
    return [x for x in free if not columns.header or columns.names[x] not in names.IDS - {"no"}]


def _unwrapped(row: Any) -> Iterator[Any]:
    """The datasets library keeps both languages under one key."""
    inner = row.get("translation") if isinstance(row, dict) else None
    yield (
        {key: x for key, x in row.items() if x is not inner} | inner
        if isinstance(inner, dict)
        else row
    )
