"""What is being read: its files in turn, their numbered lines, and a report of what came of it."""

import codecs
import io
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from ...errors import XLNetError, spelled, warn
from . import LOG, names
from .options import ReadOptions
from .values import BadValueError

Data = str | os.PathLike[str] | Iterable[Any]
Line = tuple[int, str]
OnError = Callable[[XLNetError], None] | None
Item = TypeVar("Item")

MAX_LINE = 2**24  # characters, also of a quoted cell
MAX_DOCUMENT = 2**28  # characters of a JSON document, which is parsed whole
SAMPLE_LINES = 200
IN_MEMORY = "the data"
_IN_ROWS = ("parquet", "xlsx", "memory")
_CHUNK = 2**16
_HIDDEN = (".", "_", "~$")  # the last marks an open workbook
# Western words hold an accent or two. A run of them is another script in another code page.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{2}(?<![\x80-\xa0]{2})[\xa1-\xff]{3}")
_SUFFIXES = {
    ".tsv": "tsv", ".tab": "tsv", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl",
    ".json": "json", ".conll": "conll", ".conllu": "conll", ".iob": "conll", ".iob2": "conll",
    ".bio": "conll", ".parquet": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx",
}  # fmt: skip
_NOT_TEXT = {
    (b"PK\x03\x04",): "a zip or Office file. Unpack it, or save it as CSV or .xlsx",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted Office file. Save it as CSV, or as a plain .xlsx",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"): "compressed. Unpack it, or pipe it in as -",
    (b"%PDF-",): "a PDF. Extract its text first",
    (b"version https://git-lfs",): "a Git LFS pointer. Fetch the real file with `git lfs pull`",
}
_STARTS = {
    "json": re.compile(r'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:|\s*\[\s*"[^"\n]*"\s*[,\]]'),
    "fasttext": re.compile(r"\s*__label__\S|.*\s__label__\S+[ \t\r]*(\n|$)"),
}


