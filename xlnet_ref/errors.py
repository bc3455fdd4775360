"""The one error and the one warning that users see."""

import importlib
import warnings
from types import ModuleType


class XLNetError(ValueError):
    """A mistake that the user can mend. The message names the cause and the next step."""


class XLNetWarning(UserWarning):
    """The work goes on, but not quite as the user may have expected."""


def warn(message: str) -> None:
    warnings.warn(message, XLNetWarning, stacklevel=3)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a package that only one of the optional extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise XLNetError(
            f"{purpose} needs {package}. Run `pip install {package}`, "
            f"or install xlnet-ref with its [{extra}] extra."
        ) from error
