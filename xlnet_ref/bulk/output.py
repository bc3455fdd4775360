"""A job's output file: it appears whole, can be resumed, and replaces only earlier results."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import XLNetError, warn
from ..files.atomic import Inputs, check_file
from ..tasks.task import Record
from . import writers
from .chunks import RowCounter, in_chunks
from .job import ERROR, BulkJob, Input
from .journal import Journal, folder_of, journaled_rows, open_journal
from .record import JobRecord, count_rows, is_earlier_output

_HAS_MARKED = "This job has marked bad rows. Resume it with --on-error mark."


class OutputFile:
    def __init__(
        self, job: BulkJob, path: Path, flags: dict[str, Any], reads: Inputs, counter: RowCounter
    ) -> None:
        """`flags` must be the same on resuming. `reads` names the job's model and input."""
        writers.check_format(path, job)
        self._job, self._path, self._reads, self._counter = job, path, reads, counter
        model = [job.backend.fingerprint, job.backend.config.labels]
        self._settings = {"task": job.task.name, "model": model} | flags
        further = {"--keep": job.keep, "model's settings": job.model_settings}
        self._record = JobRecord(path, self._settings | further)
        self._fault: XLNetError | None = None  # that ended the rows

    def write(self, inputs: Iterator[Input], *, resume: bool, overwrite: bool) -> None:
        path = self._path
        check_file(path, inputs=self._reads, is_own=self._is_ours)
        may_replace = overwrite or (resume and folder_of(path).exists())
        if path.exists() and not may_replace:
            self._require_finished(inputs, resume=resume)
            return
        with _resumable(path), open_journal(path, may_exist=resume or overwrite) as journal:
            journal.start(self._settings, resume=resume)
            with journal.staged.open("wb") as file:
                writers.write(file, path.suffix, self._job, self._chunks(journal, inputs))
                file.flush()
                os.fsync(file.fileno())
            if self._fault and not self._counter.rows:
                journal.is_needed = False
                raise self._fault
            # A file may have appeared meanwhile.
            check_file(path, inputs=self._reads, is_own=lambda x: may_replace and self._is_ours(x))
            journal.staged.replace(path)
            self._record.write(self._counter.errors)
            journal.is_needed = bool(self._fault)
        if self._fault:
            raise XLNetError(
                f"{self._fault} The {self._counter.rows:,} earlier result(s) are in {path}. "
                "Continue with --resume, once that is fixed or, for a bad row, with --on-error "
                "mark."
            )

    def _is_ours(self, path: Path) -> bool:
        """A job that was killed before its record may have left just the rows of its journal."""
        if is_earlier_output(path):
            return True
        rows = journaled_rows(path) if path.suffix.lower() == ".npy" else 0  # it has no columns
        return bool(rows) and rows == count_rows(path)

    def _require_finished(self, inputs: Iterator[Input], *, resume: bool) -> None:
        if not resume:
            raise XLNetError(
                f"{self._path} holds earlier results. Name another file, or pass --overwrite."
            )
        errors = self._record.require_same(inputs)
        if errors and not self._job.marks_errors:
            raise XLNetError(_HAS_MARKED)
        marked = f" {errors:,} of its rows have an error in place of a result." if errors else ""
        warn(
            f"{self._path} is finished, so there is nothing to resume. --overwrite starts "
            f"again.{marked}"
        )

    def _chunks(self, journal: Journal, inputs: Iterator[Input]) -> Iterator[list[Record]]:
        yield from (self._rows(*done) for done in journal.replay(inputs))
        try:
            for done in in_chunks(self._job, inputs):
                chunk = [each for each, _ in done]
                journal.add(chunk, records := [self._job.record(result) for _, result in done])
                yield self._rows(chunk, records)
        except XLNetError as error:
            self._fault = error

    def _rows(self, chunk: Sequence[Input], records: list[Record]) -> list[Record]:
        job, failures = self._job, [bool(record.get(ERROR)) for record in records]
        if any(failures) and not job.marks_errors:
            raise XLNetError(_HAS_MARKED)
        self._counter.add(failures)
        self._record.add(chunk)
        marked = ({name: record.get(name) for name in job.example} for record in records)
        return [job.row(each, record) for each, record in zip(chunk, marked, strict=True)]


@contextmanager
def _resumable(path: Path) -> Iterator[None]:
    """A full disk loses nothing that the journal holds."""
    try:
        yield
    except (OSError, XLNetError) as error:
        cause = error.__cause__ if isinstance(error, XLNetError) else error
        if not isinstance(cause, OSError):
            raise
        raise XLNetError(
            f"Cannot write {path}: {cause.strerror or cause}. Check the free space and the "
            "permissions, then run the same command with --resume."
        ) from None
