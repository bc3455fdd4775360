"""onnxruntime sessions for a bundle's graphs, each opened when it is first needed."""

import mmap
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from xlnet_ref.errors import XLNetError

from .devices import INSTALL_CUDA, check_device, reason, start_session
from .manifest import EXPORT_AGAIN, WEIGHTS


class HeldFile:
    """A file as it was when the engine opened, even after another has taken its name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self._status = os.fstat(file.fileno())
                self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as error:
            raise XLNetError(f"{path} cannot be read: {error}. {EXPORT_AGAIN}") from error

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(self.path.stat(), self._status)
        except OSError:
            return False


@dataclass(frozen=True)
class Opened:
    session: Any
    inputs: list[str]
    outputs: list[str]


class Sessions:
    def __init__(
        self,
        folder: Path,
        graphs: Mapping[str, str],
        device: str,
        threads: int | None,
        *,
        packs_weights: bool = True,
    ) -> None:
        check_device(device, threads)
        self.folder, self.graphs, self.device, self.threads = folder, graphs, device, threads
        self.packs_weights = packs_weights
        self._files = {name: HeldFile(folder / name) for name in [*graphs.values(), WEIGHTS]}
        self._open: dict[str, Opened] = {}
        self._lock = threading.Lock()

    def opened(self, role: str) -> Opened:
        with self._lock:
            if role not in self._open:
                session = self._start(role)
                ends = session.get_inputs(), session.get_outputs()
                self._open[role] = Opened(session, *([x.name for x in end] for end in ends))
            return self._open[role]

    def close(self, *roles: str) -> None:
        """Free these sessions, or all. Each holds its own packed copy of the weights it uses."""
        with self._lock:
            for role in roles or list(self._open):
                self._open.pop(role, None)

    def _start(self, role: str) -> Any:
        graph, weights = self._files[self.graphs[role]], self._files[WEIGHTS]

        def are_in_place() -> bool:
            return graph.is_in_place() and weights.is_in_place()

        try:
            if are_in_place():
                session = self._start_at(role, graph.path)
                if are_in_place():
                    return session
        except XLNetError:
            if are_in_place():
                raise
        return self._start_from_copy(role, graph.data[:])

    def _start_from_copy(self, role: str, model: bytes) -> Any:
        """onnxruntime reads weights by their path. What it has mapped outlives the copy."""
        try:
            with TemporaryDirectory(prefix="xlnet-", ignore_cleanup_errors=True) as folder:
                Path(folder, WEIGHTS).write_bytes(self._files[WEIGHTS].data)
                (path := Path(folder, "graph.onnx")).write_bytes(model)
                return self._start_at(role, path)
        except OSError as error:
            raise XLNetError(
                f"A temporary copy of the weights from {self.folder} cannot be written: {error}. "
                "Make room in the temporary folder, or load the bundle again."
            ) from error

    def _start_at(self, role: str, path: Path) -> Any:
        try:
            return start_session(str(path), self.device, self.threads, self._options(role))
        except XLNetError:
            raise
        except Exception as error:  # onnxruntime's errors have no base class of their own
            advice = INSTALL_CUDA if self.device == "cuda" else EXPORT_AGAIN
            raise XLNetError(
                f"onnxruntime cannot open {self.folder / self.graphs[role]}: {reason(error)}. "
                + advice
            ) from error

    def _options(self, role: str) -> Any:
        options = onnxruntime.SessionOptions()
        # Shapes seldom repeat, and a plan for each would only hold memory.
        options.enable_mem_pattern = False
        # An arena never gives memory back, and these graphs' outputs replace one another.
        options.enable_cpu_mem_arena = role not in ("positions", "move")
        if not self.packs_weights:
            options.add_session_config_entry("session.disable_prepacking", "1")
        return options

    def on_device(self, array: NDArray[Any]) -> Any:
        """An OrtValue. On the CPU it shares the array's memory."""
        try:
            return onnxruntime.OrtValue.ortvalue_from_numpy(array, self.device)
        except RuntimeError as error:
            raise XLNetError(
                f"onnxruntime cannot put {array.nbytes:,} bytes on {self.device}: {reason(error)}. "
                "If memory ran out, use a smaller batch or window."
            ) from error

    def run(
        self, role: str, feeds: Mapping[str, Any], into: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Outputs by name, but for those that are written `into` given OrtValues.

        Memory, the outputs `next.NAME`, stays on the device as OrtValues.
        """
        graph = self.opened(role)
        given = {name: feeds[name] for name in graph.inputs}
        try:
            if into or any(map(_is_memory, graph.outputs)):
                outputs = self._run_bound(graph, given, into or {})
            else:
                outputs = dict(zip(graph.outputs, graph.session.run(None, given), strict=True))
        except Exception as error:
            raise XLNetError(
                f"onnxruntime failed in {self.graphs[role]}: {reason(error)}. If memory ran out, "
                "use a smaller batch or window; otherwise run `xlnet-onnx verify`."
            ) from error
        if not all(np.isfinite(x).all() for x in outputs.values() if type(x) is np.ndarray):
            raise XLNetError(
                f"{self.graphs[role]} gave NaN or infinity: its weights are damaged, or "
                "too large for this precision. Export the model again, with precision fp32."
            )
        return outputs

    def _run_bound(
        self, graph: Opened, feeds: Mapping[str, Any], into: Mapping[str, Any]
    ) -> dict[str, Any]:
        binding = graph.session.io_binding()
        arrays = {n: np.ascontiguousarray(x) for n, x in feeds.items() if isinstance(x, np.ndarray)}
        for name, value in feeds.items():
            if name in arrays:
                binding.bind_cpu_input(name, arrays[name])
            else:
                binding.bind_ortvalue_input(name, value)
        returned = [name for name in graph.outputs if name not in into]
        for name in returned:
            binding.bind_output(name, self.device if _is_memory(name) else "cpu")
        for name, value in into.items():
            binding.bind_ortvalue_output(name, value)
        graph.session.run_with_iobinding(binding)
        found = zip(returned, binding.get_outputs(), strict=False)
        return {name: x if _is_memory(name) else x.numpy().copy() for name, x in found}


def _is_memory(output: str) -> bool:
    return output.startswith("next.")
