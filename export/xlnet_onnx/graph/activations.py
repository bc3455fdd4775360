"""Activation functions."""

import math
from typing import Any

import numpy as np

from .builder import Value
from .inference import Graph


def activation(g: Graph, kind: str, x: Value, dtype: Any = np.float32) -> Value:
    match kind:
        case "gelu" | "gelu_new" if g.opset < 20:
            return _written_out(g, kind, x, dtype)
        case "gelu":
            return g.Gelu(x, name="active")
        case "gelu_new":
            return g.Gelu(x, approximate="tanh", name="active")
        case "relu":
            return g.Relu(x, name="active")
        case "tanh":
            return g.Tanh(x, name="active")
    return x


def _written_out(g: Graph, kind: str, x: Value, dtype: Any) -> Value:
    """In the forms that onnxruntime recognizes and fuses."""
    if kind == "gelu":
        inner = g.Erf(g.Div(x, dtype(math.sqrt(2))))
    else:
        cubic = g.Add(x, g.Mul(g.Pow(x, dtype(3)), dtype(0.044715)))
        inner = g.Tanh(g.Mul(cubic, dtype(math.sqrt(2 / math.pi))))
    return g.Mul(g.Mul(x, dtype(0.5)), g.Add(inner, dtype(1)), name="active")


def bias_and_activation(g: Graph, kind: str, x: Value, bias: Value) -> Value:
    if kind == "gelu" and g.options.precision == "int8":
        kind = "gelu_new"  # faster on most CPUs, and within 5e-4, far less than a step of int8
    # On the CPU, the plain operator has a kernel for AVX-512, which the fused one lacks.
    if g.options.fused and g.options.for_gpu and kind == "gelu":
        return g.BiasGelu(x, bias, name="active")
    if g.options.fused and kind == "gelu_new":
        return g.FastGelu(x, bias, name="active")
    return activation(g, kind, g.Add(x, bias), g.options.dtype.type)
