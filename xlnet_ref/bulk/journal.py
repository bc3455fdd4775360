"""The journal, from which an unfinished job is resumed.

`results.jsonl` has the format's version and the job's settings on its first line. Each further
line has a chunk's records and a hash of its inputs. A line that a kill cut short is dropped.
"""

import base64
import hashlib
import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from ..errors import XLNetError
from ..tasks.task import Record
from .job import Input
from .record import START_AGAIN, changed_settings

FORMAT_VERSION = 1
_RESULTS, _STAGED, _LOCK = _NAMES = ("results.jsonl", "output.partial", "job.lock")


def folder_of(output: Path) -> Path:
    return output.with_name(output.name + ".unfinished")


def journaled_rows(output: Path) -> int:
    with suppress(OSError, ValueError), (folder_of(output) / _RESULTS).open("rb") as file:
        return sum(len(json.loads(x).get("records", ())) for x in file if x.endswith(b"\n"))
    return 0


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
                    f"Give the same input, {START_AGAIN}."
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
            raise XLNetError(
                f"A later version wrote {self.folder}. Use that version, {START_AGAIN}."
            )
        elif changed := changed_settings(first["settings"], settings):
            raise XLNetError(
                f"{self.folder} was made with another {changed}. Give that, {START_AGAIN}."
            )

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
                            f"{folder} holds an unfinished job. Continue it with --resume, "
                            f"{START_AGAIN}."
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
