"""Which column holds what: by option, by name, or because no other could be meant."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from ...errors import option_name
from . import names
from .options import advice
from .source import Source
from .values import (
    BadFileError,
    BadValueError,
    as_text,
    is_date,
    is_number,
    is_value,
    shown,
    word_count,
)

Text = str | tuple[str, str]
OUTPUT = "output "  # with a name after it, the role of the column of one class or target


class Column:
    """A title, and what the first cells below it are like."""

    def __init__(self, title: str, cells: Iterable[str] = ()) -> None:
        self.written, self.title, self.name = title, title.strip(), names.plain(title)
        self.cells = [*filter(None, map(str.strip, cells))]

    @cached_property
    def is_numeric(self) -> bool:
        """Or dates. One mistyped value is reported with its line, and leaves the column's kind."""
        return sum(is_number(x) or is_date(x) for x in self.cells) > 0.6 * len(self.cells)

    @cached_property
    def words(self) -> float:
        """In the average cell."""
        if self.is_numeric or not self.cells:
            return 0
        return sum(word_count(cell[:400]) for cell in self.cells) / len(self.cells)

    @property
    def holds_classes(self) -> bool:
        are_plain = all(is_value(cell) or cell[0] + cell[-1] == "[]" for cell in self.cells)
        return are_plain or (self.words <= 3 and self.repeats(2))

    @property
    def holds_prose(self) -> bool:
        """Under a name such as `query`, single words count too."""
        if self.name in names.PAIRED and self.words and len({*self.cells}) > 1:
            return True
        return self.words >= 2.5 and self.name not in names.METADATA

    @property
    def counts_rows(self) -> bool:
        """Row numbers, or identifiers such as r17."""
        digits = ["".join(filter(str.isdecimal, x))[-18:] for x in self.cells if not {*x} & {*".,"}]
        numbers = [int(cell) for cell in digits if cell]
        return len(numbers) == len(self.cells) > 2 and numbers == sorted({*numbers})

    def repeats(self, times: int) -> bool:
        return len(self.cells) >= times * len({*self.cells}) > 0


class Columns:
    """The columns of a table or the keys of an object, and the roles given to them so far."""

    def __init__(
        self, source: Source, columns: list[Column], has_header: bool = True, is_table: bool = False
    ) -> None:
        self.options, self.all, self.has_header = source.options, columns, has_header
        self.is_table = is_table  # keys have no order, and are found by name only
        self.roles, self.kept = dict[str, int](), dict[str, int]()

    @property
    def free(self) -> dict[int, Column]:
        return {i: column for i, column in enumerate(self.all) if i not in self.roles.values()}

    @property
    def candidates(self) -> dict[int, Column]:
        """The free columns that have values, and are not named as ids and the like."""
        return {
            index: column
            for index, column in self.free.items()
            if (column.cells or (column.name and not any(x.cells for x in self.all)))
            and column.name not in names.METADATA
            and not (self.has_header and index == 0 and not column.name and self.all[1:])
        }

    def title(self, index: int) -> str:
        return self.all[index].title or str(index + 1)

    def index(self, given: str | int, option: str, taken: Collection[int] = ()) -> int:
        named = [*enumerate(self.all)] if self.has_header and isinstance(given, str) else []
        found = (
            [i for i, column in named if column.title == given]
            or [i for i, column in named if column.name == names.plain(given)]
            or [i for i in range(len(self.all)) if str(i + 1) == str(given)]
        )
        if len(found) != 1 or found[0] in taken:
            fault = "several columns" if found[1:] else "a column in use" if found else "no column"
            raise BadValueError(
                f"{option_name(option)} {given} names {fault}. {self.listing()} Pass another name, "
                "or a number counted from 1."
            )
        return found[0]

    def choose(self, **roles: str) -> None:
        """Follow the option that is named for each role."""
        for role, option in roles.items():
            if isinstance(given := getattr(self.options, option), list | tuple):
                raise BadFileError(
                    f"only regression takes several of {option_name(option)}. Give one, or name a "
                    f"column for each class with {option_name('class_columns')}."
                )
            if given is not None:
                self.roles[role] = self.index(given, option, self.roles.values())

    def find(
        self, role: str, groups: Sequence[str], option: str = "", needed: bool = False
    ) -> None:
        free = self.free
        if role in ("text", "words") and self.is_table and any(x.words > 1 for x in self.all):
            free = {i: x for i, x in free.items() if not x.is_numeric}  # "words" may count them
        matches = ([i for i, x in free.items() if x.name in group.split()] for group in groups)
        if role not in self.roles and ((found := next(filter(None, matches), [])) or needed):
            self.take(role, found, option)

    def take(self, role: str, found: Sequence[int], option: str, other: str = "") -> None:
        """Give the role to the one column that was found. `other` is a further reading."""
        if len(found) == 1:
            self.roles[role] = found[0]
            return
        step = (
            f"Name it with {option_name(option)}"
            if option
            else f"Call exactly one of them {role!r}"
        )
        if found and option:
            step = "Pass " + ", or ".join(advice(**{option: self._given(i)}) for i in found[:5])
        fault = BadFileError if found else BadValueError
        raise fault(f"cannot tell which column holds the {role}. {self.listing()} {step}{other}.")

    def require_no_other_text(self, role: str, spare: Collection[int] = ()) -> None:
        """Prose that would go unused may be what the user meant, or a part of it."""
        unused = [i for i, column in self.free.items() if column.holds_prose and i not in spare]
        least = len(self.all[self.roles[role]].cells) / 10  # fewer are stray notes
        unused = [
            i for i in unused if i not in self.kept.values() and len(self.all[i].cells) >= least
        ]
        if unused and self.options.text_column is None:
            found = sorted([self.roles[role], *unused])
            takes_pairs = role == "text" and "target" not in self.roles
            self.take(role, found, "text_column", self.as_pair(found) if takes_pairs else "")

    def as_pair(self, found: Sequence[int]) -> str:
        if len(found) < 2 or "pair" in self.roles:
            return ""
        both = advice(text_column=self._given(found[0]), pair_column=self._given(found[1]))
        return f", or {both} for pairs"

    def _given(self, index: int) -> str | int:
        """What picks this column in an option."""
        title = self.all[index].title
        is_unique = sum(column.title == title for column in self.all) == 1
        return title if is_unique and 0 < len(title) < 40 and title[0] != "-" else index + 1

    def listing(self) -> str:
        if not self.has_header:
            return f"There are {len(self.all)} column(s) and no header."
        return f"The columns are: {', '.join(shown(x.title) for x in self.all[:20]) or 'none'}."

    def summary(self) -> str:
        return ", ".join(f"{role} from column {self.title(i)!r}" for role, i in self.roles.items())


