"""Cases: a checkpoint with inputs and expected values. docs/conformance.md gives their format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checkpoint.safetensors_file import read_tensors, write_tensors

Array = NDArray[Any]
Arrays = dict[str, Array]
CASE, PLAIN = "case.npz", "transformers/plain"

# A wheel holds the golden folder here. A checkout has it at its root.
_INSTALLED = Path(__file__).parent / "golden"
GOLDEN = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "golden"


@dataclass(frozen=True)
class Case:
    segments: list[tuple[Arrays, Arrays]]  # inputs and expected outputs, joined by memory
    loss: Array | None  # of the last segment
    gradients: Arrays
    sensitivity: float = 1  # how many times the usual rounding error it has


def listed_cases() -> dict[str, str]:
    """Each case's name, and what it covers."""
    sources = json.loads((GOLDEN / "manifest.json").read_text("utf-8"))["sources"]
    return {
        f"{source}/{name}": covers
        for source, listing in sources.items()
        for name, covers in listing["cases"].items()
    }


def case_folder(name: str) -> Path:
    return GOLDEN / "cases" / name


def read_case(folder: Path) -> Case:
    with np.load(folder / CASE) as file:
        return as_case(dict(file))


def write_case(folder: Path, case: Case) -> None:
    arrays: dict[str, Any] = {} if case.loss is None else {"loss": case.loss}
    for number, (inputs, outputs) in enumerate(case.segments):
        arrays |= {f"in/s{number}/{name}": value for name, value in inputs.items()}
        arrays |= {f"out/s{number}/{name}": value for name, value in outputs.items()}
    arrays |= {f"grad/{name}": value for name, value in case.gradients.items()}
    np.savez(folder / CASE, **arrays)


def read_checkpoint(folder: Path) -> tuple[dict[str, Any], Arrays]:
    """As it is in the files, which ports read for themselves."""
    config = json.loads((folder / "config.json").read_text("utf-8"))
    return config, read_tensors(folder / "model.safetensors")[0]


def write_checkpoint(folder: Path, config: Mapping[str, Any], tensors: Arrays) -> None:
    (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8")
    write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})


def as_case(arrays: Mapping[str, Array]) -> Case:
    def under(prefix: str) -> Arrays:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    count = len({name.split("/")[0] for name in under("in/")})
    segments = [(under(f"in/s{n}/"), under(f"out/s{n}/")) for n in range(count)]
    return Case(segments, arrays.get("loss"), under("grad/"))


def counted(name: str, value: Array, inputs: Arrays) -> NDArray[np.bool_]:
    """False at the entries that mean nothing: pads, unused slots and ruled-out answers."""
    rows: Any = np.array(True)
    if name.endswith("_log_probs"):
        rows = inputs["p_mask"] == 0
    elif name in ("last_hidden_state", "logits", "start_logits", "end_logits"):
        if "target_mapping" in inputs:
            rows = inputs["target_mapping"].any(axis=-1)
        elif "attention_mask" in inputs and (value.ndim == 3 or name != "logits"):
            rows = inputs["attention_mask"] == 1
    return np.broadcast_to(rows.reshape(rows.shape + (1,) * (value.ndim - rows.ndim)), value.shape)


def result(output: Any, name: str) -> Array:
    """One of the array call's results, as a case stores it."""
    if not name.endswith("_log_probs"):
        return np.asarray(getattr(output, name))
    logits = result(output, name.replace("log_probs", "logits"))
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def unlabelled(inputs: Arrays) -> Arrays:
    """`start_positions` stays: the beam head's ends depend on it."""
    labels = ("labels", "end_positions", "is_impossible")
    return {name: value for name, value in inputs.items() if name not in labels}
