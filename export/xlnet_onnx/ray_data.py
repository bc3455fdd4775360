"""Any batch task on a Ray cluster, through Ray Data. docs/files.md is its manual."""

import argparse
import os
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlnet_ref.bulk.job import BulkJob
from xlnet_ref.bulk.writers import arrow_tables
from xlnet_ref.cli.common import at_least
from xlnet_ref.errors import XLNetError, import_extra, option_name
from xlnet_ref.files.atomic import new_folder
from xlnet_ref.tasks.task import TASKS
from xlnet_ref.text.coverage import FIRST_ROWS, UnknownTextError
from xlnet_ref.text.readers import LOG, ReadOptions

from .running.backend import OnnxBackend, Settings
from .running.bundle import find_bundle
from .running.devices import LOCAL_RANK, parse_device
from .running.opening import open_unchecked, reopened

if TYPE_CHECKING:
    from .engine import Engine

__all__ = ["apply", "read"]

BATCH_ROWS = 256
FILE_ROWS = 50_000


def read(path: str | os.PathLike[str], *, options: ReadOptions | None = None) -> Any:
    """A Ray dataset from Parquet, or from CSV or TSV with a header: a file, a folder or a URI.

    Every cell of a CSV stays text. `options` may give the format, delimiter, encoding and quotes.
    """
    return _opened(path, options or ReadOptions())[0]


def _opened(path: str | os.PathLike[str], options: ReadOptions) -> tuple[Any, list[str]]:
    """The dataset, and the names of its columns."""
    data = import_extra("ray.data", "ray", "A job on Ray")
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.dataset

    path = os.path.abspath(path) if os.path.exists(path) else os.fspath(path)
    try:
        files = pa.dataset.dataset(path, schema=pa.schema([])).files
        kinds = {options.format or Path(file).suffix.lower()[1:] for file in files}
        if len(kinds) > 1:
            raise XLNetError(f"Ray reads one format, but {path} holds several. Split it up.")
        kind = next(iter(kinds), "")
        if kind == "parquet":
            names = pa.dataset.dataset(path, partitioning="hive").schema.names
            return data.read_parquet(path), names
        if kind not in ("csv", "tsv") or options.header is False:
            raise XLNetError(f"Ray reads Parquet, or CSV with a header, and {path} is neither.")
        reading = pa.csv.ReadOptions(
            encoding=options.encoding or "utf8", skip_rows=options.skip_lines or 0
        )
        delimiter, quotes = options.delimiter or ("\t" if kind == "tsv" else ","), options.quotes
        if quotes is None and os.path.exists(path):
            quotes = _has_quoting(path, options, delimiter)
        parsing = pa.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=quotes is not False and '"',
            newlines_in_values=True,
        )
        layout = pa.dataset.CsvFileFormat(parsing, read_options=reading)
        names = pa.dataset.dataset(path, format=layout).schema.names
    except (OSError, pa.ArrowException) as error:
        raise XLNetError(
            f"Cannot read {path}: {error!s:.200}. Check it and its --format."
        ) from None
    as_text = pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    rules = {"read_options": reading, "parse_options": parsing, "convert_options": as_text}
    return data.read_csv(path, **rules), names


def _has_quoting(path: str, options: ReadOptions, delimiter: str) -> bool:
    """Arrow pairs any two quotes and joins the rows between them, so our reader looks first."""
    from xlnet_ref.text.readers.opening import read_source
    from xlnet_ref.text.readers.records import records_of
    from xlnet_ref.text.readers.source import Source

    found: set[bool | None] = set()
    step = f"Pass {option_name('quotes', False)} if quotes are text."

    def records(source: Source) -> Iterator[Any]:
        for record in records_of(source, delimiter):
            if record.fault:
                raise source.problem(record.line, f"{record.fault}. Fix it. {step}")
            yield record
        found.add(source.has_quoting)

    for _ in read_source(Source(options), path, records):
        pass
    if found >= {True, False}:
        raise XLNetError(f"Only some files in {path} quote their cells. Save them alike. {step}")
    return False not in found


def apply(
    dataset: Any,
    bundle: "str | os.PathLike[str] | Engine",
    task: str,
    *,
    keep: Sequence[str] = (),
    options: ReadOptions | None = None,
    on_error: str = "stop",
    workers: int | None = None,
    **keywords: Any,
) -> Any:
    """A lazy dataset with a row of results for each row of `dataset`, in their order.

    bundle: a path or hub id that every node can open, or an engine, for its device and threads.
    task: the name of an engine's method, such as "classify". `keywords` go to that method.
    keep: columns to copy.
    options: which columns hold the inputs, if their names do not tell.
    on_error: "stop" at a bad row, or "mark" it in a column `error`.
    workers: by default, as many as the cluster has room for.
    """
    if on_error not in ("stop", "mark") or isinstance(keep, str):
        raise XLNetError('Give "stop" or "mark" as on_error, and a list of columns as keep.')
    if not isinstance(task, str) or task not in TASKS:
        raise XLNetError(f"There is no task {task!r:.40}. Use one of {', '.join(TASKS)}.")
    from xlnet_ref.methods import backend_of  # with every task, which a command does without

    from .engine import Engine

    record = TASKS[task]
    backend = (
        backend_of(bundle)
        if isinstance(bundle, Engine)
        else open_unchecked(find_bundle(bundle), Settings())
    )
    shared = record.input.of(**{x.name: keywords.pop(x.name, None) for x in fields(record.input)})
    asked = record.option_class.of(**keywords), shared, options, keep, on_error == "mark"
    return _mapped(dataset, BulkJob(backend, record, *asked), workers)


