"""Sources with their targets: in two columns, or in two files that go line by line."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...errors import FLAGS, XLNetError, option_name
from . import names
from .columns import Columns, Text
from .opening import read_source
from .options import ReadOptions
from .rows import read_rows
from .source import Data, OnError, Source
from .table import named_table
from .texts import texts
from .values import BadFileError, BadValueError, as_text

_NAMES = {*" ".join(names.SOURCE + names.TARGET + names.TEMPLATE).split(), *names.LANGUAGES}


@dataclass(frozen=True)
class Paired:
    text: tuple[str, str]  # the source and the target
    line: int
    other_targets: tuple[str, ...] = field(default=(), repr=False)  # further references


def read_paired(
    path: Data,
    options: ReadOptions | None = None,
    *,
    on_error: OnError = None,
    targets: Data | None = None,
    several_targets: bool = False,
) -> Iterator[Paired]:
    """With `targets`, line n of `path` goes with line n of that.

    With `several_targets`, the options may name further columns, which pass `other_targets`.
    """
    if targets is not None:
        return _in_files(path, targets, options, on_error)
    source = Source(options, on_error=on_error)
    return read_source(source, path, partial(_in_columns, several=several_targets))


def sources(source: Source) -> Iterator[Text]:
    """What a model is given: a source, with its template if a column has one."""

    def assign(columns: Columns) -> None:
        columns.choose(text="text_column", pair="pair_column")
        columns.find("pair", names.TEMPLATE, "pair_column")
        _find_source(columns)
        targets = _named_as_targets(columns) or ([] if _free(columns)[1:] else _free(columns))
        _require_no_other_text(columns, targets)

    source.known |= _NAMES
    return texts(source, assign=assign, parts=_unwrapped)


def _lines(source: Source) -> Iterator[str]:
    """A line that cannot be read is never skipped, as the rest would no longer match."""
    if source.format in (None, "fasttext"):  # so that a tab is text
        source.format = source.options.format or "text"
    if source.format not in ("text", "memory"):
        raise BadFileError(
            f"this looks like {source.format}, but {option_name('targets')} is for two plain "
            f"files. Pass {option_name('format', 'text')}, or give one table with both columns."
        )
    for text in texts(source):
        if not isinstance(text, str):
            raise BadFileError("this is a pair. Give one text.")
        yield text


def _in_files(
    first: Data, second: Data, options: ReadOptions | None, on_error: OnError
) -> Iterator[Paired]:
    one, other = Source(options), Source(options)
    sources = list(read_source(one, first, _lines))
    targets = list(read_source(other, second, _lines))
    if "".join(sources[len(targets) :] + targets[len(sources) :]).strip():
        raise XLNetError(
            f"{one.name} has {len(sources):,} line(s), but {other.name} has {len(targets):,}. "
            "Give one target for each source, line by line."
        )
    for line, (text, target) in enumerate(zip(sources, targets, strict=False), 1):
        if text.strip() and target.strip():
            yield Paired((text, target), line)
        elif text.strip() or target.strip():
            blank, filled = (other, one) if text.strip() else (one, other)
            error = blank.problem(
                line,
                f"the line is blank, but not in {filled.name}. Fill it in, or remove it from both.",
            )
            if on_error is None:
                raise error
            on_error(error)


def _in_columns(source: Source, several: bool) -> Iterator[Paired]:
    options = source.options
    step = f"Give two columns, or name a file of targets with {option_name('targets')}."
    if "eval_targets" in (FLAGS.get() or ()):
        step += f" For {option_name('eval')}, that is {option_name('eval_targets')}."

    def assign(columns: Columns) -> None:
        if len(columns.all) < 2:
            raise BadValueError(f"there is no target. {step}")
        columns.choose(text="text_column")
        if several and options.label_columns[1:]:
            for number, given in enumerate(options.label_columns, 1):
                index = columns.index(given, "label_column", columns.roles.values())
                columns.roles["target" if number == 1 else f"target {number}"] = index
        else:
            columns.choose(target="pair_column" if options.pair_column else "label_column")
        columns.find("target", names.TARGET, "label_column")
        _find_source(columns)
        if "target" not in columns.roles:
            columns.take("target", _free(columns), "label_column")
        _require_no_other_text(columns, _named_as_targets(columns) if options.label_column else [])

    def paired(row: dict[str, Any]) -> Paired:
        text = as_text(row["text"], "source")
        target, *others = (as_text(row[role], role) for role in row if role != "text")
        if not all(map(str.strip, [text, target, *others])):
            raise BadValueError("a source or target is empty. Fill it in, or remove the row.")
        return Paired((text, target), source.line, (*others,))

    source.known |= _NAMES
    is_bare = source.format is None and not options.delimiter
    if source.format in ("text", "conll", "fasttext") or (is_bare and not _is_table(source)):
        raise BadFileError(f"these are lines of text, with no targets. {step}")
    return source.parsed(read_rows(source, assign, ("source", "target"), parts=_unwrapped), paired)


def _is_table(source: Source) -> bool:
    """Commas are no sign of one, as prose has them too."""
    lines = [text for _, text in source.sample() if text.strip()]
    return bool(named_table(source)) or 2 * sum("\t" in text for text in lines) >= len(lines)


def _find_source(columns: Columns) -> None:
    """By its name, or else the first of a table's two. The order of keys means nothing."""
    columns.find("text", names.SOURCE, "text_column")
    if "text" not in columns.roles:
        free = _free(columns)
        is_first = len(free) == 2 and columns.is_table and not columns.roles
        columns.take("source", free[:1] if is_first else free, "text_column")
        columns.roles["text"] = columns.roles.pop("source")


def _require_no_other_text(columns: Columns, targets: list[int]) -> None:
    if columns.all[columns.roles["text"]].name not in ("source", "src"):  # these leave no doubt
        columns.require_no_other_text("text", spare=targets)


def _named_as_targets(columns: Columns) -> list[int]:
    known = " ".join(names.TARGET).split()
    return [i for i, column in columns.free.items() if column.name.rstrip("0123456789") in known]


def _free(columns: Columns) -> list[int]:
    """Beside texts, numbers are neither sources nor targets. "no" is also Norwegian."""
    found = columns.candidates | {
        i: x for i, x in columns.free.items() if x.name == "no" and x.words
    }
    texts = sorted(index for index, column in found.items() if not column.is_numeric)
    return texts if len(texts) + len(columns.roles) > 1 else sorted(found)


def _unwrapped(row: Any) -> Iterator[Any]:
    """The datasets library keeps both languages under one key."""
    inner = row.get("translation") if isinstance(row, dict) else None
    yield (
        {key: x for key, x in row.items() if x is not inner} | inner
        if isinstance(inner, dict)
        else row
    )
