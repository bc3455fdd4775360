"""A job's rows: as lines to read, or as a file of CSV, JSON Lines, Parquet or NumPy's .npy."""

import codecs
import csv
import io
import json
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import numpy as np

from ..errors import XLNetError, import_extra
from ..tasks.task import TASKS, Record
from .cells import as_spreadsheet_text, to_json
from .job import ERROR, Job

Chunks = Iterable[list[Record]]

_MARK = b"xlnet_ref"  # in a Parquet file's metadata
_NPY_HEADER = 320  # bytes. NumPy's own have 128, so this one can be told from them


def check_format(path: Path, job: Job) -> None:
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


def write(file: BinaryIO, suffix: str, job: Job, chunks: Chunks) -> None:
    _WRITERS[suffix.lower()](file, job, chunks)


def holds_results(path: Path) -> bool:
    """Whether we wrote this file, as far as its format lets us tell."""
    suffix = path.suffix.lower()
    try:
        with path.open("rb") as file:
            if suffix == ".parquet":
                parquet = import_extra("pyarrow.parquet", "parquet", "Writing Parquet")
                return _MARK in (parquet.read_schema(file).metadata or {})
            first = file.readline(2**24)
            rest = first + file.read(2**20)
        if suffix == ".npy" or not first:
            return len(first) in (0, _NPY_HEADER)
        text = first.decode("utf-8-sig")
        names = set(json.loads(text) if text[0] == "{" else re.split("[,\t]", text.rstrip()))
        if "entities" in names and names - {"entities", ERROR} and b"entity_group" not in rest:
            return False  # users' own annotations go by that name too
        return any(names >= task.blank(()).keys() for task in TASKS.values())
    except (ValueError, OSError, RecursionError):
        return False


def count_rows(path: Path) -> int | None:
    """How many results the file holds, or None if it ends in the middle of one."""
    suffix = path.suffix.lower()
    with suppress(ValueError, OSError, EOFError, csv.Error):
        if suffix == ".npy":
            return len(np.load(path, mmap_mode="r"))
        if suffix == ".parquet":
            parquet = import_extra("pyarrow.parquet", "parquet", "Writing Parquet")
            return int(parquet.read_metadata(path).num_rows)
        with path.open(encoding="utf-8", newline="") as file:
            if not all(line.endswith(("\n", "\r")) for line in file):
                return None
            file.seek(0)
            if suffix == ".jsonl":
                return sum(1 for _ in file)
            rows = csv.reader(file, delimiter="," if suffix == ".csv" else "\t", strict=True)
            return sum(1 for _ in rows) - 1
    return None


def _json_lines(file: BinaryIO, job: Job, chunks: Chunks) -> None:
    for row in chain.from_iterable(chunks):
        file.write(to_json(row).encode() + b"\n")


def _delimited(file: BinaryIO, job: Job, chunks: Chunks, delimiter: str = ",") -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return as_spreadsheet_text(value)
        return to_json(value) if isinstance(value, list | tuple | dict | np.ndarray) else value

    writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), delimiter=delimiter)
    writer.writerow(map(cell, [*map(job.kept_name, job.keep), *job.example]))
    writer.writerows(map(cell, row.values()) for row in chain.from_iterable(chunks))


def _npy(file: BinaryIO, job: Job, chunks: Chunks) -> None:
    missing_D, count = np.full_like(job.example["embedding"], np.nan), 0
    file.seek(_NPY_HEADER)
    for row in chain.from_iterable(chunks):
        file.write((missing_D if row.get(ERROR) else row["embedding"]).tobytes())
        count += 1
    header = {
        "descr": missing_D.dtype.str,
        "fortran_order": False,
        "shape": (count, len(missing_D)),
    }
    start = np.lib.format.magic(1, 0) + (_NPY_HEADER - 10).to_bytes(2, "little")
    file.seek(0)
    file.write((start + repr(header).encode()).ljust(_NPY_HEADER - 1) + b"\n")


def _parquet(file: BinaryIO, job: Job, chunks: Chunks) -> None:
    import pyarrow.parquet

    tables = arrow_tables(job, chunks, Path(file.name).parent)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def arrow_tables(job: Job, chunks: Chunks, folder: Path | None = None) -> Iterator[Any]:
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
        yield pa.table({name: column(name, rows) for name in types}, metadata={_MARK: b"1"})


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
