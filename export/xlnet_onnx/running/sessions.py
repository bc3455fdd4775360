"""onnxruntime sessions for a bundle's graphs, each opened when it is first needed."""

import mmap
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime

from xlnet_ref.errors import XLNetError

from .bundle import EXPORT_AGAIN, WEIGHTS
from .devices import Device, explained
from .program import FREE_MEMORY, DeviceArray, Program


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


class Sessions:
    def __init__(
        self, folder: Path, graphs: Mapping[str, str], device: Device, *, packs_weights: bool = True
    ) -> None:
        self.folder, self.graphs, self.device = folder, graphs, device
        self.packs_weights = packs_weights
        self._files = {name: HeldFile(folder / name) for name in [*graphs.values(), WEIGHTS]}
        self._open: dict[str, Program] = {}
        self._lock = threading.Lock()

    def opened(self, role: str) -> Program:
        with self._lock:
            if role not in self._open:
                self._open[role] = self._start(role)
            return self._open[role]

    def close(self, *roles: str) -> None:
        """Free these sessions, or all. Each holds its own packed copy of the weights it uses."""
        with self._lock:
            for role in roles or list(self._open):
                self._open.pop(role, None)

    def _start(self, role: str) -> Program:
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

    def _start_from_copy(self, role: str, model: bytes) -> Program:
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

    def _start_at(self, role: str, path: Path) -> Program:
        with explained(f"open {self.folder / self.graphs[role]}", EXPORT_AGAIN):
            return Program(self.device, str(path), self._options(role))

    def _options(self, role: str) -> Any:
        options = onnxruntime.SessionOptions()
        # Shapes seldom repeat, and a plan for each would only hold memory.
        options.enable_mem_pattern = False
        # An arena never gives memory back, and these graphs run seldom.
        options.enable_cpu_mem_arena = role not in ("positions", "move")
        if not self.packs_weights:
            options.add_session_config_entry("session.disable_prepacking", "1")
        return options

    def run(
        self, role: str, feeds: Mapping[str, Any], into: Mapping[str, DeviceArray] | None = None
    ) -> dict[str, Any]:
        """As `Program.run`."""
        program, advice = self.opened(role), f"{FREE_MEMORY} Otherwise run `xlnet-onnx verify`."
        with explained(f"run {self.graphs[role]}", advice):
            outputs = program.run(feeds, into or {})
        if not all(np.isfinite(x).all() for x in outputs.values()):
            raise XLNetError(
                f"{self.graphs[role]} gave NaN or infinity: its weights are damaged, or "
                "too large for this precision. Export the model again, with precision fp32."
            )
        return outputs
