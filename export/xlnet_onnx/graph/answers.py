"""The authors' head for extractive answers: a start, an end given that start, and answerability."""

from dataclasses import dataclass

import numpy as np

from xlnet_ref.spec.answers import Answerability, BeamHead, EndHead
from xlnet_ref.spec.config import Config

from .builder import Value
from .inference import Graph
from .ops import layer_norm, linear, place_of_largest, take_rows


@dataclass(frozen=True)
class PassageInputs:
    allowed_BT: Value
    cls_B1: Value
    start_B1: Value | None  # None, or a negative entry, takes the most likely start


def end_logits(g: Graph, p: EndHead, config: Config, h_BTD: Value, start_B1: Value) -> Value:
    start_BTD = g.Expand(take_rows(g, h_BTD, start_B1), g.Shape(h_BTD))
    mixed_BTD = linear(g, p.mix, g.Concat(h_BTD, start_BTD, axis=2), "end.mix")
    normed_BTD = layer_norm(g, p.norm, g.Tanh(mixed_BTD), config.layer_norm_eps)
    return g.Squeeze(linear(g, p.output, normed_BTD, "end"), [2])


def no_answer_logit(
    g: Graph, p: Answerability, h_BTD: Value, p_start_BT: Value, cls_B1: Value
) -> Value:
    start_B1D = g.MatMul(g.Unsqueeze(p_start_BT, [1]), h_BTD)
    pair = g.Concat(start_B1D, take_rows(g, h_BTD, cls_B1), axis=2)
    active_B1D = g.Tanh(linear(g, p.mix, pair, "answerability.mix"))
    return g.Reshape(g.MatMul(active_B1D, g.weight("answerability", p.output_1D.T)), [-1])


def beam_head(
    g: Graph, p: BeamHead, config: Config, h_BTD: Value, passage: PassageInputs
) -> tuple[Value, Value, Value]:
    start_BT = g.Squeeze(linear(g, p.start, h_BTD, "start"), [2])
    p_start_BT = g.Softmax(g.Where(g.Greater(passage.allowed_BT, 0.0), start_BT, -1e30))
    start_B1 = place_of_largest(g, p_start_BT)
    if passage.start_B1:
        given_B1 = g.indices(passage.start_B1)
        start_B1 = g.Where(g.Less(given_B1, np.int32(0)), start_B1, given_B1)
    end_BT = end_logits(g, p.end, config, h_BTD, start_B1)
    return start_BT, end_BT, no_answer_logit(g, p.answerability, h_BTD, p_start_BT, passage.cls_B1)
