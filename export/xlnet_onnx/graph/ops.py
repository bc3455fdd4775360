"""Products, norms and look-ups, in each precision."""

from collections.abc import Callable

from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.ops import Linear, Norm

from . import int8
from .builder import Value
from .inference import Graph


def products(g: Graph, x_NI: Value, name: str) -> Callable[..., Value]:
    """A function that multiplies `x`, or some of its rows, by a weight [I, O]: the heavy path."""
    if g.options.precision == "int8":
        return int8.products(g, x_NI, name)

    def times(label: str, weight_IO: Array, row_N: Value | None = None) -> Value:
        stored = g.weight(f"{label}.weight", lambda: weight_IO.astype(g.options.dtype, copy=False))
        return g.MatMul(g.rows(x_NI, row_N), stored, name=label)

    return times


def linear(g: Graph, p: Linear, x: Value, name: str) -> Value:
    """y = x W^T + b, in float32 whatever the precision: the heads are small."""
    product = g.MatMul(x, g.weight(f"{name}.weight", p.weight_OI.T))
    return g.Add(product, g.weight(f"{name}.bias", p.bias_O), name=name)


def norm_weights(g: Graph, p: Norm) -> tuple[Value, Value]:
    return g.weight("norm.gain", p.gain_D), g.weight("norm.bias", p.bias_D)


def layer_norm(g: Graph, p: Norm, x: Value, eps: float) -> Value:
    return g.LayerNormalization(x, *norm_weights(g, p), epsilon=float(eps), name="output")


def embedding_table(g: Graph, table_VD: Array) -> Value:
    return g.weight("/embedding/table", lambda: table_VD.astype(g.options.dtype, copy=False))


def embed(g: Graph, table_VD: Array, token_BT: Value) -> Value:
    with g.within("embedding"):
        if g.options.precision == "int8":
            return int8.embed(g, table_VD, token_BT)
        return g.widened(g.Gather(embedding_table(g, table_VD), token_BT))


def row_numbers(g: Graph, row_BN: Value, rows: Value) -> Value:
    """Where each text's chosen rows are, once [B, rows] is flattened."""
    first_B = g.Mul(
        g.indices(g.arange(g.size(row_BN, 0))), g.indices(rows)
    )  # tract needs the casts
    return g.Add(g.indices(row_BN), g.Unsqueeze(first_B, [1]))


def flat_rows(g: Graph, row_BN: Value, rows: Value) -> Value:
    return g.Reshape(row_numbers(g, row_BN, rows), [-1])


def take_rows(g: Graph, x_BQD: Value, row_BN: Value) -> Value:
    """y[b, n] = x[b, row[b, n]]."""
    x_ND = g.Reshape(x_BQD, g.shape(-1, g.size(x_BQD, 2)))
    return g.Gather(x_ND, row_numbers(g, row_BN, g.size(x_BQD, 1)))


def place_of_largest(g: Graph, x_BT: Value) -> Value:
    """As indices [B, 1]. They are looked up, as only the CPU could cast ArgMax's int64."""
    return g.indices(g.GatherElements(places(g, x_BT), g.ArgMax(x_BT, axis=1), axis=1))


def places(g: Graph, like_BT: Value) -> Value:
    """0, 1, 2, ... in every row, as floats. Made from its shape alone, they would be on the CPU."""
    return g.Add(g.Mul(like_BT, 0.0), g.floats(g.arange(g.size(like_BT, 1))))
