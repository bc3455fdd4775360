"""A delimited file or a sheet: its header if it has one, and rows of one width."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice

from ...errors import option_name
from . import names
from .columns import Column, Columns, RawRow
from .options import advice
from .records import (
    DELIMITERS,
    ONE_COLUMN,
    Record,
    delimiter_of,
    first_records,
    records_of,
    usual_width,
)
from .source import Source, peek
from .values import ERRORS, BadCell, BadFileError, BadValueError, is_value, shown, word_count

_MAX_TITLE_ROWS = 10
_TOTALS = {"Total", "TOTAL", "Totals", "Grand Total"}
_ABSENT = BadCell("", "the row ends before it. Add the cell")


def table_rows(source: Source, *, one_column: bool) -> Iterator[RawRow]:
    """`one_column` says that a file without delimiters would do."""
    if source.format == "xlsx":
        records = iter(source.content)
    else:
        records = records_of(source, table_delimiter(source, one_column))
    # Empty rows show as gaps in the line numbers. A lone "" is an empty text.
    records = (x for x in records if "".join(x.cells).strip() or (x.raw and not x.cells[1:]))
    head, records = peek(records, lambda record: sum(map(len, record.cells)))
    if not head:
        return
    titles, start = _header_rows(source, head)
    header, body = head[titles] if start else None, head[start:]
    source.skipped["title row(s)"] += titles
    source.skipped["further header row(s)"] += max(start - titles - 1, 0)
    width = len(header.cells) if header else usual_width(body)
    if source.format == "xlsx":  # its rows end at their last value, and a lone cell is a note
        width = max(width, sorted(len(record.cells) for record in head)[-2:][0])
    titled = [*header.cells, *[""] * width] if header else [""] * width
    columns = Columns(source, columns_of(body, titled[:width]), bool(header), is_table=True)
    yield (header or head[0]).line, columns, None
    line = _next_line(head[start - 1]) if start else (source.options.skip_lines or 0) + 1
    yield from _fitted(source, islice(records, start, None), columns, line)


def columns_of(records: Sequence[Record], titles: Sequence[str]) -> list[Column]:
    return [
        Column(title, [record.cells[index] for record in records if index < len(record.cells)])
        for index, title in enumerate(titles)
    ]


def table_delimiter(source: Source, one_column: bool) -> str:
    source.lines = dropwhile(lambda line: not line[1].strip(), source.lines)
    first = first_records(source, ONE_COLUMN)[:1]
    if hint := first and re.fullmatch(r'(?i)sep=([^"])[,;\t]*', first[0].cells[0]):  # Excel's
        source.lines = dropwhile(lambda line: line[0] <= first[0].line, source.lines)
    if given := source.options.delimiter or (hint[1] if hint else None):
        delimiter = given
    elif named := named_table(source):
        delimiter = named[0]
    elif one_column and first and names.plain(first[0].cells[0]) in source.known:
        is_alone = not any(mark in first[0].cells[0] for mark in DELIMITERS)
        delimiter = ONE_COLUMN if is_alone else delimiter_of(source, one_column=True)
    else:
        delimiter = delimiter_of(source, one_column=one_column)
    source.format = source.format or ("tsv" if delimiter == "\t" else "csv")
    return delimiter


def named_table(source: Source) -> tuple[str, list[Record]] | None:
    """The delimiter that shows a header of several known names, and the records from there on."""
    for delimiter in DELIMITERS:
        records = first_records(source, delimiter)
        if (index := named_header(source, records)) is not None and records[index].cells[1:]:
            return delimiter, records[index:]
    return None


def named_header(source: Source, records: Sequence[Record]) -> int | None:
    """The index of the record that is a header beyond doubt. Only narrower ones may precede it."""
    widest = 0
    for index, record in enumerate(records[:_MAX_TITLE_ROWS]):
        cells, below = [names.plain(x) for x in record.cells if x.strip()], records[index + 1 :]
        known = sum(cell in source.known for cell in cells)
        is_alone = known == len(cells) == 1 and 2 * sum(x.filled > 1 for x in below) <= len(below)
        is_named = known > 1 and (known == len(cells) or not _is_data(record, below))
        if (is_alone or is_named) and len(cells) > widest:
            return index
        widest = max(widest, len(cells))
    return None


def _header_rows(source: Source, head: Sequence[Record]) -> tuple[int, int]:
    """How many records are titles, and how many precede the data."""
    given, top = source.options.header, head[:_MAX_TITLE_ROWS]
    if given is False:
        return 0, 0
    index = named_header(source, head)
    if index is None and (index := _pandas_header(top)) is None:
        index = next((i for i, record in enumerate(top) if record.filled > 1), 0)
        if not given and not index:
            _refuse_title(top, index)
        if not given and not _is_header(source, head[index], head[index + 1 :]):
            _refuse_title(top, index)
            return 0, 0
    if given:
        return index, index + 1
    header, *body = head[index:]
    if body[1:] and body[1].cells[0].startswith('{"ImportId":'):  # Qualtrics' export
        return index, index + 3
    if body and _is_second_header(header, body[0], body[1:]):
        raise BadFileError(
            f"cannot tell if {_shown(body[0])} is a second header row or data. Pass "
            f"{advice(skip_lines=body[0].line - 1, header=True)} if it is a header, or "
            f"{advice(header=True)} if it is data.",
            body[0].line,
        )
    return index, index + 1


def _pandas_header(top: Sequence[Record]) -> int | None:
    """Its first cell is empty, above the index."""
    for index, record in enumerate(top[:-1]):
        if record.cells[1:] and not record.cells[0] and record.filled == len(record.cells) - 1:
            below = top[index + 1 :]
            is_name = word_count(record.cells[1]) <= 3
            return index if is_name and all(x.cells[0].isdecimal() for x in below) else None
        if record.filled > 1:
            break
    return None


def _is_header(source: Source, first: Record, below: Sequence[Record]) -> bool:
    """For a row that is not plainly one by its names."""
    columns = [column for column in columns_of(below, first.cells) if column.title]
    titles = [column.title for column in columns]
    if below and titles == [*map(str, range(len(titles)))]:  # pandas' default names
        return not all(column.is_numeric for column in columns)
    if not columns or _is_data(first, below):
        return False
    are_names = all(word_count(x) <= 3 and not re.search(r"[.!?。！？]$", x) for x in titles)
    known = source.known & {column.name for column in columns}
    is_over_numbers = any(column.is_numeric for column in columns)
    if "label" in known or (are_names and (is_over_numbers or (known and columns[1:]))):
        return True
    # A survey's header is a question. A first label that is never used again may be a name.
    is_question = any(_is_lone_question(column) for column in columns)
    is_over_classes = columns[1:] and any(column.repeats(10) for column in columns)
    if are_names or known or is_over_numbers or is_question or is_over_classes:
        raise BadFileError(
            f"cannot tell if {_shown(first)} is a header or data. Pass {advice(header=True)} or "
            f"{advice(header=False)}.",
            first.line,
        )
    return False


def _is_second_header(header: Record, first: Record, below: Sequence[Record]) -> bool:
    if first.cells == header.cells or first.filled < 2 or not below or _is_data(first, below):
        return False
    return any(
        (column.name and column.name == names.plain(name))
        or (column.title and column.is_numeric and len(column.cells) > 2)
        or (_is_lone_question(column) and column.holds_classes)
        for name, column in zip(header.cells, columns_of(below, first.cells), strict=False)
    )


def _refuse_title(top: Sequence[Record], first_wide: int) -> None:
    """Without a header to end them, titles are like any row that has one value."""
    named = (
        i for i, x in enumerate(top) if x.filled == 1 and names.plain(x.cells[0]) in names.SURE
    )
    is_apart = first_wide and top[first_wide].line > _next_line(top[first_wide - 1])
    if index := first_wide if is_apart else next(named, 0):
        raise BadFileError(
            f"cannot tell if {_shown(top[0])} is a title or data. Pass "
            f"{advice(skip_lines=top[index].line - 1)} or {advice(header=False)}.",
            top[0].line,
        )


def _is_data(record: Record, below: Sequence[Record]) -> bool:
    """A header has no number, date or usual label, and no cell that comes again in its column."""
    # Joined files repeat their header, so one copy of the whole row proves nothing.
    others = [other for other in below if other.cells != record.cells]
    is_named = any(names.plain(cell) in names.KNOWN for cell in record.cells)
    return (len(below) - len(others) > 1 and not is_named) or any(
        (is_value(x.title) and x.name != "no") or x.title[0] == "[" or x.title in x.cells
        for x in columns_of(others, record.cells)
        if x.title
    )


def _is_lone_question(column: Column) -> bool:
    asked = sum(cell.endswith(("?", "？")) for cell in column.cells)
    return column.title.endswith(("?", "？")) and 10 * asked < len(column.cells)


def _fitted(
    source: Source, records: Iterator[Record], columns: Columns, expected: int
) -> Iterator[RawRow]:
    """`expected` is the line at which the next record starts, unless empty rows come first."""
    width, is_sheet = len(columns.all), source.format == "xlsx"
    header = [column.written for column in columns.all] if columns.has_header else []
    # A header such as "text, label" shows that the space is part of the delimiter.
    is_spaced = header[1:] and all(cell.startswith(" ") for cell in header[1:])
    for record in records:
        line, cells, raw, fault = record
        if line > expected and width == 1:  # here an empty row can only be an empty text
            yield from ((empty, columns, [""]) for empty in range(expected, line))
        elif line > expected:
            source.skipped["empty row(s)"] += line - expected
        expected = _next_line(record) if raw else line + 1
        if is_sheet:
            cells = cells[:width] + [""] * (width - len(cells))
        if fault:
            fault += f". Fix it, or pass {advice(quotes=False)} if quotes are text."
        elif len(cells) != width and (len(cells) == 1 or "".join(cells[width:]).strip()):
            fault = (
                f"{len(cells)} column(s) where other rows have {width}. Quote cells that hold the "
                f"delimiter or a line break, or pass {option_name('delimiter')}; "
                f"{option_name('skip_lines')} passes over a title."
            )
        elif cells[0] in _TOTALS and source.options.header is None and _are_sums(cells[1:]):
            fault = (
                "this looks like a row of totals. Remove it, or pass "
                f"{advice(header=columns.has_header)} if every row is data."
            )
        if fault:
            yield line, columns, BadValueError(fault)
        elif width > 1 and cells == header:
            source.skipped["repeat(s) of the header"] += 1
        else:
            if is_spaced:
                cells = cells[:1] + [cell.removeprefix(" ") for cell in cells[1:]]
            if not is_sheet and not ERRORS.isdisjoint(cells):
                cells = [BadCell.error(cell) if cell in ERRORS else cell for cell in cells]
            yield line, columns, cells + [_ABSENT] * (width - len(cells))


def _are_sums(cells: list[str]) -> bool:
    rest = Column("", cells)
    return rest.is_numeric and not {*rest.cells} <= {"0", "1"}


def _next_line(record: Record) -> int:
    return record.line + (len(record.raw) if record.raw and not record.fault else 1)


def _shown(record: Record) -> str:
    return shown(" | ".join(filter(None, record.cells)))
