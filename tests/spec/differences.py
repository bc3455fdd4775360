"""Checking a hand-written backward against finite differences."""

from dataclasses import fields, is_dataclass

import numpy as np

from xlnet_ref.spec.arrays import leaves
from xlnet_ref.spec.config import Run

STEP = 1e-5


def training():
    """Dropout on, with the same masks at every call."""
    return Run(rng=np.random.default_rng(1), differentiable=True)


def tree_map(function, tree, *others):
    if is_dataclass(tree):
        assert all(type(other) is type(tree) for other in others)
        branches = (tuple(getattr(t, f.name) for f in fields(t)) for t in (tree, *others))
        return type(tree)(*tree_map(function, *branches))
    if isinstance(tree, tuple):
        return tuple(tree_map(function, *group) for group in zip(tree, *others, strict=True))
    return None if tree is None else function(tree, *others)


def dot(left, right):
    return sum(leaves(tree_map(np.vdot, left, right)))


def assert_is_gradient(function, x, gradient, rng):
    """Along a random direction, the slope of the scalar `function` at x is gradient . direction."""
    assert [leaf.shape for leaf in leaves(gradient)] == [leaf.shape for leaf in leaves(x)]
    direction = tree_map(lambda leaf: rng.normal(size=leaf.shape), x)

    def at(step):
        return function(tree_map(lambda leaf, along: leaf + step * along, x, direction))

    slope = (8 * (at(STEP) - at(-STEP)) - (at(2 * STEP) - at(-2 * STEP))) / (12 * STEP)
    np.testing.assert_allclose(dot(gradient, direction), slope, 1e-7, 1e-7, equal_nan=False)


def assert_backward(function, *arguments):
    """`function(*arguments)` gives `(y, backward)`. Checks the gradient of each argument."""
    rng = np.random.default_rng(2)
    y, backward = function(*tree_map(np.copy, arguments))
    dy = tree_map(lambda leaf: rng.normal(size=leaf.shape), y)
    gradients = backward(*leaves(tree_map(np.copy, dy)))
    gradients = (gradients,) if len(arguments) == 1 else gradients
    for index, (x, gradient) in enumerate(zip(arguments, gradients, strict=True)):

        def weighted_output(moved, index=index):
            return dot(function(*arguments[:index], moved, *arguments[index + 1 :])[0], dy)

        assert_is_gradient(weighted_output, x, gradient, rng)
