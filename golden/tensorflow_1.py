"""Just enough of TensorFlow 1 to run the authors' unchanged code, in float64, on TensorFlow 2."""

import sys
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import tensorflow

tf = tensorflow.compat.v1
tf.disable_eager_execution()


def dense(
    x: Any,
    units: int,
    activation: Any = None,
    kernel_initializer: Any = None,
    name: str = "dense",
    use_bias: bool = True,
) -> Any:
    with tf.variable_scope(name):
        y = tf.tensordot(x, tf.get_variable("kernel", [x.shape[-1], units], tf.float64), 1)
        if use_bias:
            y += tf.get_variable("bias", [units], tf.float64)
    return activation(y) if activation else y


def dropout(x: Any, rate: float, **_: Any) -> Any:
    assert rate == 0
    return x


def layer_norm(x: Any, begin_norm_axis: int, scope: str = "LayerNorm") -> Any:
    assert begin_norm_axis == -1
    with tf.variable_scope(scope):
        beta, gamma = (tf.get_variable(n, x.shape[-1:], tf.float64) for n in ("beta", "gamma"))
    mean, variance = tf.nn.moments(x, [x.shape.rank - 1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-12)


class TensorFlow1(ModuleType):
    float32 = tf.float64
    layers = SimpleNamespace(dense=dense, dropout=dropout)
    contrib = SimpleNamespace(layers=SimpleNamespace(layer_norm=layer_norm))

    def __getattr__(self, name: str) -> Any:
        return getattr(tf, name)

    def shape(self, x: Any) -> list[int]:
        return x.shape.as_list()  # `bi_data` asserts on the batch size, so it must be an int

    def range(self, *bounds: float, dtype: Any = tf.float64) -> Any:
        return tf.range(*bounds, dtype=dtype)

    def one_hot(self, *arguments: Any, **keywords: Any) -> Any:
        return tf.one_hot(*arguments, **{"dtype": tf.float64} | keywords)


def import_authors(module: str) -> Any:
    sys.modules["tensorflow"] = TensorFlow1("tensorflow")
    try:
        return import_module(f"xlnet.{module}")
    finally:
        sys.modules["tensorflow"] = tensorflow
