"""Which column holds what: by option, by name, and for texts and labels by content."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ...errors import spelled
from . import names
from .options import ReadOptions
from .values import BadValueError, as_text, is_value, mostly_numbers, shown

Text = str | tuple[str, str]
OUTPUT = "output "  # with a name after it, the role of the column of one class or target


@dataclass
class Columns:
    """The columns of a table or the keys of an object, and the roles given to them so far."""

    header: list[str] | None
    sample: list[list[str]] = field(default_factory=list)  # none for keys: they are never guessed
    line: int = 0
    roles: dict[str, int] = field(default_factory=dict)
    doubts_pair: bool = False  # it was guessed, and may as well be a name or a title beside a text

    @property
    def names(self) -> list[str]:
        return [names.plain(name) for name in self.header or ()]

    def title(self, index: int) -> str:
        return self.header[index].strip() if self.header else str(index + 1)

    def index(self, given: str | int, flag: str, taken: Sequence[int] = ()) -> int:
        found = [i for i, name in enumerate(self.header or ()) if name.strip() == given]
        found = found or [i for i, name in enumerate(self.names) if name == names.plain(given)]
        if not found or isinstance(given, int):
            found = [i for i in range(len(self.header or self.sample)) if str(i + 1) == str(given)]
        if len(found) != 1 or found[0] in taken:
            raise BadValueError(
                f"{flag} {given} does not pick one column of its own. {self.listing()} "
                "Give a name, or a number counted from 1."
            )
        return found[0]

    def choose(self, options: ReadOptions, **roles: str) -> None:
        """Follow the options. Each role is given with the first word of its option's name."""
        for role, kind in roles.items():
            if isinstance(given := getattr(options, f"{kind}_column"), list | tuple):
                raise BadValueError(
                    f"only regression takes several of {spelled(f'{kind}_column')}. Give one, or "
                    f"name a column for each class with {spelled('class_columns')}."
                )
            if given is not None:
                self.roles[role] = self.index(
                    given, spelled(f"{kind}_column"), [*self.roles.values()]
                )

    def find(self, role: str, groups: Sequence[str], flag: str = "", needed: bool = False) -> None:
        free = {i: name for i, name in enumerate(self.names) if i not in self.roles.values()}
        if role in ("text", "words") and any(map(_is_prose, self.sample)):  # "words" may count them
            free = {i: name for i, name in free.items() if not mostly_numbers(self.sample[i])}
        matches = ([i for i, name in free.items() if name in group.split()] for group in groups)
        found = [self.roles[role]] if role in self.roles else next(filter(None, matches), [])
        if len(found) > 1 or (needed and not found):
            raise self.unsettled(role, flag)
        self.roles.update(zip([role], found, strict=False))

    def unsettled(self, role: str, flag: str) -> BadValueError:
        step = f"Name it with {flag}." if flag else f"Call exactly one of them {role!r}."
        return BadValueError(f"cannot tell which column holds the {role}. {self.listing()} {step}")

    def listing(self) -> str:
        if self.header is None:
            return f"There are {len(self.sample)} column(s) and no header."
        return f"The columns are: {', '.join(map(shown, self.header[:20])) or 'none'}."

    def summary(self) -> str:
        return ", ".join(f"{role} from column {self.title(i)!r}" for role, i in self.roles.items())


# A line, its columns, and their values or what is wrong with them. None announces a table.
RawRow = tuple[int, Columns, list[Any] | BadValueError | None]


def text_of(row: dict[str, Any]) -> Text:
    text = as_text(row["text"])
    return (text, as_text(row["pair"])) if "pair" in row else text


