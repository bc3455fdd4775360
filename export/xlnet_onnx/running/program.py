"""I/O binding: arrays that stay on a device, and graphs that read and write them there."""

import ctypes
import os
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

import numpy as np
import onnxruntime
from numpy.typing import DTypeLike, NDArray
from onnxruntime import OrtValue

from .devices import Device, explained

FREE_MEMORY = "If memory ran out, use a smaller batch, window or model."


class DeviceArray:
    """`np.asarray` fetches it. On the CPU, it is the host's array."""

    def __init__(
        self, device: Device, value: Any, shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        self.device, self.value, self.shape, self.dtype = device, value, shape, np.dtype(dtype)

    @classmethod
    def of(cls, device: Device, array: NDArray[Any]) -> "DeviceArray":
        with explained(f"put {array.nbytes:,} bytes on {device}", FREE_MEMORY), device.lock:
            value = OrtValue.ortvalue_from_numpy(array, *device.place)
        return cls(device, value, array.shape, array.dtype)

    @classmethod
    def empty(cls, device: Device, shape: tuple[int, ...], dtype: DTypeLike) -> "DeviceArray":
        if not device.is_gpu:
            return cls.of(device, np.empty(shape, dtype))
        with explained(f"make an array of shape {shape} on {device}", FREE_MEMORY), device.lock:
            value = OrtValue.ortvalue_from_shape_and_type(
                shape, np.dtype(dtype).type, *device.place
            )
        return cls(device, value, shape, dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        with self.device.lock:
            return np.array(self.value.numpy(), dtype, copy=copy or None)

    def write(self, array: NDArray[Any]) -> None:
        if array.ctypes.data != self.value.data_ptr():
            with self.device.lock:
                self.value.update_inplace(array)

    def __del__(self) -> None:
        with self.device.lock:  # giving memory back is a call to the device too
            del self.value


class Program:
    """A graph that is ready to run on a device."""

    def __init__(self, device: Device, model: str | bytes, options: Any = None) -> None:
        self.device = device
        self.session = session = device.session(model, options)
        self.inputs: list[str] = [declared.name for declared in session.get_inputs()]
        self.outputs: list[str] = [declared.name for declared in session.get_outputs()]
        _PROGRAMS.add(self)

    def run(
        self, feeds: Mapping[str, Any], into: Mapping[str, DeviceArray], *, is_large: bool = False
    ) -> dict[str, NDArray[Any]]:
        """The outputs, but for those that are written `into` arrays. Spare feeds are passed over.

        Each run binds its inputs anew. onnxruntime copies an input that lies on the wrong device
        when it is bound, so a binding that was kept could go on reading an old value.
        A large run gives its memory back, where others keep it for the next.
        """
        given = {name: feeds[name] for name in self.inputs}
        options = None
        if is_large and not self.device.is_gpu:
            options = onnxruntime.RunOptions()
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        with self.device.lock:
            if into or any(type(x) is DeviceArray for x in given.values()):
                return self._run_bound(given, into, options)
            return dict(zip(self.outputs, self.session.run(None, given, options), strict=True))

    def _run_bound(
        self, feeds: dict[str, Any], into: Mapping[str, DeviceArray], options: Any
    ) -> dict[str, NDArray[Any]]:
        binding, returned = self.session.io_binding(), [x for x in self.outputs if x not in into]
        for name, array in feeds.items():
            if type(array) is DeviceArray:
                binding.bind_ortvalue_input(name, array.value)
            else:  # onnxruntime borrows the memory, so a copy has to outlive the run
                feeds[name] = np.asarray(array, order="C")
                binding.bind_cpu_input(name, feeds[name])
        for name in returned:
            binding.bind_output(name, "cpu")
        for name, array in into.items():
            binding.bind_ortvalue_output(name, array.value)
        self.session.run_with_iobinding(binding, options)
        found = zip(returned, binding.get_outputs_as_ortvaluevector(), strict=False)
        return {name: value.numpy().copy() for name, value in found}

    def close(self) -> None:
        with self.device.lock:
            self.session = None

    __del__ = close


def _disown() -> None:
    """A fork leaves a session's threads behind. Closing it would wait for them, so we never do."""
    for program in _PROGRAMS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(program.session))


_PROGRAMS: WeakSet[Program] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)


def in_written_order(device: Device, model: Any) -> Program:
    """A training graph's nodes are written in the order that frees arrays soonest."""
    options = onnxruntime.SessionOptions()
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # it would plan anew for each length
    options.enable_mem_reuse = False
    return Program(device, model.SerializeToString(), options)
