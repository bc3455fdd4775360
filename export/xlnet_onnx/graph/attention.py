"""Relative attention. Position, segment and mask are summed into one bias on the content score."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.attention import Attention, ScoreTerms

from .builder import Value
from .inference import Graph
from .masks import hiding_bias
from .ops import products
from .relative import segment_scores


@dataclass(frozen=True)
class LayerRows:
    """Which rows of a layer give queries and keys, and how attention is computed for them."""

    asking_N: Value | None  # the rows that attend; None for all
    content_N: Value | None  # the rows that give keys; None for all
    attend: Callable[[Attention, int, Value, Value, Value], Value]  # p, depth, q, k, v


@dataclass(frozen=True)
class ScoreInputs:
    """The mask, segments and relative positions, which are the same in every layer."""

    hiding_B1QK: Value
    different_B1QK: Value
    column_BHQK: Value  # each score's column in the scores by offset


def make_pairs(
    g: Graph, config: ModelConfig, visible_BQK: Value, different_BQK: Value, column_BQK: Value
) -> ScoreInputs:
    return ScoreInputs(
        g.Unsqueeze(hiding_bias(g, visible_BQK), [-3]),
        g.Unsqueeze(g.narrowed(different_BQK), [-3]),
        g.Expand(g.Unsqueeze(column_BQK, [1]), [1, config.n_head, 1, 1]),
    )


def split_heads(g: Graph, x_BQO: Value, head_shape: tuple[int, ...]) -> Value:
    return g.Transpose(g.Reshape(x_BQO, [0, 0, *head_shape]), perm=[0, 2, 1, 3])


def with_bias(g: Graph, x_BHQE: Value, name: str, bias_HE: Array) -> Value:
    return g.Add(x_BHQE, g.weight(name, bias_HE[:, None].astype(g.options.dtype)))


def score_bias(g: Graph, p: ScoreTerms, q_BQO: Value, r_HER: Value, pairs: ScoreInputs) -> Value:
    q_BHQE = split_heads(g, q_BQO, p.position_bias_HE.shape)
    position_q = with_bias(g, q_BHQE, "position.bias", p.position_bias_HE)
    by_offset_BHQR = g.MatMul(position_q, r_HER, name="score_by_offset")
    # The relative shift as two slices takes twice as long.
    position = g.GatherElements(by_offset_BHQR, pairs.column_BHQK, axis=3, name="position_score")
    segment = segment_scores(g, p, q_BHQE, pairs.different_B1QK)
    return g.Add(g.Add(position, segment), pairs.hiding_B1QK, name="score_bias")


def mix(
    g: Graph,
    q_BQO: Value,
    k: Value,
    v: Value,
    bias_BHQK: Value,
    content_bias_HE: Array,
    *,
    keys_are_split: bool = False,
) -> Value:
    """softmax((q + u) . k / sqrt E + bias) v, as [B, Q, O].

    k and v are [B, K, O], or [B, H, K, E] if they are split.
    """
    shape, width = content_bias_HE.shape, content_bias_HE.size
    if g.options.fused_attention:
        only_on_q = np.pad(content_bias_HE.ravel(), (0, 2 * width)).astype(g.options.dtype)
        biases = g.weight("content.qkv_bias", only_on_q), "", bias_BHQK  # and no padding mask
        return g.MultiHeadAttention(q_BQO, k, v, *biases, num_heads=shape[0], scale=g.score_scale)
    k_BHKE, v_BHKE = (x if keys_are_split else split_heads(g, x, shape) for x in (k, v))
    content_q = with_bias(g, split_heads(g, q_BQO, shape), "content.bias", content_bias_HE)
    content_q = g.Mul(content_q, g.options.dtype.type(g.score_scale))
    content = g.MatMul(content_q, g.Transpose(k_BHKE, perm=[0, 1, 3, 2]), name="content_score")
    probability = g.Softmax(g.Add(content, bias_BHQK), name="probability")
    return g.Reshape(g.Transpose(g.MatMul(probability, v_BHKE), perm=[0, 2, 1, 3]), [0, 0, width])


def attention(g: Graph, p: Attention, x_ND: Value, view: LayerRows, depth: int) -> Value:
    width, heads, head_width = p.query_DHE.shape
    times = products(g, g.narrowed(x_ND), "input")
    q_NO = times("query", p.query_DHE.reshape(width, -1), view.asking_N)
    k_NO = times("key", p.key_DHE.reshape(width, -1), view.content_N)
    v_NO = times("value", p.value_DHE.reshape(width, -1), view.content_N)
    mixed = view.attend(p, depth, q_NO, k_NO, v_NO)
    mixed_NO = g.Reshape(mixed, [-1, heads * head_width], name="mixed")
    return products(g, mixed_NO, "mixed")("update", p.output_DHE.reshape(width, -1).T)
