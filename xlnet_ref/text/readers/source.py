"""What is being read: its files in turn, the format of each, and a report of what came of it."""

import io
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ...errors import XLNetError, spelled
from . import LOG, names
from .decoding import CHUNK, Decoder, Line, numbered_lines
from .options import ReadOptions
from .values import BadFileError, BadValueError

Data = str | os.PathLike[str] | Iterable[Any]
OnError = Callable[[XLNetError], None] | None
Item = TypeVar("Item")
Parsed = TypeVar("Parsed")

MAX_LINE = 2**24  # characters, also of a quoted cell
MAX_DOCUMENT = 2**28  # characters of a JSON document, which is parsed whole
SAMPLE_ROWS = 200
STDIN = "standard input"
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


class Source:
    """`keep` names columns to hold in `kept`. With `on_error`, a bad row does not end reading."""

    def __init__(
        self, options: ReadOptions | None, keep: Sequence[str] = (), on_error: OnError = None
    ) -> None:
        self.options, self.keep, self.on_error = options or ReadOptions(), keep, on_error
        self.name, self.line, self.kept = "the data", 0, dict[str, Any]()
        self.format: str | None = None  # None where no option, suffix or first line tells
        self.within: tuple[str, ...] = ()  # a file's path inside the folder that was named
        self.lines: Iterator[Line] = iter(())  # of a text file
        self.content: Any = None  # of any other: a Parquet stream, a sheet's records, or objects
        self.types, self.kept_types = list[Any](), dict[str, Any]()  # of Arrow's columns
        self.columns, self.skipped = "", Counter[str]()
        self.known = names.known(self.options)  # these make a row a header
        self.decoder: Decoder | None = None
        self.has_quoting: bool | None = None  # of the last table that had quotes

    def read(self, data: Data, reader: Callable[["Source"], Iterator[Item]]) -> Iterator[Item]:
        count = 0
        try:
            for _ in self._parts(data):
                for item in reader(self):
                    count += 1
                    yield item
        except (BadFileError, BadValueError) as error:
            raise self.problem(getattr(error, "line", 0) or self.line or 1, str(error)) from None
        except OSError as error:
            raise XLNetError(
                f"Cannot read {error.filename or self.name}: {error.strerror or error}. "
                "Name a readable file."
            ) from None
        except GeneratorExit:  # the caller needed no more
            self._report(data, f"the first {count:,} row(s)")
            raise
        self._report(data, "1 row" if count == 1 else f"{count:,} rows")

    def parsed(
        self, rows: Iterable[tuple[int, Item]], parse: Callable[[Item], Parsed]
    ) -> Iterator[Parsed]:
        """What `parse` makes of each row, given with its line. One that it refuses is a bad row."""
        for self.line, row in rows:
            try:
                item = parse(row)
            except BadValueError as error:
                self.reject(error)
            else:
                yield item

    def reject(self, error: BadValueError) -> None:
        if self.on_error is None:
            raise error
        self.skipped["bad row(s)"] += 1
        self.on_error(self.problem(self.line, str(error)))

    def sample(self) -> list[Line]:
        """The next lines, which `lines` will still give."""
        head, self.lines = peek(self.lines, lambda line: len(line[1]))
        return head

    def place(self, line: int) -> str:
        unit = "row" if self.format in ("parquet", "xlsx", "memory") else "line"
        return f"{self.name}, {unit} {line}"

    def problem(self, line: int, message: str) -> XLNetError:
        return XLNetError(f"{self.place(line)}: {message}")

    def _report(self, data: Data, rows: str) -> None:
        kind = f"a folder of {self.format or 'text'}" if self.within else self.format or "text"
        if self.decoder and self.decoder.encoding not in (None, "utf-8"):
            kind += f" in {self.decoder.encoding}"
        reasons = ", ".join(f"{count:,} {why}" for why, count in self.skipped.items() if count)
        parts = kind, self.columns, rows, f"skipped {reasons}" if reasons else "none skipped"
        LOG.info("read %s: %s", data if self.within else self.name, "; ".join(filter(None, parts)))

    def _parts(self, data: Data) -> Iterator[None]:
        if not isinstance(data, str | os.PathLike):
            self.format, self.content = "memory", data
            yield
        elif "\0" in str(data) or (data == "-" and sys.stdin is None):
            raise XLNetError(f"Cannot read {data!r:.60}. Give the path of a file.")
        else:
            for path in self._files(Path(data)) if os.path.isdir(data) else [data]:
                self.name, self.line = STDIN if path == "-" else os.fspath(path), 0
                stdin = getattr(sys.stdin, "buffer", sys.stdin)
                with nullcontext(stdin) if path == "-" else open(path, "rb") as stream:
                    self._open(stream)
                    yield

    def _files(self, folder: Path) -> Iterator[Path]:
        def fail(error: OSError) -> NoReturn:
            raise error

        files = []
        for top, subfolders, found in os.walk(folder, onerror=fail, followlinks=True):
            visible = [name for name in subfolders if not name.startswith((".", "_"))]
            self.skipped["hidden folder(s)"] += len(subfolders) - len(visible)
            subfolders[:] = visible
            for name in found:
                if _is_hidden(name) or (visible and re.fullmatch(_NOT_DATA, name)):
                    self.skipped["hidden or descriptive file(s)"] += 1
                else:
                    files.append(Path(top, name).relative_to(folder).parts)
        if not files:
            raise XLNetError(f"Cannot read {folder}: the folder holds no files. Name another.")
        for self.within in sorted(files):
            yield folder.joinpath(*self.within)

    def _open(self, stream: Any) -> None:
        def read(size: int) -> bytes:
            chunk = getattr(stream, "read1", stream.read)(size)  # read1 takes what a pipe holds
            return chunk.encode() if isinstance(chunk, str) else chunk or b""

        def seekable() -> Any:
            """Parquet's index and a workbook's are at the end, so a pipe is read whole."""
            return stream if stream.seekable() else io.BytesIO(head + stream.read())

        options, head, self.types = self.options, b"", []
        while len(head) < 4 and b"\n" not in head and (chunk := read(CHUNK)):
            head += chunk
        self.format = options.format or _SUFFIXES.get(Path(self.name).suffix.lower())
        if self.format == "xlsx" and head.startswith(b"PK"):
            from .workbook import sheet_records

            self.content = sheet_records(self, seekable())
            return
        for magics, kind in _NOT_TEXT.items():
            if head.startswith(magics):
                raise XLNetError(f"{self.name} is {kind}.")
        if head.startswith(b"PAR1\x15") or self.format == "parquet":
            self.format, self.content = "parquet", seekable()
            return
        if not options.encoding and re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", head):
            raise BadFileError(
                f"every other byte is zero. If this is UTF-16, pass "
                f"{spelled('encoding', 'utf-16-le' if head[0] else 'utf-16-be')}."
            )
        self.decoder = Decoder(read, options.encoding)
        pieces = self.decoder.pieces(head)
        start = next(pieces, "").lstrip("\ufeff")
        if self.format in (None, "xlsx"):  # some programs give a text table that suffix
            starts = (name for name, pattern in _STARTS.items() if re.match(pattern, start[:4096]))
            self.format = next(starts, self.format and "csv")
        limit = MAX_DOCUMENT if self.format == "json" else MAX_LINE
        self.lines = islice(numbered_lines(chain([start], pieces), limit), options.skip_lines, None)


def peek(items: Iterator[Item], size: Callable[[Item], int]) -> tuple[list[Item], Iterator[Item]]:
    """The first items, and all of them again. `size` counts an item's characters."""
    head, total = [], 0
    for item in islice(items, SAMPLE_ROWS):
        head.append(item)
        if (total := total + size(item)) > MAX_LINE // 4:
            break
    return head, chain(head, items)


def _is_hidden(name: str) -> bool:
    """~$ marks an open workbook, and Spark's _SUCCESS and its like have no suffix of data."""
    is_data = Path(name).suffix.lower() in (*_SUFFIXES, ".txt")
    return name.startswith((".", "~$")) or (name.startswith("_") and not is_data)
