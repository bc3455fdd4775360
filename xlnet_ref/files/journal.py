"""The folder from which an unfinished job is resumed, and the record of a finished one.

`results.jsonl` has the format's version and the job's settings on its first line. Each further
line has a chunk's records and a hash of its inputs. A line that a kill cut short is dropped.
"""

import base64
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from ..atomic import new_file
from ..errors import XLNetError
from ..tasks.task import Record
from .job import Input

FORMAT_VERSION = 1
RECORD_VERSION = 2
_RESULTS, _STAGED, _LOCK = _NAMES = ("results.jsonl", "output.partial", "job.lock")
_ANEW = "or start again with --overwrite"


def folder_of(output: Path) -> Path:
    return output.with_name(output.name + ".unfinished")


def record_of(output: Path) -> Path:
    """Hidden, so that a program that reads the whole folder passes over it."""
    return output.with_name(f".{output.name}.job")


class Provenance:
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
            "output": self._output_hash(),
            "errors": errors,
        }
        with new_file(record_of(self._output)) as temporary:
            temporary.write_text(json.dumps(record, default=str))

    def require_same(
        self, inputs: Iterable[Input], count_rows: Callable[[Path], int | None]
    ) -> int:
        """Refuse an output that is not whole, or is not this job's. Gives its bad rows' count."""
        output, record = self._output, {}
        with suppress(OSError, ValueError, TypeError):
            record = {**json.loads(record_of(output).read_bytes())}
        if (version := record.get("xlnet_ref_results")) not in (1, RECORD_VERSION):
            raise XLNetError(
                f"Cannot tell if {output} is this job's: its record {record_of(output).name} is "
                f"missing, damaged or from a later version. Name another output, {_ANEW}."
            )
        if not (changed := _changed(record.get("settings") or {}, self._settings)):
            self.add(inputs)
            changed = "" if record.get("input") == self._hash.hexdigest() else "input"
        if changed:
            raise XLNetError(
                f"{output} is finished, but was made with another {changed}. "
                f"Name another output, {_ANEW}."
            )
        if version == 1:  # it has no hash of the output
            is_whole = count_rows(output) == self._count
        else:
            is_whole = record.get("output") == self._output_hash()
        if not is_whole:
            raise XLNetError(
                f"{output} was cut short or changed after its job ended. Name another output, "
                f"{_ANEW}."
            )
        return int(record.get("errors") or 0)

    def _output_hash(self) -> str:
        with self._output.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def _changed(old: dict[str, Any], settings: dict[str, Any]) -> str:
    new = json.loads(json.dumps(settings, default=str))
    return ", ".join(key for key in old | new if old.get(key) != new.get(key))


class Journal:
    def __init__(self, folder: Path, file: BinaryIO) -> None:
        self.folder, self.staged, self._file = folder, folder / _STAGED, file
        self.is_needed = True

    def replay(self, inputs: Iterator[Input]) -> Iterator[tuple[list[Input], list[Record]]]:
        """The chunks that are done, each with the inputs that it takes from `inputs`."""
        while entry := self._next_entry():
            taken = [each for _, each in zip(entry["records"], inputs, strict=False)]
            if _digest(taken) != entry["inputs"]:
                raise XLNetError(
                    f"The rows that {self.folder} has results for have changed. "
                    f"Give the same input, {_ANEW}."
                )
            yield taken, entry["records"]

    def add(self, inputs: Sequence[Input], records: list[Record]) -> None:
        self._append({"inputs": _digest(inputs), "records": records})

    def start(self, settings: dict[str, Any], *, resume: bool) -> None:
        settings = json.loads(json.dumps(settings, default=str))
        if not resume or not (first := self._next_entry()):
            self._file.truncate(0)
            self._append({"xlnet_ref_job": FORMAT_VERSION, "settings": settings})
        elif first.get("xlnet_ref_job") != FORMAT_VERSION:
            raise XLNetError(f"A later version wrote {self.folder}. Use that version, {_ANEW}.")
        elif changed := _changed(first["settings"], settings):
            raise XLNetError(f"{self.folder} was made with another {changed}. Give that, {_ANEW}.")

    def _next_entry(self) -> Any:
        start, line = self._file.tell(), self._file.readline()
        with suppress(ValueError):
            if line.endswith(b"\n"):
                return json.loads(line, object_hook=_decoded)
        self._file.truncate(start)
        return None

    def _append(self, entry: dict[str, Any]) -> None:
        self._file.write(json.dumps(entry, default=_encoded).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def open_journal(output: Path, *, may_exist: bool) -> Iterator[Journal]:
    """The folder is removed at the end, unless the journal `is_needed`."""
    folder = folder_of(output)
    if folder.exists() and not (folder.is_dir() and {*os.listdir(folder)} <= {*_NAMES}):
        raise XLNetError(f"{folder} is in the way, and we did not write it. Name another output.")
    folder.mkdir(exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise XLNetError(f"Another job is writing {output}. Wait for it, or end it.") from None
    journal = None
    try:
        with lock:
            try:
                with (folder / _RESULTS).open("a+b") as file:
                    if file.tell() and not may_exist:
                        raise XLNetError(
                            f"{folder} holds an unfinished job. Continue it with --resume, {_ANEW}."
                        )
                    file.seek(0)
                    yield (journal := Journal(folder, file))
            finally:  # only now, as Windows deletes no file that is open
                (folder / _STAGED).unlink(missing_ok=True)
                if journal and not journal.is_needed:
                    (folder / _RESULTS).unlink()
    finally:
        if not (folder / _RESULTS).exists():
            with suppress(OSError):  # another job may have started meanwhile
                (folder / _LOCK).unlink(missing_ok=True)
                folder.rmdir()


def _digest(inputs: Sequence[Input]) -> str:
    items = [None if isinstance(each.item, XLNetError) else each.item for each in inputs]
    return hashlib.sha256(json.dumps(items).encode()).hexdigest()


def _encoded(array: Any) -> dict[str, str]:
    np.save(saved := io.BytesIO(), array, allow_pickle=False)
    return {"\0npy": base64.b64encode(saved.getvalue()).decode()}


def _decoded(value: dict[str, Any]) -> Any:
    return np.load(io.BytesIO(base64.b64decode(value["\0npy"]))) if "\0npy" in value else value
