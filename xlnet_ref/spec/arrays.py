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


def leaves(tree: Any) -> list[Any]:
    """Every array in a tree of dataclasses and tuples, in a fixed order."""
    if is_dataclass(tree):
        tree = tuple(getattr(tree, field.name) for field in fields(tree))
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [tree]
