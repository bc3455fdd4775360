"""A job's rows: as lines to read, or as a file of CSV, JSON Lines, Parquet or NumPy's .npy."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..errors import XLNetError, import_extra
from ..tasks.task import TASKS, Record
from .job import ERROR, Job
from .readers.values import is_number

Chunks = Iterable[list[Record]]

_MARK = b"xlnet_ref"  # in a Parquet file's metadata
_NPY_HEADER = 320  # bytes. NumPy's own have 128, so this one can be told from them
_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def to_json(value: Any, *, indent: int | None = None) -> str:
    """JSON that any parser reads. It has no Infinity or NaN, so those become null."""
    try:
        return json.dumps(value, indent=indent, allow_nan=False, default=_plain)
    except ValueError:
        return json.dumps(_finite(value), indent=indent, default=_plain)


def _plain(value: Any) -> Any:
    """An array as a list, and a date or a decimal as its text."""
    return _finite(value.tolist()) if hasattr(value, "tolist") else str(value)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def line(cells: Sequence[Any], kept: Sequence[Any] = ()) -> str:
    """One line, so that results line up with their inputs."""
    first = [_cell("" if value is None else str(value), is_kept=True) for value in kept]
    return "\t".join([*first, *map(_cell, cells)])


def _cell(value: Any, *, is_kept: bool = False) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else _BREAKS.sub(" ", str(value))
    text = as_spreadsheet_text(text, lightly=is_kept) if isinstance(value, str) else text
    # A quote inside a cell is text to every reader. One at its start is not.
    return '"' + text.replace('"', '""') + '"' if text.lstrip().startswith('"') else text


def as_spreadsheet_text(cell: str, *, lightly: bool = False) -> str:
    """With an apostrophe before what a spreadsheet would take for a formula.

    `lightly` spares what cannot call anything, such as the id -4Xk or the handle @ada.
    """
    formula = r"\s*(=|[-+@].*[(|])" if lightly else r"\s*(=|[-+@].)"
    is_formula = re.match(formula, cell, re.DOTALL) and not all(map(is_number, cell.split()))
    return "'" + cell if is_formula else cell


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


def _json_lines(file: BinaryIO, job: Job, chunks: Chunks) -> None:
    for row in chain.from_iterable(chunks):
        file.write(to_json(row).encode() + b"\n")


def _delimited(file: BinaryIO, job: Job, chunks: Chunks, delimiter: str = ",") -> None:
    def cell(value: Any, is_kept: bool) -> Any:
        if isinstance(value, str):
            return as_spreadsheet_text(value, lightly=is_kept)
        return to_json(value) if isinstance(value, list | tuple | dict | np.ndarray) else value

    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
    writer, kept = csv.writer(text, delimiter=delimiter), [*map(job.kept_name, job.keep)]
    writer.writerow(cell(name, True) for name in [*kept, *job.example])
    for row in chain.from_iterable(chunks):
        writer.writerow(cell(value, name in kept) for name, value in row.items())
    text.detach()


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

    tables = arrow_tables(job, chunks)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def arrow_tables(job: Job, chunks: Chunks) -> Iterator[Any]:
    """At least one table, and all with one schema."""
    import pyarrow as pa

    def plain(value: Any) -> Any:
        return [*value] if isinstance(value, np.ndarray) and value.ndim > 1 else value

    def column(name: str, rows: list[Record]) -> Any:
        values = [plain(row[name]) for row in rows]
        if name in known:
            return pa.array(values, known[name])
        array = pa.array(values)  # the first rows show a kept column's type
        kind = shown.setdefault(name, pa.string() if array.type == pa.null() else array.type)
        if array.type not in (kind, pa.null()) and (array.type, kind) != (pa.int64(), pa.float64()):
            raise TypeError(f"{kind} and {array.type}")
        return array.cast(kind)

    shown: dict[str, Any] = {}
    chunks = filter(None, chunks)
    first = next(chunks, [])
    known = {job.kept_name(name): kind for name, kind in job.kept_types.items()}
    for name, value in job.example.items():
        known[name] = pa.string() if name == ERROR else pa.array([plain(value)]).type
    for rows in chain([first], chunks):
        try:
            names = [*map(job.kept_name, job.keep), *job.example]
            table = pa.table({name: column(name, rows) for name in names}, metadata={_MARK: b"1"})
        except (TypeError, ValueError, OverflowError) as error:
            raise XLNetError(
                f"A kept column has values of several types ({error}), which Parquet cannot hold. "
                "Give it one type, or write .jsonl."
            ) from None
        yield table


_WRITERS: dict[str, Any] = {
    ".csv": _delimited,
    ".tsv": partial(_delimited, delimiter="\t"),
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    ".npy": _npy,
}
