"""The authors' clean-up before SentencePiece, and the way back to the text as it was given."""

import re
import unicodedata
from dataclasses import dataclass

_SURROGATE = re.compile("[\ud800-\udfff]")
# Everything whose length the clean-up can change.
_IRREGULAR = re.compile(r"(?P<merged>\s{2,}|``|'')|[^\x00-\x7f]")


@dataclass(frozen=True)
class Normalizer:
    lower_case: bool = False
    keep_accents: bool = False

    def __call__(self, text: str) -> str:
        return self._fold(" ".join(text.split()).replace("``", '"').replace("''", '"'))

    def _fold(self, text: str) -> str:
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)  # half a pair has no UTF-8 form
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
