"""The building blocks that XLNet shares with every Transformer."""

from __future__ import annotations  # or they would import np.random, which is slow

from dataclasses import dataclass

import numpy as np

from .arrays import Array, Backward, Ints, Mask


@dataclass(frozen=True)
class Linear:
    weight_OI: Array
    bias_O: Array


@dataclass(frozen=True)
class Norm:
    gain_D: Array
    bias_D: Array


def as_matrix(x: Array) -> Array:
    """Merge the leading axes, so that one matrix product covers them all."""
    return x.reshape(-1, x.shape[-1])


def project(weight_OI: Array, x: Array) -> tuple[Array, Backward[tuple[Array, Array]]]:
    """y = x W^T, over the last axis."""
    x_NI = as_matrix(x)
    y_NO = x_NI @ weight_OI.T

    def backward(dy: Array) -> tuple[Array, Array]:
        dy_NO = as_matrix(dy)
        return dy_NO.T @ x_NI, (dy_NO @ weight_OI).reshape(x.shape)

    return y_NO.reshape(*x.shape[:-1], -1), backward


def linear(p: Linear, x: Array) -> tuple[Array, Backward[tuple[Linear, Array]]]:
    """y = x W^T + b."""
    y, project_backward = project(p.weight_OI, x)
    y += p.bias_O

    def backward(dy: Array) -> tuple[Linear, Array]:
        dweight_OI, dx = project_backward(dy)
        return Linear(dweight_OI, as_matrix(dy).sum(axis=0)), dx

    return y, backward


def layer_norm(p: Norm, x: Array, eps: float) -> tuple[Array, Backward[tuple[Norm, Array]]]:
    """y = gain * (x - mean) / sqrt(variance + eps) + bias, over the last axis."""
    width = x.shape[-1]
    unit = x - x.mean(axis=-1, keepdims=True)
    std = np.sqrt(np.vecdot(unit, unit)[..., None] / width + eps)
    unit /= std

    def backward(dy: Array) -> tuple[Norm, Array]:
        # y ignores a shift or a rescaling of x, so the gradient loses those two components.
        dunit = dy * p.gain_D
        along_shift = dunit.mean(axis=-1, keepdims=True)
        along_scale = np.vecdot(dunit, unit)[..., None] / width
        dp = Norm(as_matrix(dy * unit).sum(axis=0), as_matrix(dy).sum(axis=0))
        return dp, (dunit - along_shift - along_scale * unit) / std

    return p.gain_D * unit + p.bias_D, backward


def softmax(score: Array, visible: Mask) -> tuple[Array, Backward[Array]]:
    """y = exp(score) / sum(exp(score)), over the visible entries of the last axis.

    A row with nothing visible is all zero. Subtracting a large number from the hidden scores
    would make that row uniform instead, and show the first target in the order its own token.
    Hiding stands for leaving a position out of the set KV in `paper.rel_attn`.
    """
    limits = np.finfo(score.dtype)
    y = score + np.where(visible, 0, -np.inf).astype(score.dtype)
    y -= y.max(axis=-1, keepdims=True, initial=limits.min)
    np.exp(y, out=y)
    y /= np.maximum(y.sum(axis=-1, keepdims=True), limits.tiny)

    def backward(dy: Array) -> Array:
        dscore: Array = dy - np.vecdot(dy, y)[..., None]
        dscore *= y
        return dscore

    return y, backward


def dropout(
    x: Array, rate: float, rng: np.random.Generator | None
) -> tuple[Array, Backward[Array]]:
    """Zero each entry with probability `rate`, and scale the rest to keep the expected value."""
    if rng is None or rate == 0:
        return x, lambda dy: dy
    kept = rng.random(x.shape, dtype=np.float32) >= rate

    def thin(values: Array) -> Array:
        thinned = values * (1 / (1 - rate))
        thinned *= kept
        return thinned

    return thin(x), thin


def embed(table_VD: Array, token_BT: Ints) -> tuple[Array, Backward[Array]]:
    """y[b, t] = table[token[b, t]]. A token's gradient is the sum over its occurrences."""

    def backward(dy_BTD: Array) -> Array:
        dtable_VD = np.zeros(table_VD.shape, table_VD.dtype)
        np.add.at(dtable_VD, token_BT, dy_BTD)
        return dtable_VD

    return table_VD[token_BT], backward


def take_rows(x_BQD: Array, row_BN: Ints) -> tuple[Array, Backward[Array]]:
    """y[b, n] = x[b, row[b, n]]: `embed`, with a table for each text in the batch."""
    index = np.arange(len(x_BQD))[:, None], row_BN

    def backward(dy_BND: Array) -> Array:
        dx_BQD = np.zeros_like(x_BQD)
        np.add.at(dx_BQD, index, dy_BND)
        return dx_BQD

    return x_BQD[index], backward
