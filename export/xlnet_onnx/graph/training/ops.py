"""Differentiable operations and losses. Each adds its nodes, and records its backward."""

import math

import numpy as np

from ..builder import Value
from .tape import Tape

HIDDEN = -1e30  # low enough that exp gives exactly 0, yet finite in any sum


def add(g: Tape, *terms: Value, constant: Value | None = None) -> Value:
    """The terms have one shape. `constant` takes no gradient, and may broadcast."""
    y = terms[0]
    for term in (*terms[1:], *filter(None, [constant])):
        y = g.Add(y, term)
    return g.record(y, *((term, lambda dy: dy) for term in terms))


def add_bias(g: Tape, x_HNE: Value, bias_H1E: Value) -> Value:
    y = g.Add(x_HNE, bias_H1E)
    return g.record(y, (x_HNE, lambda dy: dy), (bias_H1E, lambda dy: g.ReduceSum(dy, [1])))


def times(g: Tape, x: Value, constant: Value | float) -> Value:
    return g.record(g.Mul(x, constant), (x, lambda dy: g.Mul(dy, constant)))


def scaled_gradient(g: Tape, x: Value, factor: Value) -> Value:
    """y = x, but its gradient is multiplied by `factor`."""
    return g.record(g.Identity(x), (x, lambda dy: g.Mul(dy, factor)))


def hiding(g: Tape, hidden: Value) -> Value:
    """What to add to scores, so that softmax gives nothing where `hidden` is true."""
    return g.Mul(g.floats(hidden), HIDDEN)


def reshape(g: Tape, x: Value, *sizes: Value | int) -> Value:
    before = g.Shape(x)  # asked now, so that x need not live until the backward
    return g.record(g.Reshape(x, g.shape(*sizes)), (x, lambda dy: g.Reshape(dy, before)))


def transpose(g: Tape, x: Value, *perm: int) -> Value:
    back = np.argsort(perm).tolist()
    return g.record(g.Transpose(x, perm=perm), (x, lambda dy: g.Transpose(dy, perm=back)))


def join(g: Tape, first: Value, second: Value) -> Value:
    """Side by side on axis 1."""
    cut, end = g.size(first, 1), [np.iinfo(np.int64).max]
    return g.record(
        g.Concat(first, second, axis=1),
        (first, lambda dy: g.Slice(dy, [0], cut, [1])),
        (second, lambda dy: g.Slice(dy, cut, end, [1])),
    )


def part(g: Tape, x_BND: Value, start: Value | int, stop: Value | int) -> Value:
    """y = x[:, start:stop]."""
    batch, width = g.size(x_BND, 0), g.size(x_BND, 2)
    rest = g.Sub(g.size(x_BND, 1), stop)

    def dx(dy: Value) -> Value:
        return g.Concat(g.zeros(batch, start, width), dy, g.zeros(batch, rest, width), axis=1)

    return g.record(g.Slice(x_BND, g.shape(start), g.shape(stop), [1]), (x_BND, dx))


def take(g: Tape, table_VD: Value, row_N: Value) -> Value:
    """y[n] = table[row[n]]. A row's gradient is the sum over its occurrences."""
    rows, count = g.size(table_VD, 0), g.size(row_N, 0)

    def dtable(dy_ND: Value) -> Value:
        # A table is large, so it is written only once. Each row's sum gathers at one of its
        # occurrences, and rows that do not occur read the zeros at N.
        last_V, place_N = (g.indices(x) for x in (g.Expand(count, rows), g.arange(count)))
        place_V = g.ScatterElements(last_V, row_N, place_N)
        place_ND = g.Expand(g.Unsqueeze(g.Gather(place_V, row_N), [1]), g.Shape(dy_ND))
        zeros = g.zeros(g.Add(g.Shape(dy_ND), [1, 0]))
        # ScatterND is shorter, but its threads would race on a row that occurs twice.
        return g.Gather(g.ScatterElements(zeros, place_ND, dy_ND, reduction="add"), place_V)

    return g.record(g.Gather(table_VD, row_N), (table_VD, dtable))


def column_sums(g: Tape, x_ND: Value) -> Value:
    return g.ReduceSum(x_ND, [0], keepdims=0)


def dense(g: Tape, x_NI: Value, weight_OI: Value, bias_O: Value = "", scale: float = 1.0) -> Value:
    """y = scale (x W^T + b)."""
    return g.record(
        g.Gemm(x_NI, weight_OI, bias_O, transB=1, alpha=scale, beta=scale),
        (weight_OI, lambda dy: g.Gemm(dy, x_NI, transA=1, alpha=scale)),
        (bias_O, lambda dy: g.Mul(column_sums(g, dy), scale)),
        (x_NI, lambda dy: g.Gemm(dy, weight_OI, alpha=scale)),
    )


def project(g: Tape, x_NI: Value, weight_IO: Value, scale: float = 1.0) -> Value:
    """y = scale x W. Queries, keys and values share one x^T, which is faster than `transA`."""
    return g.record(
        g.Gemm(x_NI, weight_IO, alpha=scale),
        (weight_IO, lambda dy: g.Gemm(g.Transpose(x_NI), dy, alpha=scale)),
        (x_NI, lambda dy: g.Gemm(dy, weight_IO, transB=1, alpha=scale)),
    )


