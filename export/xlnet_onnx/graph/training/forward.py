"""A pass through a model, under construction: its weights, what it is fed, and dropout."""

from collections.abc import Mapping
from typing import Any

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.ops import Linear, Norm

from ..builder import Value
from . import ops
from .tape import Tape

Feeds = dict[str, Any]  # arrays, on the host or on the device


def as_matrix(weight: Array) -> Array:
    """As the graphs read it and the device keeps it: with all heads side by side."""
    return weight.reshape(len(weight), -1) if weight.ndim > 2 else weight


class Forward(Tape):
    """The graph serves every batch that has feeds of these names, whatever their sizes."""

    def __init__(self, config: ModelConfig, weights: Mapping[str, Array], feeds: Feeds) -> None:
        super().__init__()
        self.config, self.feeds = config, feeds
        self._names = {id(array): name for name, array in weights.items()}
        self._masks = 0

    def weight(self, array: Array) -> Value:
        return self.input(self._names[id(array)], "float32", as_matrix(array).shape)

    def feed(self, name: str) -> Value:
        return self.input(name, self.feeds[name].dtype, [None] * len(self.feeds[name].shape))

    def linear(self, p: Linear, x_NI: Value, scale: float = 1.0) -> Value:
        return ops.dense(self, x_NI, self.weight(p.weight_OI), self.weight(p.bias_O), scale)

    def norm(self, p: Norm, x_ND: Value) -> Value:
        gain_D, bias_D = self.weight(p.gain_D), self.weight(p.bias_D)
        return ops.layer_norm(self, x_ND, gain_D, bias_D, len(p.gain_D), self.config.layer_norm_eps)

    def dropout_mask(self, like: Value, rate: float) -> Value | None:
        """A stretch of the noise that the trainer drew, from a start of this mask's own."""
        if not rate or "noise_start0" not in self.feeds:
            return None
        start = self.feed(f"noise_start{self._masks}")
        self._masks += 1
        noise = self.input(f"noise/{rate}", "float32", [None])
        stretch = self.Slice(noise, start, self.Add(start, self.count(like)))
        return self.Reshape(stretch, self.Shape(like))

    def dropout(self, x: Value, rate: float) -> Value:
        kept = self.dropout_mask(x, rate)
        return ops.times(self, x, kept) if kept else x
