"""What the graphs of a bundle add to the builder: a precision, a target and stored weights."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.arrays import Array, Ints

from .builder import OLD_OPSET, OPSET, Builder, Value

PAGE = 4096  # onnxruntime maps tensors from the file, so large ones start on a page
SMALL = 256  # bytes; smaller tensors stay in the graph, where optimizers can read them


class WeightsFile:
    """The one weights file of a bundle, written a tensor at a time. `onnx.save` would hold all.

    Without a file, the tensors go into the graph.
    """

    def __init__(self, file: BinaryIO | None, name: str) -> None:
        self._file, self._name = file, name
        self._stored: dict[str, TensorProto] = {}
        self._by_content: dict[Any, TensorProto] = {}  # as ALBERT's layers are all the same

    def store(self, name: str, array: NDArray[Any] | Callable[[], NDArray[Any]]) -> TensorProto:
        if name not in self._stored:
            with np.errstate(over="ignore"):
                values = np.ascontiguousarray(array() if callable(array) else array)
            if values.dtype == np.float16 and not np.isfinite(values).all():
                raise XLNetError(f"{name} is too large for float16. Export with precision fp32.")
            content = values.dtype, values.shape, hashlib.sha256(values.data).digest()
            if content not in self._by_content:
                self._by_content[content] = self._tensor(name, values)
            self._stored[name] = self._by_content[content]
        return self._stored[name]

    def _tensor(self, name: str, values: NDArray[Any]) -> TensorProto:
        if self._file is None or values.nbytes < SMALL:
            return numpy_helper.from_array(values, name)
        self._file.write(bytes(-self._file.tell() % (PAGE if values.nbytes > 16 * PAGE else 64)))
        offset = self._file.tell()
        self._file.write(values.data)
        tensor = TensorProto(
            name=name,
            dims=values.shape,
            data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": self._name, "offset": offset, "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor


@dataclass(frozen=True)
class Calibration:
    """What int8 knows about the input of one product."""

    outliers: Ints  # the channels that are too large to share a scale
    mean_I: Array  # in standard deviations of a usual channel
    zero: int  # the byte that stands for 0: low where inputs are mostly positive, as after GELU


@dataclass(frozen=True)
class GraphOptions:
    precision: str
    fused: bool  # whether onnxruntime's own operators may be used
    fused_attention: bool
    for_gpu: bool
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)
    optional_segments: bool = False  # whether model.onnx can do without token_type_ids
    ignores_segments: bool = False  # the model was trained without them
    standalone: bool = False  # an old opset, and no input that is ignored

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of products and attention. The residual stream and its norms are always float32."""
        return np.dtype(np.float16 if self.precision == "fp16" else np.float32)


class Graph(Builder):
    def __init__(self, config: ModelConfig, options: GraphOptions, weights: WeightsFile) -> None:
        super().__init__(OLD_OPSET if options.standalone else OPSET)
        self.config = config
        self.score_scale = 1 / math.sqrt(config.d_head)  # of every term of attention's score
        self.options, self._weights = options, weights

    def weight(self, name: str, array: NDArray[Any] | Callable[[], NDArray[Any]]) -> Value:
        """A tensor in the weights file, which all graphs share. A function is called only once."""
        name = name if name.startswith("/") else f"{self.scope}/{name}"
        tensor = self._weights.store(name, array)
        self._initializers[tensor.name] = tensor
        return tensor.name

    @property
    def bytes(self) -> int:
        """Of the tensors that are inside the graph."""
        return sum(tensor.ByteSize() for tensor in self._initializers.values())

    def narrowed(self, x: Value) -> Value:
        """From float32 to the type of products."""
        return self.cast(x, np.float16) if self.options.precision == "fp16" else x

    def widened(self, x: Value) -> Value:
        """From the type of products to float32."""
        return self.floats(x) if self.options.precision == "fp16" else x
