"""Relative attention. One core serves both streams: it only knows rows that attend to keys.

It is `paper.masked_rel_attn` for all rows at once. Each einsum there is a matrix product here.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Array, Backward, Ints, Mask
from .config import Config, Run
from .ops import as_matrix, dropout, project, softmax
from .relative import position_scores, segment_scores


@dataclass(frozen=True)
class ScoreTerms:
    """Each of a score's three terms adds its own bias to the query."""

    content_bias_HE: Array
    position_bias_HE: Array
    segment_bias_HE: Array
    segment_key_2HE: Array


@dataclass(frozen=True)
class Attention:
    query_DHE: Array
    key_DHE: Array
    value_DHE: Array
    position_DHE: Array
    output_DHE: Array
    terms: ScoreTerms


@dataclass(frozen=True)
class MaskAndPositions:
    """The attention mask, relative positions and segments. They are the same in every layer."""

    visible_BQK: Mask
    position_BQ: Ints  # counted from the start of memory, as the keys are
    different_segment_BQK: Mask
    encoding_GRD: Array  # the sinusoids of every offset that can occur
    position_BK: Ints | None = None  # None if key k stands at position k

    def of_rows(self, row_BN: Ints) -> "MaskAndPositions":
        index = np.arange(len(row_BN))[:, None], row_BN
        return replace(
            self,
            visible_BQK=self.visible_BQK[index],
            position_BQ=self.position_BQ[index],
            different_segment_BQK=self.different_segment_BQK[index],
        )


def split_heads(weight_DHE: Array, x_BND: Array) -> tuple[Array, Backward[tuple[Array, Array]]]:
    """y[b, h, n] = x[b, n] W[:, h]: each head's projection of each row, all in one product."""
    weight_DO = weight_DHE.reshape(len(weight_DHE), -1)
    y_BNHE = (as_matrix(x_BND) @ weight_DO).reshape(*x_BND.shape[:2], *weight_DHE.shape[1:])

    def backward(dy_BHNE: Array) -> tuple[Array, Array]:
        dy_NO = dy_BHNE.swapaxes(1, 2).reshape(-1, weight_DO.shape[1])
        dweight_DHE = (as_matrix(x_BND).T @ dy_NO).reshape(weight_DHE.shape)
        return dweight_DHE, (dy_NO @ weight_DO.T).reshape(x_BND.shape)

    return y_BNHE.swapaxes(1, 2), backward


def merge_heads(weight_DHE: Array, x_BHQE: Array) -> tuple[Array, Backward[tuple[Array, Array]]]:
    """y[b, q] = sum over h of W[:, h] x[b, h, q]."""
    x_BQHE = x_BHQE.swapaxes(1, 2)
    weight_DI = weight_DHE.reshape(len(weight_DHE), -1)
    y_BQD, project_backward = project(weight_DI, x_BQHE.reshape(*x_BQHE.shape[:2], -1))

    def backward(dy_BQD: Array) -> tuple[Array, Array]:
        dweight_DI, dx_BQI = project_backward(dy_BQD)
        return dweight_DI.reshape(weight_DHE.shape), dx_BQI.reshape(x_BQHE.shape).swapaxes(1, 2)

    return y_BQD, backward


