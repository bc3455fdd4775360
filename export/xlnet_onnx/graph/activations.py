"""Activation functions."""

from .builder import Value
from .inference import Graph


def activation(g: Graph, kind: str, x: Value) -> Value:
    match kind:
        case "gelu":
            return g.Gelu(x, name="active")
        case "gelu_new":
            return g.Gelu(x, approximate="tanh", name="active")
        case "relu":
            return g.Relu(x, name="active")
        case "tanh":
            return g.Tanh(x, name="active")
    return x


def bias_and_activation(g: Graph, kind: str, x: Value, bias: Value) -> Value:
    if kind == "gelu" and g.options.precision == "int8":
        kind = "gelu_new"  # faster on most CPUs, and within 5e-4, far less than a step of int8
    # On the CPU, the plain operator has a kernel for AVX-512, which the fused one lacks.
    if g.options.fused and g.options.for_gpu and kind == "gelu":
        return g.BiasGelu(x, bias, name="active")
    if g.options.fused and kind == "gelu_new":
        return g.FastGelu(x, bias, name="active")
    return activation(g, kind, g.Add(x, bias))
