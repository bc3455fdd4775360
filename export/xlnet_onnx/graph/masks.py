"""Who may see whom. As in the spec, `visible` is boolean; attention receives it as a bias."""

import numpy as np

from xlnet_ref.spec.config import Config

from .builder import Graph, Value


def hiding_bias(g: Graph, visible: Value) -> Value:
    """0 where visible. Elsewhere low enough that exp gives exactly 0, yet finite in any sum."""
    lowest = -3e4 if g.options.precision == "fp16" else -1e30
    return g.narrowed(g.Where(visible, 0.0, lowest, name="hiding_bias"))


def within_reach(g: Graph, config: Config, offset_BQK: Value, memory_length: Value) -> Value:
    """Under causal attention: no later key, and with `same_length` none too far back."""
    earlier_BQK = g.GreaterOrEqual(offset_BQK, 0)
    if config.same_length:
        return g.And(earlier_BQK, g.LessOrEqual(offset_BQK, memory_length))
    return earlier_BQK


def sees_anything(g: Graph, visible_BQK: Value) -> Value:
    """1 or 0 for each row. A bias alone would make a row that sees nothing attend to everything."""
    return g.narrowed(g.ReduceMax(g.cast(visible_BQK, np.float32), [-1], name="sees_anything"))
