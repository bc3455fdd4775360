"""One layer of XLNet or of BERT. They differ in their scores, and in where they have biases."""

import math
from dataclasses import dataclass

import numpy as np

from xlnet_ref.spec import bert
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.attention import Attention
from xlnet_ref.spec.layer import Layer

from ..builder import Value
from . import ops
from .forward import Forward


@dataclass(frozen=True)
class AttentionFeeds:
    """Names the feeds of the mask and relative positions: for "every" row, or those "read"."""

    rows: str
    encoding_ND: Value = ""  # XLNet's sinusoids, G times R of them


def split_heads(g: Forward, x_NO: Value) -> Value:
    """To [H, N, E]."""
    return ops.transpose(g, ops.reshape(g, x_NO, -1, g.config.n_head, g.config.d_head), 1, 0, 2)


def in_groups(g: Forward, x_HNE: Value, count: Value | int) -> Value:
    """To [H, count, N / count, E]: by text, or by direction."""
    return ops.reshape(g, x_HNE, g.config.n_head, count, -1, g.config.d_head)


def by_text(g: Forward, x_HNE: Value) -> Value:
    return in_groups(g, x_HNE, g.size(g.feed("token"), 0))


def attend(g: Forward, view: AttentionFeeds, scores: list[Value], v_NO: Value) -> Value:
    """softmax(the sum of the scores) v, with the heads side by side."""
    heads, width = g.config.n_head, g.config.d_head
    score_HBQK = ops.add(g, *scores, constant=ops.hiding(g, g.feed(f"{view.rows}/hidden")))
    weight_HBQK = ops.softmax(g, score_HBQK, g.dropout_mask(score_HBQK, g.config.dropatt))
    mixed_HBQE = ops.mix(g, weight_HBQK, by_text(g, split_heads(g, v_NO)))
    mixed_NHE = ops.transpose(g, ops.reshape(g, mixed_HBQE, heads, -1, width), 1, 0, 2)
    return ops.reshape(g, mixed_NHE, -1, heads * width)


def look_up_offsets(g: Forward, by_offset_HBQR: Value, view: AttentionFeeds) -> Value:
    """A key's column is the row's first column plus the key's position."""
    first_BQ1, hidden_BQK = g.feed(f"{view.rows}/first_column"), g.feed(f"{view.rows}/hidden")
    key_B1K, column_R = g.feed("key"), g.feed("column")

    def for_each_head(index: Value) -> Value:
        return g.Expand(index, [g.config.n_head, 1, 1, 1])

    def backward(dy_HBQK: Value) -> Value:
        # Columns outside the window read a zero, which is key K and so also key -1.
        key_count = g.indices(g.size(hidden_BQK, 2))
        key_BQR = g.Min(g.Max(g.Sub(column_R, first_BQ1), np.int32(-1)), key_count)
        padded = g.Concat(dy_HBQK, g.zeros(g.Shape(dy_HBQK, end=3), 1), axis=3)
        return g.GatherElements(padded, for_each_head(key_BQR), axis=3)

    y_HBQK = g.GatherElements(by_offset_HBQR, for_each_head(g.Add(first_BQ1, key_B1K)), axis=3)
    return g.record(y_HBQK, (by_offset_HBQR, backward))


def position_scores(g: Forward, q_HNE: Value, r_NO: Value, view: AttentionFeeds) -> Value:
    directions, hidden_BQK = g.size(g.feed("offset"), 0), g.feed(f"{view.rows}/hidden")
    r_HGRE = in_groups(g, split_heads(g, r_NO), directions)
    by_offset_HGNR = ops.compare(g, in_groups(g, q_HNE, directions), r_HGRE)
    rows = g.Shape(hidden_BQK, end=2)
    return look_up_offsets(g, ops.reshape(g, by_offset_HGNR, g.config.n_head, rows, -1), view)


