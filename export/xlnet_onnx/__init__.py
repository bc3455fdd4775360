"""XLNet on onnxruntime: export a checkpoint, check it against the spec, and run it."""

import importlib
from typing import TYPE_CHECKING, Any

from xlnet_ref import XLNetError, __version__

from .engine import Engine, load

if TYPE_CHECKING:
    from .exporter import export
    from .verification import verify

__all__ = ["Engine", "XLNetError", "__version__", "export", "load", "verify"]

_NEED_ONNX = {"export": ".exporter", "verify": ".verification"}


def __getattr__(name: str) -> Any:
    """Serving a bundle should not wait for `import onnx`."""
    if name not in _NEED_ONNX:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_NEED_ONNX[name], __name__), name)
