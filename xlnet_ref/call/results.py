"""What the array call returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..checkpoint.config import ModelConfig
from ..spec.arrays import Array
from ..spec.model import Logits
from .backend import Mems
from .request import Request

RULED_OUT = -1e30  # the logit of a position that cannot be in an answer, as in both other codes


@dataclass(frozen=True, kw_only=True, eq=False)
class Output:
    """Whatever was not asked for, or does not come from this head, is None."""

    last_hidden_state: Array | None = None
    pooler_output: Array | None = None
    logits: Array | None = None
    start_logits: Array | None = None
    end_logits: Array | None = None
    cls_logits: Array | None = None
    loss: float | None = None
    mems: Mems | None = None
    attentions: tuple[Any, ...] | None = None
    hidden_states: tuple[Array, ...] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingStep(Output):
    loss: float
    gradients: dict[str, Array]


def named_logits(config: ModelConfig, request: Request, logits: Logits) -> dict[str, Any]:
    """The head's logits under transformers' names."""
    if not config.kind.outputs:
        return {}
    if request.passage is None:
        by_choice = len(request.lead) == 2
        return {"logits": logits[0].reshape(request.lead) if by_choice else logits[0]}
    start, end, *none = logits if config.kind.follows_start else np.moveaxis(logits[0], -1, 0)
    return {
        "start_logits": np.where(request.passage.allowed_BT, start, RULED_OUT),
        "end_logits": np.where(request.passage.allowed_BT, end, RULED_OUT),
        "cls_logits": none[0] if none else None,
    }
