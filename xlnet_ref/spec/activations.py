"""Activation functions, under the names that config files give them."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from .arrays import Array, Backward, entrywise


def identity(x: Array) -> tuple[Array, Backward[Array]]:
    return x, lambda dy: dy


def tanh(x: Array) -> tuple[Array, Backward[Array]]:
    y = np.tanh(x)
    return y, lambda dy: dy * (1 - y * y)


def relu(x: Array) -> tuple[Array, Backward[Array]]:
    """y = max(x, 0)."""
    return np.maximum(x, 0), lambda dy: dy * (x > 0)


def gelu_erf(x: Array) -> tuple[Array, Backward[Array]]:
    """y = x Phi(x), where Phi is the standard normal distribution. transformers' `gelu`."""
    cdf = entrywise(normal_cdf, x)

    def dx(x: Array, cdf: Array, dy: Array) -> Array:
        density: Array = np.exp(x * x * -0.5) / math.sqrt(2 * math.pi)
        return (density * x + cdf) * dy

    return x * cdf, lambda dy: entrywise(dx, x, cdf, dy)


def gelu_tanh(x: Array) -> tuple[Array, Backward[Array]]:
    """y = x (1 + tanh(a x + b x^3)) / 2, within 1e-3 of `gelu_erf`. The authors' `gelu`."""
    a = math.sqrt(2 / math.pi)
    b = 0.044715 * a
    gate = entrywise(lambda x: np.tanh((x * x * b + a) * x) * 0.5 + 0.5, x)

    def dx(x: Array, gate: Array, dy: Array) -> Array:
        slope = (1 - gate) * gate * (x * x * (6 * b) + 2 * a)
        return (slope * x + gate) * dy

    return x * gate, lambda dy: entrywise(dx, x, gate, dy)


ACTIVATIONS: dict[str, Callable[[Array], tuple[Array, Backward[Array]]]] = {
    "gelu": gelu_erf,
    "gelu_new": gelu_tanh,
    "relu": relu,
    "tanh": tanh,
    "linear": identity,
}


def normal_cdf(x: Array) -> Array:
    """Phi(x) = (1 + erf(x / sqrt 2)) / 2, to the precision of x's type. NumPy has no erf.

    The tail 1 - Phi(|x|) is exp(-x^2 / 2) times a smooth function of t = 1 / (|x| + 3), and a
    short polynomial in t gives that function. It stands for the `math.erf` in `paper.gelu`.
    """
    centre, coefficients = tail_polynomial(x.dtype)
    t = 1 / (np.abs(x) + 3) - centre
    tail = np.zeros_like(x)
    for coefficient in coefficients:  # Horner's rule
        tail *= t
        tail += coefficient
    tail *= np.exp(x * x * -0.5)
    cdf: Array = np.copysign(0.5 - tail, x) + 0.5
    return cdf


@cache
def tail_polynomial(dtype: np.dtype[np.floating]) -> tuple[float, list[float]]:
    """Fit `normal_cdf`'s polynomial to `math.erfc`: its centre, and coefficients from the top."""
    # Past `reach`, the tail is too small for the type to add it to 1.
    degree, reach = (6, 5) if dtype == np.float32 else (18, 9)
    low, high = 1 / (reach + 3), 1 / 3
    centre = (low + high) / 2
    t = centre + (high - centre) * np.polynomial.chebyshev.chebpts1(degree + 1)
    smooth = [math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) for x in 1 / t - 3]
    return centre, np.linalg.solve(np.vander(t - centre), smooth).tolist()
