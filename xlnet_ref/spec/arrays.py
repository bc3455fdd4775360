"""Array types, and walking the nested dataclasses that hold parameters and gradients."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

Gradients = TypeVar("Gradients")
Backward = Callable[[Array], Gradients]

BLOCK = 30_000


def entrywise(formula: Callable[..., Array], *arrays: Array) -> Array:
    """formula(*arrays), a block of entries at a time, so that its steps stay in the cache.

    It changes no result: read `entrywise(f, x)` as `f(x)`.
    """
    flat = [array.reshape(-1) for array in arrays]
    y = np.empty_like(flat[0])
    for start in range(0, y.size, BLOCK):
        y[start : start + BLOCK] = formula(*(x[start : start + BLOCK] for x in flat))
    return y.reshape(arrays[0].shape)


def zeros_like(tree: Any) -> Any:
    """The gradient of parameters that a loss does not depend on."""
    if is_dataclass(tree):
        kind: Any = type(tree)
        return kind(*(zeros_like(getattr(tree, field.name)) for field in fields(tree)))
    return None if tree is None else np.zeros(tree.shape, tree.dtype)


def no_gradient(p: Any, x: Array) -> Backward[tuple[Any, Array]]:
    """The backward of a frozen layer: it does not learn, and passes nothing down to its input x."""
    return lambda _: (zeros_like(p), zeros_like(x))


def leaves(tree: Any) -> list[Any]:
    """Every array in a tree of dataclasses and tuples, in a fixed order."""
    if is_dataclass(tree):
        tree = tuple(getattr(tree, field.name) for field in fields(tree))
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [tree]
