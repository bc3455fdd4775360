"""onnxruntime sessions for a bundle's graphs."""

import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from xlnet_ref.errors import BackendError, NotFiniteError, XLNetError
from xlnet_ref.files.reading import opened

from .bundle import EXPORT_AGAIN, WEIGHTS, Bundle, check_files, read_manifest
from .devices import Device, explained
from .forks import ProcessLock
from .program import FREE_MEMORY, DeviceArray, Program

SAMPLE = 16  # bytes, from all over the weights


class MappedFile:
    """onnxruntime maps the weights, so it would read whatever is written over them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with opened(path) as file:
            self._descriptor = os.dup(file.fileno())
            self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._status, self._sample = os.fstat(self._descriptor), self._sample_now()

    def _sample_now(self) -> bytes:
        return self._content[:: len(self._content) // SAMPLE | 1]

    def require_unchanged(self) -> None:
        """Of this very file, whatever has taken its name. `cp -p` may leave the time as it was."""
        now, then = os.fstat(self._descriptor), self._status
        is_same = (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns)
        if not (is_same and self._sample_now() == self._sample):
            raise BackendError(
                f"{self.path} has changed while it was in use. Load the bundle again. To replace "
                "one that is in use, export over it or move the new files there, and do not copy."
            )

    def is_in_place(self) -> bool:
        return self.path.exists() and os.path.samestat(self.path.stat(), self._status)

    def close(self) -> None:
        self._content.close()
        self._close()


class Sessions:
    """Each graph opens when it is first run, as the export's check needs. See `LoadedSessions`."""

    def __init__(self, bundle: Bundle, device: Device, *, packs_weights: bool = True) -> None:
        self.bundle, self.graphs, self.device = bundle, bundle.manifest.graphs, device
        self.packs_weights = packs_weights
        self._weights = MappedFile(bundle.folder / WEIGHTS)
        self._open: dict[str, Program] = {}
        self._lock = ProcessLock()

    def opened(self, role: str) -> Program:
        with self._lock:
            if role not in self._open:
                self._open[role] = self._start(role)
            return self._open[role]

    def wait(self) -> None:
        """Until it is ready, or raise why it is not."""

    def require_unchanged(self) -> None:
        self._weights.require_unchanged()

    def close_graphs(self) -> None:
        """Each holds its own packed copy of the weights that it uses."""
        while self._open:
            self._open.popitem()[1].close()

    def close(self) -> None:
        """Windows cannot rename or delete a file that is open or mapped, nor its folder."""
        self.close_graphs()
        self._weights.close()

    def _start(self, role: str) -> Program:
        path = self.bundle.folder / self.graphs[role]
        with explained(f"open {path}", EXPORT_AGAIN):
            return Program(self.device, str(path), self._options(role))

    def _options(self, role: str) -> Any:
        options = onnxruntime.SessionOptions()
        # Shapes seldom repeat, and a plan for each would only hold memory.
        options.enable_mem_pattern = False
        # An arena never gives memory back, and these graphs run seldom.
        options.enable_cpu_mem_arena = role not in ("positions", "move")
        # A new session's threads spin until its first run, and take the cores from the layers.
        if role in ("head", "best", "move", "positions"):
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Packing on all threads would open sooner, but peak at 1.5 times the weights.
        if not self.packs_weights or role == "positions":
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
        program, advice = self.opened(role), f"{FREE_MEMORY} Otherwise run `xlnet-onnx verify`."
        self.require_unchanged()
        with explained(f"run {self.graphs[role]}", advice):
            outputs = program.run(feeds, into or {}, is_large=is_large)
        self.require_unchanged()
        if not all(np.isfinite(x).all() for x in outputs.values()):
            raise NotFiniteError(
                f"{self.graphs[role]} gave NaN or infinity: its weights are damaged, or "
                "too large for this precision. Export the model again, with precision fp32."
            )
        return outputs


class LoadedSessions(Sessions):
    """All the graphs that an engine can need, checked and opened at once, on other threads.

    After that the process never needs the folder again. A forked child has lost the sessions'
    threads, so it loads the bundle anew.
    """

    def __init__(
        self, bundle: Bundle, device: Device, roles: Iterable[str], *, packs_weights: bool
    ) -> None:
        super().__init__(bundle, device, packs_weights=packs_weights)
        self._roles = [role for role in roles if role in self.graphs]
        self._process = os.getpid()
        self._loading: _Background | None = _Background(self._load)

    def opened(self, role: str) -> Program:
        self.wait()
        return self._open[role] if role in self._roles else super().opened(role)

    def wait(self) -> None:
        if self._process != os.getpid():
            with self._lock:
                if self._process != os.getpid():
                    self._load_again()
        if loading := self._loading:
            loading.finish()
            self._loading = None

    def _load(self) -> None:
        folder, manifest = self.bundle.folder, self.bundle.manifest
        weights = _Background(lambda: check_files(self.bundle, [WEIGHTS]))
        try:
            check_files(self.bundle, [self.graphs[role] for role in self._roles])
            self._open = {role: self._start(role) for role in self._roles}
        finally:
            weights.finish()
        # An export takes the manifest away first, and brings the new one last.
        is_same = read_manifest(folder).fingerprint == manifest.fingerprint
        if not (is_same and self._weights.is_in_place()):
            raise XLNetError(f"{folder} was replaced while it was opened. Open it again.")

    def _load_again(self) -> None:
        folder, advice = self.bundle.folder, "Load the engine after the fork."
        if self.device.is_gpu:
            raise BackendError(f"A forked process cannot use its parent's {self.device}. {advice}")
        try:
            if read_manifest(folder).fingerprint != self.bundle.manifest.fingerprint:
                raise XLNetError(f"{folder} now holds another model.")
            self._weights = MappedFile(folder / WEIGHTS)
            self._load()
        except XLNetError as error:
            raise BackendError(
                f"A forked process must open its bundle again, and cannot. {error} {advice}"
            ) from error
        self._loading, self._process = None, os.getpid()


class _Background(threading.Thread):
    """Work that starts at once. concurrent.futures would do, but is slow to import."""

    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__()
        self._work = work
        self._error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            self._work()
        except Exception as error:
            self._error = error
        del self._work  # it holds the sessions, which hold this

    def finish(self) -> None:
        self.join()
        if isinstance(self._error, XLNetError):  # no fault of an input's, whichever call meets it
            raise BackendError(str(self._error)) from self._error
        if self._error:
            raise self._error
