"""A corpus: what the user gives, and its tokens in a file that is mapped rather than loaded.

Each token is one little-endian int32: twice its id, plus 1 if it starts a sentence, or a row of
ids.
"""

import hashlib
import mmap
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import XLNetError, option_name
from ...files.reading import opened
from ...spec.arrays import Ints, Mask
from ...text import layout
from ...text.coverage import Coverage
from ...text.readers import ReadOptions, read_lines, read_texts
from ...text.tokenizer.tokenizer import Tokenizer
from ..initial_model import digest

MAX_ID = 2**22 - 1


@dataclass(frozen=True)
class CorpusSource:
    name: str
    reading: ReadOptions
    paths: Sequence[Path] = ()  # as they were given
    files: Sequence[Path] = ()
    items: Sequence[Any] = ()  # in memory

    @classmethod
    def of(cls, data: Any, name: str, reading: ReadOptions) -> "CorpusSource":
        if isinstance(data, str | os.PathLike):
            data = [Path(data)]
        elif hasattr(data, "columns"):
            texts = read_texts(data, reading)
            data = [text if isinstance(text, str) else "\n".join(text) for text in texts]
        if not isinstance(data, Iterable) or isinstance(data, bytes | Mapping | set):
            raise XLNetError(f"{name} is {data!r:.40}. Give files, texts or sequences of ids.")
        if not (items := list(data)):
            raise XLNetError(f"{name} is empty. Give files, texts or sequences of ids.")
        if not _are_paths(items):
            return cls(name, reading, items=[items] if isinstance(items[0], Integral) else items)
        files = corpus_files(paths := list(map(Path, items)))
        more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        return cls(f"{files[0]}{more}", reading, paths, files)

    @property
    def holds_ids(self) -> bool:
        return bool(self.items) and np.ndim(self.items[0]) > 0

    def lines(self) -> Iterator[str]:
        yield from corpus_lines(self.files, self.reading)
        for number, text in enumerate(self.items):
            if not isinstance(text, str):
                raise XLNetError(f"{self.name}[{number}] is {text!r:.40}. Give only texts, or ids.")
            yield from (line.strip() for line in text.split("\n"))
        yield ""

    def sequences(self, vocabulary: int = MAX_ID + 1) -> Iterator[Ints]:
        """In a file, each line has one sequence's ids, separated by spaces or commas."""
        for place, values in self._placed():
            try:
                if isinstance(values, str):
                    values = list(map(int, values.strip().strip("[]").replace(",", " ").split()))
                token_T = np.asarray(values)
            except ValueError:
                token_T = np.asarray(None)
            if token_T.shape == (0,):
                continue
            is_ids = token_T.ndim == 1 and token_T.dtype.kind in "iu"
            if not is_ids or token_T.min() < 0 or token_T.max() >= vocabulary:
                raise XLNetError(
                    f"{place} is {values!r:.60}, but ids are whole numbers from 0 to "
                    f"{vocabulary - 1:,}. Correct it, or use a model with a larger "
                    f"{option_name('vocab_size')}."
                )
            yield token_T.astype(np.int64)

    def _placed(self) -> Iterator[tuple[str, Any]]:
        for path in self.files:
            lines = enumerate(read_lines(path, self.reading), 1)
            yield from ((f"{path}, line {number}", line) for number, line in lines)
        yield from ((f"{self.name}[{number}]", item) for number, item in enumerate(self.items))

    def digest(self) -> str:
        if self.items:
            return digest(
                map(np.ndarray.tolist, self.sequences()) if self.holds_ids else self.lines()
            )
        hashed = hashlib.sha256()
        for path in self.files:
            with opened(path) as file:
                while block := file.read(2**20):
                    hashed.update(block)
            hashed.update(b"\0")
        return hashed.hexdigest()[:16]


def _are_paths(items: list[Any]) -> bool:
    """Rather than lines of text. A misspelled name among them must not make the others text."""
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    if any(isinstance(item, os.PathLike) for item in items):
        return True
    if all(re.fullmatch(r"[^\n]*\w\.(txt|text|md|tsv|csv|jsonl?|parquet)", x) for x in items):
        return True
    missing = [item for item in items if not os.path.exists(item)]
    are_names = all(re.fullmatch(r"\S+|.*[/\\].*", item) for item in missing)
    return len(missing) < len(items) and (are_names or 2 * len(missing) <= len(items))