def _swapped(g: Tape, x: Value) -> Value:
    return g.Transpose(x, perm=[0, 1, 3, 2])


def compare(g: Tape, query_HBQE: Value, key_HBKE: Value) -> Value:
    """y = q k^T. Here and in `mix`, only the narrow arrays are ever transposed."""
    return g.record(
        g.MatMul(query_HBQE, _swapped(g, key_HBKE)),
        (query_HBQE, lambda dy: g.MatMul(dy, key_HBKE)),
        (key_HBKE, lambda dy: _swapped(g, g.MatMul(_swapped(g, query_HBQE), dy))),
    )


def mix(g: Tape, weight_HBQK: Value, value_HBKE: Value) -> Value:
    """y = w v."""
    return g.record(
        g.MatMul(weight_HBQK, value_HBKE),
        (value_HBKE, lambda dy: _swapped(g, g.MatMul(_swapped(g, dy), weight_HBQK))),
        (weight_HBQK, lambda dy: g.MatMul(dy, _swapped(g, value_HBKE))),
    )


def softmax(g: Tape, score: Value, kept: Value | None = None) -> Value:
    """y = softmax(score) kept, where `kept` is a dropout mask."""
    probability = g.Softmax(score)
    y = g.Mul(probability, kept) if kept else probability

    def dscore(dy: Value) -> Value:
        weighted = g.Mul(dy, y)
        return g.Sub(weighted, g.Mul(probability, g.ReduceSum(weighted, [-1])))

    return g.record(y, (score, dscore))


def layer_norm(g: Tape, x_ND: Value, gain_D: Value, bias_D: Value, width: int, eps: float) -> Value:
    ones_D = g.Expand(1.0, [width])
    unit_ND, _, inverse_std_N1 = g.node("LayerNormalization", 3, x_ND, ones_D, epsilon=float(eps))

    def dx(dy_ND: Value) -> Value:
        # y ignores a shift or a rescaling of x, so the gradient loses those two components.
        mean_D1 = g.Unsqueeze(g.Mul(gain_D, 1 / width), [1])
        along_shift = g.MatMul(dy_ND, mean_D1)
        along_scale = g.MatMul(g.Mul(dy_ND, unit_ND), mean_D1)
        centred_ND = g.Sub(g.Mul(dy_ND, gain_D), along_shift)
        return g.Mul(g.Sub(centred_ND, g.Mul(unit_ND, along_scale)), inverse_std_N1)

    return g.record(
        g.Add(g.Mul(unit_ND, gain_D), bias_D),
        (bias_D, lambda dy: column_sums(g, dy)),
        (gain_D, lambda dy: column_sums(g, g.Mul(dy, unit_ND))),
        (x_ND, dx),
    )


def activation(g: Tape, kind: str, x: Value, kept: Value | None = None) -> Value:
    """y = activation(x) kept. The slope is found at once, so that nothing else need be saved."""
    if kind == "linear":
        return times(g, x, kept) if kept else x
    y, slope = _SLOPES[kind](g, x)
    if kept:
        y, slope = g.Mul(y, kept), g.Mul(slope, kept)
    return g.record(y, (x, lambda dy: g.Mul(dy, slope)))


def _gelu_erf(g: Tape, x: Value) -> tuple[Value, Value]:
    z = g.Mul(x, math.sqrt(0.5))
    cdf = g.HardSigmoid(g.Erf(z), alpha=0.5, beta=0.5)  # (1 + erf) / 2 in one pass
    density = g.Exp(g.Sub(-0.5 * math.log(2 * math.pi), g.Mul(z, z)))
    return g.Mul(x, cdf), g.Add(g.Mul(x, density), cdf)


def _gelu_tanh(g: Tape, x: Value) -> tuple[Value, Value]:
    a = math.sqrt(8 / math.pi)  # (1 + tanh u) / 2 is sigmoid 2u
    bend = g.Mul(g.Mul(x, x), 0.044715 * a)
    gate = g.Sigmoid(g.Mul(g.Add(bend, a), x))
    y = g.Mul(x, gate)
    return y, g.Add(g.Mul(g.Mul(g.Add(g.Mul(bend, 3.0), a), y), g.Sub(1.0, gate)), gate)


def _tanh(g: Tape, x: Value) -> tuple[Value, Value]:
    y = g.Tanh(x)
    return y, g.Sub(1.0, g.Mul(y, y))


def _relu(g: Tape, x: Value) -> tuple[Value, Value]:
    return g.Relu(x), g.floats(g.Greater(x, 0.0))


_SLOPES = {"gelu": _gelu_erf, "gelu_new": _gelu_tanh, "tanh": _tanh, "relu": _relu}


def _total(g: Tape, x: Value) -> Value:
    return g.ReduceSum(x, keepdims=0)


def _over_size(g: Tape, x: Value, like: Value) -> Value:
    return g.Div(x, g.floats(g.Squeeze(g.count(like))))


