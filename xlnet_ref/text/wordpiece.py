"""BERT's way to split text. The ids come from the tokenizers library."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from .description import Json, pieces_of, steps
from .library import compiled
from .splitter import Piece, Rewriter, without_marks

CONTINUES = "##"
_LETTER, _DROPPED, _BLANK, _ALONE = "ldba"
_WORD = re.compile(f"{_LETTER}(?:{_DROPPED}*{_LETTER})*|{_ALONE}")


class WordPiece:
    def __init__(self, description: Json, folds: bool) -> None:
        """The library cleans text itself. `folds` does so here too, to find added tokens in it."""
        self.pieces, self._ids = (
            pieces_of(description),
            compiled(description | {"added_tokens": []}),
        )
        (rules,) = steps(description["normalizer"])
        self._lower_case, strips = rules["lowercase"], rules["strip_accents"]
        self._strips = self._lower_case if strips is None else strips
        self.clean = Rewriter("[^ -~]|[A-Z]" if folds else "(?!)", self._fold)
        self._kind = lru_cache(1 << 14)(self._probe)

    def ids(self, cleaned: str) -> list[int]:
        return self._ids(cleaned)

    def located(self, cleaned: str) -> Iterator[Piece]:
        """From version 1 on the library gives no offsets, so its tokens are laid over the words."""
        ids = self.ids(cleaned)
        firsts = [n for n, id_ in enumerate(ids) if not self._continues(id_)]
        words = _WORD.finditer("".join(map(self._kind, cleaned)))
        for word, first, stop in zip(words, firsts, [*firsts[1:], len(ids)], strict=False):
            if stop == first + 1:
                yield Piece(ids[first], *word.span(), True)
                continue
            widths = (
                len(self._fold(letter)) * (kind == _LETTER)
                for letter, kind in zip(cleaned[word.start() : word.end()], word[0], strict=True)
            )
            reached, done = list(accumulate(widths))[:-1], 0
            for n in range(first, stop):
                start = word.start() + bisect_right(reached, done)
                done += len(self.pieces[ids[n]].removeprefix(CONTINUES))
                end = word.start() + bisect_right(reached, done - 1) + 1
                yield Piece(ids[n], start, end, n == first)

    def _continues(self, id_: int) -> bool:
        return self.pieces[id_].startswith(CONTINUES)

    def _probe(self, letter: str) -> str:
        """The library's Unicode tables are not Python's, so ask it what a character is."""
        words = sum(not self._continues(id_) for id_ in self.ids(f"a{letter}a"))
        if self.ids(letter):
            return _LETTER if words == 1 else _ALONE
        return _DROPPED if words == 1 else _BLANK

    def _fold(self, letter: str) -> str:
        if self._strips:
            letter = without_marks(unicodedata.normalize("NFD", letter), ("Mn",))
        return letter.lower() if self._lower_case else letter


def joined(pieces: list[str]) -> str:
    """As transformers joins them: with spaces, but none before "##" or closing punctuation."""
    return re.sub(f" {CONTINUES}| (?=[.?!,]|n't|'m|'s|'ve|'re)", "", " ".join(pieces))
