"""Traces, ports' dumps and inputs on disk: named arrays in .npz or .safetensors."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checkpoint.safetensors_file import open_safetensors, read_tensors, write_tensors
from ..errors import XLNetError
from ..files.atomic import Inputs, check_file, guarded_file
from .cases import CASE, as_case
from .trace import INPUT, Trace

FORMAT_VERSION = 1
OWN = "trace/"  # the keys that describe the file rather than the model
VERSION, ORDER, IGNORED = OWN + "version", OWN + "order", OWN + "ignored/"


def check_suffix(path: Path) -> None:
    if path.suffix not in (".npz", ".safetensors"):
        raise XLNetError(f"{path} must end in .npz or .safetensors.")


def check_out(path: Path, inputs: Inputs) -> None:
    """Only an earlier trace may be replaced."""
    check_suffix(path)
    check_file(path, inputs=inputs, is_own=_is_trace)


def _is_trace(path: Path) -> bool:
    try:
        if path.suffix == ".safetensors":
            return VERSION in open_safetensors(path)[0]
        with zipfile.ZipFile(path) as archive:
            return f"{VERSION}.npy" in archive.namelist()
    except (XLNetError, zipfile.BadZipFile):
        return False


def write_trace(path: Path, trace: Trace) -> None:
    check_suffix(path)
    arrays: dict[str, Any] = {name: np.asarray(value) for name, value in trace.items()}
    arrays[VERSION] = np.array(FORMAT_VERSION)
    arrays[ORDER] = np.frombuffer("\n".join(trace).encode(), np.uint8)  # safetensors keeps none
    for name, value in trace.items():
        if np.ma.is_masked(value):
            arrays[IGNORED + name] = _shrunk(np.ma.getmaskarray(value))
    with guarded_file(path, is_own=_is_trace) as temporary:
        if path.suffix == ".safetensors":
            write_tensors(temporary, arrays)
        else:
            with temporary.open("wb") as file:
                np.savez(file, **arrays)


def _shrunk(mask: NDArray[Any]) -> NDArray[Any]:
    """The smallest array that broadcasts to the mask."""
    for axis in range(mask.ndim):
        first = mask.take([0], axis)
        if (mask == first).all():
            mask = first
    return mask


def read_trace(path: Path) -> Trace:
    arrays = _read(path)
    if VERSION not in arrays:
        raise XLNetError(
            f"{path} is not a trace. Name the file from `xlnet-ref trace` first, and yours second."
        )
    if not np.array_equal(arrays[VERSION], FORMAT_VERSION):
        raise XLNetError(f"{path} was written by a newer xlnet-ref. Upgrade xlnet-ref to read it.")
    try:
        return {
            name: np.ma.masked_array(
                arrays[name], np.broadcast_to(arrays.get(IGNORED + name, False), arrays[name].shape)
            )
            for name in arrays[ORDER].tobytes().decode().split("\n")
        }
    except (KeyError, ValueError) as error:
        raise XLNetError(f"{path} is incomplete ({error}). Run `xlnet-ref trace` again.") from error


def read_dump(path: Path) -> dict[str, NDArray[Any]]:
    """What a port wrote. It needs no version, and may be another trace."""
    return {name: value for name, value in _read(path).items() if not name.startswith(OWN)}


def read_segments(path: Path) -> list[dict[str, NDArray[Any]]]:
    """Each segment's keywords for the array call: from a plain file, a trace or a golden case."""
    arrays = _read(path / CASE if path.is_dir() else path)
    traced = {name.removeprefix(INPUT): v for name, v in arrays.items() if name.startswith(INPUT)}
    return [inputs for inputs, _ in as_case(arrays).segments] or [traced or arrays]


def _read(path: Path) -> dict[str, NDArray[Any]]:
    check_suffix(path)
    if not path.is_file():
        raise XLNetError(f"There is no file {path}. Check the path.")
    arrays = read_tensors(path)[0] if path.suffix == ".safetensors" else _read_npz(path)
    for name, value in arrays.items():
        if value.dtype.kind not in "biuf" and value.dtype.name != "bfloat16":
            raise XLNetError(f"{name} in {path} is of type {value.dtype}. Save it as float32.")
    return arrays


def _read_npz(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise XLNetError(
            f"Cannot read {path} ({error}). Write it with numpy.savez, from numeric arrays."
        ) from error
