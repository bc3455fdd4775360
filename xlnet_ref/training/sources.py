"""What a user gives as a corpus: files and folders, or texts or ids in memory."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.model_files import opened
from ..errors import XLNetError
from ..spec.arrays import Ints
from ..text.readers import ReadOptions, read_lines, read_texts
from .start import digest

MAX_ID = 2**22 - 1


@dataclass(frozen=True)
class Source:
    name: str
    reading: ReadOptions
    paths: Sequence[Path] = ()  # as they were given
    files: Sequence[Path] = ()
    items: Sequence[Any] = ()  # in memory

    @classmethod
    def of(cls, data: Any, name: str, reading: ReadOptions) -> "Source":
        if isinstance(data, str | os.PathLike):
            data = [Path(data)]
        elif hasattr(data, "columns"):
            texts = read_texts(data, reading)
            data = [text if isinstance(text, str) else "\n".join(text) for text in texts]
        if not isinstance(data, Iterable) or isinstance(data, bytes | Mapping | set):
            raise XLNetError(f"{name} is {data!r:.40}. Give files, texts or sequences of ids.")
        if not (items := list(data)):
            raise XLNetError(f"{name} is empty. Give files, texts or sequences of ids.")
        if not all(map(_is_path, items)):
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
                    f"{vocabulary - 1:,}. Correct it, or use a model with a larger --vocab-size."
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


def _is_path(item: Any) -> bool:
    return isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.exists(item))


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
