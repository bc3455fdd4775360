"""A delimited file: its delimiter, its header if it has one, and rows of one width.

`csv` splits lines into cells, a record at a time, so that a stray quote swallows no rows.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile
from typing import NamedTuple

from ...errors import spelled
from . import names
from .columns import Columns, RawRow
from .source import MAX_LINE, Line, Source
from .values import BadValueError, is_number, is_value, mostly_numbers, shown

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


# The semicolon comes before the comma, which in such a file is the decimal mark.
_DELIMITERS = "\t;,|"
_EXCEL_HINT = re.compile(r'"?sep=([^"])"?[,;\t]*', re.IGNORECASE)
_MAX_TITLE_ROWS = 10


def table_rows(source: Source, *, one_column: bool) -> Iterator[RawRow]:
    """`one_column` says that a file without delimiters would do."""
    options = source.options
    source.lines = dropwhile(lambda line: not line[1].strip(" \t,;"), source.lines)
    if not (start := source.sample()):
        return
    if hint := _EXCEL_HINT.fullmatch(start[0][1]):
        next(source.lines)
    delimiter = options.delimiter or (hint[1] if hint else _delimiter(source, one_column))
    source.format = source.format or ("tsv" if delimiter == "\t" else "csv")
    quotes, head = options.quotes, first_records(source, delimiter)
    if quotes is None and delimiter == "\t" and has_no_quoting(head):
        quotes, head = False, [r for r in split_records(source.sample(), "\t", False) if r.filled]
    records = split_records(source.lines, delimiter, quotes)
    if not head:
        if later := next((record for record in records if record.filled), None):
            raise source.problem(
                later.line, f"only empty rows precede this. Pass {spelled('skip_lines')}."
            )
        return
    if (index := _header(source, head)) is None:
        header, width = None, _usual_width(head)[0]
        blank = range((options.skip_lines or 0) + 1, start[0][0])
        records = chain((Record(line, [""]) for line in blank), records)
    else:
        for title in head[:index]:
            source.skipped["title row(s)"] += 1
            source.warn(title.line, f"skipped {shown(title.cells[0])}, a title above the header.")
        header, head, width = head[index], head[index + 1 :], len(head[index].cells)
        records = dropwhile(lambda record: record.line <= header.line, records)
    sample = [[r.cells[i].strip() for r in head if i < len(r.cells)] for i in range(width)]
    columns = Columns(header.cells if header else None, sample, (header or head[0]).line)
    yield from _fitted(source, records, columns, delimiter)


def _fitted(
    source: Source, records: Iterator[Record], columns: Columns, delimiter: str
) -> Iterator[RawRow]:
    header, width, empty, firsts = columns.header, len(columns.sample), 0, dict[str, int]()
    # A header such as "text, label" shows that the space is part of the delimiter.
    spaced = width > 1 and header and all(cell.startswith(" ") for cell in header[1:])
    yield columns.line, columns, None
    for record in records:
        line, cells, quotes = record
        if not record.filled and not (width == 1 and quotes):
            empty += 1
            continue
        if width == 1:  # here an empty row can only be an empty text
            yield from ((line - before, columns, [""]) for before in range(empty, 0, -1))
        elif empty:
            source.skipped["empty row(s)"] += empty
        empty = 0
        if width > 1 and cells == header:
            source.skipped["repeat(s) of the header"] += 1
            source.warn(line, "skipped a repeat of the header.")
        elif quotes == "unclosed" and (source.options.quotes or source.format == "csv"):
            fault = (
                f"a quote is never closed. Close it, or pass {spelled('quotes', False)} if quotes "
                "are text."
            )
            yield line, columns, BadValueError(fault)
        elif any(cell.strip() for cell in cells[width:]) or len(cells) == 1 < width:
            fault = (
                f"{len(cells)} column(s) where other rows have {width}, split at {delimiter!r}. "
                "Quote cells that hold the delimiter or a line break, or pass "
                f"{spelled('delimiter')}; {spelled('skip_lines')} passes over a title."
            )
            yield line, columns, BadValueError(fault)
        else:
            if delimiter == "\t" and source.options.quotes is None:
                firsts.setdefault(quotes, line)
            if quotes == "joined":
                spans = f"one cell spans lines {line} to {line + ''.join(cells).count(chr(10))}"
                source.warn(
                    line, f"{spans}. Pass {spelled('quotes', False)} if each line is a row."
                )
            if "stray" in firsts and "quoted" in firsts:
                mixed = "quotes enclose a cell here, but are text in line"
                step = f"Pass {spelled('quotes', False)} if they are text throughout."
                source.warn(firsts["quoted"], f"{mixed} {firsts['stray']}. {step}")
            if len(cells) < width:
                source.warn(line, f"only {len(cells)} of {width} columns. The rest are empty.")
            cells = cells[:1] + [cell.removeprefix(" ") for cell in cells[1:]] if spaced else cells
            yield line, columns, cells[:width] + [""] * (width - len(cells))


def first_records(source: Source, delimiter: str) -> list[Record]:
    return [r for r in split_records(source.sample(), delimiter, source.options.quotes) if r.filled]


def named_table(source: Source) -> tuple[str, list[Record]] | None:
    """The delimiter that shows a header of several known names, and the records from there on."""
    for delimiter in _DELIMITERS:
        records = first_records(source, delimiter)
        if (index := _named_header(source, records)) is not None and len(records[index].cells) > 1:
            return delimiter, records[index:]
    return None


def _delimiter(source: Source, one_column: bool) -> str:
    if named := named_table(source):
        return named[0]
    parsed = {delimiter: first_records(source, delimiter) for delimiter in _DELIMITERS}
    widths = {delimiter: _usual_width(records) for delimiter, records in parsed.items()}
    shares = {delimiter: share * (width > 1) for delimiter, (width, share) in widths.items()}
    if shares["\t"] >= 0.5 or (source.format == "tsv" and any(r[1][1:] for r in parsed["\t"])):
        return "\t"
    best = max(shares, key=shares.__getitem__)
    if not one_column:
        return best if shares[best] else ","
    cells = [cell for record in parsed[best] for cell in record.cells[1:]]
    # A ".tsv" without tabs is prose, unless every row has the delimiter with no space after it.
    is_prose = source.format == "tsv" and (shares[best] < 1 or any(c[:1] == " " for c in cells))
    is_named = _named_header(source, first_records(source, ONE_COLUMN)) is not None
    if is_named or is_prose or shares[best] < 0.6:
        return ONE_COLUMN
    if all(re.match(r" [^\d\"]", cell) for cell in cells):
        source.warn(
            parsed[best][0].line,
            f"{best!r} separates columns. {spelled('format', 'text')} keeps it.",
        )
    return best


def _usual_width(records: Sequence[Record]) -> tuple[int, float]:
    widths = Counter(len(record.cells) for record in records)
    width = max(widths, key=lambda width: (widths[width], width > 1), default=1)
    return width, widths[width] / max(len(records), 1)


def _named_header(source: Source, records: Sequence[Record]) -> int | None:
    """The index of the record that is a header beyond doubt. Only narrower ones may precede it."""
    known, widest = source.known, 0
    for index, record in enumerate(records[:_MAX_TITLE_ROWS]):
        cells, below = [names.plain(c) for c in record.cells if c.strip()], records[index + 1 :]
        alone = len(cells) == 1 and any(other.filled > 1 for other in below)
        is_named = sum(cell in known for cell in cells) >= min(2, len(cells))
        if is_named and len(cells) > widest and not alone and not _has_values(record, below):
            return index
        widest = max(widest, len(cells))
    return None


def _header(source: Source, records: Sequence[Record]) -> int | None:
    """The header's index among the first records, or None if there is none."""
    if source.options.header is False:
        return None
    if (index := _named_header(source, records)) is not None:
        return index
    top = records[:_MAX_TITLE_ROWS]
    for record in top[1:] if all(record.filled == 1 for record in records) else ():
        if names.plain(record.cells[0]) in names.SURE:  # in one column, a title is like any text
            raise source.problem(
                record.line,
                f"cannot tell if {shown(record.cells[0])} is a header under a title, or data. Pass "
                f"{spelled('skip_lines', record.line - 1)} or {spelled('header', False)}.",
            )
    index = next((i for i, record in enumerate(top) if record.filled > 1), 0)
    return index if source.options.header or _is_header(source, *records[index:]) else None


