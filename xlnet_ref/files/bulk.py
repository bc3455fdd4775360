"""A job's rows, a chunk at a time: to standard output, or to a file that can be resumed."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..atomic import check_file
from ..errors import XLNetError, warn
from ..options import Options, choice, option, switch
from ..tasks.task import Record
from ..text.coverage import UnknownTextError
from . import results
from .cells import line, to_json
from .job import ERROR, Input, Job

CHUNK_CHARACTERS = 131_072
CHUNK_SCORES = 500_000  # a result holds one for each label
_SMALLEST = 32  # what even an empty input counts for, as its result takes room too
_HAS_MARKED = "This job has marked bad rows. Resume it with --on-error mark."


@dataclass(frozen=True, kw_only=True)
class BulkOptions(Options):
    title = "bulk jobs"

    output: str | None = option(None, "write .csv, .tsv, .jsonl, .parquet or .npy", metavar="OUT")
    keep: Sequence[str] | None = option(
        None, "copy this column of the input too", action="append", metavar="COLUMN"
    )
    resume: bool = switch(False, "continue the job that was writing OUT")
    overwrite: bool = switch(False, "replace earlier results in OUT")
    on_error: str = choice(
        "stop", "at a bad row, stop, or put its error in the result's place", ("stop", "mark")
    )


@dataclass(frozen=True)
class Request:
    """What a command was given, apart from its options."""

    texts: Sequence[str]
    input: str | None  # a file, in place of `texts`
    model: str
    prints_json: bool
    settings: dict[str, Any]  # which must be the same on resuming


def run(job: Job, request: Request, options: BulkOptions) -> None:
    if request.texts and job.keep:
        raise XLNetError("--keep copies a column of a file. Pass --input FILE.")
    if options.output is None and (options.resume or options.overwrite):
        raise XLNetError("--resume and --overwrite are about a file. Name it with --output.")
    items = job.shared.items(request.texts) if request.texts else []
    given = [Input(item, f"TEXT {n}") for n, item in enumerate(items, 1)]
    inputs = job.covered(job.read(request.input), request.input) if request.input else iter(given)
    with _Progress(job, request.input, prints=options.output is None) as progress:
        if options.output is not None:
            _write(job, Path(options.output), request, options, inputs, progress)
            return
        for chunk in _results(job, inputs):
            for each, result in chunk:
                if request.prints_json:
                    print(to_json(job.row(each, job.record(result))))
                else:
                    print(line(job.cells(result), [*each.kept.values()]))
            sys.stdout.flush()
            progress.add([isinstance(result, XLNetError) for _, result in chunk])


def stream(job: Job, texts: Sequence[str]) -> None:
    """Someone is watching, so show each part of a result as it comes."""
    shown: Any = {"stream": lambda _, part: print(part, end="", flush=True)}
    for text in texts:
        list(job.task(job.backend, [text], replace(job.options, **shown)))
        print(flush=True)


def _results(job: Job, inputs: Iterator[Input]) -> Iterator[list[tuple[Input, Any]]]:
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


def _write(
    job: Job,
    path: Path,
    request: Request,
    options: BulkOptions,
    inputs: Iterator[Input],
    progress: "_Progress",
) -> None:
    from .journal import Provenance, folder_of, open_journal  # printing needs no filelock

    faults: list[XLNetError] = []
    results.check_format(path, job)
    is_resumed = options.resume and folder_of(path).exists()
    guard: dict[str, Any] = {
        "inputs": [request.model, request.input],
        "is_own": results.holds_results,
    }
    check_file(path, **guard)
    folder = Path(request.input or os.devnull).resolve()
    if folder.is_dir() and path.resolve().is_relative_to(folder):
        raise XLNetError(f"{path} would be read as an input. Write it outside {request.input}.")
    model = [job.backend.fingerprint, job.backend.config.labels]
    settings = {"task": job.task.name, "model": model} | request.settings
    provenance = Provenance(
        path, settings | {"--keep": job.keep, "model's settings": job.model_settings}
    )
    if path.exists() and not (options.overwrite or is_resumed):
        if not options.resume:
            raise XLNetError(
                f"{path} holds earlier results. Name another file, or pass --overwrite."
            )
        errors = provenance.require_same(inputs, results.count_rows)
        if errors and not job.marks_errors:
            raise XLNetError(_HAS_MARKED)
        marked = f" {errors:,} of its rows have an error in place of a result." if errors else ""
        warn(
            f"{path} is finished, so there is nothing to resume. --overwrite starts again.{marked}"
        )
        return
    if not options.overwrite and not is_resumed:
        guard["is_own"] = lambda _: False  # nor may one that appears meanwhile be replaced

    def rows(chunk: Sequence[Input], records: list[Record]) -> list[Record]:
        failures = [bool(record.get(ERROR)) for record in records]
        if any(failures) and not job.marks_errors:
            raise XLNetError(_HAS_MARKED)
        progress.add(failures)
        provenance.add(chunk)
        marked = ({name: record.get(name) for name in job.example} for record in records)
        return [job.row(each, record) for each, record in zip(chunk, marked, strict=True)]

    def chunks() -> Iterator[list[Record]]:
        yield from (rows(*done) for done in journal.replay(inputs))
        try:
            for done in _results(job, inputs):
                chunk = [each for each, _ in done]
                journal.add(chunk, records := [job.record(result) for _, result in done])
                yield rows(chunk, records)
        except XLNetError as error:
            faults.append(error)

    may_exist = options.resume or options.overwrite
    with _resumable(path), open_journal(path, may_exist=may_exist) as journal:
        journal.start(settings, resume=options.resume)
        with journal.staged.open("wb") as file:
            results.write(file, path.suffix, job, chunks())
            file.flush()
            os.fsync(file.fileno())
        if faults and not progress.rows:
            journal.is_needed = False
            raise faults[0]
        check_file(path, **guard)
        journal.staged.replace(path)
        provenance.write(progress.errors)
        journal.is_needed = bool(faults)
    if faults:
        raise XLNetError(
            f"{faults[0]} The {progress.rows:,} earlier result(s) are in {path}. Continue with "
            "--resume, once that is fixed or, for a bad row, with --on-error mark."
        )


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


class _Progress:
    """Counts rows, with a bar on a terminal that the results are not printed to."""

    def __init__(self, job: Job, input: str | None, *, prints: bool) -> None:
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

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        if self.errors:
            warn(f"{self.errors:,} of {self.rows:,} rows have an error in place of a result.")
