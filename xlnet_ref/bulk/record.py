"""The record beside a finished output, which shows whose results it holds."""

import csv
import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import XLNetError, import_extra
from ..files.atomic import new_file
from ..tasks.task import TASKS
from .job import ERROR, Input
from .writers import MARK

RECORD_VERSION = 2
START_AGAIN = "or start again with --overwrite"


def record_of(output: Path) -> Path:
    """Hidden, so that a program that reads the whole folder passes over it."""
    return output.with_name(f".{output.name}.job")


class JobRecord:
    """Whose results an output holds: the job's settings, and hashes of its rows and its bytes."""

    def __init__(self, output: Path, settings: dict[str, Any]) -> None:
        self._output, self._settings = output, settings
        self._hash, self._count = hashlib.sha256(), 0

    def add(self, inputs: Iterable[Input]) -> None:
        for each in inputs:
            item = None if isinstance(each.item, XLNetError) else each.item
            self._hash.update(json.dumps([item, each.kept], default=str).encode())
            self._count += 1

    def write(self, errors: int) -> None:
        """`errors` counts the rows that are marked as bad."""
        record = {
            "xlnet_ref_results": RECORD_VERSION,
            "settings": self._settings,
            "input": self._hash.hexdigest(),
            "output": _hash_of(self._output),
            "errors": errors,
        }
        with new_file(record_of(self._output)) as temporary:
            temporary.write_text(json.dumps(record, default=str))

    def require_same(self, inputs: Iterable[Input]) -> int:
        """Refuse an output that is not whole, or is not this job's. Gives its bad rows' count."""
        output = self._output
        if not (record := _read_record(output)):
            raise XLNetError(
                f"Cannot tell if {output} is this job's: its record {record_of(output).name} is "
                f"missing, damaged or from a later version. Name another output, {START_AGAIN}."
            )
        if not (changed := changed_settings(record.get("settings") or {}, self._settings)):
            self.add(inputs)
            changed = "" if record.get("input") == self._hash.hexdigest() else "input"
        if changed:
            raise XLNetError(
                f"{output} is finished, but was made with another {changed}. "
                f"Name another output, {START_AGAIN}."
            )
        if record["xlnet_ref_results"] == 1:  # it has no hash of the output
            is_whole = count_rows(output) == self._count
        else:
            is_whole = record.get("output") == _hash_of(output)
        if not is_whole:
            raise XLNetError(
                f"{output} was cut short or changed after its job ended. Name another output, "
                f"{START_AGAIN}."
            )
        return int(record.get("errors") or 0)


def changed_settings(old: dict[str, Any], settings: dict[str, Any]) -> str:
    new = json.loads(json.dumps(settings, default=str))
    return ", ".join(key for key in old | new if old.get(key) != new.get(key))


def is_earlier_output(path: Path) -> bool:
    """Whether `--overwrite` may replace it: its record or its own columns show that we wrote it."""
    record, suffix = _read_record(path), path.suffix.lower()
    if not path.stat().st_size or (record and record.get("output") in (None, _hash_of(path))):
        return True
    if suffix == ".npy":  # it has no columns, but one that is cut short holds nothing to lose
        return bool(record) and count_rows(path) is None
    try:
        with path.open("rb") as file:
            if suffix == ".parquet":
                parquet = import_extra("pyarrow.parquet", "parquet", "Writing Parquet")
                return MARK in (parquet.read_schema(file).metadata or {})
            text, rest = file.readline(2**24).decode("utf-8-sig"), file.read(2**20)
        names = set(json.loads(text) if text[:1] == "{" else re.split("[,\t]", text.rstrip()))
    except (ValueError, OSError, RecursionError):
        return False
    if "entities" in names and names - {"entities", ERROR} and b"entity_group" not in rest:
        return False  # users' own annotations go by that name too
    return any(names >= task.blank(()).keys() for task in TASKS.values())


def _read_record(output: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        record = {**json.loads(record_of(output).read_bytes())}
        if record.get("xlnet_ref_results") in (1, RECORD_VERSION):
            return record
    return {}


def _hash_of(output: Path) -> str:
    with output.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
