"""Lines into cells. `csv` does that, a record at a time, so that a stray quote swallows no rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .source import MAX_LINE, Line
from .values import is_value

ONE_COLUMN = "\n"  # the delimiter that no line contains
_TEXT = ("stray", "unclosed")
csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))


class Record(NamedTuple):
    line: int
    cells: list[str]
    # "quoted"; "stray" or "unclosed" if the quotes are not as a program writes them; "joined" if
    # they join lines that would each be a row
    quotes: str = ""

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def has_no_quoting(records: Sequence[Record]) -> bool:
    """Whether some quotes are plainly text, and no cell needed any, as in GLUE's files."""
    quoted = ["".join(record.cells) for record in records if record.quotes == "quoted"]
    needed = 2 * len(quoted) > len(records) or any(re.search('["\t\n]', row) for row in quoted)
    return not needed and any(record.quotes in _TEXT for record in records)


def split_records(lines: Iterable[Line], delimiter: str, quotes: bool | None) -> Iterator[Record]:
    lines, again, width = iter(lines), None, 0
    while line := again or next(lines, None):
        taken, again = [line], None
        record = plain = Record(line[0], line[1].split(delimiter))
        if quotes is not False and '"' in line[1]:
            record = _quoted(taken, lines, delimiter)
        if record.quotes == "quoted" and quotes is None:
            record = record._replace(quotes=_doubted(record, taken, delimiter, width))
        if record.quotes in _TEXT:
            again = taken.pop() if taken[1:] else None  # its quote may open a cell of its own
            yield plain._replace(quotes=record.quotes)
            yield from (Record(number, text.split(delimiter)) for number, text in taken[1:])
        else:
            width = len(record.cells) if record.filled else width
            yield record


def _doubted(record: Record, taken: list[Line], delimiter: str, width: int) -> str:
    """Two quotes may pair up by chance, across cells or rows that are whole without them."""
    rows = [text.split(delimiter) for _, text in taken if text.strip()]
    if len(taken) == 1:
        return (
            "stray"
            if delimiter == "\t" and len(rows[0]) == width != len(record.cells)
            else "quoted"
        )
    values = [*map(is_value, record.cells)]
    if any([*map(is_value, row)] != values for row in rows):
        return "quoted"
    # Between tabs, that is far likelier than a cell with such lines in it.
    return "stray" if delimiter == "\t" and (len(rows) > 2 or any(values)) else "joined"


def _quoted(taken: list[Line], lines: Iterator[Line], delimiter: str) -> Record:
    """The record that starts at the one line in `taken`, to which any further ones are added."""
    (number, first), size = taken[0], 0

    def texts() -> Iterator[str]:
        nonlocal size
        yield first + "\n"
        while size < MAX_LINE and (line := next(lines, None)):
            taken.append(line)
            size += len(line[1]) + 100  # a held line costs memory even when it is empty
            yield line[1] + "\n"
        size = -1

    mark = "\ud800" if delimiter == ONE_COLUMN else delimiter
    if not (opening := re.findall(f'(?:^|{re.escape(mark)})( *)"', first)):
        return Record(number, [], "stray")
    spaced = any(opening) and mark != " "
    try:
        cells = next(csv.reader(texts(), delimiter=mark, strict=True, skipinitialspace=spaced))
    except csv.Error:
        return Record(number, [], "unclosed" if size < 0 else "stray")
    return Record(number, cells, "quoted")