def corpus_files(paths: Iterable[Path]) -> list[Path]:
    """The files themselves, and every file under the folders that is not hidden."""
    files: list[Path] = []
    for path in paths:
        found = [path] if path.is_file() else sorted(_visible_files(path))
        if not found:
            problem = "holds no files" if path.is_dir() else "is not a file or folder"
            raise XLNetError(f"{path} {problem}. Name text files, or folders of them.")
        files += found
    return files


def _visible_files(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(folder).parts):
            yield path


def corpus_lines(files: Iterable[Path], options: ReadOptions | None = None) -> Iterator[str]:
    """Stripped lines. An empty one ends a document, and so follows each file."""
    for path in files:
        yield from (line.strip() for line in read_lines(path, options))
        yield ""


CHUNK = 2**18  # tokens
SENTENCE_ENDS = (".", "!", "?", "。")


def write_tokens(lines: Iterable[str], tokenizer: Tokenizer, path: Path) -> Coverage:
    ends_V = np.array([tokenizer.piece(i).endswith(SENTENCE_ENDS) for i in range(len(tokenizer))])
    in_document, coverage = False, Coverage(tokenizer)
    with path.open("wb") as file:
        for line in lines:
            coverage.add(line)
            ids = tokenizer.ids(line) if line else ([tokenizer.eod_id] if in_document else [])
            if ids:
                in_document = bool(line)
                token_T = np.array(ids)
                starts_T = np.concatenate([[True], ends_V[token_T[:-1]]])
                file.write((2 * token_T + starts_T).astype("<i4").tobytes())
    return coverage


def write_ids(sequences: Iterable[Ints], length: int, path: Path) -> None:
    """A sequence that is longer than a row becomes several rows."""
    with path.open("wb") as file:
        for token_T in sequences:
            coded_T = 2 * token_T
            coded_T[[part.start for part in layout.pieces(len(token_T), length)]] += 1
            file.write(coded_T.astype("<i4").tobytes())


@dataclass(frozen=True)
class Corpus:
    """Tokens `start` to `start + size` of a token file, joined into a ring."""

    path: Path
    start: int
    size: int
    _mapping: mmap.mmap

    @classmethod
    def open(cls, path: Path, start: int = 0, stop: int | None = None) -> "Corpus":
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return cls(path, start, len(range(len(mapping) // 4)[start:stop]), mapping)

    def close(self) -> None:
        """Windows cannot remove a file that is mapped."""
        self._mapping.close()

    def read(self, start: int, count: int, direction: int) -> tuple[Ints, Mask]:
        """Tokens, forwards (1) or backwards (-1), and which of them come first in a sentence."""
        place_N = self.start + (start + direction * np.arange(-1, count)) % self.size
        coded = np.frombuffer(self._mapping, "<i4")[place_N]
        if sys.platform != "win32":  # or else every page that was read would count as our memory
            self._mapping.madvise(mmap.MADV_DONTNEED)
        starts = coded % 2 == 1
        return (coded[1:] // 2).astype(np.int64), starts[1:] if direction == 1 else starts[:-1]

    def counts(self, vocabulary: int) -> Ints:
        """How often each token occurs."""
        count_V = np.zeros(vocabulary, np.int64)
        for coded in self._chunks():
            count_V += np.bincount(coded // 2, minlength=vocabulary)
        return count_V

    def starts(self) -> Ints:
        """Where each sentence, or row of ids, begins."""
        chunks = enumerate(self._chunks())
        return np.concatenate([n * CHUNK + np.flatnonzero(coded % 2) for n, coded in chunks])

    def _chunks(self) -> Iterator[Ints]:
        """Read from the file, so that no page stays mapped."""
        for done in range(0, self.size, CHUNK):
            count, offset = min(CHUNK, self.size - done), 4 * (self.start + done)
            yield np.fromfile(self.path, "<i4", count, offset=offset)
