"""Every format alike, as rows whose values are looked up by role."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .columns import Columns, RawRow
from .objects import OBJECT_FORMATS, read_objects
from .source import Source
from .table import table_rows
from .values import BadValueError, shown

Row = tuple[int, dict[str, Any]]


def read_rows(
    source: Source,
    assign: Callable[[Columns], None],
    fields: Sequence[str] = ("text",),
    *,
    parts: Callable[[Any], Iterator[Any]] = lambda value: iter([value]),
) -> Iterator[Row]:
    """`fields` names the parts of a tuple in memory. `parts` gives the rows that one holds."""
    raw = table_rows(source, one_column=len(fields) == 1)
    if source.format in OBJECT_FORMATS:
        raw = _object_rows(source, fields, parts)
    assigned, keep = None, dict[str, int]()
    for line, columns, values in raw:
        source.kept = dict.fromkeys(source.keep)
        with source.at(line, fatal=values is None):
            if isinstance(values, BadValueError):
                raise values
            keep = keep if columns is assigned else _kept(source, columns)
            source.kept |= {name: values[index] for name, index in keep.items() if values}
            if columns is not assigned:
                assigned, columns.roles = None, {}
                assign(columns)
                assigned, source.columns = columns, source.columns or columns.summary()
            if values is not None:
                yield line, {role: values[index] for role, index in columns.roles.items()}


def _kept(source: Source, columns: Columns) -> dict[str, int]:
    """An object may lack a key to keep, but a first one that does means a mistyped name."""
    found = {}
    for name in source.keep:
        try:
            found[name] = columns.index(name, "--keep")
        except BadValueError as error:
            if not source.columns:
                raise source.problem(source.line, str(error)) from None
    source.kept_types |= {name: source.types[i] for name, i in found.items() if source.types}
    return found


def _object_rows(
    source: Source, fields: Sequence[str], parts: Callable[[Any], Iterator[Any]]
) -> Iterator[RawRow]:
    columns = Columns(None)
    for line, outer in read_objects(source):
        try:
            if isinstance(outer, BadValueError):
                raise outer
            for value in parts(outer):
                if isinstance(value, list) and source.format == "memory":
                    value = _named(value, fields)
                value = {"text": value} if isinstance(value, str) else value
                if not isinstance(value, dict):
                    raise BadValueError(f"found {shown(value)}. Write an object with a 'text'.")
                if columns.header != [*value]:
                    columns = Columns([*value])
                    if source.types:  # all rows have these columns, as in a table
                        yield line, columns, None
                yield line, columns, [*value.values()]
        except BadValueError as error:
            yield line, columns, error


def _named(parts: list[Any], fields: Sequence[str]) -> dict[str, Any]:
    if fields[0] == "text" and parts and isinstance(parts[0], list):
        parts = [*parts[0], *parts[1:]]
    if fields[0] == "text" and len(parts) == len(fields) + 1:
        fields = ["text", "text_pair", *fields[1:]]
    if len(parts) != len(fields):
        raise BadValueError(f"found {shown(parts)}. Give ({', '.join(fields)}) or a dict.")
    return dict(zip(fields, parts, strict=True))
