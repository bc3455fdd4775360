"""The authors' head for extractive answers: a start, an end given that start, and answerability."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .activations import tanh
from .arrays import Array, Backward, Ints, Mask
from .config import Config, Run
from .heads import pool
from .ops import Linear, Norm, dropout, layer_norm, linear, project, softmax, take_rows


@dataclass(frozen=True)
class EndHead:
    mix: Linear
    norm: Norm
    output: Linear


@dataclass(frozen=True)
class Answerability:
    mix: Linear
    output_1D: Array


@dataclass(frozen=True)
class BeamHead:
    start: Linear
    end: EndHead
    answerability: Answerability


def end_logits(
    p: EndHead, config: Config, h_BTD: Array, start_B: Ints
) -> tuple[Array, Backward[tuple[EndHead, Array]]]:
    """logit[t] = w . LayerNorm(tanh(W [h[t], h[start]] + b)) + c."""
    start_B1D, take_backward = take_rows(h_BTD, start_B[:, None])
    pair = np.concatenate(np.broadcast_arrays(h_BTD, start_B1D), axis=-1)
    mixed_BTD, mix_backward = linear(p.mix, pair)
    active_BTD, tanh_backward = tanh(mixed_BTD)
    normed_BTD, norm_backward = layer_norm(p.norm, active_BTD, config.layer_norm_eps)
    logits_BT1, output_backward = linear(p.output, normed_BTD)

    def backward(dlogits_BT: Array) -> tuple[EndHead, Array]:
        doutput, dnormed_BTD = output_backward(dlogits_BT[..., None])
        dnorm, dactive_BTD = norm_backward(dnormed_BTD)
        dmix, dpair = mix_backward(tanh_backward(dactive_BTD))
        dh_BTD, dstart_BTD = np.split(dpair, 2, axis=-1)
        dh_by_start = take_backward(dstart_BTD.sum(axis=1, keepdims=True))
        return EndHead(dmix, dnorm, doutput), dh_BTD + dh_by_start

    return logits_BT1[..., 0], backward


def no_answer_logit(
    p: Answerability, config: Config, h_BTD: Array, p_start_BT: Array, cls_B: Ints, run: Run
) -> tuple[Array, Backward[tuple[Answerability, Array, Array]]]:
    """logit = w . tanh(W [sum over t of p_start[t] h[t], h[<cls>]] + b)."""
    start_BD, pool_backward = pool(p_start_BT, h_BTD)
    cls_B1D, take_backward = take_rows(h_BTD, cls_B[:, None])
    mixed_BD, mix_backward = linear(p.mix, np.concatenate([start_BD, cls_B1D[:, 0]], axis=-1))
    active_BD, tanh_backward = tanh(mixed_BD)
    kept_BD, dropout_backward = dropout(active_BD, config.dropout, run.rng)
    logit_B1, output_backward = project(p.output_1D, kept_BD)

    def backward(dlogit_B: Array) -> tuple[Answerability, Array, Array]:
        doutput_1D, dkept_BD = output_backward(dlogit_B[:, None])
        dmix, dpair = mix_backward(tanh_backward(dropout_backward(dkept_BD)))
        dstart_BD, dcls_BD = np.split(dpair, 2, axis=-1)
        dp_start_BT, dh_by_start = pool_backward(dstart_BD)
        dh_BTD = dh_by_start + take_backward(dcls_BD[:, None])
        return Answerability(dmix, doutput_1D), dh_BTD, dp_start_BT

    return logit_B1[:, 0], backward


@dataclass(frozen=True)
class Passage:
    """What an answer head is told about its input."""

    allowed_BT: Mask  # where an answer may start or end
    cls_B: Ints
    start_B: Ints | None  # the start that the ends follow; None takes the most likely


def beam_head(
    p: BeamHead, config: Config, h_BTD: Array, passage: Passage, run: Run
) -> tuple[tuple[Array, ...], Callable[..., tuple[BeamHead, Array]]]:
    """The logits of the start [B, T], of the end [B, T] and of there being no answer [B]."""
    start_BT1, start_backward = linear(p.start, h_BTD)
    p_start_BT, softmax_backward = softmax(start_BT1[..., 0], passage.allowed_BT)
    start_B = p_start_BT.argmax(axis=1) if passage.start_B is None else passage.start_B
    end_BT, end_backward = end_logits(p.end, config, h_BTD, start_B)
    none_B, none_backward = no_answer_logit(
        p.answerability, config, h_BTD, p_start_BT, passage.cls_B, run
    )

    def backward(dstart_BT: Array, dend_BT: Array, dnone_B: Array) -> tuple[BeamHead, Array]:
        danswerability, dh_by_none, dp_start_BT = none_backward(dnone_B)
        dend, dh_by_end = end_backward(dend_BT)
        dstart, dh_by_start = start_backward((dstart_BT + softmax_backward(dp_start_BT))[..., None])
        return BeamHead(dstart, dend, danswerability), dh_by_start + dh_by_end + dh_by_none

    return (start_BT1[..., 0], end_BT, none_B), backward
