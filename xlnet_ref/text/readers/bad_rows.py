"""Labelled examples that cannot be used: they stop the work, or are skipped and counted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ...errors import XLNetError, option_name, warn
from ...options import Options, choice_option

Item = TypeVar("Item")
Result = TypeVar("Result")
SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class BadRowOptions(Options):
    on_error: str = choice_option(
        "stop", "at a bad row, stop, or skip and count it", ("stop", "skip")
    )


class BadRowFilter:
    def __init__(self, skips: bool = False) -> None:
        self._skips, self._skipped, self._empty = skips, 0, 0

    def reject(self, error: XLNetError) -> None:
        if not self._skips:
            raise error from None
        self._skipped += 1
        if self._skipped <= SHOWN:
            more = " Further ones are only counted." if self._skipped == SHOWN else ""
            warn(f"Skipped {error}{more}")

    def passed(self, items: Iterable[Item], check: Callable[[Item], Result]) -> Iterator[Result]:
        """What `check` makes of each item that it does not refuse."""
        for item in items:
            try:
                result = check(item)
            except XLNetError as error:
                self.reject(error)
            else:
                self._empty += _is_empty(item)
                yield result

    def some_of(self, items: Sequence[Item], check: Callable[[Item], Result]) -> list[Result]:
        if not (kept := list(self.passed(items, check))) and items:
            raise XLNetError(
                f"Every example was skipped. Leave out {option_name('on_error')} to see why."
            )
        return kept

    @property
    def counts(self) -> dict[str, int]:
        skipped = {"skipped_rows": self._skipped} if self._skips else {}
        return skipped | ({"empty_texts": self._empty} if self._empty else {})


def _is_empty(item: Any) -> bool:
    """A text, either of a pair, a sentence of tagged words, or a question."""
    if hasattr(item, "words"):
        return not item.words
    if hasattr(item, "context"):  # with options, one of the two will do
        filled = [item.context.strip(), item.question.strip()]
        return not (any if hasattr(item, "options") else all)(filled)
    return not all(map(str.strip, [item.text] if isinstance(item.text, str) else item.text))
