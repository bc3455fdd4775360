"""What a tokenizer needs of a vocabulary: SentencePiece, a tokenizer.json or WordPiece."""

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple, Protocol

SPACE = "▁"
SPECIAL_PIECES = ("<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>")
_UNSPACED_SCRIPTS = (("\u2e80", "\u9fff"), ("\uf900", "\ufaff"), ("\U00020000", "\U0003ffff"))


class Piece(NamedTuple):
    """A token, and where it stands in the cleaned text."""

    id: int
    start: int
    end: int
    begins_word: bool


class Cleaner(Protocol):
    def __call__(self, text: str) -> str: ...

    def origins(self, text: str) -> tuple[list[int], list[int]]:
        """For each character of the cleaned text, where its source starts and ends in `text`."""


class Splitter(Protocol):
    """Cuts cleaned text that holds no added token."""

    @property
    def clean(self) -> Cleaner: ...

    def ids(self, cleaned: str) -> list[int]: ...

    def located(self, cleaned: str) -> Iterator[Piece]: ...


def stands_alone(letter: str) -> bool:
    """Punctuation, symbols and Chinese characters begin a word with no space before them."""
    is_punctuation = unicodedata.category(letter)[0] in "PS"
    return is_punctuation or any(low <= letter <= high for low, high in _UNSPACED_SCRIPTS)
