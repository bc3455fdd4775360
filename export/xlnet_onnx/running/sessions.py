"""onnxruntime sessions for a bundle's graphs, each opened when it is first needed."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from xlnet_ref.errors import XLNetError

from .manifest import EXPORT_AGAIN

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
INSTALL_CUDA = (
    "Run `pip uninstall -y onnxruntime onnxruntime-gpu`, then "
    '`pip install "onnxruntime-gpu[cuda,cudnn]"`, on a machine with an NVIDIA GPU and its driver. '
    'Or use device "cpu".'
)
FATAL_ONLY = 4  # errors arrive as exceptions, so onnxruntime need not print them as well


class Sessions:
    def __init__(
        self, folder: Path, graphs: Mapping[str, str], device: str, threads: int | None
    ) -> None:
        if not isinstance(device, str) or device not in PROVIDERS:
            raise XLNetError(f'device is {device!r}, but must be "cpu" or "cuda".')
        if threads is not None and not (type(threads) is int and 1 <= threads <= 1024):
            raise XLNetError(f"threads is {threads!r}, but must be a whole number from 1 to 1024.")
        if PROVIDERS[device] not in onnxruntime.get_available_providers():
            raise XLNetError(f"This build of onnxruntime has no CUDA support. {INSTALL_CUDA}")
        self.folder, self.graphs, self.device, self.threads = folder, graphs, device, threads
        self.packs_weights = True
        self._open: dict[str, Any] = {}
        self._lock = threading.Lock()
        if device == "cuda":  # a missing GPU must show at once
            onnxruntime.preload_dlls()
            self.session("logits" if "logits" in graphs else "hidden")

    def session(self, role: str) -> Any:
        with self._lock:
            if role not in self._open:
                self._open[role] = self._start(role)
            return self._open[role]

    def close(self) -> None:
        """Free the open sessions. Each holds its own packed copy of the weights."""
        with self._lock:
            self._open.clear()

    def _model(self, role: str) -> str | bytes:
        return str(self.folder / self.graphs[role])

    def _start(self, role: str) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads or _usable_cores()
        options.log_severity_level = FATAL_ONLY
        # Otherwise one graph's idle threads would spin while the next graph runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self.folder)
        )
        if not self.packs_weights:
            options.add_session_config_entry("session.disable_prepacking", "1")
        provider = PROVIDERS[self.device]
        # TF32 would round the inputs of float32 products to 10 bits.
        settings = {"use_tf32": "0"} if self.device == "cuda" else {}
        try:
            session = onnxruntime.InferenceSession(
                self._model(role), options, [(provider, settings)], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors have no base class of their own
            advice = INSTALL_CUDA if self.device == "cuda" else EXPORT_AGAIN
            path = self.folder / self.graphs[role]
            raise XLNetError(
                f"onnxruntime cannot open {path}: {_reason(error)}. {advice}"
            ) from error
        if provider not in session.get_providers():
            raise XLNetError(f"onnxruntime could not start CUDA. {INSTALL_CUDA}")
        return session

    def run(self, role: str, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Outputs by name. Memory goes in and comes out as OrtValues, which stay on the device."""
        session = self.session(role)
        names = [output.name for output in session.get_outputs()]
        binding = session.io_binding()
        try:
            arrays = {n: np.ascontiguousarray(x) for n, x in feeds.items() if type(x) is np.ndarray}
            for name in (declared.name for declared in session.get_inputs()):
                if name in arrays:
                    binding.bind_cpu_input(name, arrays[name])
                else:
                    binding.bind_ortvalue_input(name, feeds[name])
            for name in names:
                binding.bind_output(name, self.device if is_memory(name) else "cpu")
            session.run_with_iobinding(binding)
        except Exception as error:
            raise XLNetError(
                f"onnxruntime failed in {self.graphs[role]}: {_reason(error)}. If memory ran out, "
                "use a smaller batch or window; otherwise run `xlnet-onnx verify`."
            ) from error
        outputs = zip(names, binding.get_outputs(), strict=True)
        return {name: x if is_memory(name) else x.numpy().copy() for name, x in outputs}


def _reason(error: Exception) -> str:
    """onnxruntime's messages begin with C++ signatures and end with the cause."""
    line = " ".join(str(error).split())
    return line if len(line) < 300 else f"...{line[-300:]}"


def is_memory(output: str) -> bool:
    return output.startswith("next.")


def _usable_cores() -> int:
    """0 leaves the count to onnxruntime, which is right unless the process is confined."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return usable if usable < (os.cpu_count() or 0) else 0