def _is_header(source: Source, first: Record, *below: Record) -> bool:
    cells = {i: cell for i, cell in enumerate(first.cells) if cell.strip()}
    columns = [_column(below, index) for index in cells]
    if [*cells.values()] == [*map(str, range(len(cells)))] and below:  # pandas' names: 0, 1, ...
        return not all(map(mostly_numbers, columns))
    if _has_values(first, below):
        return False
    words = source.known & {names.plain(cell) for cell in cells.values()}
    wordy = any(len(c.split()) > 3 or re.search(r".{41}|[.!?。！？]\s*$", c) for c in first.cells)
    over_numbers = any(map(mostly_numbers, columns))
    over_classes = any(_repeats(column, 10 if wordy else 2) for column in columns)
    row = shown(" | ".join(first.cells))
    if "label" in words or (words and not wordy and (over_numbers or words & names.SURE)):
        return True
    if over_numbers and not wordy:
        source.warn(
            first.line, f"{row} is read as a header. Pass {spelled('header', False)} if it is data."
        )
        return True
    if over_numbers or (len(columns) > 1 and (over_classes or (words and not wordy))):
        doubt = (
            f"cannot tell if {row} is a header or data. Pass {spelled('header', True)} or "
            f"{spelled('header', False)}."
        )
        raise source.problem(first.line, doubt)
    if not wordy or any(_repeats(column, 2) for column in columns):
        source.warn(
            first.line,
            f"{row} is read as data. Pass {spelled('header', True)} if it names the columns.",
        )
    return False


def _has_values(record: Record, below: Sequence[Record]) -> bool:
    """A header has no number in it, and no word that comes again in its column."""
    cells = {i: cell.strip() for i, cell in enumerate(record.cells) if cell.strip()}
    known = [names.plain(cell) in names.KNOWN for cell in cells.values()]
    # Joined files repeat their header, so one copy of the whole row proves nothing.
    others = [other for other in below if other.cells != record.cells]
    if all(known) or (len(below) - len(others) > 1 and not any(known)):
        return not all(known)
    return any(
        (is_value(cell) and names.plain(cell) != "no")
        or cell[0] == "["
        or cell in _column(others, i)
        for i, cell in cells.items()
    )


def _column(records: Sequence[Record], index: int) -> list[str]:
    return [cell for r in records if index < len(r.cells) and (cell := r.cells[index].strip())]


def _repeats(column: Sequence[str], rows_each: int) -> bool:
    common = all(is_value(cell) and not is_number(cell) for cell in column)
    return bool(column) and (common or len(column) >= rows_each * len(set(column)))
