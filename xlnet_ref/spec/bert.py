"""BERT, the baseline that XLNet is set against, built from the same parts.

It has one stream, no order and no memory. Positions and segments are absolute: their embeddings
are added to the tokens' once, so a score has the content term alone. docs/spec.md compares the two.
A is a row of the position table, and S one of the segment table.

RoBERTa only counts positions differently. ALBERT widens narrow embeddings, and all of its layers
are one and the same.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .activations import ACTIVATIONS, identity, tanh
from .arrays import Array, Backward, Ints, Mask, no_gradient
from .backbone import Segment
from .config import Config, Run
from .layer import FeedForward, add_and_norm, feed_forward
from .memory import Memory
from .ops import Linear, Norm, dropout, embed, layer_norm, linear, softmax, take_rows


@dataclass(frozen=True)
class BertAttention:
    query: Linear
    key: Linear
    value: Linear
    output: Linear


@dataclass(frozen=True)
class BertLayer:
    attention: BertAttention
    attention_norm: Norm
    feed_forward: FeedForward
    feed_forward_norm: Norm


@dataclass(frozen=True)
class BertBackbone:
    embedding_VD: Array
    position_AD: Array
    segment_SD: Array | None  # DistilBERT has none
    norm: Norm
    widen: Linear | None  # ALBERT's
    layers: tuple[BertLayer, ...]


@dataclass(frozen=True)
class Pooler:
    """The head of a model without a task: tanh(W h[CLS] + b)."""

    dense: Linear


@dataclass(frozen=True)
class MaskedHead:
    """XLNet's tied language head, with one more dense layer before it."""

    dense: Linear
    norm: Norm
    bias_V: Array


def positions(config: Config, segment: Segment) -> Ints:
    """0, 1, 2, ... In RoBERTa, padding stands at its own id, and the tokens count on from there."""
    if segment.position_BT is not None:
        return segment.position_BT
    if not config.positions_skip_padding:
        return np.broadcast_to(np.arange(segment.token_BT.shape[1]), segment.token_BT.shape)
    counts_BT = (segment.token_BT != config.frozen_token) | (segment.embedded_BTD is not None)
    position_BT: Ints = np.cumsum(counts_BT, axis=1) * counts_BT + config.frozen_token
    return position_BT


def start_stream(
    p: BertBackbone, config: Config, segment: Segment, run: Run
) -> tuple[Array, Backward[tuple[BertBackbone, Array]]]:
    """h[t] = LayerNorm(embedding[token[t]] + position[t] + segment[segment_id[t]])."""
    token_BTD, token_backward = embed(p.embedding_VD, segment.token_BT)
    position_BTD, position_backward = embed(p.position_AD, positions(config, segment))
    sum_BTD = position_BTD + (token_BTD if segment.embedded_BTD is None else segment.embedded_BTD)
    if p.segment_SD is not None:
        segment_BTD, segment_backward = embed(p.segment_SD, segment.segment_id_BT)
        sum_BTD += segment_BTD
    normed_BTD, norm_backward = layer_norm(p.norm, sum_BTD, config.layer_norm_eps)
    y_BTD, dropout_backward = dropout(normed_BTD, config.dropout, run.rng)
    if p.widen:
        y_BTD, widen_backward = linear(p.widen, y_BTD)
    run.show(embedding=y_BTD)

    def backward(dy_BTD: Array) -> tuple[BertBackbone, Array]:
        run.show(d_embedding=dy_BTD)
        dwiden, dy_BTD = widen_backward(dy_BTD) if p.widen else (None, dy_BTD)
        dnorm, dsum_BTD = norm_backward(dropout_backward(dy_BTD))
        dembedding_VD = token_backward(dsum_BTD * (segment.embedded_BTD is None))
        dposition_AD = position_backward(dsum_BTD)
        if config.frozen_token is not None:
            dembedding_VD[config.frozen_token] = 0
        if config.positions_skip_padding:
            dposition_AD[config.frozen_token] = 0
        dsegment_SD = None if p.segment_SD is None else segment_backward(dsum_BTD)
        dp = BertBackbone(dembedding_VD, dposition_AD, dsegment_SD, dnorm, dwiden, layers=())
        return dp, dsum_BTD

    return y_BTD, backward


def attention(
    p: BertAttention, config: Config, x_BQD: Array, context_BKD: Array, real_BK: Mask, run: Run
) -> tuple[Array, Backward[tuple[BertAttention, Array, Array]]]:
    """y = softmax(q . k / sqrt E) v, merged over heads. Every row sees every real token."""

    def split(x_BND: Array) -> Array:
        return x_BND.reshape(*x_BND.shape[:2], config.n_head, -1).swapaxes(1, 2)

    def merge(x_BHNE: Array) -> Array:
        return x_BHNE.swapaxes(1, 2).reshape(len(x_BHNE), x_BHNE.shape[2], -1)

    q_BQD, q_backward = linear(p.query, x_BQD)
    k_BKD, k_backward = linear(p.key, context_BKD)
    v_BKD, v_backward = linear(p.value, context_BKD)
    q_BHQE, k_BHKE, v_BHKE = split(q_BQD), split(k_BKD), split(v_BKD)
    scale = 1 / math.sqrt(q_BHQE.shape[-1])
    score_BHQK = (q_BHQE * scale) @ k_BHKE.mT
    probability_BHQK, softmax_backward = softmax(score_BHQK, real_BK[:, None, None])
    weight_BHQK, dropout_backward = dropout(probability_BHQK, config.dropatt, run.rng)
    mixed_BHQE = weight_BHQK @ v_BHKE
    y_BQD, output_backward = linear(p.output, merge(mixed_BHQE))
    run.show(query=q_BHQE, key=k_BHKE, value=v_BHKE, content_score=score_BHQK)
    run.show(probability=probability_BHQK, mixed=mixed_BHQE, update=y_BQD)

    def backward(dy_BQD: Array) -> tuple[BertAttention, Array, Array]:
        doutput, dmixed_BQD = output_backward(dy_BQD)
        dmixed_BHQE = split(dmixed_BQD)
        dscore_BHQK = softmax_backward(dropout_backward(dmixed_BHQE @ v_BHKE.mT))
        dquery, dx_BQD = q_backward(merge(dscore_BHQK @ k_BHKE * scale))
        dkey, dcontext_by_key = k_backward(merge(dscore_BHQK.mT @ q_BHQE * scale))
        dvalue, dcontext_by_value = v_backward(merge(weight_BHQK.mT @ dmixed_BHQE))
        return (
            BertAttention(dquery, dkey, dvalue, doutput),
            dx_BQD,
            dcontext_by_key + dcontext_by_value,
        )

    return y_BQD, backward


