"""A model and its inputs, for which the spec in float64 gives the expected values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..call.backend import Mems
from ..checkpoint.config import ModelConfig
from ..checkpoint.config_file import parse_config
from ..checkpoint.contents import Checkpoint
from ..checkpoint.names import shapes
from ..model import Model
from .cases import Arrays, Case, counted, read_case, read_checkpoint, result, unlabelled
from .compare import measure
from .port import Port

USUAL_ROUNDING = 1e-6  # of the spec in float32
_BEAM_OUTPUTS = "start_log_probs", "end_log_probs", "cls_logits"
# From the loss downwards. The first gradient that is wrong is then nearest to the mistake.
_BACKWARDS = (
    "ff.layer_norm", "layer_2", "layer_1", "rel_attn.layer_norm", "rel_attn.o", "rel_attn.v",
    "rel_attn.seg", "r_s_bias", "r_r_bias", "r_w_bias", "rel_attn.r", "rel_attn.k", "rel_attn.q",
)  # fmt: skip


@dataclass(frozen=True)
class Trial:
    config: dict[str, Any]  # as in config.json
    tensors: Arrays
    calls: list[Arrays]  # joined by memory
    backward: bool  # whether the last call's loss and gradients are checked, and not the outputs

    @classmethod
    def of_golden(cls, folder: Path, backward: bool) -> "Trial":
        config, tensors = read_checkpoint(folder)
        calls = [inputs for inputs, _ in read_case(folder).segments]
        own = {name: tensors[name] for name in shapes(parse_config(config))}
        return cls(config, own, calls if backward else [*map(unlabelled, calls)], backward)

    @cached_property
    def parsed(self) -> ModelConfig:
        return parse_config(self.config)

    @cached_property
    def case(self) -> Case:
        """A narrow norm can magnify rounding. The spec in float32 shows by how much."""
        exact, rounded = self._computed(np.float64), self._computed(np.float32)
        pairs = zip(_compared(exact), _compared(rounded), strict=True)
        rounding = max(measure("", *pair).error for pair in pairs)
        return Case(exact.segments, exact.loss, exact.gradients, max(rounding / USUAL_ROUNDING, 1))

    def check(self, port: Port) -> None:
        expect = port.expect_gradients if self.backward else port.expect_outputs
        expect(port.opened(self.config, self.tensors), self.case)

    def _computed(self, dtype: Any) -> Case:
        tensors = {name: value.astype(dtype) for name, value in self.tensors.items()}
        model: Any = Model(Checkpoint(self.parsed, tensors, None))
        kind, segments = self.parsed.kind, []
        mems: Mems | None = None
        names = _BEAM_OUTPUTS if kind.follows_start else kind.outputs or ["last_hidden_state"]
        for call in self.calls:
            before, output = mems, model(**unlabelled(call), mems=mems, use_mems=True)
            segments.append((call, {name: result(output, name) for name in names}))
            mems = output.mems
        if not self.backward:
            return Case(segments, None, {})
        step = model.loss_and_gradients(**self.calls[-1], mems=before)
        gradients = {name: step.gradients[name] for name in sorted(tensors, key=_from_the_loss)}
        return Case(segments, np.asarray(step.loss), gradients)


def _compared(case: Case) -> Iterator[Any]:
    for inputs, outputs in case.segments:
        yield from (np.ma.masked_array(x, ~counted(name, x, inputs)) for name, x in outputs.items())
    yield from case.gradients.values()


def _from_the_loss(name: str) -> tuple[int, int, int]:
    if "layer." not in name:
        return 2 if "emb" in name else 0, 0, "word" in name
    depth = int(name.split("layer.")[1].split(".")[0])
    return 1, -depth, next(place for place, part in enumerate(_BACKWARDS) if part in name)
