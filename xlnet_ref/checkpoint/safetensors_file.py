"""safetensors files, read one tensor at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import XLNetError
from ..files.atomic import new_file
from ..files.reading import Stored, damaged, number_type, opened

_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def open_safetensors(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    def read(name: str, code: str) -> NDArray[Any]:
        if code not in _TYPES:
            raise XLNetError(f"{name} in {path} is of type {code}. Save it as float32.")
        number_type(_TYPES[code])
        # Mapped anew for each tensor: pages that stay mapped would double the peak memory.
        with _mapped(path) as file:
            tensor: NDArray[Any] = file.get_tensor(name)
        return tensor

    with _mapped(path) as file:
        entries = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (no dict)
        return {
            name: Stored(tuple(entry.get_shape()), partial(read, name, entry.get_dtype()))
            for name, entry in entries.items()
        }, file.metadata() or {}


@contextmanager
def _mapped(path: Path) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    with opened(path):
        try:
            with safe_open(path, "numpy") as file:
                yield file
        except (SafetensorError, ValueError) as error:
            raise damaged(path, error) from error


def read_tensors(path: str | Path) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Every tensor, in the type that it was saved in, and the file's metadata."""
    stored, metadata = open_safetensors(Path(path))
    return {name: tensor.read() for name, tensor in stored.items()}, metadata


def write_tensors(
    path: str | Path, tensors: Mapping[str, NDArray[Any]], metadata: Mapping[str, str] | None = None
) -> None:
    """Replace the file atomically. With at most one key of metadata, the bytes are repeatable."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    with new_file(Path(path)) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # the library's own file is for its owner alone
        try:
            save_file(contiguous, temporary, dict(metadata) if metadata else None)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        temporary.chmod(mode)
