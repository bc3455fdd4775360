"""A job's results a chunk at a time, and a count of them for the user."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..errors import XLNetError, warn
from ..text.coverage import UnknownTextError
from .job import BulkJob, Input

CHUNK_CHARACTERS = 131_072
CHUNK_SCORES = 500_000  # a result holds one for each label
_SMALLEST = 32  # what even an empty input counts for, as its result takes room too


def in_chunks(job: BulkJob, inputs: Iterator[Input]) -> Iterator[list[tuple[Input, Any]]]:
    """Whatever came before a fault is given before the fault is raised."""
    labels = getattr(job.options, "labels", job.backend.config.labels)
    smallest = max(_SMALLEST, CHUNK_CHARACTERS * len(labels) // CHUNK_SCORES)
    fault, size = None, CHUNK_CHARACTERS
    while fault is None and size >= CHUNK_CHARACTERS:
        chunk, size, done = [], 0, []
        try:
            for each in inputs:
                chunk.append(each)
                if (size := size + _size(each.item) + smallest) >= CHUNK_CHARACTERS:
                    break
        except UnknownTextError:  # these rows have no result worth giving
            raise
        except XLNetError as error:
            fault = error
        try:
            for pair in job.results(chunk):
                done.append(pair)
        except XLNetError as error:
            fault = error
        if done:
            yield done
    if fault:
        raise fault


def _size(item: Any) -> int:
    return sum(map(_size, item)) if isinstance(item, list | tuple) else len(str(item))


class RowCounter:
    """Counts rows, with a bar on a terminal that the results are not printed to."""

    def __init__(self, job: BulkJob, input: str | None, *, prints: bool) -> None:
        self.rows = self.errors = 0
        self._bar: Any = None
        if input and sys.stderr.isatty() and not (prints and sys.stdout.isatty()):
            from tqdm import tqdm

            total = None
            with suppress(XLNetError):  # which is reported when its row is reached
                if os.path.isfile(input) or os.path.isdir(input):
                    total = sum(1 for _ in job.read(input))
            self._bar = tqdm(total=total, unit=" rows")

    def add(self, failures: list[bool]) -> None:
        self.rows, self.errors = self.rows + len(failures), self.errors + sum(failures)
        if self._bar is not None:
            self._bar.update(len(failures))

    def __enter__(self) -> "RowCounter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        if self.errors:
            warn(f"{self.errors:,} of {self.rows:,} rows have an error in place of a result.")
