"""The one error and the one warning that users see, and how their messages name an option."""

import importlib
import warnings
from collections.abc import Mapping
from contextvars import ContextVar
from types import ModuleType
from typing import Any

# While a command runs: its flag for each keyword.
FLAGS: ContextVar[Mapping[str, str] | None] = ContextVar("flags", default=None)


class XLNetError(ValueError):
    """A mistake that the user can fix. The message names the cause and the next step."""


class BackendError(XLNetError):
    """The model could not be run, through no fault of the input."""


class NotFiniteError(BackendError):
    """The model gave NaN or infinity, perhaps only for some inputs."""


class OptionError(XLNetError):
    """An option's value is not what it must be."""

    def __init__(self, option: str, value: Any, expected: str) -> None:
        super().__init__(
            f"{option_name(option).replace('`', '')} is {value!r:.60}. Expected {expected}."
        )
        self.option = option

    def __reduce__(self) -> tuple[Any, ...]:
        return XLNetError, self.args, vars(self)


class XLNetWarning(UserWarning):
    """The result is right, but perhaps not what the user expected."""


def option_name(option: str, value: str | int | None = None) -> str:
    """For a message: a flag if the running command has one, and otherwise Python's keyword."""
    flags = FLAGS.get()
    if flags is None or option not in flags:
        given = "" if value is None else f'="{value}"' if isinstance(value, str) else f"={value}"
        return f"`{option}{given}`" + (" in Python" if flags is not None else "")
    if not isinstance(value, bool | None):
        return f"{flags[option]} {value}"
    return flags[option].replace("--", "--no-") if value is False else flags[option]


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
