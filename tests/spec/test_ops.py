"""Values of the building blocks, activations and losses, at the extremes too."""

import math

import numpy as np
import pytest

from tests.spec.examples import assert_close, fixed
from xlnet_ref.spec import losses
from xlnet_ref.spec.activations import ACTIVATIONS, normal_cdf
from xlnet_ref.spec.arrays import BLOCK, entrywise, leaves
from xlnet_ref.spec.ops import Linear, Norm, dropout, layer_norm, softmax

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def phi(x):
    return (1 + math.erf(x / math.sqrt(2))) / 2


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-7), (np.float64, 2e-15)])
def test_normal_cdf_matches_math_erf(dtype, tolerance):
    x = np.concatenate([np.linspace(-12, 12, 4801), [-1e15, -40, -1e-30, 40, 1e15]]).astype(dtype)
    assert normal_cdf(x).dtype == dtype
    assert_close(normal_cdf(x), [phi(value) for value in x.tolist()], tolerance)


FORMULAS = {
    "gelu": lambda x: x * phi(x),
    "gelu_new": lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "relu": lambda x: max(x, 0),
    "tanh": math.tanh,
    "linear": lambda x: x,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_name_gives_its_formula(name):
    x = np.linspace(-6, 6, 97)
    assert_close(ACTIVATIONS[name](x)[0], [FORMULAS[name](value) for value in x], 1e-13)


def test_relu_passes_no_gradient_at_zero():
    assert ACTIVATIONS["relu"](np.array([-1.0, 0.0, 1.0]))[1](np.ones(3)).tolist() == [0, 0, 1]


@both_types
def test_a_row_with_no_visible_key_attends_to_nothing(dtype):
    score = np.array([[1, 2, 3], [0, 1e30, math.log(3)]], dtype)
    with np.errstate(all="raise"):
        y, backward = softmax(score, np.array([[0, 0, 0], [1, 0, 1]], bool))
    assert y[0].tolist() == backward(score)[0].tolist() == [0, 0, 0]
    assert_close(y[1], [0.25, 0, 0.75], 1e-7)


@both_types
@pytest.mark.parametrize("shift", [-5000, 5000])
def test_softmax_and_losses_survive_huge_logits(dtype, shift):
    logits = np.array([[0, 0, -2000]], dtype) + shift
    assert_close(softmax(logits, np.ones(3, bool))[0], [[0.5, 0.5, 0]])
    assert_close(losses.log_softmax(logits) + math.log(2), [[0, 0, -2000]], 1e-3)
    loss, gradient = losses.cross_entropy(logits, np.array([2]))
    assert loss == pytest.approx(2000 + math.log(2))
    assert_close(gradient, [[0.5, 0.5, -1]])
    loss, gradient = losses.binary_cross_entropy(logits[0, :2], np.array([0, 1], dtype))
    assert loss == 2500
    assert_close(gradient, [0.5, 0] if shift > 0 else [0, -0.5])


def test_cross_entropy_of_no_labels_is_zero():
    loss, gradient = losses.cross_entropy(fixed().normal(2, 3), np.full(2, losses.IGNORED))
    assert loss == 0
    assert_close(gradient, np.zeros((2, 3)), 0)


def test_layer_norm_adds_eps_to_the_variance():
    p = Norm(np.array([2.0, 3.0]), np.array([10.0, 20.0]))
    assert_close(layer_norm(p, np.array([[1.0, 7.0], [5.0, 5.0]]), 16)[0], [[8.8, 21.8], [10, 20]])


def test_dropout_keeps_the_expected_value():
    y, _ = dropout(np.ones(100_000), 0.2, fixed().rng)
    assert set(y.tolist()) == {0, 1.25}
    assert y.mean() == pytest.approx(1, abs=0.006)


def test_leaves_lists_arrays_in_order_and_skips_none():
    assert leaves((Linear(1, 2), None, (3, Norm(4, None)))) == [1, 2, 3, 4]


@pytest.mark.parametrize("rows", [0, 1, BLOCK // 3, BLOCK - 1])
def test_entrywise_equals_the_formula_on_whole_arrays(rows):
    x, y = fixed().normal(rows, 3), fixed().normal(3, rows).T
    assert_close(entrywise(np.subtract, x, y), x - y, 0)


def test_starts_and_ends_are_each_a_mean_over_their_own_labels():
    start, end = fixed().normal(2, 3, 4)
    labels = np.array([1, 2, losses.IGNORED]), np.array([losses.IGNORED, 3, losses.IGNORED])
    log_start, log_end = losses.log_softmax(start), losses.log_softmax(end)
    expected = -((log_start[0, 1] + log_start[1, 2]) / 2 + log_end[1, 3]) / 2
    assert_close(losses.span_loss(start, end, np.ones((3, 4), bool), *labels)[0], expected)
