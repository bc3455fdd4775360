"""Lines into cells. `csv` does that, a record at a time, so that a stray quote swallows no rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .source import MAX_LINE, Line
from .values import is_value

ONE_COLUMN = "\n"  # the delimiter that no line contains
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
    quoted = (cell for record in records if record.quotes == "quoted" for cell in record.cells)
    stray = any(record.quotes in ("stray", "unclosed") for record in records)
    return stray and not any(re.search('["\t\n]', cell) for cell in quoted)


def split_records(lines: Iterable[Line], delimiter: str, quotes: bool | None) -> Iterator[Record]:
    lines, again, width = iter(lines), None, 0
    while line := again or next(lines, None):
        taken, again = [line], None
        record = plain = Record(line[0], line[1].split(delimiter))
        if quotes is not False and '"' in line[1]:
            record = _quoted(taken, lines, delimiter)
            rows = [[*map(is_value, text.split(delimiter))] for _, text in taken if text.strip()]
            if record.quotes != "quoted" or quotes:
                pass
            elif len(taken) > 1 and all(row == [*map(is_value, record.cells)] for row in rows):
                # Between tabs, quotes that pair up by chance are far likelier than such a cell.
                by_chance = delimiter == "\t" and (len(rows) > 2 or any(rows[0]))
                record = record._replace(quotes="stray" if by_chance else "joined")
            elif delimiter == "\t" and len(taken) == 1 and len(rows[0]) == width != len(record[1]):
                record = record._replace(quotes="stray")
        if record.quotes in ("stray", "unclosed"):
            again = taken.pop() if len(taken) > 1 else None  # its quote may open a cell of its own
            yield plain._replace(quotes=record.quotes)
            yield from (Record(number, text.split(delimiter)) for number, text in taken[1:])
        else:
            yield record
        width = len(record.cells) if record.quotes in ("", "quoted") and record.filled else width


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
