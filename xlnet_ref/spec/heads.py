"""Heads that read a whole text. The token-level heads are plain `Linear` layers."""

from dataclasses import dataclass

import numpy as np

from .activations import ACTIVATIONS
from .arrays import Array, Backward, Ints, Mask
from .config import Config, Run
from .ops import Linear, dropout, linear


@dataclass(frozen=True)
class Classifier:
    summary: Linear | None
    output: Linear


def last_real(real_BT: Mask) -> Ints:
    """Where `<cls>` stands, whichever side the padding is on."""
    position_B: Ints = real_BT.shape[1] - 1 - real_BT[:, ::-1].argmax(axis=1)
    return position_B


def summary_weights(summary_type: str, real_BT: Mask) -> Array:
    """Each token's share in the summary: all on the last real token, or the first, or spread."""
    if summary_type == "mean":
        share_BT: Array = real_BT / real_BT.sum(axis=1, keepdims=True)
        return share_BT
    position_B = real_BT.argmax(axis=1) if summary_type == "first" else last_real(real_BT)
    return np.where(np.arange(real_BT.shape[1]) == position_B[:, None], 1.0, 0.0)


def pool(weight_BT: Array, h_BTD: Array) -> tuple[Array, Backward[tuple[Array, Array]]]:
    """y = sum over t of weight[t] h[t]."""

    def backward(dy_BD: Array) -> tuple[Array, Array]:
        return np.vecdot(h_BTD, dy_BD[:, None]), weight_BT[:, :, None] * dy_BD[:, None]

    return (weight_BT[:, None] @ h_BTD)[:, 0], backward


def classifier(
    p: Classifier, config: Config, h_BTD: Array, real_BT: Mask, run: Run
) -> tuple[Array, Backward[tuple[Classifier, Array]]]:
    """logits = W2 tanh(W1 h[<cls>] + b1) + b2. It serves regression and multiple choice too."""
    weight_BT = summary_weights(config.summary_type, real_BT).astype(h_BTD.dtype)
    pooled_BD, pool_backward = pool(weight_BT, h_BTD)
    inner_BD, summary_backward = (
        linear(p.summary, pooled_BD) if p.summary else (pooled_BD, lambda dy: (None, dy))
    )
    active_BD, activation_backward = ACTIVATIONS[config.summary_activation](inner_BD)
    kept_BD, dropout_backward = dropout(active_BD, config.summary_last_dropout, run.rng)
    logits_BC, output_backward = linear(p.output, kept_BD)

    def backward(dlogits_BC: Array) -> tuple[Classifier, Array]:
        doutput, dkept_BD = output_backward(dlogits_BC)
        dsummary, dpooled_BD = summary_backward(activation_backward(dropout_backward(dkept_BD)))
        _, dh_BTD = pool_backward(dpooled_BD)
        return Classifier(dsummary, doutput), dh_BTD

    return logits_BC, backward
