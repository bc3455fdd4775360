"""Relative attention. Position, segment and mask are summed into one bias on the content score."""

import math
from dataclasses import dataclass

import numpy as np

from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.attention import Attention
from xlnet_ref.spec.config import Config

from .builder import Graph, Value
from .memory import Kept, prepend_memory
from .ops import products
from .relative import Offsets, position_keys, segment_scores


@dataclass(frozen=True)
class View:
    """How the rows stand to the keys."""

    batch: Value
    length: Value
    offsets: Offsets
    hiding_B1QK: Value
    different_B1QK: Value
    column_BHQK: Value  # each score's column in the scores by offset
    sees_anything_B1Q1: Value | None  # None if every row is sure to see something
    kept: Kept | None  # None in a graph without memory


def split_heads(g: Graph, x_NO: Value, view: View, head_shape: tuple[int, ...]) -> Value:
    return g.Transpose(g.Reshape(x_NO, g.shape(view.batch, -1, *head_shape)), perm=[0, 2, 1, 3])


def with_bias(g: Graph, q_BHQE: Value, name: str, bias_HE: Array) -> Value:
    return g.Add(q_BHQE, g.weight(name, bias_HE[:, None].astype(g.options.dtype)))


def score_bias(g: Graph, p: Attention, config: Config, q_BHQE: Value, view: View) -> Value:
    r_HER = g.Transpose(position_keys(g, config, p.position_DHE, view.offsets), perm=[0, 2, 1])
    position_q = with_bias(g, q_BHQE, "position.bias", p.terms.position_bias_HE)
    by_offset_BHQR = g.MatMul(position_q, r_HER, name="score_by_offset")
    position = g.GatherElements(by_offset_BHQR, view.column_BHQK, axis=3, name="position_score")
    segment = segment_scores(g, p.terms, q_BHQE, view.different_B1QK)
    return g.Add(g.Add(position, segment), view.hiding_B1QK, name="score_bias")


def mix(
    g: Graph, content_bias_HE: Array, qkv: tuple[Value, ...], bias_BHQK: Value, view: View
) -> Value:
    """softmax((q + u) . k / sqrt E + bias) v, as [B, Q, H, E]."""
    q_BHQE, k_BHKE, v_BHKE = qkv
    scale = g.options.dtype.type(1 / math.sqrt(content_bias_HE.shape[1]))
    content_q = g.Mul(with_bias(g, q_BHQE, "content.bias", content_bias_HE), scale)
    content = g.MatMul(content_q, g.Transpose(k_BHKE, perm=[0, 1, 3, 2]), name="content_score")
    probability = g.Softmax(g.Add(content, bias_BHQK), name="probability")
    mixed_BHQE = g.MatMul(probability, v_BHKE)
    if view.sees_anything_B1Q1:
        mixed_BHQE = g.Mul(mixed_BHQE, view.sees_anything_B1Q1)
    return g.Transpose(mixed_BHQE, perm=[0, 2, 1, 3])


def mix_fused(
    g: Graph, content_bias_HE: Array, qkv: tuple[Value, ...], bias_BHQK: Value, view: View
) -> Value:
    """`mix` as one operator. It splits the heads itself, and takes biases for q, k and v."""
    width = content_bias_HE.size
    by_text = g.shape(view.batch, -1, width)
    only_on_q = np.pad(content_bias_HE.ravel(), (0, 2 * width)).astype(g.options.dtype)
    return g.MultiHeadAttention(
        *(g.Reshape(x_NO, by_text) for x_NO in qkv),
        g.weight("content.qkv_bias", only_on_q),
        "",  # no padding mask: it is in the bias
        bias_BHQK,
        num_heads=len(content_bias_HE),
    )


def attention(
    g: Graph, p: Attention, config: Config, x_ND: Value, content_ND: Value, view: View, depth: int
) -> Value:
    """The rows `x` attend to memory and `content`."""
    width, heads, head_width = p.query_DHE.shape
    head_shape = heads, head_width
    content_times = products(g, g.narrowed(content_ND), "input")
    rows_times = content_times if x_ND == content_ND else products(g, g.narrowed(x_ND), "input")
    q_NO = rows_times("query", p.query_DHE.reshape(width, -1))
    k_NO = content_times("key", p.key_DHE.reshape(width, -1))
    v_NO = content_times("value", p.value_DHE.reshape(width, -1))
    q_BHQE, k_BHKE, v_BHKE = (split_heads(g, x, view, head_shape) for x in (q_NO, k_NO, v_NO))
    if view.kept:
        k_BHKE = prepend_memory(g, f"key{depth}", k_BHKE, head_shape, view.kept)
        v_BHKE = prepend_memory(g, f"value{depth}", v_BHKE, head_shape, view.kept)
    bias_BHQK = score_bias(g, p, config, q_BHQE, view)

    # A graph keeps only the nodes that it needs, so the fused form never splits k and v.
    if g.options.fused and not view.kept:
        mixed = mix_fused(g, p.terms.content_bias_HE, (q_NO, k_NO, v_NO), bias_BHQK, view)
    else:
        mixed = mix(g, p.terms.content_bias_HE, (q_BHQE, k_BHKE, v_BHKE), bias_BHQK, view)
    mixed_NO = g.Reshape(mixed, [-1, heads * head_width], name="mixed")
    return products(g, mixed_NO, "mixed")("update", p.output_DHE.reshape(width, -1).T)
