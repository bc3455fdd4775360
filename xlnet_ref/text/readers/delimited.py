"""Lines into cells.

The csv module cannot serve: after a stray quote it swallows the rows up to the next one.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xlnet_ref.text.readers.decoding import Line
from xlnet_ref.text.readers.source import MAX_LINE

ONE_COLUMN = "\n"  # the delimiter that no line contains
_INSIDE_QUOTES = re.compile(r'(?:[^"]++|"")*+')
_OPENING = re.compile(r' *"')
_SPACES = re.compile(" *")


@dataclass(frozen=True)
class Record:
    line: int
    cells: list[str]
    has_quotes: bool = False
    unclosed: bool = False  # a quote opens a cell and nothing closes it

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class _Lookahead:
    def __init__(self, lines: Iterable[Line]) -> None:
        self._lines = iter(lines)
        self._returned: deque[Line] = deque()

    def take(self) -> Line | None:
        return self._returned.popleft() if self._returned else next(self._lines, None)

    def give_back(self, lines: list[Line]) -> None:
        self._returned.extendleft(reversed(lines))


def split_records(lines: Iterable[Line], delimiter: str, quotes: bool | None) -> Iterator[Record]:
    """A quote delimits a cell only if it opens it and its partner closes it. Others are text."""
    ahead, width = _Lookahead(lines), 0
    while line := ahead.take():
        record = plain = Record(line[0], line[1].split(delimiter))
        if quotes is not False and '"' in line[1]:
            taken: list[Line] = []
            record = _quoted_record(line, ahead, delimiter, taken)
            if quotes is None and delimiter == "\t" and _are_stray(record, plain, taken, width):
                ahead.give_back(taken)
                record = plain
        if record.filled:
            width = len(record.cells)
        yield record


def _are_stray(quoted: Record, plain: Record, taken: list[Line], width: int) -> bool:
    """Whether two quotes only happen to pair up, across cells or rows that are already whole."""
    if not taken:
        return len(plain.cells) == width != len(quoted.cells)
    tabs = len(plain.cells) - 1
    return tabs > 0 and all(text.count("\t") == tabs for _, text in taken if text.strip())


def _quoted_record(line: Line, ahead: _Lookahead, delimiter: str, taken: list[Line]) -> Record:
    number, text = line
    cells, start, unclosed = [], 0, False
    while start <= len(text):
        if opening := _OPENING.match(text, start):
            parts, further, close = _to_next_quote(text, opening.end(), ahead)
            last = further[-1][1] if further else text
            end = close + 1 if delimiter == " " else _skip(_SPACES, last, close + 1)
            if close >= 0 and last[end : end + 1] in ("", delimiter):
                cells.append("\n".join(parts).replace('""', '"'))
                taken += further
                text, start = last, end + 1
                continue
            unclosed |= close < 0
            ahead.give_back(further)
        end = text.find(delimiter, start)
        end = len(text) if end < 0 else end
        cells.append(text[start:end])
        start = end + 1
    return Record(number, cells, has_quotes=True, unclosed=unclosed)


def _to_next_quote(text: str, start: int, ahead: _Lookahead) -> tuple[list[str], list[Line], int]:
    """The text up to the next quote that is not doubled, the lines this took, and where it is."""
    parts, further, size = [], list[Line](), 0
    while True:
        end = _skip(_INSIDE_QUOTES, text, start)
        parts.append(text[start:end])
        if end < len(text):
            return parts, further, end
        size += end - start + 100  # a held line costs memory even when it is empty
        if size > MAX_LINE or (line := ahead.take()) is None:
            return parts, further, -1
        further.append(line)
        text, start = line[1], 0


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