def assign_text(
    columns: Columns,
    options: ReadOptions,
    label: Sequence[str] = (),
    targets: Sequence[str | int] = (),
) -> None:
    """`label` gives the names of the label's column, if one is needed. `targets` replace it."""
    roles = columns.roles
    columns.choose(options, text="text", pair="pair", **({} if targets else {"label": "label"}))
    for given in options.class_columns or targets:
        flag = spelled("label_column" if targets else "class_columns")
        index = columns.index(given, flag, [*roles.values()])
        roles[OUTPUT + columns.title(index)], label = index, ()
    free = {name: i for i, name in enumerate(columns.names) if i not in roles.values()}
    for first, second in names.PAIRS:
        if not roles.keys() & {"text", "pair"} and first in free and second in free:
            roles.update(text=free[first], pair=free[second])
    columns.find("text", names.TEXT, spelled("text_column"))
    if "text" not in roles and any(name[-1] in "12" for name in free.keys() & names.KNOWN):
        raise columns.unsettled("pair", f"{spelled('text_column')} and {spelled('pair_column')}")
    columns.find("label", label, spelled("label_column"))
    if "text" not in roles:
        _guess_text(columns, needs_label=bool(label) and "label" not in roles)
    if label and "label" not in roles:
        rest = _unused(columns)
        rest = {i: cells for i, cells in rest.items() if not _is_prose(cells)} or rest
        found = [i for i in rest if not _is_counter(columns.sample[i])] or [*rest]
        if len(found) != 1 or _words(rest[found[0]]) > 5:
            several = f", or one for each class with {spelled('class_columns')}"
            several = ", once for each target" if label == names.SCORE else several
            raise columns.unsettled("label", spelled("label_column") + several * (len(found) > 1))
        roles["label"] = found[0]


def _guess_text(columns: Columns, *, needs_label: bool) -> None:
    unused, labels = _unused(columns), " ".join(names.LABEL + names.SCORE).split()
    free = [i for i in unused if not columns.header or columns.names[i] not in labels]
    free = [i for i in free if len(free) == 1 or not mostly_numbers(unused[i])]
    texts = [i for i in free if _is_prose(unused[i])]
    texts = texts or [i for i in free if not _are_classes(unused[i])] or free
    if needs_label and len(texts) == len(unused) > 1:
        # Too few rows for a label to come twice: it is then the column that is far shorter.
        shortest, following = sorted((fmean(map(len, unused[i])), i) for i in texts)[:2]
        if 1.5 * shortest[0] > following[0]:
            raise columns.unsettled("label", spelled("label_column"))
        texts.remove(shortest[1])
    # Under names that we do not know, a second text may as well be a title or a note.
    if not 1 <= len(texts) <= (1 if columns.header or "pair" in columns.roles else 2):
        raise columns.unsettled(
            "text", f"{spelled('text_column')} (and {spelled('pair_column')} for pairs)"
        )
    columns.roles.update(zip(("text", "pair"), texts, strict=False))
    if len(texts) == 2:
        shorter, longer = sorted((unused[i] for i in texts), key=lambda x: fmean(map(len, x)))
        is_far_shorter = 2 * fmean(map(len, shorter)) < fmean(map(len, longer))
        columns.doubts_pair = is_far_shorter or all(map(str.istitle, shorter))


def _unused(columns: Columns) -> dict[int, list[str]]:
    """The filled cells of each column that has no role and is no identifier."""
    taken = [*columns.roles.values(), *(i for i, n in enumerate(columns.names) if n in names.IDS)]
    return {
        i: [*filter(None, c)] for i, c in enumerate(columns.sample) if any(c) and i not in taken
    }


def _words(cells: Sequence[str]) -> float:
    return fmean(1 if cell[0] == "[" else len(cell.split()) for cell in cells)


def _are_classes(cells: Sequence[str]) -> bool:
    short = _words(cells) <= 3 and fmean(map(len, cells)) <= 30
    plain = all(is_value(cell) or cell[0] + cell[-1] == "[]" for cell in cells)
    return plain or (short and len(cells) >= 2 * len(set(cells)))


def _is_prose(column: Sequence[str]) -> bool:
    if not (cells := [*filter(None, column)]) or mostly_numbers(cells) or _are_classes(cells):
        return False
    # Chinese and Japanese have no spaces.
    return _words(cells) >= 1.5 or any(max(cell) >= "\u3000" and len(cell) > 4 for cell in cells)


def _is_counter(column: Sequence[str]) -> bool:
    """Row numbers, or identifiers such as r17."""
    digits = ["".join(filter(str.isdecimal, c))[-18:] for c in column if not set(c) & set(".,")]
    numbers = [int(cell) for cell in digits if cell]
    return len(numbers) == len(column) > 2 and numbers == sorted(set(numbers))
