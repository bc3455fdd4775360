"""A corpus, tokenized once into a file that is mapped rather than loaded.

Each token is one little-endian int32: twice its id, plus 1 if it starts a sentence, or a
row of ids.
"""

import mmap
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..spec.arrays import Ints, Mask
from ..text import layout
from ..text.tokenizer import Tokenizer

CHUNK = 2**18  # tokens
SENTENCE_ENDS = (".", "!", "?", "。")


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
