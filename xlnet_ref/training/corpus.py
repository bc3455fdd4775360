"""Text files, tokenized once into a file that is mapped rather than loaded.

Each token is one little-endian int32: twice its id, plus 1 if it starts a sentence.
"""

import mmap
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Ints, Mask
from ..text.readers import ReadOptions, read_lines
from ..text.tokenizer import Tokenizer

CHUNK = 2**18  # tokens
SENTENCE_ENDS = (".", "!", "?", "。")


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


def write_tokens(lines: Iterable[str], tokenizer: Tokenizer, path: Path) -> None:
    ends_V = np.array([tokenizer.piece(i).endswith(SENTENCE_ENDS) for i in range(len(tokenizer))])
    in_document = False
    with path.open("wb") as file:
        for line in lines:
            ids = tokenizer.ids(line) if line else [tokenizer.eod_id] * in_document
            if ids:
                in_document = bool(line)
                token_T = np.array(ids)
                starts_T = np.concatenate([[True], ends_V[token_T[:-1]]])
                file.write((2 * token_T + starts_T).astype("<i4").tobytes())


@dataclass(frozen=True)
class Corpus:
    """Tokens `start` to `start + size` of a token file, joined into a ring."""

    path: Path
    start: int
    size: int
    _coded: Ints
    _mapping: mmap.mmap

    @classmethod
    def open(cls, path: Path, start: int = 0, stop: int | None = None) -> "Corpus":
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        coded = np.frombuffer(mapping, "<i4")[start:stop]
        return cls(path, start, len(coded), coded, mapping)

    def read(self, start: int, count: int, direction: int) -> tuple[Ints, Mask]:
        """Tokens, forwards (1) or backwards (-1), and which of them come first in a sentence."""
        coded = self._coded[(start + direction * np.arange(-1, count)) % self.size]
        if sys.platform != "win32":  # or else every page that was read would count as our memory
            self._mapping.madvise(mmap.MADV_DONTNEED)
        starts = coded % 2 == 1
        return (coded[1:] // 2).astype(np.int64), starts[1:] if direction == 1 else starts[:-1]

    def counts(self, vocabulary: int) -> Ints:
        """How often each token occurs. It reads the file, so that no page stays mapped."""
        count_V = np.zeros(vocabulary, np.int64)
        for done in range(0, self.size, CHUNK):
            count, offset = min(CHUNK, self.size - done), 4 * (self.start + done)
            coded = np.fromfile(self.path, "<i4", count, offset=offset)
            count_V += np.bincount(coded // 2, minlength=vocabulary)
        return count_V