class Source:
    """`keep` names columns to hold in `kept`. With `on_error`, a bad row does not end reading."""

    def __init__(
        self, options: ReadOptions | None, keep: Sequence[str] = (), on_error: OnError = None
    ) -> None:
        self.options, self.keep, self.on_error = options or ReadOptions(), keep, on_error
        self.name, self.line, self.kept = IN_MEMORY, 0, dict[str, Any]()
        self.format: str | None = None  # None where no option, suffix or first character tells
        self.within: tuple[str, ...] = ()  # a file's path inside the folder that was named
        self.content: Any = None  # a binary stream, or the data in memory
        self.lines: Iterator[Line] = iter(())
        self.types, self.kept_types = list[Any](), dict[str, Any]()  # of Parquet's columns
        self.columns, self.skipped = "", Counter[str]()
        self.known = names.known(self.options)  # these make a row a header
        self._given, self._encoding, self._warned = self.options, "", set[str]()

    def read(self, data: Data, reader: Callable[["Source"], Iterator[Item]]) -> Iterator[Item]:
        count = 0
        try:
            for _ in self._parts(data):
                for item in reader(self):
                    count += 1
                    yield item
        except OSError as error:
            raise XLNetError(
                f"Cannot read {self.name}: {error.strerror or error}. Name a readable file."
            ) from None
        except GeneratorExit:  # the caller needed no more
            self._report(data, f"the first {count:,} row(s)")
            raise
        self._report(data, f"{count:,} row{'s' * (count != 1)}")

    def _report(self, data: Data, rows: str) -> None:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.skipped.items())
        skipped = f"skipped {reasons}" if reasons else "none skipped"
        kind = f"{'a folder of ' * bool(self.within)}{self.format or 'text'}{self._encoding}"
        parts = filter(None, (kind, self.columns, rows, skipped))
        LOG.info("read %s: %s", data if self.within else self.name, "; ".join(parts))

    def _parts(self, data: Data) -> Iterator[None]:
        if not isinstance(data, str | os.PathLike):
            self.format, self.content = "memory", data
            yield
        elif "\0" in str(data) or (data == "-" and sys.stdin is None):
            raise XLNetError(f"Cannot read {data!r:.60}. Give the path of a file.")
        else:
            for path in self._files(Path(data)) if os.path.isdir(data) else [data]:
                self.name = "standard input" if path == "-" else os.fspath(path)
                stdin = getattr(sys.stdin, "buffer", sys.stdin)
                with nullcontext(stdin) if path == "-" else open(path, "rb") as self.content:
                    self._open()
                    yield

    def _files(self, folder: Path) -> Iterator[Path]:
        walk = os.walk(folder, followlinks=True)
        found = (
            Path(top, name).relative_to(folder).parts for top, _, files in walk for name in files
        )
        files = sorted(parts for parts in found if not any(x.startswith(_HIDDEN) for x in parts))
        if not files:
            raise XLNetError(f"Cannot read {folder}: the folder holds no files. Name another.")
        has_subfolders = any(len(parts) > 1 for parts in files)
        for self.within in files:
            if has_subfolders and len(self.within) == 1:  # such as IMDB's lists of addresses
                self.skipped["file(s) beside the subfolders"] += 1
            else:
                yield folder.joinpath(*self.within)

    def _open(self) -> None:
        # read1 returns what a pipe holds, without waiting for a full chunk.
        read = getattr(self.content, "read1", self.content.read)
        parts = iter(lambda: read(_CHUNK) or None, None)
        self.chunks: Iterator[bytes] = (p.encode() if isinstance(p, str) else p for p in parts)
        head = b""
        while len(head) < 4 and b"\n" not in head and (chunk := next(self.chunks, b"")):
            head += chunk
        self.chunks, self.types, self.options = chain([head], self.chunks), [], self._given
        self.format = self.options.format or _SUFFIXES.get(Path(self.name).suffix.lower())
        if self.format == "xlsx" and head.startswith(b"PK"):
            from .workbook import sheet_lines

            self.options = replace(self.options, delimiter="\t", quotes=True)
            self.lines = islice(sheet_lines(self), self.options.skip_lines, None)
            return
        for magics, kind in _NOT_TEXT.items():
            if head.startswith(magics):
                raise XLNetError(f"{self.name} is {kind}.")
        if head.startswith(b"PAR1\x15") or self.format == "parquet":
            self.format = "parquet"
            return
        pieces = self._decoded()
        start = next(pieces, "").lstrip("\ufeff")
        starts = (name for name, pattern in _STARTS.items() if pattern.match(start[:4096]))
        self.format = self.format or next(starts, None)
        self.lines = islice(self._split(chain([start], pieces)), self.options.skip_lines, None)

    def seekable(self) -> Any:
        """Parquet's index and a workbook's are at the end, so a pipe has to be read whole."""
        return self.content if self.content.seekable() else io.BytesIO(b"".join(self.chunks))

    def _decoded(self) -> Iterator[str]:
        """ASCII settles nothing, so the first other bytes do, and a pipe is read only once."""
        encoding, decoder, lines = self.options.encoding, None, 1
        try:
            for chunk in self.chunks:
                if not decoder and not encoding and chunk.isascii() and 0 not in chunk:
                    lines += chunk.count(b"\n")
                    yield chunk.decode()
                    continue
                if not decoder:  # bad bytes become surrogates, which are refused with their line
                    encoding = encoding or self._encoding_of(chunk, lines)
                    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
                yield decoder.decode(chunk)
            yield decoder.decode(b"", True) if decoder else ""
        except UnicodeError:
            raise XLNetError(
                f"{self.name} is cut short or is not {encoding}. {_name_it()}"
            ) from None

    def _encoding_of(self, sample: bytes, line: int) -> str:
        # Valid UTF-8 is not put to the vote: with one zero-width space, it can lose to UTF-16.
        text = codecs.utf_8_decode(sample, "surrogateescape")[0]
        odd = re.search("[^\0-\x7f]", text)
        if 8 * sample.count(0) <= len(sample) and not (odd and "\udc80" <= odd[0] <= "\udcff"):
            return "utf-8"
        from charset_normalizer import from_bytes

        if 0 in sample and 0xD8 <= max(sample[-2:]) <= 0xDB:
            sample = sample[:-2]  # half of a UTF-16 surrogate pair
        listed = ["cp1252", "utf_16", "utf_32"] + ["utf_16_le", "utf_16_be"] * (0 in sample)
        found = from_bytes(sample, cp_isolation=listed, threshold=100).best()
        line += text.count("\n", 0, odd.start() if odd else 0)
        if found is None or (found.encoding == "cp1252" and _OTHER_SCRIPT.search(sample)):
            raise self.problem(line, f"the file is not UTF-8, UTF-16 or Windows-1252. {_name_it()}")
        if found.encoding == "cp1252":
            self.warn(
                line,
                f"not UTF-8, so it is read as Windows-1252. Pass {spelled('encoding')} if not.",
            )
        self._encoding = f" in {found.encoding.replace('_', '-')}"
        return found.encoding

    def _split(self, pieces: Iterable[str]) -> Iterator[Line]:
        """Only line feeds end a line, or carriage returns in a file that starts with those."""
        limit = MAX_DOCUMENT if self.format == "json" else MAX_LINE
        number, end, rest = 1, "", ""
        for piece in pieces:
            end = end or ("\n" if "\n" in piece else "\r" * ("\r" in piece.rstrip("\r")))
            *lines, last = piece.split(end or "\n")
            for line in lines:  # files joined with `cat` have a byte-order mark further down too
                yield number, (rest + line).rstrip("\r").lstrip("\ufeff")
                number, rest = number + 1, ""
            rest += last
            if len(rest) > limit:
                raise self.problem(number, f"the line is over {limit:,} characters. Split it.")
        if rest := rest.lstrip("\ufeff").removesuffix("\x1a"):  # DOS closes a file with Ctrl-Z
            yield number, rest.rstrip("\r")

    def sample(self) -> list[Line]:
        """The first lines, which `lines` will still give."""
        taken, size = [], 0
        for line in islice(self.lines, SAMPLE_LINES):
            taken.append(line)
            if (size := size + len(line[1])) > MAX_LINE // 4:
                break
        self.lines = chain(taken, self.lines)
        return taken

    @contextmanager
    def at(self, line: int, *, fatal: bool = False) -> Iterator[None]:
        """A fault in the block is that of the row at this line or, if `fatal`, of the file."""
        self.line = line
        try:
            yield
        except BadValueError as error:
            if fatal or self.on_error is None:
                raise self.problem(line, str(error)) from None
            self.skipped["bad row(s)"] += 1
            self.on_error(self.problem(line, str(error)))

    def place(self, line: int) -> str:
        return f"{self.name}, {'row' if self.format in _IN_ROWS else 'line'} {line}"

    def problem(self, line: int, message: str) -> XLNetError:
        return XLNetError(f"{self.place(line)}: {message}")

    def warn(self, line: int, message: str) -> None:
        """Once for each kind of message, which its last sentence tells."""
        if (kind := message.rsplit(". ", 1)[-1]) not in self._warned:
            self._warned.add(kind)
            warn(str(self.problem(line, message)))


def _name_it() -> str:
    return f"Name its encoding with {spelled('encoding')}, or save it as UTF-8."
