"""The folder from which an unfinished job is resumed, and the record of a finished one.

`results.jsonl` has the format's version and the job's settings on its first line. Each further
line has a chunk's records and a hash of its inputs. A line that a kill cut short is dropped.
"""

import base64
import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from ..atomic import new_file
from ..errors import XLNetError, warn
from ..tasks.task import Record
from .job import Input

FORMAT_VERSION = 1
_RESULTS, _STAGED, _LOCK = _NAMES = ("results.jsonl", "output.partial", "job.lock")
_ANEW = "or start again with --overwrite"


def folder_of(output: Path) -> Path:
    return output.with_name(output.name + ".unfinished")


def record_of(output: Path) -> Path:
    """Hidden, so that a program that reads the whole folder passes over it."""
    return output.with_name(f".{output.name}.job")


class Provenance:
    """Whose results an output holds: the job's settings, and a hash of the rows that it read."""

    def __init__(self, output: Path, settings: dict[str, Any]) -> None:
        self._output, self._settings, self._hash = output, settings, hashlib.sha256()

    def add(self, inputs: Iterable[Input]) -> None:
        for each in inputs:
            item = None if isinstance(each.item, XLNetError) else each.item
            self._hash.update(json.dumps([item, each.kept], default=str).encode())

    def write(self) -> None:
        record = {"xlnet_ref_results": FORMAT_VERSION, "settings": self._settings}
        with new_file(record_of(self._output)) as temporary:
            temporary.write_text(
                json.dumps(record | {"input": self._hash.hexdigest()}, default=str)
            )

    def require_same(self, inputs: Iterable[Input]) -> None:
        output, record = self._output, {}
        with suppress(OSError, ValueError, TypeError):
            record = {**json.loads(record_of(output).read_bytes())}
        if record.get("xlnet_ref_results") != FORMAT_VERSION:
            warn(
                f"{output} is finished, so there is nothing to resume, but nothing records whose "
                "results they are. --overwrite starts again."
            )
            return
        if not (changed := _changed(record.get("settings") or {}, self._settings)):
            self.add(inputs)
            changed = "input" * (record.get("input") != self._hash.hexdigest())
        if changed:
            raise XLNetError(
                f"{output} is finished, but was made with another {changed}. "
                f"Name another output, {_ANEW}."
            )
        warn(f"{output} is finished, so there is nothing to resume. --overwrite starts again.")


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
    with lock, (folder / _RESULTS).open("a+b") as file:
        if file.tell() and not may_exist:
            raise XLNetError(f"{folder} holds an unfinished job. Go on with --resume, {_ANEW}.")
        file.seek(0)
        journal = Journal(folder, file)
        try:
            yield journal
        finally:
            for name in [_STAGED] if journal.is_needed else _NAMES:
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()


def _digest(inputs: Sequence[Input]) -> str:
    items = [None if isinstance(each.item, XLNetError) else each.item for each in inputs]
    return hashlib.sha256(json.dumps(items).encode()).hexdigest()


def _encoded(array: Any) -> dict[str, str]:
    np.save(saved := io.BytesIO(), array, allow_pickle=False)
    return {"\0npy": base64.b64encode(saved.getvalue()).decode()}


def _decoded(value: dict[str, Any]) -> Any:
    return np.load(io.BytesIO(base64.b64decode(value["\0npy"]))) if "\0npy" in value else value