def cross_entropy(g: Tape, logits_NC: Value, label: Value) -> Value:
    """The mean of -log softmax(logits)[label], over the labels that are not negative."""
    label_N1 = g.Reshape(label, [-1, 1])
    counted_N1 = g.floats(g.GreaterOrEqual(label_N1, np.int32(0)))
    share_N1 = g.Div(counted_N1, g.Max(_total(g, counted_N1), 1.0))
    label_N1 = g.Max(label_N1, np.int32(0))
    p_NC, top_N1 = g.Softmax(logits_NC), g.ArgMax(logits_NC, axis=1)

    def at(x_NC: Value, class_N1: Value) -> Value:
        return g.GatherElements(x_NC, class_N1, axis=1)

    # By way of the most likely class, whose probability is never rounded to 0.
    below_top_N1 = g.Sub(at(logits_NC, label_N1), at(logits_NC, top_N1))
    log_p_N1 = g.Add(g.Log(at(p_NC, top_N1)), below_top_N1)

    def dlogits(dloss: Value) -> Value:
        error_NC = g.ScatterElements(p_NC, label_N1, g.Sub(at(p_NC, label_N1), 1.0), axis=1)
        return g.Mul(error_NC, g.Mul(share_N1, dloss))

    return g.record(g.Neg(_total(g, g.Mul(log_p_N1, share_N1))), (logits_NC, dlogits))


def weighted_cross_entropy(
    g: Tape, logits_NC: Value, label: Value, weight_C: Value, smoothing: Value
) -> Value:
    """As the spec's. Over a vocabulary its target would be large, so that is never written out.

    A row's target is `own` at its label, plus `even` times the weights.
    """
    label_N1, weight_1C = g.Reshape(label, [-1, 1]), g.Unsqueeze(weight_C, [0])
    counted_N1 = g.floats(g.GreaterOrEqual(label_N1, np.int32(0)))
    label_N1 = g.Max(label_N1, np.int32(0))
    weight_N1 = g.Mul(g.Gather(weight_C, label_N1), counted_N1)
    total = g.Max(_total(g, weight_N1), 1e-30)
    own_N1 = g.Div(g.Mul(weight_N1, g.Sub(1.0, smoothing)), total)
    even_N1 = g.Div(_over_size(g, g.Mul(counted_N1, smoothing), weight_C), total)
    spread_N1 = g.Mul(even_N1, _total(g, weight_C))
    p_NC, top_N1 = g.Softmax(logits_NC), g.ArgMax(logits_NC, axis=1)
    top_p_N1, top_logit_N1 = (g.GatherElements(x, top_N1, axis=1) for x in (p_NC, logits_NC))
    log_p_NC = g.Add(g.Sub(logits_NC, top_logit_N1), g.Log(top_p_N1))
    at_label_N1 = g.Mul(own_N1, g.GatherElements(log_p_NC, label_N1, axis=1))
    at_all_N1 = g.Mul(even_N1, g.Gemm(log_p_NC, weight_1C, transB=1))

    def dlogits(dloss: Value) -> Value:
        scaled_NC = g.Mul(p_NC, g.Mul(g.Add(own_N1, spread_N1), dloss))
        error_NC = g.Gemm(g.Mul(even_N1, dloss), weight_1C, scaled_NC, alpha=-1.0)
        own_error_N1 = g.Sub(g.GatherElements(error_NC, label_N1, axis=1), g.Mul(own_N1, dloss))
        return g.ScatterElements(error_NC, label_N1, own_error_N1, axis=1)

    return g.record(g.Neg(_total(g, g.Add(at_label_N1, at_all_N1))), (logits_NC, dlogits))


def binary_cross_entropy(
    g: Tape, logits: Value, label: Value, weight_C: Value | float = 1.0
) -> Value:
    """The mean of (1 - y + w y) log(1 + e^x) - w y x."""
    positive = g.Mul(label, weight_C)
    both = g.Add(g.Sub(positive, label), 1.0)
    terms = g.Sub(g.Mul(both, g.Softplus(logits)), g.Mul(positive, logits))
    error = g.Sub(g.Mul(both, g.Sigmoid(logits)), positive)
    loss = _over_size(g, _total(g, terms), label)
    return g.record(loss, (logits, lambda dloss: _over_size(g, g.Mul(error, dloss), label)))


def squared_error(g: Tape, prediction: Value, label: Value) -> Value:
    error = g.Sub(prediction, label)
    loss = _over_size(g, _total(g, g.Mul(error, error)), label)
    twice = g.Mul(error, 2.0)
    return g.record(loss, (prediction, lambda dloss: _over_size(g, g.Mul(twice, dloss), label)))


def given_gradient(g: Tape, logits: Value, dlogits: Value) -> Value:
    """sum(dlogits logits), which stands in for a loss that was differentiated elsewhere."""
    dlogits = g.Reshape(dlogits, g.Shape(logits))
    loss = _total(g, g.Mul(logits, dlogits))
    return g.record(loss, (logits, lambda dloss: g.Mul(dlogits, dloss)))
