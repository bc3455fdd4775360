"""A row's result does not depend on how large its neighbours are."""

import math

import numpy as np
import pytest
from hypothesis import given

from tests.models import generators
from xlnet_ref.spec import losses
from xlnet_ref.spec.ops import Norm, layer_norm, softmax

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
ROWS, CLASSES = 6, 5


def far_apart(rng, dtype):
    """Rows whose exponentials would overflow, or vanish, beside each other's."""
    shift = rng.permutation([-3e4, -2e3, -100, 0, 100, 2e3])[:, None]
    scale = rng.permutation([1e-3, 1, 1, 1, 50, 1e3])[:, None]
    return (shift + scale * rng.normal(size=(ROWS, CLASSES))).astype(dtype)


def log_p_by_row(logits):
    def of(row):
        return [x - max(row) - math.log(sum(math.exp(y - max(row)) for y in row)) for x in row]

    return np.array([of(row) for row in logits.tolist()])


def assert_near(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@both_types
@given(generators)
def test_softmax(dtype, rng):
    logits, visible = far_apart(rng, dtype), rng.random((ROWS, CLASSES)) < 0.7
    visible[:, 0] = True
    assert_near(losses.log_softmax(logits), log_p_by_row(logits))
    assert_near(softmax(logits, visible)[0], np.exp(log_p_by_row(np.where(visible, logits, -1e9))))


@both_types
@pytest.mark.parametrize("shape", [(ROWS,), (2, ROWS // 2)], ids=["texts", "tokens"])
@given(generators)
def test_cross_entropy(dtype, shape, rng):
    logits, label = far_apart(rng, dtype), rng.integers(CLASSES, size=ROWS)
    log_p, one_hot = log_p_by_row(logits), np.eye(CLASSES)[label]
    given = logits.reshape(*shape, -1), label.reshape(shape)
    for loss, gradient in (
        losses.cross_entropy(*given),
        losses.weighted_cross_entropy(*given, np.ones(CLASSES), 0),
    ):
        assert_near(loss, -(one_hot * log_p).sum() / ROWS)
        assert_near(gradient.reshape(ROWS, -1), (np.exp(log_p) - one_hot) / ROWS)


@both_types
@given(generators)
def test_binary_cross_entropy(dtype, rng):
    logits, label = far_apart(rng, dtype), rng.integers(2, size=(ROWS, CLASSES))
    log_p = log_p_by_row(np.column_stack([0 * logits.ravel(), logits.ravel()]))
    loss, gradient = losses.binary_cross_entropy(logits, label.astype(dtype))
    assert_near(loss, -log_p[np.arange(label.size), label.ravel()].mean())
    assert_near(gradient.ravel() * label.size, np.exp(log_p[:, 1]) - label.ravel())


@both_types
@given(generators)
def test_layer_norm(dtype, rng):
    x = rng.normal(size=(ROWS, 32))
    scaled = (x * 10.0 ** rng.integers(-2, 12, (ROWS, 1))).astype(dtype)
    y, _ = layer_norm(Norm(np.ones(32, dtype), np.zeros(32, dtype)), scaled, 1e-12)
    assert_near(y, (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True))
