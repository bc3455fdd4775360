"""Products in 8-bit integers.

Each row of activations has its own scale, so no row depends on its batch. Each output channel of
a weight has its own scale. The few input channels that would swamp those scales stay in float32.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from xlnet_ref.spec.arrays import Array, Ints

from .builder import Graph, Value

# Without VNNI, x86 adds two byte products in 16 bits. 2 * 255 * 63 fits; 8-bit weights saturate.
WEIGHT_LEVELS = 63
ROW_LEVELS = 127
ZERO = np.uint8(128)
TINY = 1e-20  # keeps an all-zero row or channel from dividing by zero


def quantize(values: Array, scale: Array) -> Ints:
    scaled = values / scale
    rounded: Ints = np.rint(scaled, out=scaled).astype(np.int8)
    return rounded


def peak(values: Array, axis: int) -> Array:
    largest: Array = np.maximum(values.max(axis=axis), -values.min(axis=axis))
    return np.maximum(largest, TINY)


def products(g: Graph, x_NI: Value, name: str) -> Callable[[str, Array], Value]:
    """Quantize `x` once, and return a function that multiplies it by a weight [I, O]."""
    outliers = g.options.outliers.get(f"{g.scope}/{name}", np.zeros(0, np.int64))

    @cache
    def quantized_rows(width: int) -> tuple[Value, Value]:
        usual_NI = x_NI
        if outliers.size:
            is_usual_I = np.isin(np.arange(width), outliers, invert=True)
            usual_NI = g.Mul(x_NI, g.weight(f"{name}.usual", is_usual_I.astype(np.float32)))
        peak_N1 = g.Max(g.ReduceMax(g.Abs(usual_NI), [1]), TINY)
        return g.QuantizeLinear(g.Div(usual_NI, peak_N1), 1 / ROW_LEVELS, ZERO), peak_N1

    def times(label: str, weight_IO: Array) -> Value:
        @cache
        def quantized_weight() -> tuple[Ints, Array]:
            usual_IO = weight_IO.copy()
            usual_IO[outliers] = 0
            scale_O = peak(usual_IO, axis=0) / WEIGHT_LEVELS
            return quantize(usual_IO, scale_O), scale_O / ROW_LEVELS

        bytes_NI, peak_N1 = quantized_rows(len(weight_IO))
        bytes_IO = g.weight(f"{label}.int8", lambda: quantized_weight()[0])
        scale_O = g.weight(f"{label}.scale", lambda: quantized_weight()[1])
        if g.options.fused:
            unit_NO = g.MatMulIntegerToFloat(bytes_NI, bytes_IO, 1.0, scale_O, ZERO, name=label)
        else:
            sums_NO = g.MatMulInteger(bytes_NI, bytes_IO, ZERO, name=label)
            unit_NO = g.Mul(g.cast(sums_NO, np.float32), scale_O)
        y_NO = g.Mul(unit_NO, peak_N1)
        if not outliers.size:
            return y_NO
        large = g.Gather(x_NI, outliers, axis=1)
        return g.Add(y_NO, g.MatMul(large, g.weight(f"{label}.outliers", weight_IO[outliers])))

    return times


def embed(g: Graph, table_VD: Array, token_BT: Value) -> Value:
    """table = bytes * (a scale for each token) * (a scale for each channel)."""
    channel_D = np.sqrt(np.einsum("vd,vd->d", table_VD, table_VD) / len(table_VD)) + TINY

    @cache
    def quantized_table() -> tuple[Ints, Array]:
        level_VD = table_VD / channel_D
        scale_V1 = peak(level_VD, axis=1)[:, None] / ROW_LEVELS
        return quantize(level_VD, scale_V1), scale_V1

    bytes_BTD = g.Gather(g.weight("table.int8", lambda: quantized_table()[0]), token_BT)
    scale_BT1 = g.Gather(g.weight("table.scale", lambda: quantized_table()[1]), token_BT)
    level_BTD = g.Mul(g.cast(bytes_BTD, np.float32), scale_BT1)
    return g.Mul(level_BTD, g.weight("table.channel", channel_D))
