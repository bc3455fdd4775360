"""What every vocabulary shares: the clean-up before a text is split, the way back to the text as it
was given, and what a tokenizer needs of SentencePiece, a tokenizer.json or WordPiece.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

SPACE = "▁"
SPECIAL_PIECES = ("<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>")
# A letter with what may be composed into it: accents, Korean vowels and finals, voicing marks.
CLUSTER = ".[\u0300-\u036f\u1160-\u11ff\u3099\u309a\uff9e\uff9f]+"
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


# Everything whose length the clean-up can change.
_IRREGULAR = re.compile(r"(?P<merged>\s{2,}|``|'')|[^\x00-\x7f]")


@dataclass(frozen=True)
class Normalizer:
    """The authors' rules."""

    lower_case: bool = False
    keep_accents: bool = False

    def __call__(self, text: str) -> str:
        return self._fold(" ".join(text.split()).replace("``", '"').replace("''", '"'))

    def _fold(self, text: str) -> str:
        if not text.isascii():
            text = without_surrogates(text)
            if not self.keep_accents:
                text = unicodedata.normalize("NFKD", text)
                marks = [ord(letter) for letter in set(text) if unicodedata.combining(letter)]
                text = text.translate(dict.fromkeys(marks)) if marks else text
        return text.lower() if self.lower_case else text

    def origins(self, text: str) -> tuple[list[int], list[int]]:
        """For each character of the cleaned text, where its source starts and ends in `text`."""
        starts: list[int] = []
        ends: list[int] = []
        done, stop = len(text) - len(text.lstrip()), len(text.rstrip())
        for match in _IRREGULAR.finditer(text, done, stop):
            starts += range(done, match.start())
            ends += range(done + 1, match.start() + 1)
            done = match.end()
            width = 1 if match["merged"] else len(self._fold(match[0]))
            starts += [match.start()] * width
            ends += [done] * width
            if width == 0 and ends:
                ends[-1] = done  # a dropped accent stays with its letter
        starts += range(done, stop)
        ends += range(done + 1, stop + 1)
        return starts, ends


class Rewriter:
    """Passes each match of `pattern` through `change`, and leaves the rest."""

    def __init__(self, pattern: str, change: Callable[[str], str]) -> None:
        self._pattern, self._change = re.compile(pattern, re.DOTALL), lru_cache(1 << 14)(change)

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._change(match[0]), text)

    def origins(self, text: str) -> tuple[list[int], list[int]]:
        starts: list[int] = []
        ends: list[int] = []
        done = 0
        for match in self._pattern.finditer(text):
            starts += range(done, match.start())
            ends += range(done + 1, match.start() + 1)
            done, width = match.end(), len(self._change(match[0]))
            # As in the tokenizers library, two quotes that become one point at the second,
            # and a letter does not cover an accent that follows it.
            first = done - 1 if match[0] in ("``", "''") else match.start()
            sources = [min(first + n, done - 1) for n in range(width)]
            starts += sources
            ends += [source + 1 for source in sources]
        starts += range(done, len(text))
        ends += range(done + 1, len(text) + 1)
        return starts, ends


def without_surrogates(text: str) -> str:
    """Half a pair has no UTF-8 form."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def without_marks(text: str, categories: tuple[str, ...]) -> str:
    return "".join(letter for letter in text if unicodedata.category(letter) not in categories)
