"""XLNet in NumPy, forward and backward. `xlnet_ref.paper` is written to be read first."""

from typing import TYPE_CHECKING

from .errors import XLNetError, XLNetWarning
from .startup import importing_on_use
from .version import __version__

if TYPE_CHECKING:
    from . import strategies
    from .call.permutation import permutation_masks
    from .conformance.verdict import check_port
    from .model import Model, load
    from .training.finetuning import finetune
    from .training.initial_model import create
    from .training.optimizer import AdamW
    from .training.pretraining import pretrain
else:
    __getattr__ = importing_on_use(
        __name__,
        {
            "AdamW": ".training.optimizer",
            "Model": ".model",
            "check_port": ".conformance.verdict",
            "create": ".training.initial_model",
            "finetune": ".training.finetuning",
            "load": ".model",
            "permutation_masks": ".call.permutation",
            "pretrain": ".training.pretraining",
            "strategies": ".strategies",
        },
    )

__all__ = [
    "AdamW",
    "Model",
    "XLNetError",
    "XLNetWarning",
    "__version__",
    "check_port",
    "create",
    "finetune",
    "load",
    "permutation_masks",
    "pretrain",
    "strategies",
]


def __dir__() -> list[str]:
    return __all__
