"""BERT's way to split text. The ids come from the tokenizers library."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from ..errors import XLNetError, import_extra
from .description import Json
from .splitter import Piece, Rewriter, without_marks, without_surrogates

CONTINUES = "##"
_LETTER, _DROPPED, _BLANK, _ALONE = "ldba"
_WORD = re.compile(f"{_LETTER}(?:{_DROPPED}*{_LETTER})*|{_ALONE}")


class WordPiece:
    def __init__(self, description: Json, folds: bool) -> None:
        """The library cleans text itself. `folds` does so here too, to find added tokens in it."""
        library = import_extra("tokenizers", "bert", "A WordPiece vocabulary")
        vocabulary: dict[str, int] = description["model"]["vocab"]
        ids = vocabulary.values()
        if not ids or not all(type(id_) is int and 0 <= id_ < 2 * len(ids) for id_ in ids):
            raise XLNetError("The vocabulary is empty or damaged. Copy or download it again.")
        self.pieces = [""] * (max(ids) + 1)  # a repeated line leaves a gap
        for piece, id_ in vocabulary.items():
            self.pieces[id_] = piece
        plain: Json = {**description, "added_tokens": [], "post_processor": None}
        try:
            made = library.Tokenizer.from_str(json.dumps(plain))
            self._library = made.compile() if hasattr(made, "compile") else made  # version 1 on
        except Exception as error:  # before version 1 it raises nothing narrower
            raise XLNetError(f"The vocabulary is damaged ({error}). Copy it again.") from error
        rules = description["normalizer"]
        self._lower_case, strips = rules["lowercase"], rules["strip_accents"]
        self._strips = self._lower_case if strips is None else strips
        self.clean = Rewriter("[^ -~]|[A-Z]" if folds else "(?!)", self._fold)
        self._kind = lru_cache(1 << 14)(self._probe)

    def ids(self, cleaned: str) -> list[int]:
        encoded = self._library.encode(without_surrogates(cleaned), add_special_tokens=False)
        return list(encoded.ids)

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

    def decode(self, ids: list[int]) -> str:
        return joined([self.pieces[id_] for id_ in ids])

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
