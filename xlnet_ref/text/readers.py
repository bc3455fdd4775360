"""The readers, under the name by which programs import them."""

from ..files.readers import *  # noqa: F403
from ..files.readers import __all__ as __all__
