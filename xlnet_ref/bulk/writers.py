"""A job's rows as a file of CSV, JSON Lines, Parquet or NumPy's .npy."""

import codecs
import csv
import io
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import numpy as np

from ..errors import XLNetError, import_extra
from ..tasks.task import Record
from ..text.formatting import as_spreadsheet_text, to_json
from .job import ERROR, BulkJob

Chunks = Iterable[list[Record]]

MARK = b"xlnet_ref"  # in a Parquet file's metadata


def check_format(path: Path, job: BulkJob) -> None:
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise XLNetError(f"Cannot tell the format of {path}. End it in {', '.join(_WRITERS)}.")
    if suffix == ".npy" and (np.ndim(job.example.get("embedding", 0)) != 1 or job.keep):
        raise XLNetError(
            "A .npy file holds one vector for each text, as embed gives, and no other column. "
            "Write .parquet or .jsonl instead."
        )
    if suffix == ".parquet":
        import_extra("pyarrow", "parquet", "Writing Parquet")


def write(file: BinaryIO, suffix: str, job: BulkJob, chunks: Chunks) -> None:
    _WRITERS[suffix.lower()](file, job, chunks)


def _json_lines(file: BinaryIO, job: BulkJob, chunks: Chunks) -> None:
    for row in chain.from_iterable(chunks):
        file.write(to_json(row).encode() + b"\n")


def _delimited(file: BinaryIO, job: BulkJob, chunks: Chunks, delimiter: str = ",") -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return as_spreadsheet_text(value)
        return to_json(value) if isinstance(value, list | tuple | dict | np.ndarray) else value

    writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), delimiter=delimiter)
    writer.writerow(map(cell, [*map(job.kept_name, job.keep), *job.example]))
    writer.writerows(map(cell, row.values()) for row in chain.from_iterable(chunks))


def _npy(file: BinaryIO, job: BulkJob, chunks: Chunks) -> None:
    missing_D, count = np.full_like(job.example["embedding"], np.nan), 0
    header = np.lib.format.header_data_from_array_1_0(missing_D[None])
    np.lib.format.write_array_header_1_0(file, header)  # it leaves room for the count to grow
    for row in chain.from_iterable(chunks):
        file.write((missing_D if row.get(ERROR) else row["embedding"]).tobytes())
        count += 1
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (count, len(missing_D))})


def _parquet(file: BinaryIO, job: BulkJob, chunks: Chunks) -> None:
    import pyarrow.parquet

    tables = arrow_tables(job, chunks, Path(file.name).parent)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def arrow_tables(job: BulkJob, chunks: Chunks, folder: Path | None = None) -> Iterator[Any]:
    """At least one table, and all with one schema. `folder` has room for the rows meanwhile."""
    import pyarrow as pa

    def plain(value: Any) -> Any:
        return [*value] if isinstance(value, np.ndarray) and value.ndim > 1 else value

    def column(name: str, rows: list[Record]) -> Any:
        values = [plain(row[name]) for row in rows]
        is_spelled = pa.types.is_temporal(types[name]) and any(type(x) is str for x in values)
        with _of_one_type(name):
            return (
                pa.array(values).cast(types[name]) if is_spelled else pa.array(values, types[name])
            )

    chunks = filter(None, chunks)
    chunks = chain([next(chunks, [])], chunks)  # the input's own types are known once it is open
    kept = {job.kept_name(name): job.kept_types.get(name) for name in job.keep}
    types = {name: kind or pa.null() for name, kind in kept.items()}
    if untyped := [name for name, kind in kept.items() if kind is None]:
        chunks = _after_typing(chunks, untyped, types, folder)
    for name, value in job.example.items():
        types[name] = pa.string() if name == ERROR else pa.array([plain(value)]).type
    for rows in chunks:
        yield pa.table({name: column(name, rows) for name in types}, metadata={MARK: b"1"})


def _after_typing(
    chunks: Chunks, names: list[str], types: dict[str, Any], folder: Path | None
) -> Chunks:
    """The same chunks, once `types` fits them all: 4.5 may follow a thousand whole numbers."""
    import pyarrow as pa
    import pyarrow.parquet

    with TemporaryFile(dir=folder) as waiting:
        for rows in chunks:
            pickle.dump(rows, waiting)
            for name in names:
                with _of_one_type(name):
                    both = types[name], pa.array([row[name] for row in rows]).type
                    schemas = [pa.schema({name: kind}) for kind in both]
                    types[name] = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        for name in names:
            types[name] = pa.string() if types[name] == pa.null() else types[name]
            with _of_one_type(name):  # Parquet has no object without keys
                pyarrow.parquet.write_table(
                    pa.schema({name: types[name]}).empty_table(), io.BytesIO()
                )
        end = waiting.tell()
        waiting.seek(0)
        while waiting.tell() < end:
            yield pickle.load(waiting)


@contextmanager
def _of_one_type(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        raise XLNetError(
            f"The kept column {name!r:.60} has values of several types, or of one that Parquet "
            f"cannot hold ({error!s:.200}). Give it one type, or write .jsonl."
        ) from None


_WRITERS: dict[str, Any] = {
    ".csv": _delimited,
    ".tsv": partial(_delimited, delimiter="\t"),
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    ".npy": _npy,
}
