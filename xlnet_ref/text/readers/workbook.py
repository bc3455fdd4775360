"""One sheet of an Excel workbook, as the lines of a table with tabs and quotes."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

from ...errors import XLNetError, import_extra, spelled
from .source import SAMPLE_LINES, Line, Source
from .values import shown

MAX_UNPACKED = 2**30  # bytes
MAX_CELLS = 2**26


def sheet_lines(source: Source) -> Iterator[Line]:
    """A line has its row's number, even if a cell holds several lines."""
    openpyxl, stream = import_extra("openpyxl", "xlsx", "Reading .xlsx"), source.seekable()
    try:
        if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_UNPACKED:
            raise _too_large(source, f"{MAX_UNPACKED:,} bytes when unpacked")
        # It warns of styles and other parts that it cannot keep, and that we do not need.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheet, others = _chosen(source, book.worksheets)
            rows = list(_rows(source, sheet, openpyxl.utils.escape.unescape))
    except (XLNetError, MemoryError):
        raise
    except Exception as error:  # a damaged file can fail anywhere in zipfile, XML or openpyxl
        raise XLNetError(
            f"{source.name} is not a whole workbook ({error!s:.80}). Save it again as .xlsx."
        ) from None
    if others:
        read = f"read the sheet {shown(sheet.title)}, and not {shown(others)}"
        source.warn(1, f"{read}. Choose one with {spelled('sheet')}.")
    while rows and not rows[-1]:  # formatting alone makes rows
        rows.pop()
    width = max(map(len, rows), default=0)
    if width * len(rows) > MAX_CELLS:
        raise _too_large(source, f"{MAX_CELLS:,} cells")
    for number, cells in enumerate(rows, 1):
        line = io.StringIO()
        csv.writer(line, delimiter="\t").writerow(
            cells + [""] * (width - len(cells)) if cells else ()
        )
        yield number, line.getvalue().removesuffix("\r\n")


def _chosen(source: Source, sheets: list[Any]) -> tuple[Any, list[str]]:
    """The sheet that was asked for or else the first with content, and those left unread."""
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs write wrong ones
    if (given := source.options.sheet) is not None:
        known = {str(n): x for n, x in enumerate(sheets, 1)} | {x.title: x for x in sheets}
        if str(given) not in known:
            titles = ", ".join(shown(sheet.title) for sheet in sheets[:20])
            raise XLNetError(f"{source.name} has no sheet {shown(given)}. Give one of {titles}.")
        return known[str(given)], []
    visible = (sheet for sheet in sheets if sheet.sheet_state == "visible")
    first, *others = [sheet for sheet in visible if _has_content(sheet)] or sheets[:1]
    return first, [sheet.title for sheet in others]


def _has_content(sheet: Any) -> bool:
    rows = sheet.iter_rows(max_row=SAMPLE_LINES, values_only=True)
    return any(value is not None for row in rows for value in row)


def _rows(source: Source, sheet: Any, unescape: Any) -> Iterator[list[str]]:
    count = 0
    for values in sheet.iter_rows(values_only=True):
        if (count := count + max(len(values), 32)) > MAX_CELLS:
            raise _too_large(source, f"{MAX_CELLS:,} cells")
        filled = max((n for n, value in enumerate(values, 1) if value is not None), default=0)
        yield [unescape(_text(value)) for value in values[:filled]]


def _text(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else str(value)


def _too_large(source: Source, limit: str) -> XLNetError:
    return XLNetError(f"{source.name} has over {limit}. Save the sheet as CSV.")
