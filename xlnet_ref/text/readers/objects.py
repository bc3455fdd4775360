"""JSON, JSON Lines and Parquet, as numbered values."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from xlnet_ref.errors import XLNetError, import_extra
from xlnet_ref.text.readers import names
from xlnet_ref.text.readers.decoding import Line
from xlnet_ref.text.readers.source import MAX_DOCUMENT, Source

OBJECT_FORMATS = ("json", "jsonl", "parquet")
_WRAPPERS = ("data", "rows", "records", "examples")
_OF_A_ROW = names.KNOWN - {"id", "title", "description", "labels", "tags"}
_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string is still text


def read_objects(source: Source) -> Iterator[tuple[int, Any]]:
    if source.format == "parquet":
        yield from enumerate(_parquet_rows(source), 1)
        return
    # Either suffix is used for either layout, so the first line decides.
    first = next((line for line in source.lines if line[1].strip()), None)
    if first is None:
        return
    try:
        _DECODER.decode(first[1])
    except (ValueError, RecursionError):
        if source.format == "json" or first[1].strip() in ("[", "{"):
            yield from _document(source, first)
            return
    lines = (line for line in source.lines if line[1].strip())
    is_array = source.format == "json" and first[1].lstrip().startswith("[")
    second = list(islice(lines, 1)) if is_array else []
    for number, text in chain([first], second, lines):
        yield from _values(source, number, text, is_document=is_array and not second)


def _document(source: Source, first: Line) -> Iterator[tuple[int, Any]]:
    whole = io.StringIO()
    for number, text in chain([first], source.lines):
        whole.write(text + "\n")
        if whole.tell() > MAX_DOCUMENT:
            raise source.problem(
                number, f"a JSON document may hold {MAX_DOCUMENT:,} characters. Use JSON Lines."
            )
    text = whole.getvalue().rstrip()
    whole.close()
    yield from _values(source, first[0], text, is_document=True)


def _values(
    source: Source, line: int, text: str, *, is_document: bool
) -> Iterator[tuple[int, Any]]:
    """The values in `text` one by one, so that those of an outer array have their own lines."""
    start, stop, counted, first_line = 0, len(text.rstrip()), 0, line
    opened = re.match(r"\s*\[" if is_document else r"\s*\[(?=\s*\{)", text)
    if opened and text[stop - 1] == "]":
        start, stop = opened.end(), stop - 1
    while (gap := _BETWEEN.match(text, start)) and (start := gap.end()) < stop:
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, start = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise source.problem(
                first_line + error.lineno - 1,
                f"not valid JSON at column {error.colno} ({error.msg}). "
                "Mend it, or pass --format if the file is not JSON.",
            ) from None
        except (ValueError, RecursionError):
            raise source.problem(
                line, "the JSON is nested too deeply or holds an enormous number. Mend it."
            ) from None
        yield from ((line, item) for item in _unwrapped(value))


def _unwrapped(value: Any) -> list[Any]:
    is_wrapper = isinstance(value, dict) and not any(names.plain(key) in _OF_A_ROW for key in value)
    for key in _WRAPPERS if is_wrapper else ():
        items = value.get(key)
        if isinstance(items, list) and all(isinstance(item, dict) for item in items):
            return items
    return [value]


def _parquet_rows(source: Source) -> Iterator[dict[str, Any]]:
    parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
    arrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    # The index is at the end of the file, so a pipe has to be read whole.
    stream = source.stream if source.stream.seekable() else io.BytesIO(b"".join(source.chunks))
    try:
        for batch in parquet.ParquetFile(stream).iter_batches(256, use_threads=False):
            yield from batch.to_pylist()
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise XLNetError(
            f"{source.name} is not a whole Parquet file ({str(error).strip():.120}). "
            "Copy or write it again."
        ) from None
