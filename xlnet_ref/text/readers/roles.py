"""Which columns hold the text, its pair and the label: by option, by name, then by content."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from xlnet_ref.text.readers import names
from xlnet_ref.text.readers.options import ReadOptions
from xlnet_ref.text.readers.rows import Columns
from xlnet_ref.text.readers.values import as_text, mostly_numbers

Text = str | tuple[str, str]
CLASS = "class "  # with a class's name after it, the role of that class's column of flags


def text_of(row: dict[str, Any]) -> Text:
    text = as_text(row["text"])
    return (text, as_text(row["pair"])) if "pair" in row else text


def assign_text(columns: Columns, options: ReadOptions, label: names.Groups | None) -> None:
    """`label` gives the names of the label's column, or is None where none is needed."""
    roles = columns.roles
    columns.choose("text", options.text_column, "--text-column")
    columns.choose("pair", options.pair_column, "--pair-column")
    columns.choose("label", options.label_column, "--label-column")
    for given in options.class_columns or ():
        columns.choose(CLASS, given, "--class-columns")
        index = roles.pop(CLASS)
        roles[CLASS + (columns.header[index].strip() if columns.header else str(given))] = index
        label = None
    free = {name: i for i, name in enumerate(columns.plain_names) if i not in roles.values()}
    for first, second in names.PAIRS:
        if not roles.keys() & {"text", "pair"} and first in free and second in free:
            roles.update(text=free[first], pair=free[second])
    columns.find("text", names.TEXT, "--text-column")
    if "text" not in roles and any(
        name[-1:] in ("1", "2") and name in names.KNOWN for name in free
    ):
        raise columns.unsettled("pair", "--text-column and --pair-column")
    if label:
        columns.find("label", label, "--label-column")
    if "text" not in roles:
        _guess_text(columns, needs_label=bool(label) and "label" not in roles)
    if label and "label" not in roles:
        rest = _unused(columns)
        rest = [i for i in rest if not _is_prose(columns.sample[i])] or rest
        rest = [i for i in rest if not _is_counter(columns.sample[i])] or rest
        if len(rest) != 1 or _words(columns.sample[rest[0]]) > 5:
            several = ", or one for each class with --class-columns" * (len(rest) > 1)
            raise columns.unsettled("label", f"--label-column{several}")
        roles["label"] = rest[0]


def _guess_text(columns: Columns, *, needs_label: bool) -> None:
    sample, unused = columns.sample, _unused(columns)
    labels = " ".join(names.LABEL + names.SCORE).split()
    free = [i for i in unused if not columns.header or columns.plain_names[i] not in labels]
    if len(free) > 1:
        free = [i for i in free if not mostly_numbers(_filled(sample[i]))]
    texts = [i for i in free if _is_prose(sample[i])]
    texts = texts or [i for i in free if not _are_classes(sample[i])] or free
    if needs_label and len(texts) == len(unused) > 1:
        # Too few rows for a label to come twice: it is then the column that is far shorter.
        shortest, following = sorted(texts, key=lambda i: _length(sample[i]))[:2]
        if 1.5 * _length(sample[shortest]) > _length(sample[following]):
            raise columns.unsettled("label", "--label-column")
        texts.remove(shortest)
    # Under names that we do not know, a second text may as well be a title or a note.
    most = 1 if columns.header or "pair" in columns.roles else 2
    if not 1 <= len(texts) <= most:
        raise columns.unsettled("text", "--text-column (and --pair-column for pairs)")
    columns.roles.update(zip(("text", "pair"), texts, strict=False))


def _unused(columns: Columns) -> list[int]:
    header = columns.plain_names
    return [
        index
        for index, column in enumerate(columns.sample)
        if index not in columns.roles.values()
        and any(column)
        and not (header and header[index] in names.IDENTIFIERS)
    ]


def _filled(column: Sequence[str]) -> list[str]:
    return [cell for cell in column if cell]


def _length(column: Sequence[str]) -> float:
    return fmean(map(len, _filled(column)))


def _words(column: Sequence[str]) -> float:
    return fmean(1 if cell[0] == "[" else len(cell.split()) for cell in _filled(column))


def _are_classes(column: Sequence[str]) -> bool:
    cells = _filled(column)
    if all(
        names.plain(cell) in names.COMMON_LABELS or cell[0] + cell[-1] == "[]" for cell in cells
    ):
        return True
    return len(cells) >= 2 * len(set(cells)) and _words(cells) <= 3 and _length(cells) <= 30


def _is_prose(column: Sequence[str]) -> bool:
    cells = _filled(column)
    # Chinese and Japanese have no spaces.
    spaced = _words(cells) >= 1.5 or any(max(cell) >= "\u3000" and len(cell) > 4 for cell in cells)
    return spaced and not mostly_numbers(cells) and not _are_classes(cells)


def _is_counter(column: Sequence[str]) -> bool:
    """Row numbers, or identifiers such as r17."""
    digits = ["".join(filter(str.isdecimal, cell))[-18:] for cell in column]
    if len(column) < 3 or not all(digits) or any(set(cell) & set(".,") for cell in column):
        return False
    numbers = [int(cell) for cell in digits]
    return numbers == sorted(set(numbers))
