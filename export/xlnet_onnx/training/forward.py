"""A pass through a model, under construction: its weights, what it is fed, and dropout."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.ops import Linear, Norm

from ..graph.builder import Value
from . import ops
from .tape import Tape

Feeds = dict[str, NDArray[Any]]


class Forward(Tape):
    """The graph serves every batch that has feeds of these names, whatever their sizes."""

    def __init__(self, config: ModelConfig, weights: Mapping[str, Array], feeds: Feeds) -> None:
        super().__init__()
        self.config, self.feeds = config, feeds
        self.shapes: dict[str, tuple[int, ...]] = {}  # of the weights, as the graph reads them
        self._names = {id(array): name for name, array in weights.items()}
        self._masks = 0

    def weight(self, array: Array, *shape: int) -> Value:
        name = self._names[id(array)]
        self.shapes[name] = array.reshape(shape or array.shape).shape
        return self.input(name, "float32", self.shapes[name])

    def feed(self, name: str) -> Value:
        return self.input(name, self.feeds[name].dtype, [None] * self.feeds[name].ndim)

    def linear(self, p: Linear, x_NI: Value, scale: float = 1.0) -> Value:
        return ops.dense(self, x_NI, self.weight(p.weight_OI), self.weight(p.bias_O), scale)

    def norm(self, p: Norm, x_ND: Value) -> Value:
        gain_D, bias_D = self.weight(p.gain_D), self.weight(p.bias_D)
        return ops.layer_norm(self, x_ND, gain_D, bias_D, self.config.layer_norm_eps)

    def dropout_mask(self, like: Value, rate: float) -> Value | None:
        """A stretch of the noise that `dropout.py` drew, from a start of this mask's own."""
        if not rate or "noise_start" not in self.feeds:
            return None
        start = self.Gather(self.feed("noise_start"), [self._masks])
        self._masks += 1
        noise = self.input(f"noise/{rate}", "float32", [None])
        return self.Reshape(
            self.Slice(noise, start, self.Add(start, self.Size(like))), self.Shape(like)
        )

    def dropout(self, x: Value, rate: float) -> Value:
        kept = self.dropout_mask(x, rate)
        return ops.times(self, x, kept) if kept else x
