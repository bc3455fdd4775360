"""A delimited file as a header and rows of one width."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile

from xlnet_ref.text.readers.decoding import Line
from xlnet_ref.text.readers.delimited import ONE_COLUMN, Record, split_records
from xlnet_ref.text.readers.header import find_header, known_names, named_header
from xlnet_ref.text.readers.source import Source
from xlnet_ref.text.readers.values import shown

# The semicolon comes before the comma, which in such a file is the decimal mark.
_DELIMITERS = "\t;,|"
_EXCEL_HINT = re.compile(r'"?sep=([^"])"?[,;\t]*', re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    line: int
    header: list[str] | None
    sample: list[list[str]]  # the first rows, column by column
    rows: Iterator[Record]


def open_table(source: Source, *, one_column: bool = False) -> Table | None:
    """None for an empty file. `one_column` says that a file without delimiters would do."""
    source.lines = dropwhile(lambda line: not line[1].strip(" \t,;"), source.lines)
    sample = source.sample()
    if not sample:
        return None
    blank_lines = range((source.options.skip_lines or 0) + 1, sample[0][0])
    delimiter = source.options.delimiter
    if hint := _EXCEL_HINT.fullmatch(sample[0][1]):
        delimiter, sample = delimiter or hint[1], sample[1:]
        next(source.lines)
    delimiter = delimiter or _detect_delimiter(source, sample, one_column)
    records = split_records(source.lines, delimiter, source.options.quotes)
    head = _first_records(records, sample[-1][0] if sample else 0)
    filled = [record for record in head if record.filled]
    if not filled:
        if later := next((record for record in records if record.filled), None):
            raise source.problem(later.line, "only empty rows precede this. Pass --skip-lines.")
        return None
    index = find_header(source, filled)
    header = None if index is None else filled[index]
    if header:
        for title in filled[:index]:
            source.warn(title.line, f"skipped {shown(title.cells[0])}, a title above the header.")
        head = [record for record in head if record.line > header.line]
    data = [record.cells for record in head if record.filled]
    width = len(header.cells) if header else _usual_width(data)[0]
    columns = [[row[i].strip() for row in data if i < len(row)] for i in range(width)]
    blanks = (Record(line, [""]) for line in blank_lines if not header)
    rows = _rows(source, chain(blanks, head, records), header, width, delimiter)
    return Table((header or filled[0]).line, header.cells if header else None, columns, rows)


def has_named_columns(source: Source) -> bool:
    """For a file that may well be prose: the rows must also fit the header."""
    sample = source.sample()
    if (delimiter := _delimiter_of_header(source, sample)) is None:
        return False
    records = _parsed(source, sample, delimiter)
    header, *rows = records[named_header(records, known_names(source)) :]
    return 2 * sum(len(row.cells) == len(header.cells) for row in rows) > len(rows)


def _first_records(records: Iterator[Record], last_line: int) -> list[Record]:
    head = []
    for record in records:
        head.append(record)
        if record.line >= last_line:
            break
    return head


def _parsed(source: Source, sample: Sequence[Line], delimiter: str) -> list[Record]:
    return [r for r in split_records(sample, delimiter, source.options.quotes) if r.filled]


def _delimiter_of_header(source: Source, sample: Sequence[Line]) -> str | None:
    for delimiter in _DELIMITERS:
        records = _parsed(source, sample, delimiter)
        index = named_header(records, known_names(source))
        if index is not None and len(records[index].cells) > 1:
            return delimiter
    return None


def _detect_delimiter(source: Source, sample: Sequence[Line], one_column: bool) -> str:
    if delimiter := _delimiter_of_header(source, sample):
        return delimiter
    shares = {}
    for delimiter in _DELIMITERS:
        width, share = _usual_width([r.cells for r in _parsed(source, sample, delimiter)])
        shares[delimiter] = share if width > 1 else 0
    if shares["\t"] >= 0.5 or (source.format == "tsv" and any("\t" in t for _, t in sample)):
        return "\t"
    best = max(shares, key=lambda delimiter: shares[delimiter])
    if not one_column:
        return best if shares[best] else ","
    named = named_header(_parsed(source, sample, ONE_COLUMN), known_names(source)) is not None
    cells = [cell for record in _parsed(source, sample, best) for cell in record.cells[1:]]
    # A ".tsv" without tabs is prose, unless every row has the delimiter with no space after it.
    is_prose = source.format == "tsv" and (shares[best] < 1 or any(c[:1] == " " for c in cells))
    if named or is_prose or shares[best] < 0.6:
        return ONE_COLUMN
    if all(re.match(r" [^\d\"]", cell) for cell in cells):
        source.warn(sample[0][0], f"{best!r} is read as parting columns. --format text keeps it.")
    return best


def _usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, float]:
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width > 1), default=1)
    return width, widths[width] / max(len(rows), 1)


def _rows(
    source: Source, records: Iterator[Record], header: Record | None, width: int, delimiter: str
) -> Iterator[Record]:
    empty, warned = 0, False
    # A header such as "text, label" shows that the space is part of the delimiter.
    spaced = width > 1 and header and all(cell.startswith(" ") for cell in header.cells[1:])
    for record in records:
        line, cells = record.line, record.cells
        if not record.filled and not (width == 1 and record.has_quotes):
            empty += 1
            continue
        if width == 1:  # here an empty row can only be an empty text
            yield from (Record(line - before, [""]) for before in range(empty, 0, -1))
        empty = 0
        if width > 1 and header and cells == header.cells:
            source.warn(line, "skipped a repeat of the header.")
            continue
        if record.unclosed and (source.options.quotes or source.format == "csv"):
            raise source.problem(
                line, "a quote is never closed. Close it, or pass --no-quotes if quotes are text."
            )
        if any(cell.strip() for cell in cells[width:]) or len(cells) == 1 < width:
            raise source.problem(
                line,
                f"{len(cells)} column(s) where other rows have {width}, split at {delimiter!r}. "
                "Quote cells that hold the delimiter or a line break, or pass --delimiter; "
                "--skip-lines passes over a title.",
            )
        if not warned and len(cells) < width:
            warned = True
            source.warn(line, f"only {len(cells)} of {width} columns; the last are read as empty.")
        elif not warned and width == 1 and source.options.quotes is None and "\n" in cells[0]:
            warned = True
            source.warn(line, "quotes join several lines into one text. --no-quotes parts them.")
        if spaced:
            cells = cells[:1] + [cell.removeprefix(" ") for cell in cells[1:]]
        yield Record(line, cells[:width] + [""] * (width - len(cells)))