# A line, its columns, and their values or what is wrong with them. None announces a table.
RawRow = tuple[int, Columns, list[Any] | BadValueError | None]


def text_of(row: dict[str, Any]) -> Text:
    text = as_text(row["text"])
    return (text, as_text(row["pair"], "second text")) if "pair" in row else text


def assign_text(
    columns: Columns, label: Sequence[str] = (), targets: Sequence[str | int] = ()
) -> None:
    """`label` gives the names of the label's column, if one is needed. `targets` replace it."""
    roles = columns.roles
    columns.choose(text="text_column", pair="pair_column")
    if not targets:
        columns.choose(label="label_column")
    for given in columns.options.class_columns or targets:
        index = columns.index(given, "label_column" if targets else "class_columns", roles.values())
        roles[OUTPUT + columns.title(index)], label = index, ()
    free, is_known_pair = {column.name: i for i, column in columns.free.items()}, False
    for first, second in names.PAIRS:
        if not roles.keys() & {"text", "pair"} and first in free and second in free:
            roles.update(text=free[first], pair=free[second])
            is_known_pair = True
    columns.find("text", names.TEXT, "text_column")
    if "text" not in roles and any(name[-1] in "12" for name in free.keys() & names.KNOWN):
        columns.take("pair", [], "text_column", f" and {option_name('pair_column')}")
    columns.find("label", label, "label_column")
    if "text" not in roles:
        found = _possible_texts(columns)
        columns.take("text", found, "text_column", columns.as_pair(found))
    if label and "label" not in roles:
        several = f", or name one for each class with {option_name('class_columns')}"
        if label == names.SCORE:
            several = ", or several of those for several targets"
        found = _possible_labels(columns)
        columns.take("label", found, "label_column", several if found else "")
    if not is_known_pair:
        labels = [i for i, x in columns.free.items() if x.name in names.LABELS and x.words <= 5]
        columns.require_no_other_text("text", spare=() if label else labels)


def _possible_texts(columns: Columns) -> list[int]:
    free = {i: x for i, x in columns.candidates.items() if x.name not in names.LABELS}
    if not columns.is_table or len(free) == 1:
        return [*free] if columns.is_table else []
    free = {i: column for i, column in free.items() if not column.is_numeric}
    found = [i for i, column in free.items() if not column.holds_classes] or [*free]
    found = [i for i in found if free[i].words >= 1.5] or found  # beside these, a word is a code
    return [i for i in found if i not in columns.kept.values()] or found


def _possible_labels(columns: Columns) -> list[int]:
    found = {
        index: column
        for index, column in columns.candidates.items()
        if columns.is_table
        and (column.holds_classes or not column.holds_prose)
        and not (column.cells and all(map(is_date, column.cells)))
    }
    return [index for index, column in found.items() if not column.counts_rows] or [*found]
