"""Every format alike, as rows whose values are looked up by role."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from .columns import Column, Columns, RawRow
from .objects import OBJECT_FORMATS, Objects, read_objects
from .source import STDIN, Source, peek
from .table import table_rows
from .values import BadFileError, BadValueError, as_kept, shown

Row = tuple[int, dict[str, Any]]
Parts = Callable[[Any], Iterator[Any]]


def read_rows(
    source: Source,
    assign: Callable[[Columns], None],
    fields: Sequence[str] = ("text",),
    *,
    parts: Parts | None = None,
) -> Iterator[Row]:
    """`fields` names the parts of a tuple in memory. `parts` gives the rows that one holds."""

    def used(header: list[str]) -> list[str]:
        columns = Columns(source, [*map(Column, header)])
        with suppress(BadValueError, BadFileError):  # the rows may be nested, or it is said later
            _find_kept(source, columns)
            assign(columns)
            return [header[i] for i in {*columns.roles.values(), *columns.kept.values()}]
        return header

    if source.format in OBJECT_FORMATS:
        raw = _object_rows(source, _dicts(source, read_objects(source, used), fields, parts))
    else:
        raw = table_rows(source, one_column=len(fields) == 1)
    assigned, not_alone = None, set[str]()
    for source.line, columns, values in raw:
        if source.keep:
            source.kept = dict.fromkeys(source.keep)
        try:
            if isinstance(values, BadValueError):
                raise values
            if columns is not assigned:
                _find_kept(source, columns)
            if values and columns.kept:
                source.kept |= {name: as_kept(values[i]) for name, i in columns.kept.items()}
            if columns is not assigned:
                assigned, columns.roles = None, {}
                assign(columns)
                _require_same_text(columns, not_alone)
                assigned, source.columns = columns, source.columns or columns.summary()
        except BadValueError as error:
            if values is None:
                raise
            source.reject(error)
        else:
            if values is not None:
                yield source.line, {role: values[index] for role, index in columns.roles.items()}


def _require_same_text(columns: Columns, not_alone: set[str]) -> None:
    """An object that lacks its text must not be read by a key that others had beside theirs."""
    if "text" not in columns.roles:
        return
    title = columns.title(columns.roles["text"])
    if title in not_alone and "pair" not in columns.roles:
        raise BadValueError(f"a text that earlier rows have beside {title!r} is missing. Add it.")
    if len(not_alone) < 1000:
        not_alone |= {column.title for column in columns.free.values()}
        not_alone |= {title} - {"text"} if "pair" in columns.roles else set()


def _find_kept(source: Source, columns: Columns) -> None:
    """An object may lack a key to keep, but a first one that does means a mistyped name."""
    for name in source.keep:
        try:
            columns.kept[name] = index = columns.index(name, "keep")
        except BadValueError as error:
            if not source.columns:
                raise BadFileError(str(error)) from None
        else:
            source.kept_types |= {name: source.types[index]} if source.types else {}


def _object_rows(source: Source, objects: Objects) -> Iterator[RawRow]:
    def texts(value: Any) -> dict[str, str]:
        items = value.items() if isinstance(value, dict) else ()
        return {key: text for key, text in items if isinstance(text, str)}

    head: list[tuple[int, Any]] = []
    if source.name != STDIN:  # there the first row's result must not wait for the next rows
        head, objects = peek(objects, lambda row: sum(map(len, texts(row[1]).values())))
    cells: dict[str, list[str]] = {}
    for _, value in head:
        for key, text in texts(value).items():
            cells.setdefault(key, []).append(text)
    seen = {key: Column(key, each) for key, each in cells.items()}
    columns, keys = Columns(source, []), None
    for line, value in objects:
        if isinstance(value, BadValueError):
            yield line, columns, value
            continue
        if keys != [*value]:
            keys, own = [*value], texts(value)
            columns = Columns(source, [seen.get(x) or Column(x, [own.get(x, "")]) for x in keys])
            if source.types:  # all rows have these columns, as in a table
                yield line, columns, None
        yield line, columns, [*value.values()]


def _dicts(source: Source, objects: Objects, fields: Sequence[str], parts: Parts | None) -> Objects:
    for line, outer in objects:
        try:
            for value in parts(outer) if parts else [outer]:
                if isinstance(value, list) and source.format == "memory":
                    value = _named(value, fields)
                elif isinstance(value, str):
                    value = {"text": value}
                elif not isinstance(value, dict | BadValueError):
                    raise BadValueError(f"found {shown(value)}. Write an object with a 'text'.")
                yield line, value
        except BadValueError as error:
            yield line, error


def _named(parts: list[Any], fields: Sequence[str]) -> dict[str, Any]:
    if fields[0] == "text" and parts and isinstance(parts[0], list):
        parts = [*parts[0], *parts[1:]]
    if fields[0] == "text" and len(parts) == len(fields) + 1:
        fields = ["text", "text_pair", *fields[1:]]
    if len(parts) != len(fields):
        raise BadValueError(f"found {shown(parts)}. Give ({', '.join(fields)}) or a dict.")
    return dict(zip(fields, parts, strict=True))
