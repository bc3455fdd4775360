"""What both tokenizer engines share: a token with its offsets, and facts about pieces."""

import re
import unicodedata
from typing import NamedTuple, Protocol

SPACE = "▁"
SPECIAL_PIECES = ("<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>")
_UNSPACED_SCRIPTS = (("\u2e80", "\u9fff"), ("\uf900", "\ufaff"), ("\U00020000", "\U0003ffff"))


class Token(NamedTuple):
    id: int
    start: int
    end: int
    word: int  # counted from 0


class TokenizerEngine(Protocol):
    """From a text to its tokens, with no special tokens around them."""

    def ids(self, text: str) -> list[int]: ...

    def located(self, text: str) -> list[Token]: ...


def stands_alone(letter: str) -> bool:
    """Punctuation, symbols and Chinese characters begin a word with no space before them."""
    is_punctuation = unicodedata.category(letter)[0] in "PS"
    return is_punctuation or any(low <= letter <= high for low, high in _UNSPACED_SCRIPTS)


def without_surrogates(text: str) -> str:
    """Half a pair has no UTF-8 form."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)
