"""XLNet in NumPy, forward and backward. `xlnet_ref.spec` is written to be read."""

from typing import TYPE_CHECKING

from .errors import XLNetError, XLNetWarning
from .startup import importing_on_use
from .version import __version__

if TYPE_CHECKING:
    from .call.permutation import permutation_masks
    from .inspection.kit.verdict import check_port
    from .model import Model, load
else:
    __getattr__ = importing_on_use(
        __name__,
        {
            "Model": ".model",
            "load": ".model",
            "permutation_masks": ".call.permutation",
            "check_port": ".inspection.kit.verdict",
        },
    )

__all__ = [
    "Model",
    "XLNetError",
    "XLNetWarning",
    "__version__",
    "check_port",
    "load",
    "permutation_masks",
]


def __dir__() -> list[str]:
    return __all__
