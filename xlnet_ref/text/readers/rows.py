"""Every format alike, as rows whose values are looked up by role.

Beside tables, these have objects for rows: JSON, Parquet, fastText, a folder's texts, and data in
memory.
"""

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from ...errors import XLNetError, import_extra, spelled
from . import names
from .columns import Columns, RawRow
from .source import MAX_DOCUMENT, Source
from .table import table_rows
from .values import BadValueError, shown

Objects = Iterator[tuple[int, Any]]  # each with its line, or a BadValueError in its place
OBJECT_FORMATS = ("json", "jsonl", "parquet", "fasttext", "documents", "memory")
_WRAPPERS = ("data", "rows", "records", "examples")
_OF_A_ROW = names.KNOWN - {"id", "title", "description", "labels", "tags"}
_BETWEEN = re.compile(r"[\s,]*")
_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)\s*")
_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string is still text


def read_objects(source: Source, assign: Callable[[Columns], None]) -> Objects:
    if source.format == "memory":
        source.types = getattr(getattr(source.content, "schema", None), "types", source.types)
        yield from enumerate(map(_plain, _in_memory(source.content)), 1)
    elif source.format == "parquet":
        yield from enumerate(_parquet(source, assign), 1)
    elif source.format == "documents":
        label = {"label": source.within[0]} if len(source.within) == 2 else {}
        yield 1, {"text": _whole(source), "file": "/".join(source.within)} | label
    elif source.format == "fasttext":
        for line, text in source.lines:
            labels = _FASTTEXT.findall(text)
            text = _FASTTEXT.sub("", text).strip()
            yield line, {"text": text, "label": labels if labels[1:] else "".join(labels)}
    else:
        yield from _json(source)


def _whole(source: Source) -> str:
    whole = io.StringIO()
    for number, text in source.lines:
        if whole.write(text + "\n") and whole.tell() > MAX_DOCUMENT:
            raise source.problem(number, f"over {MAX_DOCUMENT:,} characters. Use JSON Lines.")
    return whole.getvalue().rstrip("\n")


def _json(source: Source) -> Objects:
    """Either suffix is used for either layout, so the first line decides."""
    lines = (line for line in source.lines if line[1].strip())
    for first in islice(lines, 1):
        try:
            _DECODER.decode(first[1])
        except (ValueError, RecursionError):
            if source.format == "json" or first[1].strip() in ("[", "{"):
                yield from _values(source, first[0], f"{first[1]}\n{_whole(source)}", is_whole=True)
                return
        is_array = source.format == "json" and first[1].lstrip().startswith("[")
        second = list(islice(lines, is_array))
        for number, text in chain([first], second, lines):
            yield from _values(source, number, text, is_whole=is_array and not second)


def _values(source: Source, line: int, text: str, *, is_whole: bool) -> Objects:
    """The values in `text` one by one, so that those of an outer array have their own lines."""
    start, stop, counted, first_line = 0, len(text.rstrip()), 0, line
    if text[stop - 1] == "]" and (
        opened := re.match(r"\s*\[" + r"(?=\s*\{)" * (not is_whole), text)
    ):
        start, stop = opened.end(), stop - 1
    while (gap := _BETWEEN.match(text, start)) and (start := gap.end()) < stop:
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, start = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = "too deep, or with an enormous number"
            if isinstance(error, json.JSONDecodeError):
                line, cause = first_line + error.lineno - 1, f"{error.msg} column {error.colno}"
            fault = (
                f"not valid JSON ({cause}). Mend it, or pass {spelled('format')} if it is not JSON."
            )
            if is_whole:
                raise source.problem(line, fault) from None
            yield line, BadValueError(fault)
            return
        wraps = isinstance(value, dict) and _OF_A_ROW.isdisjoint(map(names.plain, value))
        lists = (value[key] for key in _WRAPPERS if wraps and isinstance(value.get(key), list))
        items = next((each for each in lists if all(isinstance(i, dict) for i in each)), [value])
        yield from ((line, item) for item in items)


def _parquet(source: Source, assign: Callable[[Columns], None]) -> Iterator[dict[str, Any]]:
    """Only the columns that are used are read. The others hold None."""
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    arrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    try:
        file = parquet.ParquetFile(source.seekable(), pre_buffer=False, buffer_size=2**20)
        header, source.types = file.schema_arrow.names, file.schema_arrow.types
        used = header
        with suppress(BadValueError):  # the rows may be nested, or the fault is reported later
            assign(columns := Columns(header))
            used = [header[n] for n in {*columns.roles.values(), *_kept(source, columns).values()}]
        for batch in file.iter_batches(256, columns=used, use_threads=False):
            cells = {name: _cells(batch[name], name, source) for name in batch.schema.names}
            for values in zip(*cells.values(), strict=True):
                yield dict.fromkeys(header) | dict(zip(cells, values, strict=True))
    except XLNetError:
        raise
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = f"{str(error).strip():.120}"
        raise XLNetError(
            f"{source.name} is not a whole Parquet file ({cause}). Copy it again."
        ) from None


def _cells(column: Any, name: str, source: Source) -> Any:
    try:
        # Python's own times stop at microseconds.
        is_fine = getattr(column.type, "unit", "") == "ns" and not str(column.type).startswith(
            "dur"
        )
        return (column.cast("string") if is_fine else column).to_pylist()
    except (ValueError, OverflowError) as error:
        raise XLNetError(
            f"{source.name}: cannot read the column {name!r:.60} ({error!s:.120}). Save it as text."
        ) from None


def _in_memory(data: Any) -> Any:
    try:
        if hasattr(data, "to_pylist"):
            return iter(data.to_pylist())
        if hasattr(data, "itertuples"):
            return iter(data.to_dict("records"))
        if isinstance(data, Mapping) and not any(isinstance(v, str) for v in data.values()):
            rows = list(zip(*data.values(), strict=True))
            return (dict(zip(data, row, strict=True)) for row in rows)
        if not isinstance(data, bytes | Mapping | set | frozenset):
            return iter(data)
    except (TypeError, ValueError):
        pass
    raise XLNetError(
        f"Cannot read {shown(data)}. Give a path, a list, a DataFrame, or columns of one length."
    )


def _plain(value: Any) -> Any:
    """As JSON would hold it, without NumPy's types."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value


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
    raw = table_rows(source, one_column=len(fields) == 1)
    if source.format in OBJECT_FORMATS:
        raw = _object_rows(source, read_objects(source, assign), fields, parts)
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
                if columns.doubts_pair:
                    source.warn(
                        line,
                        "there is no header and two unlike columns hold text, so each row is read "
                        f"as a pair. Choose with {spelled('text_column')}, and for pairs "
                        f"{spelled('pair_column')}.",
                    )
            if values is not None:
                yield line, {role: values[index] for role, index in columns.roles.items()}


def _kept(source: Source, columns: Columns) -> dict[str, int]:
    """An object may lack a key to keep, but a first one that does means a mistyped name."""
    found = {}
    for name in source.keep:
        try:
            found[name] = columns.index(name, spelled("keep"))
        except BadValueError as error:
            if not source.columns:
                raise source.problem(source.line, str(error)) from None
    source.kept_types |= {name: source.types[i] for name, i in found.items() if source.types}
    return found


def _object_rows(
    source: Source, objects: Objects, fields: Sequence[str], parts: Parts | None
) -> Iterator[RawRow]:
    columns = Columns(None)
    for line, outer in objects:
        try:
            if isinstance(outer, BadValueError):
                raise outer
            for value in parts(outer) if parts else [outer]:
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
