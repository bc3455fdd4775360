"""The lines of a delimited file, split into cells: which delimiter, and whether quotes are text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from .decoding import Line
from .options import advice
from .source import MAX_LINE, SAMPLE_ROWS, Source
from .values import BadFileError, is_value

DELIMITERS = "\t;,|"
ONE_COLUMN = "\ud800"  # the delimiter that no line contains
UNCLOSED, STRAY = "a quote is never closed", "a quote neither ends its cell nor is doubled"
_NAMES = {",": "comma", ";": "semicolon"}
csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))


class Record(NamedTuple):
    line: int
    cells: list[str]
    raw: Sequence[str] = ()  # its lines, if they have quotes
    fault: str = ""  # of its quotes. The cells are then those of its first line, quotes and all

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def has_bare_quote(self) -> bool:
        """As in `a 12" nail`, which a program that quotes would have enclosed."""
        enclosed = ('"' + cell.replace('"', '""') + '"' for cell in self.cells if '"' in cell)
        return bool(self.fault) or any(cell not in "\n".join(self.raw) for cell in enclosed)


def split(lines: Iterable[Line], delimiter: str, quotes: bool | None) -> Iterator[Record]:
    """A record at a time, so that a fault in one swallows no others."""
    lines, again = iter(lines), None
    while line := again or next(lines, None):
        (number, text), again = line, None
        if quotes is False or '"' not in text:
            yield Record(number, text.split(delimiter))
            continue
        taken = [line]
        yield (record := _quoted(taken, lines, delimiter))
        if record.fault and taken[1:]:
            again = taken.pop()  # its quote may open a cell of its own
            for line in taken[1:]:
                yield from split([line], delimiter, quotes)


def _quoted(taken: list[Line], lines: Iterator[Line], delimiter: str) -> Record:
    """The record that starts at the one line in `taken`, to which any further ones are added."""
    (number, first), fault = taken[0], STRAY

    def texts() -> Iterator[str]:
        nonlocal fault
        yield from [text + "\n" for _, text in taken]
        size = 0
        while size < MAX_LINE and (line := next(lines, None)):
            taken.append(line)
            size += len(line[1]) + 100  # a held line costs memory even when it is empty
            yield line[1] + "\n"
        fault = UNCLOSED

    try:
        cells = next(csv.reader(texts(), delimiter=delimiter, strict=True))
        if delimiter in ";,|" and any(c[:2] == ' "' and delimiter + c in first for c in cells):
            cells = next(
                csv.reader(texts(), delimiter=delimiter, strict=True, skipinitialspace=True)
            )
    except csv.Error:
        return Record(number, first.split(delimiter), [text for _, text in taken], fault)
    return Record(number, cells, [text for _, text in taken])


def first_records(source: Source, delimiter: str) -> list[Record]:
    """Those that are not empty. They are only looked at, and stay to be read."""
    if source.format == "xlsx":
        return list(source.content[:SAMPLE_ROWS])
    records = []
    for record in split(source.sample(), delimiter, source.options.quotes):
        if record.filled:
            records.append(record)
        if record.fault == UNCLOSED and len(records) > 2:  # the sample may end inside a cell
            break
    return records


def usual_width(records: Sequence[Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width > 1), default=1)


def delimiter_of(source: Source, *, one_column: bool) -> str:
    """By the rows alone. `one_column` says that a file without delimiters would do."""
    parsed = {delimiter: first_records(source, delimiter) for delimiter in DELIMITERS}
    tabbed = sum(len(record.cells) > 1 for record in parsed["\t"])
    if 2 * tabbed >= len(parsed["\t"]) or (tabbed and source.format == "tsv"):
        return "\t"
    shares = {
        delimiter: sum(_is_row(record, delimiter) for record in records) / len(records)
        for delimiter in DELIMITERS[1:]
        if (records := parsed[delimiter])
    }
    best = [x for x, share in shares.items() if share == max(shares.values()) and share > 0.5]
    # Every row may still have one that is also prose's own: "1,5" or "well, yes".
    loose = [x for x in shares if all(len(record.cells) > 1 for record in parsed[x])]
    readings = [advice(delimiter=_NAMES.get(x, x)) for x in best or loose]
    if one_column and not best:
        if not loose or source.format == "tsv":
            return ONE_COLUMN
        readings.append(f"{advice(format='text')} for whole lines")
    if len(readings) > 1:
        raise BadFileError(
            f"cannot tell what separates the columns. Pass {', or '.join(readings)}."
        )
    return (best or loose or [","])[0]


def _is_row(record: Record, delimiter: str) -> bool:
    """Whether the delimiter is used as no sentence or number would use it."""
    return not record.has_bare_quote and any(
        (right[:1] != " " or is_value(right))
        and not (delimiter == "," and left[-1:].isdigit() and right[:1].isdigit())
        for left, right in pairwise(record.cells)
    )


def records_of(source: Source, delimiter: str) -> Iterator[Record]:
    """All of them. The lines from the first quote on show whether quotes are text."""
    if source.options.quotes is not None:
        yield from split(source.lines, delimiter, source.options.quotes)
        return
    before = 0
    for number, text in source.lines:
        if '"' in text:
            source.lines = chain([(number, text)], source.lines)
            break
        before += bool(text.strip())
        yield Record(number, text.split(delimiter))
    else:
        return
    source.has_quoting = _has_quoting(source, delimiter, before)
    for record in split(source.lines, delimiter, source.has_quoting):
        if len(record.raw) > 1 and not record.fault and _joins_rows(record, delimiter):
            last = record.line + len(record.raw) - 1
            raise _two_readings(f"lines {record.line} to {last} are one row or several", record)
        yield record


def _has_quoting(source: Source, delimiter: str, before: int) -> bool:
    records = first_records(source, delimiter)
    quoted = [record for record in records if record.raw and not record.has_bare_quote]
    if delimiter != "\t" and not (delimiter == ONE_COLUMN and source.format == "tsv"):
        return bool(quoted) or not any(x.fault == STRAY and not x.raw[1:] for x in records)

    # Many TSV files, such as GLUE's, have no quoting.
    width = usual_width(records)

    def splits_plainly(record: Record) -> bool:
        fits = all(text.count("\t") + 1 == width for text in record.raw if text.strip())
        return fits and (width > 1 or bool(record.fault) or not record.raw[1:])

    as_text = sum(
        bool(x.raw) and splits_plainly(x) and (x.has_bare_quote or len(x.cells) != width)
        for x in records
    )
    quoted = [record for record in quoted if len(record.cells) == width]
    if not all(map(splits_plainly, quoted)):
        return True
    is_usual = 2 * len(quoted) > before + len(records)
    as_quoting = sum(is_usual or '""' in record.raw[0] for record in quoted)
    if as_text > 2 * as_quoting:
        return False
    if as_quoting and not as_text:
        return True
    # Excel also quotes a cell for its commas.
    if not as_text and all(re.search("[,;\r\n]", "".join(record.cells)) for record in quoted):
        return True
    raise _two_readings("the quotes are part of the text", quoted[0])


def _joins_rows(record: Record, delimiter: str) -> bool:
    """Two stray quotes may pair up across lines that are whole rows without them."""
    kinds = [*map(is_value, record.cells)]
    rows = [text.split(delimiter) for text in record.raw if text.strip()]
    are_whole = [
        len(row) == len(kinds) > 1
        and [*map(is_value, row)] == kinds
        and (delimiter == "\t" or any(kinds) or not any(cell[:1] == " " for cell in row[1:]))
        for row in rows
    ]
    return are_whole[0] and 2 * sum(are_whole) > len(rows)


def _two_readings(question: str, record: Record) -> BadFileError:
    return BadFileError(
        f"cannot tell whether {question}. Pass {advice(quotes=True)} if quotes enclose cells, or "
        f"{advice(quotes=False)} if they are text.",
        record.line,
    )
