"""Starting onnxruntime on the CPU or on CUDA."""

import os
import sys
from contextlib import redirect_stdout
from typing import Any

import onnxruntime

from xlnet_ref.errors import XLNetError

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
CUDA_SETTINGS = {
    "use_tf32": "0",  # TF32 would round the inputs of float32 products to 10 bits
    # Memory-efficient (2) and unfused (16) attention. cuDNN's plans anew for every shape.
    "sdpa_kernel": "18",
}
INSTALL_CUDA = (
    "On a machine with an NVIDIA GPU, run `pip uninstall -y onnxruntime-gpu`, then "
    '`pip install "onnxruntime-gpu[cuda,cudnn]"`, and keep onnxruntime installed beneath it. '
    'Release 1.32 needs a driver for CUDA 13: see docs/gpu.md. Or use device "cpu".'
)
FATAL_ONLY = 4  # errors arrive as exceptions, so onnxruntime need not print them as well


def check_device(device: str, threads: int | None) -> None:
    if not isinstance(device, str) or device not in PROVIDERS:
        raise XLNetError(f'device is {device!r}, but must be "cpu" or "cuda".')
    if threads is not None and not (type(threads) is int and 1 <= threads <= 1024):
        raise XLNetError(f"threads is {threads!r}, but must be a whole number from 1 to 1024.")
    if PROVIDERS[device] not in onnxruntime.get_available_providers():
        raise XLNetError(f"This build of onnxruntime has no CUDA support. {INSTALL_CUDA}")
    if device == "cuda":
        with redirect_stdout(sys.stderr):  # it prints, and standard output is for results
            onnxruntime.preload_dlls()


def start_session(
    model: str | bytes, device: str, threads: int | None, options: Any = None, **keywords: Any
) -> Any:
    """An `InferenceSession` that never falls back to another device."""
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or _usable_cores()
    options.log_severity_level = FATAL_ONLY
    # Otherwise one graph's idle threads would spin while the next graph runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers = [(PROVIDERS[device], CUDA_SETTINGS if device == "cuda" else {})]
    session = onnxruntime.InferenceSession(
        model, options, providers, enable_fallback=False, **keywords
    )
    if PROVIDERS[device] not in session.get_providers():
        raise XLNetError(f"onnxruntime could not start CUDA. {INSTALL_CUDA}")
    return session


def reason(error: Exception) -> str:
    """onnxruntime's messages begin with C++ signatures and end with the cause."""
    line = " ".join(str(error).split())
    return line if len(line) < 300 else f"...{line[-300:]}"


def _usable_cores() -> int:
    """0 leaves the count to onnxruntime, which is right unless the process is confined."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return usable if usable < (os.cpu_count() or 0) else 0
