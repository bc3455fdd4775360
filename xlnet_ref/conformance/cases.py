"""The golden cases, and the port that is run on them. docs/conformance.md gives their format."""

import json
import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checkpoint.safetensors_file import read_tensors, write_tensors
from .compare import measure

Array = NDArray[Any]
Arrays = dict[str, Array]
CASE = "case.npz"

# A wheel holds the golden folder here. A checkout has it at its root.
_INSTALLED = Path(__file__).parent / "golden"
GOLDEN = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "golden"


@dataclass(frozen=True)
class Case:
    segments: list[tuple[Arrays, Arrays]]  # inputs and expected outputs, joined by memory
    loss: Array | None  # of the last segment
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


PLAIN = "transformers/plain"
VOCABULARY, WIDTH, HEAD_WIDTH = 17, 12, 4  # of the plain case
Edit = Callable[[str, Array], Array]  # a tensor's name and value -> its new value
OUTPUTS = ("logits", "last_hidden_state", "_log_probs")  # inner values are each port's own affair


def changing(names: str | tuple[str, ...], change: Callable[[Array], Array]) -> Edit:
    return lambda name, value: change(value) if name.endswith(names) else value


class WrongAnswerError(Exception):
    """The port ran, and its answer is not the right one."""


class ProvenError(WrongAnswerError):
    """The wrong answer shows its own cause: `mistake`, or else the one that its probe seeks."""

    def __init__(self, detail: object, mistake: str = "") -> None:
        super().__init__(detail)
        self.mistake = mistake


@dataclass
class Port:
    load: Callable[[Path], Any]
    tolerance: float
    scratch: Path
    _models: dict[Any, Any] = field(default_factory=dict)

    def model(self, case: str = PLAIN, edit: Edit | None = None, **settings: Any) -> Any:
        """The port's model for a copy of a case's checkpoint, with some of it changed."""
        key = case, edit, *sorted(settings.items())
        if key not in self._models:
            source, folder = case_folder(case), Path(tempfile.mkdtemp(dir=self.scratch))
            config = json.loads((source / "config.json").read_text("utf-8"))
            dropped = [f"layer.{m}." for m in range(config["n_layer"])]
            config |= settings
            tensors = {
                name: edit(name, value) if edit else value
                for name, value in read_tensors(source / "model.safetensors")[0].items()
                if not any(layer in name for layer in dropped[config["n_layer"] :])
            }
            (folder / "config.json").write_text(json.dumps(config), "utf-8")
            write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
            model = self.load(folder)
            if config["bi_data"] and getattr(getattr(model, "config", None), "bi_data", 1) is False:
                raise NotImplementedError("the port turns off bi_data, which is for pretraining")
            self._models[key] = model
        return self._models[key]

    def expect(
        self, name: str, found: Any, expected: Any, *, proves: bool = False, within: float = 0
    ) -> None:
        """A NaN or a wrong shape proves nothing, as every comparison would fail."""
        departure = measure(name, expected, np.asarray(found))
        if departure.error > max(self.tolerance, within):
            is_proof = proves and math.isfinite(departure.error)
            raise (ProvenError if is_proof else WrongAnswerError)(departure)

    def differ(self, before: Array, after: Array) -> bool:
        return measure("", before, after).error > self.tolerance

    def expect_outputs(self, model: Any, case: Case) -> None:
        memory = _start(case)
        for inputs, outputs in case.segments:
            output = model(**_unlabelled(inputs), **memory)
            for name, value in outputs.items():
                if name.endswith(OUTPUTS):
                    expected = np.ma.masked_array(value, ~counted(name, value, inputs))
                    self.expect(name, result(output, name), expected)
            memory = memory and memory | {"mems": output.mems}

    def expect_gradients(self, model: Any, case: Case) -> None:
        if not hasattr(model, "loss_and_gradients"):
            raise NotImplementedError("the port has no loss_and_gradients")
        memory, (*earlier, (last, _)) = _start(case), case.segments
        for inputs, _ in earlier:
            memory["mems"] = model(**inputs, **memory).mems
        step = model.loss_and_gradients(**last, **memory)
        self.expect("loss", step.loss, case.loss)
        for name, expected in case.gradients.items():
            self.expect(f"the gradient of {name}", step.gradients[name], expected)


def _start(case: Case) -> dict[str, Any]:
    return {"use_mems": True} if len(case.segments) > 1 else {}


def _unlabelled(inputs: Arrays) -> Arrays:
    """`start_positions` stays: the beam head's ends depend on it."""
    labels = ("labels", "end_positions", "is_impossible")
    return {name: value for name, value in inputs.items() if name not in labels}
