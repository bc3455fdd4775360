"""SentencePiece with the authors' rules: the engine for their models, and for ours."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...errors import XLNetError
from .pieces import SPACE, Token, without_surrogates

_STRETCH = 4096  # characters
# Everything whose length the normalizer can change.
_IRREGULAR = re.compile(r"(?P<merged>\s{2,}|``|'')|[^\x00-\x7f]")
_Piece = tuple[int, int, int, bool]  # an id, its start and end, and whether it begins a word


@dataclass(frozen=True)
class Normalizer:
    """What the authors do to a text before SentencePiece sees it."""

    lower_case: bool = False
    keep_accents: bool = False
    as_typed: bool = False  # for our own vocabularies: quotes stay, and letters are only composed

    def __call__(self, text: str) -> str:
        text = " ".join(text.split())
        if self.as_typed:
            return _composed(self._fold(text))
        return self._fold(text.replace("``", '"').replace("''", '"'))

    def _fold(self, text: str) -> str:
        if not text.isascii():
            text = without_surrogates(text)
            if not self.keep_accents:
                text = unicodedata.normalize("NFKD", text)
                marks = [ord(letter) for letter in set(text) if unicodedata.combining(letter)]
                text = text.translate(dict.fromkeys(marks)) if marks else text
        return text.lower() if self.lower_case else text

    def origins(self, text: str) -> tuple[list[int], list[int]]:
        """For each normalized character, where its source starts and ends in `text`."""
        starts: list[int] = []
        ends: list[int] = []
        done, stop = len(text) - len(text.lstrip()), len(text.rstrip())
        for match in _IRREGULAR.finditer(text, done, stop):
            if self.as_typed and match[0] in ("``", "''"):
                continue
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
        if self.as_typed and not text.isascii():
            sources = list(_composed_sources(self._fold(" ".join(text.split()))))
            return [starts[first] for first, _ in sources], [ends[last] for _, last in sources]
        return starts, ends


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _composed_sources(text: str) -> Iterator[tuple[int, int]]:
    """For each character of the composed text, the first and last one that it was made from."""
    first = 0
    for stop in range(1, len(text) + 1):
        cluster, after = text[first:stop], text[stop : stop + 1]
        is_mark = after and unicodedata.combining(unicodedata.normalize("NFD", after)[0])
        if not is_mark and _composed(cluster + after) == _composed(cluster) + _composed(after):
            yield from [(first, stop - 1)] * len(_composed(cluster))
            first = stop


def open_model(content: bytes) -> tuple[Any, list[str]]:
    """The processor for a spiece.model, and its pieces."""
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(content)
        return processor, processor.id_to_piece(list(range(len(processor))))
    except (RuntimeError, ValueError, OSError, IndexError) as error:
        raise XLNetError(
            "The vocabulary is damaged or is not a SentencePiece model. Copy or download it again."
        ) from error


class SentencePieceEngine:
    def __init__(
        self,
        processor: Any,
        pieces: list[str],
        normalize: Normalizer,
        special: Mapping[str, int],
        added: Mapping[str, int],
    ) -> None:
        """`special` tokens are matched in the text as given, and `added` ones once normalized."""
        self._processor, self._pieces, self._normalize = processor, pieces, normalize
        self._special, self._added_ids = _Matcher(special), set(added.values())
        self._added = _Matcher({normalize(token): id_ for token, id_ in added.items()})
        self.comma_splits = self._find_comma_splits()

    def ids(self, text: str) -> list[int]:
        ids: list[int] = []
        for _, given, special_id in self._special.split(text):
            if special_id is not None:
                ids.append(special_id)
                continue
            for _, part, added_id in self._added.split(self._normalize(given)):
                ids += self._part_ids(part) if added_id is None else [added_id]
        return ids

    def located(self, text: str) -> list[Token]:
        tokens, word = [], -1
        for id_, start, end, begins_word in self._text_pieces(text):
            word += begins_word or word < 0
            tokens.append(Token(id_, start, end, word))
        return tokens

    def _part_ids(self, part: str) -> list[int]:
        ids: list[int] = []
        for _, stretch in _stretches(part):
            ids += self._processor.encode_as_ids(stretch)
        splits = self.comma_splits
        if splits.keys().isdisjoint(ids):
            return ids
        return [small for id_ in ids for small in splits.get(id_, (id_,))]

    def _text_pieces(self, text: str) -> Iterator[_Piece]:
        for shift, given, special_id in self._special.split(text):
            if special_id is not None:
                yield special_id, shift, shift + len(given), True
                continue
            starts, ends = self._normalize.origins(given)
            starts.append(len(given))
            for at, part, added_id in self._added.split(self._normalize(given)):
                whole = None if added_id is None else [(added_id, 0, len(part), True)]
                for id_, first, stop, begins_word in whole or self._part_pieces(part):
                    start = starts[at + first]
                    end = ends[at + stop - 1] if stop > first else start
                    yield id_, shift + start, shift + end, begins_word

    def _part_pieces(self, part: str) -> Iterator[_Piece]:
        # SentencePiece turns more characters into spaces than Python does.
        unusual = {letter for letter in set(part) if not "!" <= letter <= "~"}
        blank = {letter for letter in unusual if not self._processor.normalize(letter).strip(SPACE)}
        for shift, stretch in _stretches(part):
            found = self._processor.encode_as_offset_mapping(stretch)
            for id_, (start, end) in zip(found["ids"], found["offsets"], strict=True):
                while start < end and stretch[start] in blank:
                    start += 1
                *digits, last = self.comma_splits.get(id_, (id_,))
                for digit in digits:
                    width = len(self._pieces[digit].lstrip(SPACE))
                    stop = max(start, min(start + width, end - 1))
                    yield digit, shift + start, shift + stop, self._pieces[digit][0] == SPACE
                    start = stop
                yield last, shift + start, shift + end, self._pieces[last][0] == SPACE

    def _find_comma_splits(self) -> dict[int, list[int]]:
        """The authors split a piece like "▁2008," again, so that a number has one spelling."""
        splits = {}
        for id_, piece in enumerate(self._pieces):
            if "," in piece and ends_in_digit_and_comma(piece) and id_ not in self._added_ids:
                small = self._processor.encode_as_pieces(piece[:-1].replace(SPACE, ""))
                if small and not piece.startswith(SPACE):
                    small[0] = small[0].removeprefix(SPACE)
                splits[id_] = [self._processor.piece_to_id(part) for part in [*small, ","] if part]
        return splits


def ends_in_digit_and_comma(piece: str) -> bool:
    return piece[-1] == "," and piece[-2:-1].isdigit()


class _Matcher:
    """Finds the tokens that are never split, the longest first."""

    def __init__(self, tokens: Mapping[str, int]) -> None:
        self._ids = {token.strip(): id_ for token, id_ in tokens.items() if token.strip()}
        longest_first = sorted(self._ids, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def split(self, text: str) -> Iterator[tuple[int, str, int | None]]:
        """The tokens and the text between them: each one's start, its text, and a token's id."""
        done = 0
        for match in self._pattern.finditer(text) if self._ids else ():
            if match.start() > done:
                yield done, text[done : match.start()], None
            yield match.start(), match[0], self._ids[match[0]]
            done = match.end()
        if done < len(text):
            yield done, text[done:], None


def _stretches(text: str) -> Iterator[tuple[int, str]]:
    """Cut at spaces: SentencePiece sums scores in float32, which drifts over a long text."""
    start = 0
    while (space := text.find(" ", start + _STRETCH)) >= 0:
        yield start, text[start:space]
        start = space
    yield start, text[start:]
