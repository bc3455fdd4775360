"""The port that is being checked: loading checkpoints into it, and holding it to a case."""

import math
import tempfile
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .cases import (
    PLAIN,
    Array,
    Arrays,
    Case,
    case_folder,
    counted,
    read_checkpoint,
    result,
    unlabelled,
    write_checkpoint,
)
from .compare import measure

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


class PortLostError(Exception):
    """The port's process has ended, hangs or breaks the protocol, so no further check can run."""


@dataclass
class Port:
    load: Callable[[Path], Any]
    tolerance: float
    scratch: Path
    _models: dict[Any, Any] = field(default_factory=dict)

    def model(self, case: str = PLAIN, edit: Edit | None = None, **settings: Any) -> Any:
        """The port's model for a copy of a golden case's checkpoint, with some of it changed."""
        key = case, edit, *sorted(settings.items())
        if key not in self._models:
            config, tensors = read_checkpoint(case_folder(case))
            dropped = [f"layer.{n}." for n in range(config["n_layer"])]
            config |= settings
            tensors = {
                name: edit(name, value) if edit else value
                for name, value in tensors.items()
                if not any(layer in name for layer in dropped[config["n_layer"] :])
            }
            self._models[key] = self.opened(config, tensors)
        return self._models[key]

    def opened(self, config: Mapping[str, Any], tensors: Arrays) -> Any:
        write_checkpoint(folder := Path(tempfile.mkdtemp(dir=self.scratch)), config, tensors)
        model = self.load(folder)
        for name in "bi_data", "reuse_len":
            if config[name] and not getattr(getattr(model, "config", None), name, True):
                raise NotImplementedError(f"the port turns off {name}, which is for pretraining")
        return model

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
            output = model(**deepcopy(unlabelled(inputs)), **memory)  # a port may write into them
            for name, value in outputs.items():
                if name.endswith(OUTPUTS):
                    expected = np.ma.masked_array(value, ~counted(name, value, inputs))
                    self._expect_in(case, name, result(output, name), expected)
            memory = memory and memory | {"mems": output.mems}

    def expect_gradients(self, model: Any, case: Case) -> None:
        if not hasattr(model, "loss_and_gradients"):
            raise NotImplementedError("the port has no loss_and_gradients")
        memory, (*earlier, (last, _)) = _start(case), deepcopy(case.segments)
        for inputs, _ in earlier:
            memory["mems"] = model(**inputs, **memory).mems
        step = model.loss_and_gradients(**last, **memory)
        self._expect_in(case, "loss", step.loss, case.loss)
        for name, expected in case.gradients.items():
            self._expect_in(case, f"the gradient of {name}", step.gradients[name], expected)

    def _expect_in(self, case: Case, name: str, found: Any, expected: Any) -> None:
        self.expect(name, found, expected, within=self.tolerance * case.sensitivity)


def _start(case: Case) -> dict[str, Any]:
    return {"use_mems": True} if len(case.segments) > 1 else {}
