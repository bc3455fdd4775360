"""Attention masks. Here a mask is float32 ones and zeros: its "and" is Mul, and its "or" Max."""

from xlnet_ref.spec.config import Config

from .builder import Value
from .inference import Graph


def differ(g: Graph, a: Value, b: Value) -> Value:
    """Of two whole numbers."""
    return g.Min(g.Abs(g.Sub(a, b)), 1.0)


def hiding_bias(g: Graph, visible: Value) -> Value:
    """0 where visible. Elsewhere low enough that exp gives exactly 0, yet finite in any sum."""
    lowest = -3e4 if g.options.precision == "fp16" else -1e30
    return g.narrowed(g.Mul(g.Sub(1.0, visible), lowest, name="hiding_bias"))


def within_reach(g: Graph, config: Config, offset_BQK: Value, memory_length: Value) -> Value:
    """Under causal attention: no later key, and with `same_length` none too far back."""
    earlier_BQK = g.floats(g.GreaterOrEqual(offset_BQK, 0.0))
    if config.same_length:
        return g.Mul(earlier_BQK, g.floats(g.LessOrEqual(offset_BQK, memory_length)))
    return earlier_BQK


def sees_anything(g: Graph, visible_BQK: Value) -> Value:
    """For each row. A bias alone would make a row that sees nothing attend to everything."""
    return g.narrowed(g.Min(g.ReduceSum(visible_BQK, [-1]), 1.0, name="sees_anything"))