def segment_scores(g: Forward, q_HNE: Value, key_2HE: Array, view: AttentionFeeds) -> Value:
    """Softmax ignores a constant in a row, so only the difference of the two keys matters."""
    different_BQK = g.floats(g.feed(f"{view.rows}/different"))
    heads, rows = g.config.n_head, g.Shape(different_BQK, end=2)
    difference_1O = ops.project(g, g.Identity(np.array([[-1, 1]], np.float32)), g.weight(key_2HE))
    across_H1N1 = ops.compare(g, in_groups(g, q_HNE, 1), in_groups(g, difference_1O, 1))
    across_HBQ1 = ops.reshape(g, across_H1N1, heads, rows, 1)
    y_HBQK = g.Mul(across_HBQ1, different_BQK)
    return g.record(y_HBQK, (across_HBQ1, lambda dy: g.ReduceSum(g.Mul(dy, different_BQK), [3])))


def relative_attention(
    g: Forward, p: Attention, x_ND: Value, context_ND: Value, view: AttentionFeeds
) -> Value:
    _, heads, head_width = p.query_DHE.shape
    scale = 1 / math.sqrt(head_width)

    def projected(x_ND: Value, weight_DHE: Array, scale: float = 1.0) -> Value:
        return ops.project(g, x_ND, g.weight(weight_DHE), scale)

    def query(bias_HE: Array) -> Value:
        bias_H1E = ops.reshape(g, ops.times(g, g.weight(bias_HE), scale), heads, 1, -1)
        return ops.add_bias(g, q_HNE, bias_H1E)

    q_HNE = split_heads(g, projected(x_ND, p.query_DHE, scale))
    k_HBKE = by_text(g, split_heads(g, projected(context_ND, p.key_DHE)))
    v_NO, r_NO = projected(context_ND, p.value_DHE), projected(view.encoding_ND, p.position_DHE)
    scores = [
        position_scores(g, query(p.terms.position_bias_HE), r_NO, view),
        segment_scores(g, query(p.terms.segment_bias_HE), p.terms.segment_key_2HE, view),
        ops.compare(g, by_text(g, query(p.terms.content_bias_HE)), k_HBKE),
    ]
    mixed_NO = attend(g, view, scores, v_NO)
    if (sees := f"{view.rows}/sees_anything") in g.feeds:  # or else it would attend to everything
        mixed_NO = ops.times(g, mixed_NO, g.floats(g.feed(sees)))
    return ops.dense(g, mixed_NO, g.weight(p.output_DHE))


def plain_attention(
    g: Forward, p: bert.BertAttention, x_ND: Value, context_ND: Value, view: AttentionFeeds
) -> Value:
    q_HBQE = by_text(g, split_heads(g, g.linear(p.query, x_ND, 1 / math.sqrt(g.config.d_head))))
    k_HBKE = by_text(g, split_heads(g, g.linear(p.key, context_ND)))
    v_NO = g.linear(p.value, context_ND)
    return g.linear(p.output, attend(g, view, [ops.compare(g, q_HBQE, k_HBKE)], v_NO))


def layer(
    g: Forward, p: Layer | bert.BertLayer, x_ND: Value, context_ND: Value, view: AttentionFeeds
) -> Value:
    rate = g.config.dropout
    with g.within("attention"):
        if isinstance(p, Layer):
            attention_ND = relative_attention(g, p.attention, x_ND, context_ND, view)
            inner_rate = rate
        else:
            attention_ND, inner_rate = plain_attention(g, p.attention, x_ND, context_ND, view), 0
        middle_ND = g.norm(p.attention_norm, ops.add(g, x_ND, g.dropout(attention_ND, rate)))
    with g.within("feed_forward"):
        inner_NF = g.linear(p.feed_forward.expand, middle_ND)
        kept_NF = g.dropout_mask(inner_NF, inner_rate)
        active_NF = ops.activation(g, g.config.ff_activation, inner_NF, kept_NF)
        update_ND = g.dropout(g.linear(p.feed_forward.contract, active_NF), rate)
        return g.norm(p.feed_forward_norm, ops.add(g, middle_ND, update_ND))
