"""The spec's losses, as differentiable operations. Each gives one number."""

import numpy as np

from ..graph.builder import Value
from .tape import Tape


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

    # By way of the likeliest class, whose probability is never rounded to 0.
    below_top_N1 = g.Sub(at(logits_NC, label_N1), at(logits_NC, top_N1))
    log_p_N1 = g.Add(g.Log(at(p_NC, top_N1)), below_top_N1)

    def dlogits(dloss: Value) -> Value:
        error_NC = g.ScatterElements(p_NC, label_N1, g.Sub(at(p_NC, label_N1), 1.0), axis=1)
        return g.Mul(error_NC, g.Mul(share_N1, dloss))

    return g.record(g.Neg(_total(g, g.Mul(log_p_N1, share_N1))), (logits_NC, dlogits))


def binary_cross_entropy(g: Tape, logits: Value, label: Value) -> Value:
    """The mean of log(1 + e^x) - y x."""
    loss = _over_size(g, _total(g, g.Sub(g.Softplus(logits), g.Mul(label, logits))), label)
    error = g.Sub(g.Sigmoid(logits), label)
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
