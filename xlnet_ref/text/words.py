"""Words, and the tokens that carry their tags. Training and tagging share these rules."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

from .tokenizer.tokenizer import Span, Tokenizer

# Chinese and Japanese, with their punctuation
UNSPACED = "\u2e80-\u9fff\uf900-\ufaff\uff01-\uff0f\uff1a-\uff1f\U00020000-\U0003ffff"
_CHUNK = f"[^\\s{UNSPACED}]+|\\S"  # compiled on first use, as such ranges are slow to compile


def is_unspaced(text: str) -> bool:
    return re.search(f"[{UNSPACED}]", text) is not None


def chunks(text: str) -> list[str]:
    """The text split at spaces, with each Chinese or Japanese character on its own."""
    return re.findall(_CHUNK, text)


def split_words(text: str) -> Iterator[Span]:
    """As `chunks`, and punctuation at either end of a word stands alone."""
    for match in re.finditer(_CHUNK, text):
        start, end = match.span()
        inner = [index for index in range(start, end) if not _is_punctuation(text[index])]
        low, high = (inner[0], inner[-1] + 1) if inner else (start, end)
        yield from ((a, b) for a, b in ((start, low), (low, high), (high, end)) if a < b)


def _is_punctuation(letter: str) -> bool:
    return letter not in "@#" and unicodedata.category(letter)[0] == "P"


def join_words(words: Sequence[str], *, spaced: bool = False) -> tuple[str, list[Span]]:
    """The words as people write them, or `spaced` throughout, and where each one stands."""
    unspaced = [not spaced and is_unspaced(word) for word in words]
    mostly = 2 * sum(unspaced) > len(words)
    gaps = [
        # Among Chinese, a file may spell a number or a Latin word letter by letter too.
        "" if (x and y) or (mostly and (x or y or len(a) == 1 or len(b) == 1)) else " "
        for (a, x), (b, y) in pairwise(zip(words, unspaced, strict=True))
    ]
    text, spans = "", []
    for gap, word in zip(["", *gaps], words, strict=False):
        text += gap + word
        spans.append((len(text) - len(word), len(text)))
    return text, spans


def first_tokens(token_spans: Sequence[Span], words: Sequence[Span]) -> list[int | None]:
    """The token that carries each word's label: its first with any characters, so no lone "▁".

    It is None for a word that the tokenizer drops, such as a control character.
    """
    filled = [n for n, (start, end) in enumerate(token_spans) if start < end]
    starts = [token_spans[n][0] for n in filled]
    ends = [token_spans[n][1] for n in filled]
    found = ((bisect_right(ends, start), bisect_left(starts, end)) for start, end in words)
    return [filled[low] if low < high else None for low, high in found]


def align_words(tokenizer: Tokenizer, words: Sequence[str]) -> tuple[list[int], list[int | None]]:
    """The tokens of the joined words, and the one that is taught each word's tag.

    A token that holds several words is taught the tag of the first.
    """
    text, spans = join_words(words, spaced=tokenizer.manner.as_transformers)
    ids, token_spans = tokenizer.spans(text)
    tokens = first_tokens(token_spans, spans)
    owner = {token: n for n, token in reversed(list(enumerate(tokens)))}
    return ids, [token if owner[token] == n else None for n, token in enumerate(tokens)]
