"""How tokens are laid out in rows and windows, in the form that the model's tokenizer brings.

Training and the tasks both build their rows here, so a model is asked as it was taught.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Ints, Mask
from .tokenizer.settings import Layout, TextSettings
from .tokenizer.tokenizer import Span, Tokenizer

MIN_LENGTH = 4  # a pair's special tokens, and one more


@dataclass(frozen=True)
class BareIds:
    """Stands in for the tokenizer of a model that has none: a row is its ids alone."""

    layout: Layout
    manner: TextSettings = TextSettings(segment_ids=False)
    pad_id: int = 0


RowFormat = Tokenizer | BareIds


@dataclass(frozen=True)
class Row:
    ids: list[int]
    segments: list[int]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class PaddedBatch:
    token_BT: Ints
    real_BT: Mask
    segment_id_BT: Ints


def row(tokenizer: RowFormat, first: Sequence[int], second: Sequence[int] | None = None) -> Row:
    """One text or two, with the model's special tokens."""
    ids = tokenizer.layout.ids(first, second)
    if not ids:
        raise XLNetError("The text is empty, and this tokenizer adds no token. Give some text.")
    if not tokenizer.manner.segment_ids:
        return Row(ids, [0] * len(ids))
    return Row(ids, tokenizer.layout.segments(len(first), None if second is None else len(second)))


def room(tokenizer: RowFormat, length: int, *, pair: bool = False) -> int:
    """How many tokens of text fit a row of this length."""
    return length - len(tokenizer.layout.ids((), () if pair else None))


def around(tokenizer: RowFormat, values: Sequence[int], fill: int) -> list[int]:
    """Values for one text's tokens, such as labels, with `fill` at its row's special tokens."""
    places = tokenizer.layout
    return [*[fill] * len(places.before), *values, *[fill] * len(places.after)]


def pad_left(rows: Sequence[Sequence[int]], fill: int) -> Ints:
    padded_BT = np.full((len(rows), max(map(len, rows))), fill, np.int64)
    for padded_T, values in zip(padded_BT, rows, strict=True):
        padded_T[len(padded_T) - len(values) :] = values
    return padded_BT


def pad_right(rows: Sequence[Sequence[int]], fill: int) -> Ints:
    return pad_left([values[::-1] for values in rows], fill)[:, ::-1].copy()


def pad(tokenizer: RowFormat, rows: Sequence[Sequence[int]], fill: int) -> Ints:
    """Values that go with each row's tokens (ids, labels, flags), padded on the model's side."""
    return (pad_left if tokenizer.layout.pad_left else pad_right)(rows, fill)


def columns(tokenizer: RowFormat, length: int, width: int) -> slice:
    """Where a row of this length stands in a batch of this width."""
    return slice(width - length, width) if tokenizer.layout.pad_left else slice(0, length)


def batch(tokenizer: RowFormat, rows: Sequence[Row]) -> PaddedBatch:
    return PaddedBatch(
        pad(tokenizer, [each.ids for each in rows], tokenizer.pad_id),
        pad(tokenizer, [[1] * len(each) for each in rows], 0).astype(bool),
        pad(tokenizer, [each.segments for each in rows], tokenizer.layout.pad_segment),
    )


def kept(tokenizer: RowFormat, count: int, room: int, side: str | None = None) -> slice:
    """What is left of `count` tokens once they are cut, by default on the tokenizer's side."""
    cuts_left = side == "left" if side else tokenizer.layout.cuts_left
    return slice(max(count - room, 0), count) if cuts_left else slice(0, room)


