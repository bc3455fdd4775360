"""A tensor that is still on disk, so that its name and shape are checked before it is read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .model_files import damaged, opened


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
