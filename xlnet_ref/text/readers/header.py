"""Whether a table starts with a header, and under how many title rows."""

from collections.abc import Collection, Sequence

from xlnet_ref.text.readers import names
from xlnet_ref.text.readers.delimited import Record
from xlnet_ref.text.readers.source import Source
from xlnet_ref.text.readers.values import is_number, mostly_numbers, shown

_MAX_TITLE_ROWS = 10
_SURE_NAMES = {"text", "sentence", "id"}
_SETTLE = "Pass --header or --no-header."


def known_names(source: Source) -> set[str]:
    options = source.options
    given = options.text_column, options.pair_column, options.label_column, options.question_column
    named = (name for name in (*given, *(options.class_columns or ())) if not str(name).isdigit())
    return names.KNOWN | {names.plain(name) for name in named if name}


def named_header(records: Sequence[Record], known: Collection[str]) -> int | None:
    """The index of the record that is a header beyond doubt. Only narrower ones may precede it."""
    widest = 0
    for index, record in enumerate(records[:_MAX_TITLE_ROWS]):
        cells = [names.plain(cell) for cell in record.cells if cell.strip()]
        count = sum(cell in known for cell in cells)
        below = records[index + 1 :]
        alone = len(cells) == 1 and any(other.filled > 1 for other in below)
        if (
            len(cells) > widest
            and not alone
            and count >= min(2, len(cells))
            and not _has_values(record, below)
        ):
            return index
        widest = max(widest, len(cells))
    return None


def find_header(source: Source, records: Sequence[Record]) -> int | None:
    """The header's index among the first records that are not empty, or None if there is none."""
    if source.options.header is False:
        return None
    known = known_names(source)
    if (index := named_header(records, known)) is not None:
        return index
    wide = (i for i, record in enumerate(records[:_MAX_TITLE_ROWS]) if record.filled > 1)
    index = next(wide, 0)
    if all(record.filled == 1 for record in records):
        _refuse_possible_title(source, records)
    if source.options.header or _is_header(source, records[index], records[index + 1 :], known):
        return index
    return None


def _refuse_possible_title(source: Source, records: Sequence[Record]) -> None:
    """In one column, a title looks like any text, and "text" below it may be a header or data."""
    for record in records[1:_MAX_TITLE_ROWS]:
        if names.plain(record.cells[0]) in _SURE_NAMES:
            raise source.problem(
                record.line,
                f"cannot tell if {shown(record.cells[0])} is a header under a title, or data. "
                f"Pass --skip-lines {record.line - 1} or --no-header.",
            )


def _is_header(
    source: Source, first: Record, below: Sequence[Record], known: Collection[str]
) -> bool:
    if _numbers_its_columns(first, below):
        return True
    if _has_values(first, below):
        return False
    columns = [_column(below, index) for index, cell in enumerate(first.cells) if cell.strip()]
    words = {names.plain(cell) for cell in first.cells if names.plain(cell) in known}
    wordy = any(_is_sentence(cell) for cell in first.cells)
    over_numbers = any(mostly_numbers(column) for column in columns)
    over_classes = any(_are_classes(column, 10 if wordy else 2) for column in columns)
    row = shown(" | ".join(first.cells))
    if "label" in words or (words and not wordy and (over_numbers or words & _SURE_NAMES)):
        return True
    if not wordy and over_numbers:
        source.warn(first.line, f"{row} is read as a header. Pass --no-header if it is data.")
        return True
    if over_numbers or (len(columns) > 1 and (over_classes or (words and not wordy))):
        raise source.problem(first.line, f"cannot tell if {row} is a header or data. {_SETTLE}")
    if not wordy or any(_are_classes(column, 2) for column in columns):
        source.warn(first.line, f"{row} is read as data. Pass --header if it names the columns.")
    return False


def _numbers_its_columns(first: Record, below: Sequence[Record]) -> bool:
    """pandas calls the columns 0, 1, ... when it was given no names."""
    cells = [cell for cell in first.cells if cell]
    texts = (not mostly_numbers(_column(below, i)) for i, cell in enumerate(first.cells) if cell)
    return cells == [str(index) for index in range(len(cells))] and bool(below) and any(texts)


def _has_values(record: Record, below: Sequence[Record]) -> bool:
    """A header has no number in it, and no word that comes again in its column."""
    cells = [cell.strip() for cell in record.cells]
    # Joined files repeat their header, so one copy of the whole row proves nothing.
    others = [other for other in below if other.cells != record.cells]
    if len(below) - len(others) > 1 and names.KNOWN.isdisjoint(map(names.plain, cells)):
        return True
    if all(names.plain(cell) in names.KNOWN for cell in cells if cell):
        return False
    return any(
        is_number(cell)
        or (names.plain(cell) in names.COMMON_LABELS and names.plain(cell) != "no")
        or cell.startswith("[")
        or cell in _column(others, index)
        for index, cell in enumerate(cells)
        if cell
    )


def _column(records: Sequence[Record], index: int) -> list[str]:
    cells = (record.cells[index].strip() for record in records if index < len(record.cells))
    return [cell for cell in cells if cell]


def _are_classes(column: Sequence[str], rows_each: int) -> bool:
    if column and {names.plain(cell) for cell in column} <= names.COMMON_LABELS:
        return True
    return len(column) >= rows_each * len(set(column)) > 0


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 3 or len(cell) > 40 or cell.rstrip().endswith(tuple(".!?。！？"))
