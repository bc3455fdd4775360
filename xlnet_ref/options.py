"""Options, declared once. A dataclass field carries an option's default, help and bounds.

Python's keywords, the commands' flags and the server's parameters are all made from those fields.
"""

import argparse
import difflib
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import partial, wraps
from numbers import Integral, Real
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import numpy as np

from .errors import OptionError, XLNetError, option_name

Keywords = ParamSpec("Keywords")
Given = TypeVar("Given", bound="Options")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Rule:
    help: str
    check: Callable[[str, Any], Any]  # from the option's name and value to the value to use
    kind: Any  # its type in JSON
    argument: dict[str, Any] | None  # for argparse; None if it has no flag


def option(
    default: Any,
    help: str,
    check: Callable[[str, Any], Any] = lambda _, value: value,
    *,
    kind: Any = Any,
    has_flag: bool = True,
    **argument: Any,
) -> Any:
    """A field of `Options`.

    `argument` goes on to argparse. It may also rename the `flag`, or `split` its value at commas.
    """
    rule = Rule(help, check, kind, argument if has_flag else None)
    return field(default=default, metadata={"rule": rule})


def int_option(default: int | None, help: str, least: float = 1, most: float = math.inf) -> Any:
    def check(name: str, value: Any) -> int:
        return check_int(name, value, least, most)

    return option(default, help, check, kind=int, type=int, metavar="N")


def float_option(
    default: float | None, help: str, interval: str = "[0, inf)", metavar: str = "X"
) -> Any:
    check = partial(check_float, interval=interval)
    return option(default, help, check, kind=float, type=float, metavar=metavar)


def choice_option(default: str | None, help: str, choices: Sequence[str]) -> Any:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, str) or value not in choices:
            raise OptionError(name, value, f"one of {', '.join(map(repr, choices))}")
        return value

    return option(default, help, check, choices=choices)


def bool_option(default: bool | None, help: str, *, has_flag: bool = True) -> Any:
    """If the default is None, there is a flag for "no" as well."""

    def check(name: str, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_ | int) or value not in (0, 1):
            raise OptionError(name, value, "True or False")
        return bool(value)

    action = argparse.BooleanOptionalAction if default is None else "store_true"
    return option(default, help, check, kind=bool, has_flag=has_flag, action=action)


def typed_option(default: Any, help: str, types: Any, expected: str, **argument: Any) -> Any:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, types):
            raise OptionError(name, value, expected)
        return value

    return option(default, help, check, **argument)


def str_option(default: str | None, help: str, metavar: str = "TEXT") -> Any:
    return typed_option(default, help, str, "a str", metavar=metavar)


def function_option(help: str) -> Any:
    return typed_option(None, help, Callable, "a function", has_flag=False)


def comma_separated(words: str) -> list[str]:
    return [word.strip() for word in words.split(",")]


def check_int(name: str, value: Any, least: float, most: float = math.inf) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_whole and least <= value <= most):
        bounds = f" of at least {least}" if most == math.inf else f" from {least} to {most}"
        raise OptionError(name, value, "a whole number" + (bounds if least > -math.inf else ""))
    return int(value)


def check_float(name: str, value: Any, interval: str) -> float:
    """A square bracket includes that end of the interval."""
    low, high = map(float, interval[1:-1].split(","))
    ends = [end for end, bracket in ((low, interval[0]), (high, interval[-1])) if bracket in "[]"]
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (low < value < high or value in ends) and abs(value) < 1e308):
        raise OptionError(name, value, f"a number in {interval}")
    return float(value)


def rule_of(entry: Field[Any]) -> Rule:
    rule: Rule = entry.metadata["rule"]
    return rule


@dataclass(frozen=True, kw_only=True)
class Options:
    title: ClassVar[str] = ""  # the heading in --help of the fields that a class declares

    def __post_init__(self) -> None:
        for entry in fields(self):
            if (value := getattr(self, entry.name)) is not None or entry.default is not None:
                object.__setattr__(self, entry.name, rule_of(entry).check(entry.name, value))

    @classmethod
    def of(cls, *values: Any, **keywords: Any) -> Self:
        """From a caller's arguments, among which None means the default."""
        known = {entry.name: entry for entry in fields(cls)}
        for name in keywords.keys() - known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"There are {', '.join(known)}."
            raise KeywordError(f"There is no keyword {name}. {hint}")
        given = {name: value for name, value in keywords.items() if value is not None}
        for name, entry in known.items():
            if entry.default is MISSING and name not in given and not values:
                raise KeywordError(f"{option_name(name)} is missing. Pass {rule_of(entry).help}.")
        return cls(*values, **given)

    def given(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        return {
            entry.name: value
            for entry in fields(self)
            if (value := getattr(self, entry.name)) is not entry.default
            and not (isinstance(entry.default, int | float | str) and value == entry.default)
        }

    def part(self, kind: type[Given], **defaults: Any) -> Given:
        """The options that `kind` has too, with these defaults for those that were not given."""
        names = {entry.name for entry in fields(kind)}
        return kind(**defaults | {name: x for name, x in self.given().items() if name in names})


class KeywordError(XLNetError, TypeError):
    """Python itself raises a TypeError for a wrong keyword."""


class as_keywords(Generic[Keywords, Given]):  # noqa: N801
    """Decorates a function whose last argument is these options, to take them one by one."""

    def __init__(self, options: Callable[Keywords, Given]) -> None:
        self._options: Any = options

    @overload
    def __call__(
        self, inner: Callable[[A, Given], Result]
    ) -> Callable[Concatenate[A, Keywords], Result]: ...

    @overload
    def __call__(
        self, inner: Callable[[A, B, Given], Result]
    ) -> Callable[Concatenate[A, B, Keywords], Result]: ...

    @overload
    def __call__(
        self, inner: Callable[[A, B, C, Given], Result]
    ) -> Callable[Concatenate[A, B, C, Keywords], Result]: ...

    def __call__(self, inner: Callable[..., Result]) -> Callable[..., Result]:
        whole, options = inspect.signature(inner), self._options
        head = whole.replace(parameters=list(whole.parameters.values())[:-1])
        count = len(head.parameters)

        @wraps(inner)
        def outer(*values: Any, **keywords: Any) -> Result:
            own = {name: keywords.pop(name) for name in head.parameters if name in keywords}
            leading = head.bind(*values[:count], **own).args
            return inner(*leading, options.of(*values[count:], **keywords))

        parameters = [*head.parameters.values(), *inspect.signature(options).parameters.values()]
        vars(outer)["__signature__"] = whole.replace(parameters=parameters)
        lines = (f"{entry.name}: {rule_of(entry).help}" for entry in reversed(fields(options)))
        outer.__doc__ = "\n".join([inspect.cleandoc(inner.__doc__ or ""), "", *lines])
        return outer
