"""An opened file or standard input: its name, its lines and a look ahead at the first of them."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from xlnet_ref.errors import XLNetError, warn
from xlnet_ref.text.readers.decoding import Line, declared_encoding, decode_lines
from xlnet_ref.text.readers.options import ReadOptions

PathName = str | os.PathLike[str]

MAX_LINE = 2**24  # characters, also of a quoted field
MAX_DOCUMENT = 2**28  # characters of a JSON document, which is parsed whole
SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2**22
_CHUNK = 2**16

_SUFFIXES = {
    ".tsv": "tsv", ".tab": "tsv", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl",
    ".json": "json", ".conll": "conll", ".conllu": "conll", ".iob": "conll", ".iob2": "conll",
    ".bio": "conll", ".parquet": "parquet",
}  # fmt: skip
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Office file. Unpack it, or save it as CSV or text",
    b"\xd0\xcf\x11\xe0": "an Office file. Save it as CSV or text",
    b"\x1f\x8b": "compressed. Unpack it, or pipe it in: zcat FILE | COMMAND -",
    b"\x28\xb5\x2f\xfd": "compressed. Unpack it, or pipe it in: zstdcat FILE | COMMAND -",
    b"\xfd7zXZ": "compressed. Unpack it, or pipe it in: xzcat FILE | COMMAND -",
    b"%PDF-": "a PDF. Extract its text first",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:|\s*\[\s*"[^"\n]*"\s*[,\]]')


@dataclass
class Source:
    name: str
    options: ReadOptions
    format: str | None  # None where neither an option, the suffix nor the first bytes tell
    stream: Any  # binary
    chunks: Iterator[bytes]
    lines: Iterator[Line]  # decoded from `chunks`: use one or the other

    def sample(self) -> list[Line]:
        """The first lines, which `lines` will still give."""
        taken, size = [], 0
        for line in islice(self.lines, SAMPLE_LINES):
            taken.append(line)
            size += len(line[1])
            if size > _SAMPLE_CHARACTERS:
                break
        self.lines = chain(taken, self.lines)
        return taken

    def problem(self, line: int, message: str) -> XLNetError:
        return XLNetError(f"{self._place(line)}: {message}")

    def warn(self, line: int, message: str) -> None:
        warn(f"{self._place(line)}: {message}")

    def _place(self, line: int) -> str:
        return f"{self.name}, {'row' if self.format == 'parquet' else 'line'} {line}"


@contextmanager
def open_source(path: PathName, options: ReadOptions | None) -> Iterator[Source]:
    options = options or ReadOptions()
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise XLNetError(f"Expected the path of a file, not {path!r:.60}.")
    name = "standard input" if path == "-" else os.fspath(path)
    try:
        if path != "-":
            with open(path, "rb") as stream:
                yield _source(name, stream, options)
        elif sys.stdin is None:
            raise XLNetError("Standard input is closed. Give the path of a file.")
        else:
            yield _source(name, getattr(sys.stdin, "buffer", sys.stdin), options)
    except OSError as error:
        raise XLNetError(
            f"Cannot read {name}: {error.strerror or error}. Give the path of a readable file."
        ) from None


def _source(name: str, stream: Any, options: ReadOptions) -> Source:
    chunks, head = _chunks(stream), b""
    while len(head) < 4 and b"\n" not in head and (chunk := next(chunks, b"")):
        head += chunk
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise XLNetError(f"{name} is {kind}.")
    encoding = options.encoding or declared_encoding(head)
    format = options.format or _SUFFIXES.get(Path(name).suffix.lower())
    if head.startswith(b"PAR1\x15"):
        format = "parquet"
    elif format is None and _JSON_START.match(_preview(head, encoding)):
        format = "json"
    chunks = chain([head], chunks)
    lines = decode_lines(name, chunks, encoding, MAX_DOCUMENT if format == "json" else MAX_LINE)
    return Source(name, options, format, stream, chunks, islice(lines, options.skip_lines, None))


def _preview(head: bytes, encoding: str | None) -> str:
    try:
        return head[:4096].decode(encoding or "utf-8", "ignore").lstrip("\ufeff")
    except UnicodeError:
        return ""


def _chunks(stream: Any) -> Iterator[bytes]:
    # read1 returns what a pipe holds, without waiting for a full chunk.
    read = getattr(stream, "read1", stream.read)
    while chunk := read(_CHUNK):
        yield chunk.encode("utf-8", "surrogateescape") if isinstance(chunk, str) else chunk
