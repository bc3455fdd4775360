"""The golden cases: finding and reading them. docs/conformance.md describes the format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
CASE = "case.npz"

# A wheel holds the golden folder here. A checkout has it at its root.
_INSTALLED = Path(__file__).parent / "golden"
GOLDEN = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "golden"


@dataclass(frozen=True)
class Case:
    segments: list[tuple[Arrays, Arrays]]  # inputs and expected outputs, joined by memory
    loss: NDArray[Any] | None  # of the last segment
    gradients: Arrays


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


def as_case(arrays: Mapping[str, NDArray[Any]]) -> Case:
    def under(prefix: str) -> Arrays:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    count = len({name.split("/")[0] for name in under("in/")})
    segments = [(under(f"in/s{n}/"), under(f"out/s{n}/")) for n in range(count)]
    return Case(segments, arrays.get("loss"), under("grad/"))


def counted(name: str, value: NDArray[Any], inputs: Arrays) -> NDArray[np.bool_]:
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


def result(output: Any, name: str) -> NDArray[Any]:
    """One of the array call's results, as a case stores it."""
    if not name.endswith("_log_probs"):
        return np.asarray(getattr(output, name))
    logits = result(output, name.replace("log_probs", "logits"))
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