def layer(
    p: BertLayer, config: Config, x_BTD: Array, real_BT: Mask, read_BN: Ints | None, run: Run
) -> tuple[Array, Backward[tuple[BertLayer, Array]]]:
    """XLNet's layer with this attention. Given `read_BN`, only those rows are computed."""
    first, second = run.within("attention"), run.within("feed_forward")
    x_BND, rows_backward = identity(x_BTD) if read_BN is None else take_rows(x_BTD, read_BN)
    attention_BND, attention_backward = attention(p.attention, config, x_BND, x_BTD, real_BT, first)
    middle_BND, first_backward = add_and_norm(p.attention_norm, config, x_BND, attention_BND, first)
    undropped = replace(config, dropout=0)  # BERT has no dropout after the activation
    update_BND, feed_forward_backward = feed_forward(p.feed_forward, undropped, middle_BND, second)
    y_BND, second_backward = add_and_norm(
        p.feed_forward_norm, config, middle_BND, update_BND, second
    )

    def backward(dy_BND: Array) -> tuple[BertLayer, Array]:
        dsecond_norm, dmiddle_direct, dupdate_BND = second_backward(dy_BND)
        dfeed_forward, dmiddle_by_update = feed_forward_backward(dupdate_BND)
        dfirst_norm, dx_direct, dheard_BND = first_backward(dmiddle_direct + dmiddle_by_update)
        dattention, dx_by_query, dcontext_BTD = attention_backward(dheard_BND)
        dp = BertLayer(dattention, dfirst_norm, dfeed_forward, dsecond_norm)
        return dp, rows_backward(dx_direct + dx_by_query) + dcontext_BTD

    return y_BND, backward


def backbone(
    p: BertBackbone, config: Config, segment: Segment, run: Run
) -> tuple[Array, Memory, Backward[tuple[BertBackbone, Array]]]:
    """The final states of the rows that are read, and a memory of nothing."""
    x_BTD, start_backward = start_stream(p, config, segment, run)
    layer_backwards = []
    for depth, layer_p in enumerate(p.layers):
        read_BN = segment.read_BN if depth == len(p.layers) - 1 else None
        layer_run = run.within(f"layer{depth}")
        frozen = no_gradient(layer_p, x_BTD) if depth < run.frozen else None
        x_BTD, layer_backward = layer(layer_p, config, x_BTD, segment.real_BT, read_BN, layer_run)
        layer_backwards.append(run.kept(frozen or layer_backward))
        del layer_backward  # it holds all of the layer's intermediate values

    def backward(dx_BTD: Array) -> tuple[BertBackbone, Array]:
        dlayers: list[BertLayer] = []
        for step_back in reversed(layer_backwards):
            dlayer, dx_BTD = step_back(dx_BTD)
            dlayers.insert(0, dlayer)
        dp, dembedded_BTD = start_backward(dx_BTD)
        return replace(dp, layers=tuple(dlayers)), dembedded_BTD

    return x_BTD, Memory((), segment.real_BT[:, :0]), backward


def pooler(p: Pooler, h_BTD: Array, real_BT: Mask) -> Array:
    first_BD = h_BTD[np.arange(len(h_BTD)), real_BT.argmax(axis=1)]
    return tanh(linear(p.dense, first_BD)[0])[0]


def masked_head(
    p: MaskedHead, embedding_VD: Array, config: Config, h_BND: Array
) -> tuple[Array, Backward[tuple[MaskedHead, Array, Array]]]:
    """logits = LayerNorm(activation(W h + b)) embedding^T + bias."""
    inner_BND, dense_backward = linear(p.dense, h_BND)
    active_BND, activation_backward = ACTIVATIONS[config.ff_activation](inner_BND)
    normed_BND, norm_backward = layer_norm(p.norm, active_BND, config.layer_norm_eps)
    logits_BNV, tied_backward = linear(Linear(embedding_VD, p.bias_V), normed_BND)

    def backward(dlogits_BNV: Array) -> tuple[MaskedHead, Array, Array]:
        dtied, dnormed_BND = tied_backward(dlogits_BNV)
        dnorm, dactive_BND = norm_backward(dnormed_BND)
        ddense, dh_BND = dense_backward(activation_backward(dactive_BND))
        return MaskedHead(ddense, dnorm, dtied.bias_O), dtied.weight_OI, dh_BND

    return logits_BNV, backward
