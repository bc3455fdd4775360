"""The one weights file of a bundle, written a tensor at a time. `onnx.save` would hold them all."""

from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from xlnet_ref.errors import XLNetError

PAGE = 4096  # onnxruntime maps tensors from the file, so large ones start on a page
SMALL = 256  # bytes; smaller tensors stay in the graph, where optimizers can read them


class WeightsFile:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._name = name
        self._stored: dict[str, TensorProto] = {}

    def store(self, name: str, array: NDArray[Any] | Callable[[], NDArray[Any]]) -> TensorProto:
        if name not in self._stored:
            with np.errstate(over="ignore"):
                values = np.ascontiguousarray(array() if callable(array) else array)
            if values.dtype == np.float16 and not np.isfinite(values).all():
                raise XLNetError(f"{name} is too large for float16. Export with precision fp32.")
            small = values.nbytes < SMALL
            tensor = numpy_helper.from_array(values, name) if small else self._append(name, values)
            self._stored[name] = tensor
        return self._stored[name]

    def _append(self, name: str, values: NDArray[Any]) -> TensorProto:
        self._file.write(bytes(-self._file.tell() % (PAGE if values.nbytes > 16 * PAGE else 64)))
        tensor = TensorProto(
            name=name,
            dims=values.shape,
            data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": self._name, "offset": self._file.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._file.write(values.data)
        return tensor
