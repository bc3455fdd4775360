"""Opening the files of a model folder, with one wording for what can be wrong with any of them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..errors import XLNetError

MAX_SMALL_FILE = 64 << 20  # vocabularies, settings and indexes; weights have no such limit
_LFS_POINTER = b"version https://git-lfs"


def damaged(path: Path, reason: object) -> XLNetError:
    return XLNetError(
        f"{path} is damaged or incomplete ({str(reason)[:200]}). Copy or download it again."
    )


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if not path.is_file():  # also keeps a pipe or a device from being read for ever
            raise XLNetError(f"{path} is missing or is not a file. Copy or download it again.")
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise XLNetError(
                    f"{path} is a Git LFS pointer, not the file itself. "
                    "Run `git lfs pull` in its repository."
                )
            file.seek(0)
            yield file
    except OSError as error:
        raise XLNetError(
            f"Cannot read {path}: {error.strerror or error}. Check the file and its permissions."
        ) from error


def read_bytes(path: Path) -> bytes:
    with opened(path) as file:
        if path.stat().st_size > MAX_SMALL_FILE:
            raise XLNetError(
                f"{path} is larger than {MAX_SMALL_FILE >> 20} MB, the limit for a file of its "
                "kind. Check that it is the right file."
            )
        return file.read()


def read_json(path: Path) -> dict[str, Any]:
    content = read_bytes(path)
    try:
        try:
            value = json.loads(content)  # given bytes, it copes with UTF-16 and byte-order marks
        except UnicodeDecodeError:  # stored checkpoints that were edited on Windows must still open
            value = json.loads(content.decode("cp1252"))
    except (ValueError, RecursionError) as error:
        raise XLNetError(
            f"{path} is damaged: it is not valid JSON ({error}). Fix it, or copy it again."
        ) from error
    if not isinstance(value, dict):
        raise damaged(path, "not a JSON object")
    return value


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]  # each call gives an array of its own


def number_type(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (importing it teaches NumPy the name)
    return np.dtype(name)


def read_numbers(path: Path, offset: int, count: int, type_name: str) -> NDArray[Any]:
    """Read straight into the array: a mapped file would count against memory a second time."""
    dtype = number_type(type_name)
    with opened(path) as file:
        if offset + count * dtype.itemsize > path.stat().st_size:
            raise damaged(path, "it ends in the middle of a tensor")
        numbers = np.empty(count, dtype)
        file.seek(offset)
        if file.readinto(numbers.view(np.uint8)) != numbers.nbytes:  # type: ignore[attr-defined]
            raise damaged(path, "it shrank while it was being read")
    return numbers
