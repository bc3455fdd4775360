"""Writing so that nothing is lost: under a temporary name first, then one rename."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import XLNetError

PARTIAL = ".partial"


def _temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise XLNetError(
            f"Cannot write {path}: {error.strerror or error}. What was there is unchanged. "
            "Free some space or choose another place, then try again."
        ) from error


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has succeeded."""
    temporary = _temporary_name(path)
    with _explained(path):
        try:
            yield temporary
            _flush(temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def check_free(folder: Path, *, overwrite: bool, marker: str) -> None:
    """Refuse to replace a folder unasked, or one that lacks the `marker` file of its kind."""
    if folder.exists() and not folder.is_dir():
        raise XLNetError(f"{folder} is a file. Name a folder to write to.")
    if not folder.exists() or not any(folder.iterdir()):
        return
    if not overwrite:
        raise XLNetError(
            f"{folder} already exists and is not empty. Choose another folder, "
            "or replace it with --overwrite (overwrite=True in Python)."
        )
    if not (folder / marker).exists() or Path.cwd().is_relative_to(folder.resolve()):
        raise XLNetError(
            f"Will not replace {folder}: it has no {marker}, or holds the working directory. "
            "Choose another folder."
        )


@contextmanager
def new_folder(folder: Path, *, overwrite: bool, marker: str) -> Iterator[Path]:
    """Yield a temporary folder, which becomes `folder` once the block has succeeded."""
    with _explained(folder):
        check_free(folder, overwrite=overwrite, marker=marker)
        folder = folder.resolve()
        temporary, previous = _temporary_name(folder), _temporary_name(folder)
        try:
            temporary.mkdir(parents=True)
            yield temporary
            for path in temporary.rglob("*"):
                if path.is_file():
                    _flush(path)
            if folder.exists():
                folder.rename(previous)
            temporary.rename(folder)
        finally:
            if previous.exists() and not folder.exists():
                previous.rename(folder)
            shutil.rmtree(temporary, ignore_errors=True)
            shutil.rmtree(previous, ignore_errors=True)
