"""One sheet of an Excel workbook, as records.

openpyxl's public modes either hide merged cells or build every cell of a range, and neither tells
an unsaved formula from an empty cell. So this uses the parser that both are built on.
"""

import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any
from xml.etree.ElementTree import iterparse

from ...errors import XLNetError, import_extra
from . import names
from .options import advice
from .records import Record
from .source import Source, peek
from .table import named_header
from .values import BadCell, shown

MAX_UNPACKED = 2**30  # bytes
MAX_CELLS = 2**26
_MAX_ROWS = 2**20  # Excel's own limit
_MAX_NOTES = 30  # rows
_NOTES = {"readme", "notes", "about", "info", "instructions", "cover", "metadata", "legend"}
# Writers escape only these. Others, as in the name shot_x1080_v2, are text.
_ESCAPE = re.compile("_x(00[01][0-9A-Fa-f]|0020|005[Ff])_")


def sheet_records(source: Source, stream: Any) -> list[Record]:
    """The rows that have a value, each with its number."""
    excel = import_extra("openpyxl.reader.excel", "xlsx", "Reading .xlsx")
    try:
        if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_UNPACKED:
            raise XLNetError(
                f"{source.name} has over {MAX_UNPACKED:,} bytes when unpacked. Save it as CSV."
            )
        # It warns of styles and other parts that it cannot keep, and that we do not need.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")
            reader = excel.ExcelReader(stream, read_only=True, data_only=True)
            # Its own undoes one of the escapes, after which the others cannot be told from text.
            reader.read_strings = lambda: reader.shared_strings.extend(_strings(excel, reader))
            reader.read()
            records = _records(source, _chosen(source, reader.wb.worksheets))
    except (XLNetError, MemoryError):
        raise
    except Exception as error:  # a damaged file can fail anywhere in zipfile, XML or openpyxl
        raise XLNetError(
            f"{source.name} is not a whole workbook ({error!s:.80}). Save it again as .xlsx."
        ) from None
    return [record for record in records if record.line > (source.options.skip_lines or 0)]


def _strings(excel: Any, reader: Any) -> Iterator[str]:
    text = import_extra("openpyxl.cell.text", "xlsx", "Reading .xlsx").Text
    if part := reader.package.find(excel.SHARED_STRINGS):
        with reader.archive.open(part.PartName[1:]) as xml:
            for _, node in iterparse(xml):
                if node.tag.endswith("}si"):
                    yield text.from_tree(node).content
                    node.clear()


def _chosen(source: Source, sheets: list[Any]) -> Any:
    if (given := source.options.sheet) is not None:
        known = {str(n): x for n, x in enumerate(sheets, 1)} | {x.title: x for x in sheets}
        if str(given) not in known:
            titles = ", ".join(shown(sheet.title) for sheet in sheets[:20])
            raise XLNetError(f"{source.name} has no sheet {shown(given)}. Give one of {titles}.")
        return known[str(given)]
    heads = {sheet: peek(_rows(sheet, []), lambda _: 0)[0] for sheet in sheets if sheets[1:]}
    filled = [sheet for sheet, head in heads.items() if head]
    found = [sheet for sheet in filled if _holds_data(source, sheet, heads[sheet])] or filled
    if len(found) > 1:
        readings = ", or ".join(advice(sheet=sheet.title) for sheet in found[:20])
        raise XLNetError(f"{source.name} has {len(found)} sheets of data. Pass {readings}.")
    source.skipped["hidden sheet(s) or sheet(s) of notes"] += len(filled) - len(found)
    return (found or sheets)[0]


def _holds_data(source: Source, sheet: Any, head: list[Record]) -> bool:
    is_notes = names.plain(sheet.title) in _NOTES and len(head) <= _MAX_NOTES
    is_aside = is_notes or sheet.sheet_state != "visible"
    return not is_aside or named_header(source, head) is not None


def _records(source: Source, sheet: Any) -> list[Record]:
    merged, rows, count = list[Any](), dict[int, list[str]](), 0

    def add(cells: int, row: int, column: int) -> None:
        nonlocal count
        if (count := count + cells) > MAX_CELLS or row > _MAX_ROWS:
            raise XLNetError(
                f"{source.name} has over {MAX_CELLS:,} cells by {_name(row, column)}. Clear any "
                "stray cells, or save the sheet as CSV."
            )

    for record in _rows(sheet, merged):
        add(len(record.cells), record.line, len(record.cells))
        rows[record.line] = record.cells
    for area in merged:  # it shows in each of its rows, but is still one column
        column, top = area.min_col, rows.get(area.min_row, [])
        for row in range(area.min_row + 1, area.max_row + 1) if len(top) >= column else ():
            add(column, row, column)
            if (cells := rows.get(row)) is not None:
                cells += [""] * (column - len(cells))
                cells[column - 1] = top[column - 1]
    return [Record(row, cells) for row, cells in rows.items()]


def _rows(sheet: Any, merged: list[Any]) -> Iterator[Record]:
    """The merged ranges come last in the file, and are then added to `merged`."""
    module, book = import_extra("openpyxl.worksheet._reader", "xlsx", "Reading .xlsx"), sheet.parent
    with sheet._get_source() as xml:
        formats = book.epoch, book._date_formats, book._timedelta_formats
        parser = module.WorkSheetParser(xml, sheet._shared_strings, True, *formats)
        parse = parser.parse_cell
        parser.parse_cell = lambda x: _cell(parse(x), x.find(module.FORMULA_TAG) is not None)
        for row, found in parser.parse():
            if cells := {column: text for column, text in found if text}:
                yield Record(row, [cells.get(column, "") for column in range(1, max(cells) + 1)])
    merged += parser.merged_cells.mergeCell if parser.merged_cells else ()


def _cell(cell: dict[str, Any], has_formula: bool) -> tuple[int, str]:
    value, kind, column = cell["value"], cell["data_type"], cell["column"]
    if kind == "e":
        return column, BadCell.error(value or "#N/A", f"cell {_name(cell['row'], column)}")
    if value is None and has_formula and kind != "str":  # "str" has a saved, empty text
        reason = "is a formula with no saved value. Open the workbook in a spreadsheet and save it"
        return column, BadCell("=", f"cell {_name(cell['row'], column)} {reason}")
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return column, _ESCAPE.sub(lambda x: chr(int(x[1], 16)), "" if value is None else str(value))


def _name(row: int, column: int) -> str:
    letter = import_extra("openpyxl.utils", "xlsx", "Reading .xlsx").get_column_letter(column)
    return f"{letter}{row}"
