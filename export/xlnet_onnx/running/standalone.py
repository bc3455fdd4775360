"""A standalone folder: what its config.json says of it, and running its two graphs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlnet_ref.errors import XLNetError
from xlnet_ref.files.reading import read_json

from .devices import Device, explained
from .program import Program

KEY, VERSION = "xlnet_ref_standalone", 1  # in config.json
CONFIG, MODEL, TOKENIZER = "config.json", "model.onnx", "tokenizer.onnx"
EXAMPLES, README = "examples.jsonl", "README.md"
FILES = CONFIG, MODEL, TOKENIZER, "tokenizer.json", EXAMPLES, README
EXPORT_AGAIN = "Copy the folder again, or make a new one with `xlnet-onnx export --standalone`."

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Standalone:
    """The value of `KEY`."""

    precision: str
    tolerance: float
    sha256: dict[str, str]  # of each file but the config
    source_sha256: str
    loaded_with: dict[str, Any]  # what the user chose at the export, as keywords of `load`
    version: int = VERSION


def read_standalone(folder: Path) -> Standalone | None:
    """None if it is no such folder."""
    values = read_json(folder / CONFIG).get(KEY) if (folder / CONFIG).is_file() else None
    if values is None:
        return None
    try:
        if values["version"] > VERSION:
            raise XLNetError(f"{folder} is from a newer xlnet-ref. Upgrade xlnet-ref.")
        found = Standalone(**values)
        if {MODEL, EXAMPLES} <= found.sha256.keys() <= {*FILES} and found.tolerance >= 0:
            return found
    except (LookupError, TypeError, AttributeError):
        pass
    raise XLNetError(f"{KEY} in {folder / CONFIG} is damaged. {EXPORT_AGAIN}")


def standalone_files(folder: Path) -> list[Path]:
    """What an export wrote there, if one did."""
    try:
        found = read_standalone(folder)
    except XLNetError:
        return []
    return (
        [folder / name for name in (CONFIG, *found.sha256) if (folder / name).is_file()]
        if found
        else []
    )


class GraphFile:
    """Opened from bytes, as a program in another language may."""

    def __init__(self, path: Path, device: Device) -> None:
        self._name = path.name
        with explained(f"open {path}", EXPORT_AGAIN):
            self._program = Program(device, path.read_bytes())

    def __call__(self, feeds: Arrays) -> Arrays:
        with explained(f"run {self._name}", EXPORT_AGAIN):
            return self._program.run(feeds, {})

    def encode(self, text: str, pair: str | None) -> Arrays:
        """Of tokenizer.onnx."""
        texts = {"text": text, "text_pair": pair or ""}
        return self(
            {k: np.frombuffer(x.encode(errors="replace"), np.uint8) for k, x in texts.items()}
        )
