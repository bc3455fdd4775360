"""How tokens are laid out for a model: `A <sep> B <sep> <cls>`, padded on the left.

Training and the tasks both build their rows here, so a model is asked as it was taught.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Ints, Mask
from .tokenizer import Span, Tokenizer

FIRST, SECOND, SUMMARY, PADDING = 0, 1, 2, 3  # segment ids
CLOSING = 2  # every row ends in <sep> <cls>
MIN_WINDOW = 8


@dataclass(frozen=True)
class Row:
    ids: list[int]
    segments: list[int]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Batch:
    token_BT: Ints
    real_BT: Mask
    segment_id_BT: Ints


def row(tokenizer: Tokenizer, first: Sequence[int], second: Sequence[int] | None = None) -> Row:
    """`first <sep> <cls>`, or `first <sep> second <sep> <cls>`."""
    rest = [] if second is None else [*second, tokenizer.sep_id]
    return Row(
        [*first, tokenizer.sep_id, *rest, tokenizer.cls_id],
        [FIRST] * (len(first) + 1) + [SECOND] * len(rest) + [SUMMARY],
    )


def pad_left(rows: Sequence[Sequence[int]], fill: int) -> Ints:
    """Values that go with each row's tokens (ids, labels, flags), ending in the same column."""
    padded_BT = np.full((len(rows), max(map(len, rows))), fill, np.int64)
    for padded_T, values in zip(padded_BT, rows, strict=True):
        padded_T[len(padded_T) - len(values) :] = values
    return padded_BT


def batch(tokenizer: Tokenizer, rows: Sequence[Row]) -> Batch:
    segment_id_BT = pad_left([each.segments for each in rows], PADDING)
    token_BT = pad_left([each.ids for each in rows], tokenizer.pad_id)
    return Batch(token_BT, segment_id_BT != PADDING, segment_id_BT)


def truncate(
    first: list[int], second: list[int] | None, max_length: int | None
) -> tuple[list[int], list[int] | None]:
    """Cut the texts' ends, the longer one first, until their row has `max_length` tokens."""
    if max_length is None:
        return first, second
    if second is None:
        return first[: max_length - CLOSING], None
    room = max_length - CLOSING - 1
    first = first[: max(room - len(second), (room + 1) // 2)]
    return first, second[: room - len(first)]


def pieces(length: int, room: int) -> list[slice]:
    """The fewest runs of at most `room` tokens, all about as long: none is a mere scrap."""
    count = max(1, -(-length // room))
    return [slice(length * n // count, length * (n + 1) // count) for n in range(count)]


def windows(
    tokenizer: Tokenizer, first: list[int], second: list[int] | None, window: int
) -> Iterator[Row]:
    """Rows of at most `window` tokens that hold all of a text or pair; one row if that fits.

    In a long pair, a text that fits half a window is repeated beside each part of the other.
    Two long texts are cut as one stream.
    """
    room = window - CLOSING
    if second is None:
        yield from (row(tokenizer, first[part]) for part in pieces(len(first), room))
    elif len(second) <= min(len(first), window // 2):
        for part in pieces(len(first), room - 1 - len(second)):
            yield row(tokenizer, first[part], second)
    elif len(first) <= window // 2:
        for part in pieces(len(second), room - 1 - len(first)):
            yield row(tokenizer, first, second[part])
    else:
        yield from stream_windows(row(tokenizer, first, second), window)


def stream_windows(whole: Row, window: int) -> Iterator[Row]:
    """A row cut into parts that repeat nothing but the closing `<sep> <cls>`."""
    for part in pieces(len(whole) - CLOSING, window - CLOSING):
        closing_segment = whole.segments[part.stop]
        yield Row(
            whole.ids[part] + whole.ids[-CLOSING:],
            [*whole.segments[part], closing_segment, SUMMARY],
        )


def choice_pair(
    tokenizer: Tokenizer, context: str, question: str, option: str
) -> tuple[list[int], list[int]]:
    """The two texts of one option's row: the context, then the question and the option."""
    return tokenizer.ids(context), tokenizer.ids(f"{question} {option}")


def choice_rows(
    tokenizer: Tokenizer,
    context: str,
    question: str,
    options: Sequence[str],
    max_length: int | None = None,
) -> list[Row]:
    pairs = (choice_pair(tokenizer, context, question, option) for option in options)
    return [row(tokenizer, *truncate(*pair, max_length)) for pair in pairs]


@dataclass(frozen=True)
class AnswerWindow:
    """`paragraph part <sep> question <sep> <cls>`. Positions count from the row's first token."""

    row: Row
    spans: list[Span]  # where the paragraph part's tokens stand in the whole paragraph

    @property
    def allowed(self) -> list[int]:
        """1 where an answer may start or end: the paragraph, and <cls> for no answer."""
        return [1] * len(self.spans) + [0] * (len(self.row) - len(self.spans) - 1) + [1]

    def locate(self, start: int, end: int) -> tuple[int, int] | None:
        """The first and last token of the characters `start:end`, if all are in this window."""
        if not self.spans or start < self.spans[0][0] or end > self.spans[-1][1]:
            return None
        covering = [n for n, (a, b) in enumerate(self.spans) if a < b and a < end and b > start]
        return (covering[0], covering[-1]) if covering else None


def answer_windows(
    tokenizer: Tokenizer, question: str, paragraph: str, window: int, stride: int | None = None
) -> Iterator[AnswerWindow]:
    """Overlapping parts of the paragraph, each beside the whole question.

    Their starts are `stride` tokens apart; by default they overlap by half.
    """
    asked = tokenizer.ids(question)
    ids, spans = tokenizer.spans(paragraph)
    room = window - CLOSING - 1 - len(asked)
    if room < min(len(ids), max(1, window // 4)) or room < 0:
        raise XLNetError(
            f"The question {question[:40]!r} has {len(asked)} tokens, which leaves too little of "
            f"a window of {window} for its context. Shorten it, or use a larger window."
        )
    step = max(1, min(stride or room // 2, room))
    for start in range(0, max(len(ids) - room, 0) + step, step):
        part = slice(start, start + room)
        yield AnswerWindow(row(tokenizer, ids[part], asked), spans[part])


def word_spans(words: Sequence[str]) -> list[Span]:
    """Where each word stands once the words are joined by spaces."""
    starts = accumulate((len(word) + 1 for word in words), initial=0)
    return [(start, start + len(word)) for start, word in zip(starts, words, strict=False)]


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
    """The tokens of the words joined by spaces, and `first_tokens` among them."""
    ids, spans = tokenizer.spans(" ".join(words))
    return ids, first_tokens(spans, word_spans(words))
