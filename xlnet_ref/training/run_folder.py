"""The folder that a run writes: always a loadable model, plus one file to resume from."""

import glob
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..atomic import PARTIAL, check_free, new_file, new_folder
from ..checkpoint.contents import Checkpoint
from ..checkpoint.model_files import damaged, opened
from ..checkpoint.safetensors_file import open_safetensors, write_tensors
from ..checkpoint.save import write_checkpoint
from ..errors import XLNetError
from ..spec.arrays import Array

STATE, LOG, PLOT = "training_state.safetensors", "log.jsonl", "loss.png"
FORMAT_VERSION = 1  # of the state file and the token files beside it
Record = dict[str, Any]


@dataclass(frozen=True)
class Output:
    folder: Path
    resume: bool = False
    overwrite: bool = False
    checkpoint_every: int | None = None  # steps; None goes by the clock
    quiet: bool = False

    @property
    def resumes(self) -> bool:
        """Whether there is a run to go on with. It may have been killed before it wrote one."""
        return self.resume and (self.folder / STATE).exists()

    def check(self, inputs: Iterable[str | Path | None]) -> None:
        """Refuse the folder now, rather than after the slow preparations."""
        for path in filter(None, inputs):
            if Path(path).exists() and Path(path).resolve().is_relative_to(self.folder.resolve()):
                raise XLNetError(f"The input {path} is inside --out. Choose another folder.")
        if self.resumes:
            return
        if (self.folder / STATE).exists() and not self.overwrite:
            raise XLNetError(
                f"{self.folder} already exists and holds a training run. Go on with it with "
                "--resume, replace it with --overwrite, or choose another folder."
            )
        if self.resume and self.folder.is_dir() and any(self.folder.iterdir()):
            raise XLNetError(
                f"{self.folder} has no {STATE}, so there is no run to resume. "
                "Choose another folder, or use --from to train a model further."
            )
        if Path.cwd().is_relative_to(self.folder.resolve()):
            raise XLNetError("--out is the working directory. Name a folder inside it.")
        check_free(self.folder, overwrite=self.overwrite, marker="config.json")

    def say(self, message: str) -> None:
        if not self.quiet:
            print(message, file=sys.stderr)


@dataclass
class Progress:
    """All that a run has to remember, apart from its tensors."""

    settings: Record
    step: int = 0
    log: list[Record] = field(default_factory=list)
    unlogged: list[float] = field(default_factory=list)  # the losses since the last log entry
    result: Record | None = None  # set once the run has finished


@dataclass(frozen=True)
class RunFolder:
    output: Output
    model: Checkpoint
    progress: Progress

    def restore(self) -> dict[str, Array]:
        stored, _ = open_safetensors(self.output.folder / STATE)
        return {name: tensor.read() for name, tensor in stored.items()}

    def save(self, state: Mapping[str, Array]) -> None:
        # The state goes last, so a model file is never older than what a resumed run assumes.
        write_checkpoint(self.model, self.output.folder)
        _write_state(self.output.folder, self.progress, state)

    def finish(self, result: Record) -> None:
        """Drop the optimizer's state, which is three times the model's size."""
        self.progress.result = result
        _write_state(self.output.folder, self.progress, {})

    def rewrite_log(self) -> None:
        with new_file(self.output.folder / LOG) as path:
            path.write_text("".join(json.dumps(entry) + "\n" for entry in self.progress.log))

    def log(self, entry: Record) -> None:
        self.progress.log.append(entry)
        with (self.output.folder / LOG).open("a") as file:
            file.write(json.dumps(entry) + "\n")


@contextmanager
def open_run(
    output: Output,
    model: Checkpoint,
    settings: Record,
    prepare: Callable[[Path], None] | None = None,
) -> Iterator[RunFolder]:
    """Resume the folder's run, or start one. `prepare` adds files to a new run's folder."""
    folder = output.folder.resolve()
    progress = Progress(json.loads(json.dumps(settings)))
    if not output.resumes:
        with _locked(folder):
            _clear(folder.parent, f".{glob.escape(folder.name)}.????????{PARTIAL}")
            with new_folder(folder, overwrite=output.overwrite, marker="config.json") as new:
                if prepare:
                    prepare(new)
                write_checkpoint(model, new)
                _write_state(new, progress, {})  # the settings say how to make the first weights
    with _locked(folder):
        saved = _read_progress(folder / STATE)
        _check_same(folder, saved.settings, progress.settings)
        _clear(folder, f".*{PARTIAL}")
        yield RunFolder(output, model, saved)


def file_digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with opened(path) as file:
            while block := file.read(2**20):
                digest.update(block)
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def _write_state(folder: Path, progress: Progress, state: Mapping[str, Array]) -> None:
    metadata = {"version": str(FORMAT_VERSION), "progress": json.dumps(asdict(progress))}
    write_tensors(folder / STATE, state, metadata)


def _read_progress(path: Path) -> Progress:
    _, metadata = open_safetensors(path)
    try:
        if int(metadata["version"]) <= FORMAT_VERSION:
            return Progress(**json.loads(metadata["progress"]))
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, "it is not a training state") from error
    raise XLNetError(f"{path} was written by a newer xlnet-ref. Upgrade xlnet-ref to resume it.")


def _check_same(folder: Path, saved: Record, given: Record) -> None:
    changes = [
        f"{key} was {saved.get(key)} and is now {given.get(key)}"
        for key in {**saved, **given}
        if saved.get(key) != given.get(key)
    ]
    if changes:
        raise XLNetError(
            f"Cannot resume {folder}: {'; '.join(changes[:3])}. Repeat the first command, on the "
            "same data, with --resume added; or start again with --overwrite."
        )


def _clear(folder: Path, pattern: str) -> None:
    """Remove what a killed run left half written."""
    for path in folder.glob(pattern):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep a second run out. The lock ends with the process, however that ends."""
    if sys.platform == "win32" or not folder.exists():
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise XLNetError(
                f"Another run is writing to {folder}. Stop it, or choose another folder."
            ) from None
        except OSError:
            pass  # this file system has no locks
        yield
    finally:
        os.close(descriptor)
