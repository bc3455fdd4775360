"""A job's rows, a chunk at a time: to standard output, or to a file that can be resumed."""

import os
import sys
import zlib
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..atomic import check_file, guarded_file
from ..errors import XLNetError, warn
from ..tasks import outputs
from ..tasks.jobs import ERROR, Input, Job
from ..tasks.records import Record, to_json
from ..text.readers import ReadOptions
from . import printing

CHUNK_CHARACTERS = 131_072
CHUNK_SCORES = 500_000  # a result holds one for each label
_SMALLEST = 32  # what even an empty input counts for, as its result takes room too
# Flags that change no result, or whose effect shows in the inputs.
_FREE = {"run", "texts", "input", "output", "keep", "resume", "overwrite", "json", "threads",
         "pack_weights", "model", "on_error", "workers"}  # fmt: skip


def add_bulk_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("bulk jobs").add_argument
    add("--output", metavar="OUT", help="write .csv, .tsv, .jsonl, .parquet or .npy")
    add("--keep", action="append", metavar="COLUMN", help="copy this column of the input too")
    add("--resume", action="store_true", help="go on with the job that was writing OUT")
    add("--overwrite", action="store_true", help="replace earlier results in OUT")
    add(
        "--on-error",
        choices=("stop", "mark"),
        help="at a bad row, stop (default), or put its error in the result's place",
    )


def run(job: Job, args: Namespace, cells: Callable[[Any], list[Any]]) -> None:
    if args.texts and job.keep:
        raise XLNetError("--keep copies a column of a file. Pass --input FILE.")
    if args.output is None and (args.resume or args.overwrite):
        raise XLNetError("--resume and --overwrite are about a file. Name it with --output.")
    given = [Input(job.item(text), f"TEXT {n}") for n, text in enumerate(args.texts, 1)]
    inputs = iter(given) if given else job.read(args.input)
    with _Progress(job, args) as progress:
        if args.output is not None:
            _write(job, args, inputs, progress)
            return
        for chunk in _results(job, inputs):
            for each, result in chunk:
                failed, kept = isinstance(result, XLNetError), [*each.kept.values()]
                if args.json:
                    print(to_json(job.row(each, job.record(each.item, result))))
                else:
                    print(printing.line([f"error: {result}"] if failed else cells(result), kept))
            sys.stdout.flush()
            progress.add([isinstance(result, XLNetError) for _, result in chunk])


def _results(job: Job, inputs: Iterator[Input]) -> Iterator[list[tuple[Input, Any]]]:
    """Whatever came before a fault is given before the fault is raised."""
    labels = job.options.get("labels") or job.model._backend.config.labels
    smallest = max(_SMALLEST, CHUNK_CHARACTERS * len(labels) // CHUNK_SCORES)
    fault, size = None, CHUNK_CHARACTERS
    while fault is None and size >= CHUNK_CHARACTERS:
        chunk, size, done = [], 0, []
        try:
            for each in inputs:
                chunk.append(each)
                if (size := size + _size(each.item) + smallest) >= CHUNK_CHARACTERS:
                    break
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


def _write(job: Job, args: Namespace, inputs: Iterator[Input], progress: "_Progress") -> None:
    from .journal import folder_of, open_journal  # printing need not wait for filelock

    path, faults = Path(args.output), list[XLNetError]()
    outputs.check_format(path, job)
    is_resumed = args.resume and folder_of(path).exists()
    guard: dict[str, Any] = {"inputs": [args.model, args.input], "is_own": outputs.holds_results}
    check_file(path, **guard)
    if os.path.isdir(args.input or "") and path.resolve().is_relative_to(
        Path(args.input).resolve()
    ):
        raise XLNetError(f"{path} would be read as an input. Write it outside {args.input}.")
    if path.exists() and not (args.overwrite or is_resumed):
        if not args.resume:
            raise XLNetError(
                f"{path} holds earlier results. Name another file, or pass --overwrite."
            )
        warn(f"{path} is finished, so there is nothing to resume. --overwrite starts again.")
        return
    if not args.overwrite and not is_resumed:
        guard["is_own"] = lambda _: False  # nor may one that appears meanwhile be replaced

    def rows(chunk: Iterable[Input], records: list[Record]) -> list[Record]:
        failures = [bool(record.get(ERROR)) for record in records]
        if any(failures) and not job.marks_errors:
            raise XLNetError("This job has marked bad rows. Resume it with --on-error mark.")
        progress.add(failures)
        marked = ({name: record.get(name) for name in job.example} for record in records)
        return [job.row(each, record) for each, record in zip(chunk, marked, strict=True)]

    def chunks() -> Iterator[list[Record]]:
        yield from (rows(*done) for done in journal.replay(inputs))
        try:
            for done in _results(job, inputs):
                chunk = [each for each, _ in done]
                journal.add(chunk, records := [job.record(e.item, result) for e, result in done])
                yield rows(chunk, records)
        except XLNetError as error:
            faults.append(error)

    with open_journal(path, may_exist=args.resume or args.overwrite) as journal:
        journal.start(_settings(job, args), resume=args.resume)
        with journal.staged.open("wb") as file:
            outputs.write(file, path.suffix, job, chunks())
        if faults and not progress.rows:
            journal.is_needed = False
            raise faults[0]
        with guarded_file(path, **guard) as temporary:
            journal.staged.replace(temporary)
        journal.is_needed = bool(faults)
    if faults:
        raise XLNetError(
            f"{faults[0]} The {progress.rows:,} earlier result(s) are in {path}. Go on with "
            "--resume, once the row is mended or with --on-error mark."
        )


def _settings(job: Job, args: Namespace) -> dict[str, Any]:
    """What must be the same on resuming."""
    model: Any = job.model
    if hasattr(model, "tensors"):
        weights = [zlib.crc32(each.tobytes()) for each in model.tensors.values()]
    else:
        weights = model._bundle.manifest.fingerprint
    free = _FREE | {*asdict(ReadOptions())}
    given = {name: value for name, value in vars(args).items() if value is not None}
    flags = {"--" + name.replace("_", "-"): given[name] for name in given.keys() - free}
    return {"task": job.task, "model": [weights, model.config.labels]} | flags


class _Progress:
    """Counts rows, with a bar on a terminal that the results are not printed to."""

    def __init__(self, job: Job, args: Namespace) -> None:
        self.rows = self.errors = 0
        self._bar: Any = None
        if args.input and sys.stderr.isatty() and (args.output or not sys.stdout.isatty()):
            from tqdm import tqdm

            total = None
            with suppress(XLNetError):  # which is reported when its row is reached
                if os.path.isfile(args.input) or os.path.isdir(args.input):
                    total = sum(1 for _ in job.read(args.input))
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
