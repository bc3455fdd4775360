"""Writing so that nothing is lost: under a temporary name first, and only over our own output."""

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import XLNetError, option_name

PARTIAL = ".partial"
LOCK = ".xlnet-ref.lock"
_LEFT_BEHIND = (LOCK, "lost+found", ".DS_Store", "Thumbs.db", "desktop.ini")

Inputs = Iterable[str | os.PathLike[str] | None]  # files and folders that the work reads
# The files in a folder that we can tell we wrote. The one that marks it as whole comes first.
OwnFiles = Callable[[Path], list[Path]]


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has succeeded."""
    temporary = _temporary_name(path)
    with _explained(path), _unwinding_on_sigterm():
        try:
            yield temporary
            _flush(temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def check_file(
    path: Path,
    *,
    inputs: Inputs = (),
    is_own: Callable[[Path], bool] = lambda _: False,
    overwrite: bool | None = None,
) -> None:
    """Refuse a file name that a user gave, if writing there would lose something.

    Our own earlier output may be replaced, and with `overwrite` any file that the work does not
    read. `overwrite` is None for a command without that option.
    """
    if path.exists():
        inputs = list(inputs)
        read = _existing(inputs)
        if not path.is_file():
            raise XLNetError(f"{path} is not an ordinary file. Name a file to write to.")
        is_stdin = "-" in inputs and os.path.samestat(path.stat(), os.fstat(0))
        if is_stdin or any(map(path.samefile, read)):
            raise XLNetError(f"{path} is also an input. Name another file to write to.")
        if not is_own(path):
            if any(map(path.samefile, _with_contents(read))):
                raise XLNetError(f"{path} is part of an input. Name another file to write to.")
            if not overwrite:
                advice = (
                    "delete it first"
                    if overwrite is None
                    else f"replace it with {option_name('overwrite', True)}"
                )
                raise XLNetError(f"{path} already exists. Name another file, or {advice}.")
    if not path.parent.is_dir():
        raise XLNetError(f"Cannot write {path}: there is no folder {path.parent}. Make it first.")
    _check_writable(path.parent, path)


@contextmanager
def guarded_file(
    path: Path,
    *,
    inputs: Inputs = (),
    is_own: Callable[[Path], bool] = lambda _: False,
    overwrite: bool | None = None,
) -> Iterator[Path]:
    """`new_file`, with `check_file` before the block and again after it."""
    inputs = list(inputs)
    check_file(path, inputs=inputs, is_own=is_own, overwrite=overwrite)
    with new_file(path) as temporary:
        yield temporary
        check_file(path, inputs=inputs, is_own=is_own, overwrite=overwrite)


def check_folder(folder: Path, *, overwrite: bool, own: OwnFiles, inputs: Inputs = ()) -> None:
    """Refuse a folder that holds an input, or is not empty and may not be replaced."""
    if folder.exists() and not folder.is_dir():
        raise XLNetError(f"{folder} is a file. Name a folder to write to.")
    for path in _with_contents(_existing(inputs)):
        if path.resolve().is_relative_to(folder.resolve()):
            raise XLNetError(
                f"Will not replace {folder}: the input {path} is inside it. Choose another folder."
            )
    if not is_empty(folder):
        if not own(folder):
            raise XLNetError(
                f"Will not replace {folder}: it already exists and is not empty, and xlnet-ref did "
                "not write it, or wrote another kind of thing there. Choose a new or empty folder."
            )
        if not overwrite:
            raise XLNetError(
                f"{folder} already exists and is not empty. Choose another folder, "
                f"or replace it with {option_name('overwrite', True)}."
            )
    _check_writable(next(p for p in (folder, *folder.resolve().parents) if p.exists()), folder)


def is_empty(folder: Path) -> bool:
    """Or missing. What a killed writer, a file browser or a file system leaves does not count."""
    return not folder.exists() or all(
        path.name in _LEFT_BEHIND or path.match(f".*{PARTIAL}") for path in folder.iterdir()
    )


@contextmanager
def new_folder(
    folder: Path, *, overwrite: bool, own: OwnFiles, inputs: Inputs = ()
) -> Iterator[Path]:
    """Yield a temporary folder, whose files become `folder`'s once the block has succeeded.

    They take the place of `own(folder)`. Any other file that is there stays.
    """
    with _explained(folder), _unwinding_on_sigterm():
        check_folder(folder, overwrite=overwrite, own=own, inputs=inputs)
        place = folder.resolve()
        # Inside a folder that exists: it may be a mount point, under a parent that is read-only.
        temporary = _temporary_name(place / "new" if place.exists() else place)
        try:
            temporary.mkdir(parents=True)
            yield temporary
            files = [path for path in temporary.rglob("*") if path.is_file()]
            for path in files:
                _flush(path)
            if place.exists():
                check_folder(folder, overwrite=overwrite, own=own)  # it may have changed meanwhile
                marker = own(temporary)[:1]
                _exchange(place, own(place), temporary, sorted(files, key=marker.__contains__))
            else:
                temporary.rename(place)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


def _exchange(folder: Path, old: list[Path], temporary: Path, new: list[Path]) -> None:
    """Move the old files out and the new ones in. A reader never finds a marker on a mixture."""
    arrivals = [(path, folder / path.relative_to(temporary)) for path in new]
    for _, path in arrivals:
        if os.path.lexists(path) and path not in old:
            raise XLNetError(
                f"Will not replace {path}: xlnet-ref did not write it. "
                "Move it away, or choose another folder."
            )
    retired = _temporary_name(folder / "old")
    moves = [(path, retired / path.relative_to(folder)) for path in old] + arrivals
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if os.path.lexists(target) and not os.path.lexists(source):
                target.rename(source)
        shutil.rmtree(retired, ignore_errors=True)
        raise
    shutil.rmtree(retired, ignore_errors=True)
    for emptied in {path.parent for path in old} - {folder}:
        with suppress(OSError):
            emptied.rmdir()


def _existing(inputs: Inputs) -> list[Path]:
    """Standard input may be a file too."""
    paths = ("/dev/stdin" if path == "-" else os.path.expanduser(path) for path in inputs if path)
    return [Path(path) for path in paths if os.path.exists(path)]


def _with_contents(paths: list[Path]) -> list[Path]:
    """A folder's files may be links that lead elsewhere."""
    return paths + [file for path in paths for file in path.glob("*") if file.is_file()]


def _check_writable(folder: Path, path: Path) -> None:
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise XLNetError(
            f"Cannot write {path}: {folder} is not a folder that you may write to. "
            "Change its permissions, or choose another place."
        )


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
        step = "Check the free space and the permissions"
        if os.name == "nt" and isinstance(error, PermissionError):
            step = "Close any program that has it open, check the permissions"
        raise XLNetError(
            f"Cannot write {path}: {error.strerror or error}. What was there is unchanged. "
            f"{step}, or choose another place."
        ) from error


class _Terminated(SystemExit):
    pass


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Let `finally` blocks run before SIGTERM ends the process, unless the program handles it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one must not stop the cleaning
        raise _Terminated(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, unwind)
    try:
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    except _Terminated:
        signal.raise_signal(signal.SIGTERM)
        raise