def add_ray_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on a Ray cluster").add_argument
    text = "run on Ray Data, from Parquet or CSV to the folder OUT of Parquet files"
    add("--ray", action="store_const", dest="runner", const=_run, help=text)
    add("--workers", type=at_least(1), metavar="N", help="default: as many as fit")


def _run(job: BulkJob, args: argparse.Namespace) -> None:
    if args.input in (None, "-") or args.output is None or args.resume or args.overwrite:
        raise XLNetError(
            "--ray needs --input FILE and a new folder as --output. It takes no --resume or "
            "--overwrite: Ray itself runs again what a lost worker was doing."
        )

    def write(folder: str) -> None:
        dataset, names = _opened(args.input, job.reading or ReadOptions())
        columns = job.columns(args.input, names)
        results = _mapped(dataset, job, args.workers)
        try:
            first = dataset.limit(FIRST_ROWS).iter_batches(batch_format="pyarrow")
            list(job.covered((each for rows in first for each in job.read(rows)), args.input))
            results.write_parquet(folder, mode="error", min_rows_per_file=FILE_ROWS)
        except UnknownTextError:
            raise
        except Exception as error:  # Ray wraps a worker's error in several of its own
            ours = re.findall(r"XLNetError: (.*)", "".join(traceback.format_exception(error)))
            cause = ours[-1] if ours else str(error).strip().rpartition("\n")[2]
            raise XLNetError(f"The job on Ray failed: {cause}") from error
        LOG.info("read %s: on Ray; %s", args.input, columns)

    if "://" in args.output:
        write(args.output)
        return
    with new_folder(Path(args.output), overwrite=False, own=lambda _: []) as temporary:
        temporary.rmdir()
        write(str(temporary))
        temporary.mkdir(exist_ok=True)  # Ray leaves no folder where there were no rows


def _mapped(dataset: Any, job: BulkJob, workers: int | None) -> Any:
    import ray.data

    if job.shared.joins_rows:
        raise XLNetError("Ray gives a result for each row. Put a query and its texts in each row.")
    if not ray.is_initialized():
        ray.init()
    assert isinstance(job.backend, OnnxBackend)
    settings = job.backend.settings
    asked = {x.name: getattr(job, x.name) for x in fields(job) if x.name != "backend"}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    count, needs = pool(nodes, settings.device, settings.threads or 1, workers)
    # Ray cuts a file by its bytes, which would leave hours of a model's work to one worker.
    mapped = dataset.repartition(target_num_rows_per_block=BATCH_ROWS).map_batches(
        _Worker,
        fn_constructor_args=[
            job.backend.origin(threads=settings.threads or 1),
            partial(BulkJob, **asked),
        ],
        batch_size=BATCH_ROWS,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=count, initial_size=count),
        **needs,
    )
    mapped.context.execution_options.preserve_order = True
    return mapped


def pool(
    nodes: Sequence[dict[str, float]], device: str, threads: int, workers: int | None
) -> tuple[int, dict[str, float]]:
    """How many workers to start, and what each reserves.

    Ray's tasks that read and write need a whole CPU on some node, and wait for ever without one.
    """
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    kind, index = parse_device(device)
    if kind.is_gpu:
        if index is not None:
            raise XLNetError(f"Ray gives each worker its GPU. Ask for {kind.kind}, with no number.")
        if not (gpus := int(sum(node.get("GPU", 0) for node in nodes))):
            raise XLNetError("The Ray cluster has no GPU. Add one, or use --device cpu.")
        return min(workers or gpus, gpus), {"num_gpus": 1, "num_cpus": 0}
    room = sum(count // threads for count in cpus)
    workers = workers or max(1, room - (len(nodes) > 1))
    if workers <= room and workers * threads < sum(cpus):
        return workers, {"num_cpus": threads}
    return workers, {"num_cpus": min(50, 100 * max(sum(cpus) - 1, 0) // workers) / 100}


class _Worker:
    def __init__(self, origin: tuple[Any, ...], job_on: Callable[[OnnxBackend], BulkJob]) -> None:
        import ray

        # Ray hides the other GPUs from CUDA, but not from Vulkan.
        for gpu in ray.get_gpu_ids():
            os.environ[LOCAL_RANK[0]] = str(gpu)
        self.job = job_on(reopened(*origin))

    def __call__(self, batch: Any) -> Any:
        return mapped_rows(self.job, batch)


def mapped_rows(job: BulkJob, table: Any) -> Any:
    """One Arrow table of results."""
    try:
        found = job.results(list(job.read(table)))
        rows = [job.row(each, job.record(_unplaced(result))) for each, result in found]
    except XLNetError as error:
        raise _unplaced(error) from None
    return next(arrow_tables(job, [rows]))


def _unplaced(result: Any) -> Any:
    """A row's number in its batch would only mislead."""
    return XLNetError(str(result).partition(": ")[2]) if isinstance(result, XLNetError) else result
