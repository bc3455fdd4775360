"""How much of some texts a vocabulary can spell. A model reads the rest as <unk>."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from ..errors import XLNetError
from .tokenizer.tokenizer import Tokenizer

Row = TypeVar("Row")
FIRST_ROWS, FIRST_CHARACTERS = 1000, 50_000  # a file is first judged at one of these


class UnknownTextError(XLNetError):
    """The vocabulary lacks most characters of a file."""


def strings_in(value: Any) -> Iterator[str]:
    """The texts of an input: a text, a pair, a question with its context, and so on."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from strings_in(each)


class Coverage:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.characters = self._unknown = 0  # without whitespace
        self._example = ""

    def add(self, value: Any) -> Self:
        for text in strings_in(value):
            text = text.replace("<mask>", " ").replace("[MASK]", " ")  # blanks to fill
            unknown = self._tokenizer.unknown(text)
            self.characters += _visible(text)
            self._unknown += sum(map(_visible, unknown))
            self._example = max([self._example, *unknown], key=len)[:40]
        return self

    @property
    def is_poor(self) -> bool:
        return 2 * self._unknown > self.characters

    def require(self, name: object) -> None:
        """Different texts would look alike to the model, and get the same confident answer."""
        if self.is_poor:
            raise UnknownTextError(
                f"{self._unknown / self.characters:.0%} of the characters in {name} are unknown "
                f"to the model's vocabulary, such as {self._example!r}. Use a model for this "
                "language, or write the texts as in its training: a protein model may need a "
                "space between residues."
            )


def covered(
    tokenizer: Tokenizer,
    rows: Iterable[Row],
    name: object,
    texts: Callable[[Row], Any] = lambda row: row,
) -> Iterator[Row]:
    """A file's rows. It stops after the first ones, or at the end, if most of them is unknown."""
    coverage, is_judged = Coverage(tokenizer), False
    for count, row in enumerate(rows, 1):
        coverage.add(texts(row))
        if not is_judged and (count == FIRST_ROWS or coverage.characters >= FIRST_CHARACTERS):
            coverage.require(f"the first {count:,} row(s) of {name}")
            is_judged = True
        yield row
    coverage.require(name)


def _visible(text: str) -> int:
    return sum(map(len, text.split()))
