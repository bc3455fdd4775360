"""Opening what is to be read: its files in turn, the format of each, and a report at the end."""

import io
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn

from ...errors import XLNetError, option_name
from .decoding import CHUNK, TextDecoder, numbered_lines
from .source import MAX_DOCUMENT, MAX_LINE, STDIN, Data, Item, Source
from .values import BadFileError, BadValueError

LOG = logging.getLogger(__package__)
_SUFFIXES = {
    ".tsv": "tsv", ".tab": "tsv", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl",
    ".json": "json", ".conll": "conll", ".conllu": "conll", ".iob": "conll", ".iob2": "conll",
    ".bio": "conll", ".parquet": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx", ".fasta": "fasta",
}  # fmt: skip
_NOT_TEXT = {
    (b"PK\x03\x04",): "a zip or Office file. Unpack it, or save it as CSV or .xlsx",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted Office file. Save it as CSV, or as a plain .xlsx",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"): "compressed. Unpack it, or pipe it in as -",
    (b"%PDF-",): "a PDF. Extract its text first",
    (b"version https://git-lfs",): "a Git LFS pointer. Fetch the real file with `git lfs pull`",
}
_STARTS = {
    "json": r'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:|\s*\[\s*"[^"\n]*"\s*[,\]]',
    "fasttext": r"\s*__label__\S|.*\s__label__\S+[ \t\r]*(\n|$)",
    "fasta": r">.*\n([A-Z*]{10,}|[A-Za-z*-]{40,})\r?(\n|$)",
}
# Beside a data set's subfolders: its description, and IMDB's addresses and word counts.
_NOT_DATA = r"(?i)(readme|licen[cs]e)(\.md|\.txt)?|urls_(pos|neg|unsup)\.txt|\w+Bow\.feat"


def read_source(
    source: Source, data: Data, reader: Callable[[Source], Iterator[Item]]
) -> Iterator[Item]:
    count = 0
    try:
        for _ in _parts(source, data):
            for item in reader(source):
                count += 1
                yield item
    except (BadFileError, BadValueError) as error:
        raise source.problem(getattr(error, "line", 0) or source.line or 1, str(error)) from None
    except OSError as error:
        raise XLNetError(
            f"Cannot read {error.filename or source.name}: {error.strerror or error}. "
            "Name a readable file."
        ) from None
    except GeneratorExit:  # the caller needed no more
        _report(source, data, f"the first {count:,} row(s)")
        raise
    _report(source, data, "1 row" if count == 1 else f"{count:,} rows")


def _report(source: Source, data: Data, rows: str) -> None:
    kind = f"a folder of {source.format or 'text'}" if source.within else source.format or "text"
    if source.decoder and source.decoder.encoding not in (None, "utf-8"):
        kind += f" in {source.decoder.encoding}"
    reasons = ", ".join(f"{count:,} {why}" for why, count in source.skipped.items() if count)
    parts = kind, source.columns, rows, f"skipped {reasons}" if reasons else "none skipped"
    LOG.info("read %s: %s", data if source.within else source.name, "; ".join(filter(None, parts)))


def _parts(source: Source, data: Data) -> Iterator[None]:
    if not isinstance(data, str | os.PathLike):
        source.format, source.content = "memory", data
        yield
    elif "\0" in str(data) or (data == "-" and sys.stdin is None):
        raise XLNetError(f"Cannot read {data!r:.60}. Give the path of a file.")
    else:
        for path in _files(source, Path(data)) if os.path.isdir(data) else [data]:
            source.name, source.line = STDIN if path == "-" else os.fspath(path), 0
            stdin = getattr(sys.stdin, "buffer", sys.stdin)
            with nullcontext(stdin) if path == "-" else open(path, "rb") as stream:
                _open(source, stream)
                yield


def _files(source: Source, folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> NoReturn:
        raise error

    files = []
    for top, subfolders, found in os.walk(folder, onerror=fail, followlinks=True):
        visible = [name for name in subfolders if not name.startswith((".", "_"))]
        source.skipped["hidden folder(s)"] += len(subfolders) - len(visible)
        subfolders[:] = visible
        for name in found:
            if _is_hidden(name) or (visible and re.fullmatch(_NOT_DATA, name)):
                source.skipped["hidden or descriptive file(s)"] += 1
            else:
                files.append(Path(top, name).relative_to(folder).parts)
    if not files:
        raise XLNetError(f"Cannot read {folder}: the folder holds no files. Name another.")
    for source.within in sorted(files):
        yield folder.joinpath(*source.within)


def _open(source: Source, stream: Any) -> None:
    def read(size: int) -> bytes:
        chunk = getattr(stream, "read1", stream.read)(size)  # read1 takes what a pipe holds
        return chunk.encode() if isinstance(chunk, str) else chunk or b""

    def seekable() -> Any:
        """Parquet's index and a workbook's are at the end, so a pipe is read whole."""
        return stream if stream.seekable() else io.BytesIO(head + stream.read())

    options, head, source.types = source.options, b"", []
    while len(head) < 4 and b"\n" not in head and (chunk := read(CHUNK)):
        head += chunk
    source.format = options.format or _SUFFIXES.get(Path(source.name).suffix.lower())
    if source.format == "xlsx" and head.startswith(b"PK"):
        from .workbook import sheet_records

        source.content = sheet_records(source, seekable())
        return
    for magics, kind in _NOT_TEXT.items():
        if head.startswith(magics):
            raise XLNetError(f"{source.name} is {kind}.")
    if head.startswith(b"PAR1\x15") or source.format == "parquet":
        source.format, source.content = "parquet", seekable()
        return
    if not options.encoding and re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", head):
        raise BadFileError(
            f"every other byte is zero. If this is UTF-16, pass "
            f"{option_name('encoding', 'utf-16-le' if head[0] else 'utf-16-be')}."
        )
    source.decoder = TextDecoder(read, options.encoding)
    pieces = source.decoder.pieces(head)
    start = next(pieces, "").lstrip("\ufeff")
    if source.format in (None, "xlsx"):  # some programs give a text table that suffix
        starts = (name for name, pattern in _STARTS.items() if re.match(pattern, start[:4096]))
        source.format = next(starts, source.format and "csv")
    limit = MAX_DOCUMENT if source.format == "json" else MAX_LINE
    source.lines = islice(numbered_lines(chain([start], pieces), limit), options.skip_lines, None)


def _is_hidden(name: str) -> bool:
    """~$ marks an open workbook, and Spark's _SUCCESS and its like have no suffix of data."""
    is_data = Path(name).suffix.lower() in (*_SUFFIXES, ".txt")
    return name.startswith((".", "~$")) or (name.startswith("_") and not is_data)
