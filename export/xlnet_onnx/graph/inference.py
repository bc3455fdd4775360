"""What the graphs of a bundle add to the builder: a precision, a target and stored weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlnet_ref.spec.arrays import Array, Ints

from .builder import Builder, Value
from .weights import WeightsFile


@dataclass(frozen=True)
class Calibration:
    """What int8 knows about the input of one product."""

    outliers: Ints  # the channels that are too large to share a scale
    mean_I: Array  # in standard deviations of a usual channel
    zero: int  # the byte that stands for 0: low where inputs are mostly positive, as after GELU


@dataclass(frozen=True)
class Options:
    precision: str
    fused: bool  # whether onnxruntime's own operators may be used
    fused_attention: bool
    for_gpu: bool
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    optional_segments: bool = False  # whether model.onnx can do without token_type_ids

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of products and attention. The residual stream and its norms are always float32."""
        return np.dtype(np.float16 if self.precision == "fp16" else np.float32)


class Graph(Builder):
    def __init__(self, options: Options, weights: WeightsFile) -> None:
        super().__init__()
        self.options, self._weights = options, weights

    def weight(self, name: str, array: NDArray[Any] | Callable[[], NDArray[Any]]) -> Value:
        """A tensor in the weights file, which all graphs share. A function is called only once."""
        name = name if name.startswith("/") else f"{self.scope}/{name}"
        self._initializers[name] = self._weights.store(name, array)
        return name

    def narrowed(self, x: Value) -> Value:
        """From float32 to the type of products."""
        return self.cast(x, np.float16) if self.options.precision == "fp16" else x

    def widened(self, x: Value) -> Value:
        """From the type of products to float32."""
        return self.floats(x) if self.options.precision == "fp16" else x
