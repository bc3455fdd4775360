"""A task command's run: its options, and its results on standard output or in a file."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import XLNetError
from ..options import Options, bool_option, choice_option, option
from ..text.formatting import line, to_json
from .chunks import RowCounter, in_chunks
from .job import BulkJob, Input


@dataclass(frozen=True, kw_only=True)
class BulkOptions(Options):
    title = "bulk jobs"

    output: str | None = option(None, "write .csv, .tsv, .jsonl, .parquet or .npy", metavar="OUT")
    keep: Sequence[str] | None = option(
        None, "copy this column of the input too", action="append", metavar="COLUMN"
    )
    resume: bool = bool_option(False, "continue the job that was writing OUT")
    overwrite: bool = bool_option(False, "replace earlier results in OUT")
    on_error: str = choice_option(
        "stop", "at a bad row, stop, or put its error in the result's place", ("stop", "mark")
    )


@dataclass(frozen=True)
class Invocation:
    """What a command was given, apart from its options."""

    texts: Sequence[str]
    input: str | None  # a file, in place of `texts`
    model: str
    prints_json: bool
    settings: dict[str, Any]  # which must be the same on resuming


def run(job: BulkJob, invocation: Invocation, options: BulkOptions) -> None:
    if invocation.texts and job.keep:
        raise XLNetError("--keep copies a column of a file. Pass --input FILE.")
    if options.output is None and (options.resume or options.overwrite):
        raise XLNetError("--resume and --overwrite are about a file. Name it with --output.")
    items = job.shared.items(invocation.texts) if invocation.texts else []
    given = [Input(item, f"TEXT {n}") for n, item in enumerate(items, 1)]
    inputs = (
        job.covered(job.read(invocation.input), invocation.input)
        if invocation.input
        else iter(given)
    )
    with RowCounter(job, invocation.input, prints=options.output is None) as progress:
        if options.output is not None:
            from .output import OutputFile  # printing needs no filelock

            reads, path = [invocation.model, invocation.input], Path(options.output)
            folder = Path(invocation.input or os.devnull).resolve()
            if folder.is_dir() and path.resolve().is_relative_to(folder):
                raise XLNetError(
                    f"{path} would be read as an input. Write it outside {invocation.input}."
                )
            output = OutputFile(job, path, invocation.settings, reads, progress)
            output.write(inputs, resume=options.resume, overwrite=options.overwrite)
            return
        for chunk in in_chunks(job, inputs):
            for each, result in chunk:
                if invocation.prints_json:
                    print(to_json(job.row(each, job.record(result))))
                else:
                    print(line(job.cells(result), [*each.kept.values()]))
            sys.stdout.flush()
            progress.add([isinstance(result, XLNetError) for _, result in chunk])


def stream(job: BulkJob, texts: Sequence[str]) -> None:
    """Someone is watching, so show each part of a result as it comes."""
    shown: Any = {"stream": lambda _, part: print(part, end="", flush=True)}
    for text in texts:
        list(job.task(job.backend, [text], replace(job.options, **shown)))
        print(flush=True)
