"""SentencePiece with the authors' rules: XLNet's way to split text."""

from collections.abc import Collection, Iterator
from functools import cached_property

from ..errors import XLNetError
from .splitter import SPACE, Normalizer, Piece

_STRETCH = 4096  # characters


class SentencePiece:
    def __init__(self, model: bytes, clean: Normalizer, whole: Collection[int]) -> None:
        """`whole` holds the ids that are never split again."""
        import sentencepiece

        self.clean, self._whole = clean, whole
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        try:
            processor.load_from_serialized_proto(model)
            self.pieces: list[str] = processor.id_to_piece(list(range(len(processor))))
        except (RuntimeError, ValueError, OSError, IndexError) as error:
            raise XLNetError(
                "The vocabulary is damaged or is not a SentencePiece model. "
                "Copy or download it again."
            ) from error

    def ids(self, cleaned: str) -> list[int]:
        ids: list[int] = []
        for _, part in _stretches(cleaned):
            ids += self._processor.encode_as_ids(part)
        splits = self._comma_splits
        if splits.keys().isdisjoint(ids):
            return ids
        return [small for id_ in ids for small in splits.get(id_, (id_,))]

    def located(self, cleaned: str) -> Iterator[Piece]:
        # SentencePiece turns more characters into spaces than Python does.
        unusual = {letter for letter in set(cleaned) if not "!" <= letter <= "~"}
        blank = {letter for letter in unusual if not self._processor.normalize(letter).strip(SPACE)}
        for shift, part in _stretches(cleaned):
            found = self._processor.encode_as_offset_mapping(part)
            for id_, (start, end) in zip(found["ids"], found["offsets"], strict=True):
                while start < end and part[start] in blank:
                    start += 1
                *digits, last = self._comma_splits.get(id_, (id_,))
                for digit in digits:
                    width = len(self.pieces[digit].lstrip(SPACE))
                    stop = max(start, min(start + width, end - 1))
                    yield Piece(digit, shift + start, shift + stop, self.pieces[digit][0] == SPACE)
                    start = stop
                yield Piece(last, shift + start, shift + end, self.pieces[last][0] == SPACE)

    def decode(self, ids: list[int]) -> str:
        return str(self._processor.decode(ids))

    @cached_property
    def _comma_splits(self) -> dict[int, list[int]]:
        """The authors split a piece like "▁2008," again, so that a number has one spelling."""
        splits = {}
        for id_, piece in enumerate(self.pieces):
            if "," in piece and ends_in_digit_and_comma(piece) and id_ not in self._whole:
                small = self._processor.encode_as_pieces(piece[:-1].replace(SPACE, ""))
                if small and not piece.startswith(SPACE):
                    small[0] = small[0].removeprefix(SPACE)
                splits[id_] = [self._processor.piece_to_id(part) for part in [*small, ","] if part]
        return splits


def ends_in_digit_and_comma(piece: str) -> bool:
    return piece[-1] == "," and piece[-2:-1].isdigit()


def _stretches(cleaned: str) -> Iterator[tuple[int, str]]:
    """Cut at spaces: SentencePiece sums scores in float32, which drifts over a long text."""
    start = 0
    while (space := cleaned.find(" ", start + _STRETCH)) >= 0:
        yield start, cleaned[start:space]
        start = space
    yield start, cleaned[start:]
