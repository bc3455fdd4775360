"""XLNet on onnxruntime: export a checkpoint, check it against the spec, and run it."""

import os
from typing import TYPE_CHECKING

from xlnet_ref import XLNetError, __version__
from xlnet_ref.startup import importing_on_use

# Unless this is set before it is imported, onnxruntime reports its use over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from .building.exporter import export
    from .checking.verification import verify
    from .engine import Engine
    from .loading import load
    from .serving.app import create_app
    from .training.runs import finetune, pretrain
else:  # serving a bundle never waits for `import onnx`
    __getattr__ = importing_on_use(
        __name__,
        {
            "Engine": ".engine",
            "create_app": ".serving.app",
            "finetune": ".training.runs",
            "pretrain": ".training.runs",
            "load": ".loading",
            "export": ".building.exporter",
            "verify": ".checking.verification",
        },
    )

__all__ = [
    "Engine",
    "XLNetError",
    "__version__",
    "create_app",
    "export",
    "finetune",
    "load",
    "pretrain",
    "verify",
]


def __dir__() -> list[str]:
    return __all__
