"""onnxruntime sessions for a bundle's graphs, each opened by the time that it is needed."""

import hashlib
import os
import shutil
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime

from xlnet_ref.errors import BackendError, NotFiniteError, XLNetError

from .bundle import EXPORT_AGAIN, WEIGHTS, Manifest
from .devices import Device, explained
from .program import FREE_MEMORY, DeviceArray, Program


class HeldFile:
    """A file as it was when the engine opened, even after another has taken its name."""

    def __init__(self, path: Path, sha256: str) -> None:
        self.path, self._sha256, self._lock = path, sha256, threading.Lock()
        try:
            self._file = path.open("rb", buffering=0)
        except OSError as error:
            raise XLNetError(f"{path} cannot be read: {error}. {EXPORT_AGAIN}") from error
        weakref.finalize(self, self._file.close)
        self._status = os.fstat(self._file.fileno())
        self._stamp, self._is_same = self._stamp_now(), True

    def _stamp_now(self) -> tuple[int, ...]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def require_unchanged(self) -> None:
        """A new name or owner changes the stamp too, so the content has the last word."""
        with self._lock:
            if (stamp := self._stamp_now()) != self._stamp:
                self._file.seek(0)
                self._stamp, self._is_same = (
                    stamp,
                    stamp[0] == self._status.st_size
                    and (hashlib.file_digest(self._file, "sha256").hexdigest() == self._sha256),
                )
        if not self._is_same:
            raise BackendError(
                f"{self.path} has changed while it was in use. Load the bundle again. To replace "
                "one that is in use, export over it or move the new files there, and do not copy."
            )

    def read(self) -> bytes:
        with self._lock:
            self._file.seek(0)
            return self._file.readall()

    def copy_to(self, path: Path) -> None:
        with self._lock, path.open("wb") as copy:
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)

    def is_in_place(self) -> bool:
        try:
            return os.path.samestat(self.path.stat(), self._status)
        except OSError:
            return False


class Sessions:
    def __init__(
        self, folder: Path, manifest: Manifest, device: Device, *, packs_weights: bool = True
    ) -> None:
        self.folder, self.graphs, self.device = folder, manifest.graphs, device
        self.packs_weights = packs_weights
        self._files = {
            name: HeldFile(folder / name, str(manifest.files[name].get("sha256")))
            for name in [*self.graphs.values(), WEIGHTS]
        }
        self._open: dict[str, Program] = {}
        self._lock = threading.Lock()
        self._opener: threading.Thread | None = None

    def opened(self, role: str) -> Program:
        if program := self._usable(role):  # without waiting while another is opened
            return program
        with self._lock:
            self._open[role] = program = self._usable(role) or self._start(role)
            return program

    def _usable(self, role: str) -> Program | None:
        program = self._open.get(role)
        return None if program is None or program.is_inherited else program

    def open_ahead(self, *roles: str) -> None:
        """On another thread, beside which Python can run. Roles that it lacks are passed over."""

        def open_all() -> None:
            with suppress(XLNetError):  # whoever needs the graph will meet it again
                for role in roles:
                    if role in self.graphs:
                        self.opened(role)

        self._opener = threading.Thread(target=open_all)
        self._opener.start()

    def wait(self) -> None:
        if self._opener:
            self._opener.join()

    def require_unchanged(self, role: str | None = None) -> None:
        """onnxruntime maps the weights, so it would read whatever is written over them."""
        for name in (self.graphs[role], WEIGHTS) if role else self._files:
            self._files[name].require_unchanged()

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
        return self._start_from_copy(role, graph.read())

    def _start_from_copy(self, role: str, model: bytes) -> Program:
        """onnxruntime reads weights by their path. What it has mapped outlives the copy."""
        try:
            with TemporaryDirectory(prefix="xlnet-", ignore_cleanup_errors=True) as folder:
                self._files[WEIGHTS].copy_to(Path(folder, WEIGHTS))
                (path := Path(folder, "graph.onnx")).write_bytes(model)
                return self._start_at(role, path)
        except OSError as error:
            raise BackendError(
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
        self,
        role: str,
        feeds: Mapping[str, Any],
        into: Mapping[str, DeviceArray] | None = None,
        *,
        is_large: bool = False,
    ) -> dict[str, Any]:
        """As `Program.run`."""
        self.require_unchanged(role)
        program, advice = self.opened(role), f"{FREE_MEMORY} Otherwise run `xlnet-onnx verify`."
        with explained(f"run {self.graphs[role]}", advice):
            outputs = program.run(feeds, into or {}, is_large=is_large)
        self.require_unchanged(role)
        if not all(np.isfinite(x).all() for x in outputs.values()):
            raise NotFiniteError(
                f"{self.graphs[role]} gave NaN or infinity: its weights are damaged, or "
                "too large for this precision. Export the model again, with precision fp32."
            )
        return outputs
