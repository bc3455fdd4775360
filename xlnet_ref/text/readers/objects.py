"""The formats whose rows are objects: JSON, Parquet, fastText, FASTA, documents and memory."""

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from ...errors import XLNetError, import_extra, option_name
from . import names
from .source import MAX_DOCUMENT, MAX_LINE, SAMPLE_ROWS, Source
from .values import BadFileError, BadValueError, shown

Objects = Iterator[tuple[int, Any]]  # each with its line, or a BadValueError in its place
OBJECT_FORMATS = ("json", "jsonl", "parquet", "fasttext", "fasta", "documents", "memory")
_WRAPPERS = ("data", "rows", "records", "examples")
_OF_A_ROW = names.KNOWN - {"id", "title", "description", "labels", "tags"}
_BETWEEN = re.compile(r"[\s,]*")
_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)\s*")
_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string is still text


def read_objects(source: Source, used: Callable[[list[str]], list[str]]) -> Objects:
    """`used` picks the columns that are needed from a header."""
    if source.format == "memory":
        source.types = getattr(getattr(source.content, "schema", None), "types", source.types)
        yield from enumerate(map(_plain, _in_memory(source.content)), 1)
    elif source.format == "parquet":
        yield from enumerate(_parquet(source, used), 1)
    elif source.format == "documents":
        label = {"label": source.within[0]} if len(source.within) == 2 else {}
        yield 1, {"text": _whole(source), "file": "/".join(source.within)} | label
    elif source.format == "fasttext":
        for line, text in source.lines:
            labels = _FASTTEXT.findall(text)
            text = _FASTTEXT.sub("", text).strip()
            yield line, {"text": text, "label": labels if labels[1:] else "".join(labels)}
    elif source.format == "fasta":
        yield from _fasta(source)
    else:
        yield from _json(source)


def _fasta(source: Source) -> Objects:
    start, name, sequence = 0, "", ""
    for line, text in chain(source.lines, [(0, ">")]):
        if text.startswith(">"):
            if start:
                yield start, {"id": name, "text": sequence or None}
            start, name, sequence = line, text[1:].strip(), ""
        elif text.strip() and not start:
            raise BadFileError("a sequence needs a line that starts with > above it.", line)
        elif len(sequence := sequence + text.strip()) > MAX_LINE:
            raise BadFileError(f"the sequence is over {MAX_LINE:,} characters. Split it.", start)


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
        opened := re.match(r"\s*\[" + (r"(?=\s*\{)" if not is_whole else ""), text)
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
            fault = f"not valid JSON ({cause}). Fix it, or pass another {option_name('format')}."
            if is_whole:
                raise source.problem(line, fault) from None
            yield line, BadValueError(fault)
            return
        wraps = isinstance(value, dict) and _OF_A_ROW.isdisjoint(map(names.plain, value))
        lists = (value[key] for key in _WRAPPERS if wraps and isinstance(value.get(key), list))
        items = next((each for each in lists if all(isinstance(i, dict) for i in each)), [value])
        yield from ((line, item) for item in items)


def _parquet(source: Source, used: Callable[[list[str]], list[str]]) -> Iterator[dict[str, Any]]:
    """Unused columns hold None, apart from their first texts, which show whether they are prose."""
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    arrow = import_extra("pyarrow", "parquet", "Reading Parquet")

    def rows(columns: list[str], size: int) -> Iterator[dict[str, Any]]:
        for batch in file.iter_batches(size, columns=columns, use_threads=False):
            cells = {name: _cells(batch[name], name, source) for name in batch.schema.names}
            for values in zip(*cells.values(), strict=True):
                yield dict(zip(cells, values, strict=True))

    try:
        file = parquet.ParquetFile(source.content, pre_buffer=False, buffer_size=2**20)
        header, source.types = file.schema_arrow.names, file.schema_arrow.types
        needed, empty = used(header), dict.fromkeys(header)
        texts = [x.name for x in file.schema_arrow if "string" in str(x.type)]
        others = [name for name in texts if name not in needed]
        first = iter([*islice(rows(others, SAMPLE_ROWS), SAMPLE_ROWS)] if others else [])
        for row in rows(needed, 256):
            yield empty | next(first, {}) | row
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
        is_fine = re.match(r"time\w*\[ns", str(column.type))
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
