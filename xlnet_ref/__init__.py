"""XLNet in NumPy, forward and backward. `xlnet_ref.spec` is written to be read."""

from .call.permutation import permutation_masks
from .errors import XLNetError, XLNetWarning
from .model import Model, load
from .version import __version__

__all__ = ["Model", "XLNetError", "XLNetWarning", "__version__", "load", "permutation_masks"]
