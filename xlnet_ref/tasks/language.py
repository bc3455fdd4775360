"""What `fill`, `score` and `generate` share: who may do them, and reading a query row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..call.backend import Backend, plain_segment
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError
from ..spec.arrays import Array, Ints, Mask
from ..spec.backbone import Segment
from ..spec.losses import log_softmax
from . import inputs

MAX_LOGITS = 2**22  # held at once


def is_causal(config: ModelConfig) -> bool:
    return config.objective == "ar" or config.attn_type == "uni"


def require_factorization(backend: Backend, task: str) -> None:
    inputs.require_head(backend.config, task, "language")
    if backend.config.objective == "mlm":
        raise XLNetError(
            f"{task} predicts tokens one after another, which a masked language model never "
            "learned. Use fill, or a model pretrained with the plm or ar objective."
        )
    backend.require_query_stream()


def asking_for(token_BT: Ints, order_TT: Mask, position: int) -> Segment:
    """Read only the query stream at one position."""
    batch, length = token_BT.shape
    return replace(
        plain_segment(token_BT),
        order_BTT=np.broadcast_to(order_TT, (batch, length, length)),
        target_BP=np.full((batch, 1), position),
        used_BP=np.ones((batch, 1), bool),
        read_BN=np.full((batch, 1), length),
    )


def log_probabilities(backend: Backend, h_ND: Array) -> Iterator[tuple[slice, Array]]:
    """Each state's distribution over the vocabulary, for a few rows at a time."""
    step = max(1, MAX_LOGITS // backend.config.vocab_size)
    for start in range(0, len(h_ND), step):
        rows = slice(start, start + step)
        h_1ND = h_ND[None, rows]
        (logits_1NV,) = backend.head(h_1ND, np.ones(h_1ND.shape[:2], bool), None)
        yield rows, log_softmax(logits_1NV[0])
