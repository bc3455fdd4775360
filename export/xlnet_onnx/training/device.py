"""Arrays that stay on the device, and graphs that read and write them where they lie."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import onnxruntime

from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.arrays import Array

from ..running.devices import INSTALL_CUDA, check_device, reason, start_session
from .tape import Tape

RANKS_HERE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")  # as MPICH and Open MPI tell it


@dataclass(frozen=True)
class Resident:
    """A float32 array on the device, or a stretch of one. On the CPU it is the host's array."""

    value: Any  # an OrtValue
    shape: tuple[int, ...]
    start: int = 0

    def stretch(self, start: int, size: int) -> "Resident":
        return replace(self, shape=(size,), start=start)

    def read(self) -> Array:
        array: Array = self.value.numpy()
        return array

    def write(self, array: Array) -> None:
        if array.ctypes.data != self.value.data_ptr():
            self.value.update_inplace(array)


@dataclass(frozen=True)
class Device:
    name: str = "cpu"
    threads: int | None = None

    @classmethod
    def checked(cls, name: str, threads: int | None) -> "Device":
        """A missing GPU must show now, before a corpus is read or a folder is written."""
        check_device(name, threads)
        ranks = max(int(os.environ.get(variable, 1)) for variable in RANKS_HERE)
        device, g = cls(name, threads or (share_of_cores(ranks) if ranks > 1 else None)), Tape()
        y = g.Softmax(g.input("x", np.float32, [1]))
        with _explained(f"start on {name}", INSTALL_CUDA):
            session = start_session(g.finish({y: [1]}).SerializeToString(), name, 1)
            session.run(None, {"x": np.ones(1, np.float32)})
        return device

    def put(self, array: Array) -> Resident:
        array = np.require(array, np.float32, ["C", "A", "W"])
        with _explained(f"put an array on {self.name}", "Free its memory, or use a smaller model."):
            return Resident(onnxruntime.OrtValue.ortvalue_from_numpy(array, self.name), array.shape)

    def zeros(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Resident]:
        return {name: self.put(np.zeros(shape, np.float32)) for name, shape in shapes.items()}


def share_of_cores(ranks: int = 1) -> int:
    """Of the machine's, unless this process is already confined to fewer."""
    share = max((os.cpu_count() or 1) // ranks, 1)
    return min(share, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else share


class Program:
    """A graph in a session. It returns `results` to the host; other outputs stay on the device."""

    def __init__(self, device: Device, model: onnx.ModelProto, results: Sequence[str] = ()) -> None:
        options = onnxruntime.SessionOptions()
        # The nodes are written in the order that frees arrays soonest and finds them in the cache.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False  # it would plan anew for each length
        options.enable_mem_reuse = False
        self._session = start_session(
            model.SerializeToString(), device.name, device.threads, options
        )
        self._binding, self._device, self._results = self._session.io_binding(), device, results
        self._inputs = {declared.name for declared in model.graph.input}
        self._shapes = {
            declared.name: [axis.dim_value for axis in declared.type.tensor_type.shape.dim]
            for declared in (*model.graph.input, *model.graph.output)
        }
        self._ask_for_results()  # now, so that they are the first outputs

    def bind(self, arrays: Mapping[str, Resident]) -> None:
        """Inputs and outputs, for all later runs. Names that the graph lacks are passed over."""
        for name in arrays.keys() & self._shapes.keys():
            array, declared = arrays[name], self._shapes[name]
            bind = self._binding.bind_input if name in self._inputs else self._binding.bind_output
            address = array.value.data_ptr() + 4 * array.start
            shape = declared if all(declared) else array.shape
            bind(name, self._device.name, 0, np.float32, shape, address)

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        arrays = {name: np.asarray(feeds[name], order="C") for name in self._inputs & feeds.keys()}
        for name, array in arrays.items():
            self._binding.bind_cpu_input(name, array)
        self._ask_for_results()
        with _explained(
            "take a step", "If memory ran out, lower --batch-size and raise --accumulate."
        ):
            self._session.run_with_iobinding(self._binding)
        outputs = zip(self._results, self._binding.get_outputs(), strict=False)
        return {name: value.numpy().copy() for name, value in outputs}

    def _ask_for_results(self) -> None:
        for name in self._results:
            self._binding.bind_output(name, "cpu")


@contextmanager
def _explained(action: str, advice: str) -> Iterator[None]:
    try:
        yield
    except XLNetError:
        raise
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise XLNetError(f"onnxruntime could not {action}: {reason(error)}. {advice}") from error