def scores(
    p: ScoreTerms, q_BHQE: Array, k_BHKE: Array, r_GHRE: Array, view: MaskAndPositions, run: Run
) -> tuple[Array, Backward[tuple[ScoreTerms, Array, Array, Array]]]:
    """score[i, j] = ((q[i] + u) . k[j] + (q[i] + v) . r[i - j] + (q[i] + b) . s[i, j]) / sqrt E.

    The terms ask what key j holds, how far away it is, and whether it is in row i's segment.
    u, v and b are their biases: transformers' r_w_bias, r_r_bias and r_s_bias. This is
    `paper.scores`, but that the queries are scaled and not the scores, as they are fewer.
    """
    scale = 1 / math.sqrt(q_BHQE.shape[-1])
    content_q = (q_BHQE + p.content_bias_HE[:, None]) * scale
    position_q = (q_BHQE + p.position_bias_HE[:, None]) * scale
    segment_q = (q_BHQE + p.segment_bias_HE[:, None]) * scale

    content_BHQK = content_q @ k_BHKE.mT
    position_BHQK, position_backward = position_scores(
        position_q, r_GHRE, view.position_BQ, k_BHKE.shape[2], view.position_BK
    )
    segment_BHQK, segment_backward = segment_scores(
        segment_q, p.segment_key_2HE, view.different_segment_BQK
    )
    run.show(content_score=content_BHQK, position_score=position_BHQK, segment_score=segment_BHQK)

    def backward(dscore_BHQK: Array) -> tuple[ScoreTerms, Array, Array, Array]:
        dcontent_q, dk_BHKE = dscore_BHQK @ k_BHKE, dscore_BHQK.mT @ content_q
        dposition_q, dr_GHRE = position_backward(dscore_BHQK)
        dsegment_q, dsegment_key_2HE = segment_backward(dscore_BHQK)
        dp = ScoreTerms(
            content_bias_HE=dcontent_q.sum(axis=(0, 2)) * scale,
            position_bias_HE=dposition_q.sum(axis=(0, 2)) * scale,
            segment_bias_HE=dsegment_q.sum(axis=(0, 2)) * scale,
            segment_key_2HE=dsegment_key_2HE,
        )
        return dp, (dcontent_q + dposition_q + dsegment_q) * scale, dk_BHKE, dr_GHRE

    return content_BHQK + position_BHQK + segment_BHQK, backward


def attention(
    p: Attention, config: Config, x_BQD: Array, context_BKD: Array, view: MaskAndPositions, run: Run
) -> tuple[Array, Backward[tuple[Attention, Array, Array]]]:
    """y = softmax(score) v, merged over heads. Queries are of x; keys and values of context."""
    q_BHQE, q_backward = split_heads(p.query_DHE, x_BQD)
    k_BHKE, k_backward = split_heads(p.key_DHE, context_BKD)
    v_BHKE, v_backward = split_heads(p.value_DHE, context_BKD)
    r_GHRE, r_backward = split_heads(p.position_DHE, view.encoding_GRD)
    run.show(query=q_BHQE, key=k_BHKE, value=v_BHKE, position_key=r_GHRE)

    score_BHQK, scores_backward = scores(p.terms, q_BHQE, k_BHKE, r_GHRE, view, run)
    probability_BHQK, softmax_backward = softmax(score_BHQK, view.visible_BQK[:, None])
    weight_BHQK, dropout_backward = dropout(probability_BHQK, config.dropatt, run.rng)
    mixed_BHQE = weight_BHQK @ v_BHKE
    y_BQD, merge_backward = merge_heads(p.output_DHE, mixed_BHQE)
    run.show(probability=probability_BHQK, mixed=mixed_BHQE, update=y_BQD)

    def backward(dy_BQD: Array) -> tuple[Attention, Array, Array]:
        doutput, dmixed_BHQE = merge_backward(dy_BQD)
        dv_BHKE = weight_BHQK.mT @ dmixed_BHQE
        dscore_BHQK = softmax_backward(dropout_backward(dmixed_BHQE @ v_BHKE.mT))
        dterms, dq_BHQE, dk_BHKE, dr_GHRE = scores_backward(dscore_BHQK)
        run.show(d_update=dy_BQD, d_mixed=dmixed_BHQE, d_score=dscore_BHQK)
        run.show(d_value=dv_BHKE, d_key=dk_BHKE, d_query=dq_BHQE)

        dquery, dx_BQD = q_backward(dq_BHQE)
        dkey, dcontext_by_key = k_backward(dk_BHKE)
        dvalue, dcontext_by_value = v_backward(dv_BHKE)
        dposition, _ = r_backward(dr_GHRE)  # the sinusoids are constants
        dp = Attention(dquery, dkey, dvalue, dposition, doutput, dterms)
        return dp, dx_BQD, dcontext_by_key + dcontext_by_value

    return y_BQD, backward