def cut(
    tokenizer: RowFormat,
    first: list[int],
    second: list[int] | None,
    max_length: int | None,
    side: str | None = None,
) -> tuple[list[int], list[int] | None]:
    """Cut the texts, the longer one first, until their row has `max_length` tokens."""
    if max_length is None:
        return first, second

    def within(ids: list[int], room: int) -> list[int]:
        return ids[kept(tokenizer, len(ids), max(room, 0), side)]

    free = room(tokenizer, max_length, pair=second is not None)
    if second is None:
        return within(first, free), None
    # If both are cut, an odd token goes to the first text; in transformers, to the longer one.
    odd = not tokenizer.manner.as_transformers or len(first) > len(second)
    first = within(first, max(free - len(second), (free + odd) // 2))
    return first, within(second, free - len(first))


def pieces(length: int, room: int) -> list[slice]:
    """The fewest runs of at most `room` tokens, all about as long: none is a mere scrap."""
    count = max(1, -(-length // room))
    return [slice(length * n // count, length * (n + 1) // count) for n in range(count)]


def windows(
    tokenizer: RowFormat, first: list[int], second: list[int] | None, window: int
) -> Iterator[Row]:
    """Rows of at most `window` tokens that hold all of a text or pair; one row if that fits.

    In a long pair, a text that fits half a window is repeated beside each part of the other.
    Two long texts are cut as one stream.
    """
    free = room(tokenizer, window, pair=second is not None)
    if second is None:
        yield from (row(tokenizer, first[part]) for part in pieces(len(first), free))
    elif len(second) <= min(len(first), window // 2):
        for part in pieces(len(first), free - len(second)):
            yield row(tokenizer, first[part], second)
    elif len(first) <= window // 2:
        for part in pieces(len(second), free - len(first)):
            yield row(tokenizer, first, second[part])
    else:
        yield from stream_windows(tokenizer, row(tokenizer, first, second), window)


def stream_windows(tokenizer: RowFormat, whole: Row, window: int) -> Iterator[Row]:
    """A row cut into parts that repeat nothing but the special tokens at its two ends."""
    places, opening = tokenizer.layout, len(tokenizer.layout.before)
    for part in pieces(room(tokenizer, len(whole)), room(tokenizer, window)):
        own = slice(opening + part.start, opening + part.stop)
        closing = whole.segments[own.stop : own.stop + 1] * len(places.after)
        if places.last_segment is not None:
            closing[-1] = whole.segments[-1]
        yield Row(
            places.ids(whole.ids[own]), whole.segments[:opening] + whole.segments[own] + closing
        )


def choice_pair(
    tokenizer: Tokenizer, context: str, question: str, option: str
) -> tuple[list[int], list[int]]:
    """The two texts of one option's row: the context, then the question and the option."""
    return tokenizer.ids(context), tokenizer.ids(f"{question} {option}")


@dataclass(frozen=True)
class AnswerWindow:
    """A part of the paragraph beside the question. Positions count from the row's first token."""

    row: Row
    spans: list[Span]  # where the part's tokens stand in the whole paragraph
    skipped: int  # how many of the paragraph's tokens come before the part
    first: int  # the position of the part's first token
    none: int  # the position that stands for no answer: the summary token's

    @property
    def allowed(self) -> list[int]:
        """1 where an answer may start or end: in the paragraph, and at `none`."""
        flags = [0] * len(self.row)
        flags[self.first : self.first + len(self.spans)] = [1] * len(self.spans)
        flags[self.none] = 1
        return flags

    def locate(self, start: int, end: int) -> tuple[int, int] | None:
        """The first and last token of the characters `start:end`, if all are in this window."""
        if not self.spans or start < self.spans[0][0] or end > self.spans[-1][1]:
            return None
        placed = enumerate(self.spans, self.first)
        covering = [n for n, (a, b) in placed if a < b and a < end and b > start]
        return (covering[0], covering[-1]) if covering else None


def answer_windows(
    tokenizer: Tokenizer,
    question: str,
    paragraph: str,
    window: int,
    stride: int | None = None,
    *,
    overlap: int | None = None,
) -> Iterator[AnswerWindow]:
    """Overlapping parts of the paragraph, each beside the whole question.

    Their starts are `stride` tokens apart, or they share `overlap` tokens, or else half.
    """
    places, asked = tokenizer.layout, tokenizer.ids(question)
    ids, spans = tokenizer.spans(paragraph)
    free = room(tokenizer, window, pair=True) - len(asked)
    if free < min(len(ids), max(1, window // 4)) or free < 0:
        raise XLNetError(
            f"The question {question[:40]!r} has {len(asked)} tokens, which leaves too little of "
            f"a window of {window} for its context. Shorten it, or use a larger window."
        )
    first = len(places.before) + places.question_first * (len(asked) + len(places.between))
    usual = free - overlap if overlap and overlap < free else free // 2
    step = max(1, min(stride or usual, free))
    for start in range(0, max(len(ids) - free, 0) + step, step):
        part = slice(start, start + free)
        both = row(
            tokenizer, *((asked, ids[part]) if places.question_first else (ids[part], asked))
        )
        yield AnswerWindow(both, spans[part], start, first, places.summary % len(both))
