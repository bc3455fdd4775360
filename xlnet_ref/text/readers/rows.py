"""Tables and objects alike, as rows whose values are looked up by role."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from xlnet_ref.text.readers import names
from xlnet_ref.text.readers.objects import OBJECT_FORMATS, read_objects
from xlnet_ref.text.readers.source import Source
from xlnet_ref.text.readers.table import open_table
from xlnet_ref.text.readers.values import BadValueError, shown


@dataclass
class Columns:
    """The columns of a table or the keys of an object, and the roles given to them so far."""

    header: list[str] | None
    sample: list[list[str]]  # empty for objects, whose keys are never guessed
    roles: dict[str, int] = field(default_factory=dict)

    @property
    def plain_names(self) -> list[str]:
        return [names.plain(name) for name in self.header or ()]

    def choose(self, role: str, given: str | int | None, flag: str) -> None:
        if given is None:
            return
        exact = [i for i, name in enumerate(self.header or ()) if name.strip() == given]
        found = exact or [
            i for i, name in enumerate(self.plain_names) if name == names.plain(given)
        ]
        if not found or isinstance(given, int):
            count = len(self.header or self.sample)
            found = [i for i in range(count) if str(i + 1) == str(given)]
        if len(found) != 1 or found[0] in self.roles.values():
            raise BadValueError(
                f"{flag} {given} does not pick one column of its own. {self.listing()} "
                "Give a name, or a number counted from 1."
            )
        self.roles[role] = found[0]

    def find(self, role: str, groups: names.Groups, flag: str | None = None) -> None:
        for group in () if role in self.roles else groups:
            found = [i for i, name in enumerate(self.plain_names) if name in group.split()]
            found = [i for i in found if i not in self.roles.values()]
            if len(found) > 1:
                raise self.unsettled(role, flag)
            if found:
                self.roles[role] = found[0]
                return

    def require(self, role: str, groups: names.Groups, flag: str | None = None) -> None:
        self.find(role, groups, flag)
        if role not in self.roles:
            raise self.unsettled(role, flag)

    def unsettled(self, role: str, flag: str | None) -> BadValueError:
        step = f"Name it with {flag}." if flag else f"Call exactly one of them {role!r}."
        return BadValueError(f"cannot tell which column holds the {role}. {self.listing()} {step}")

    def listing(self) -> str:
        if self.header is None:
            return f"There are {len(self.sample)} column(s) and no header."
        return f"The columns are: {', '.join(map(shown, self.header[:20])) or 'none'}."


Assign = Callable[[Columns], None]
Row = tuple[int, dict[str, Any]]


@contextmanager
def at_line(source: Source, line: int) -> Iterator[None]:
    try:
        yield
    except BadValueError as error:
        raise source.problem(line, str(error)) from None


def read_rows(source: Source, assign: Assign, *, one_column: bool = False) -> Iterator[Row]:
    if source.format in OBJECT_FORMATS:
        pick = object_picker(assign)
        for line, value in read_objects(source):
            with at_line(source, line):
                row = pick(value)
            yield line, row
    elif table := open_table(source, one_column=one_column):
        columns = Columns(table.header, table.sample)
        with at_line(source, table.line):
            assign(columns)
        for record in table.rows:
            yield record.line, {role: record.cells[i] for role, i in columns.roles.items()}


def object_picker(assign: Assign) -> Callable[[Any], dict[str, Any]]:
    """A function from an object to its values by role. Roles change only when the keys do."""
    columns = Columns(None, [])

    def pick(value: Any) -> dict[str, Any]:
        nonlocal columns
        if isinstance(value, str):
            value = {"text": value}
        if not isinstance(value, dict):
            raise BadValueError(
                f'found {shown(value)}. Write an object, such as {{"text": "..."}}.'
            )
        if columns.header != list(value):
            columns = Columns(list(value), [])
            assign(columns)
        values = list(value.values())
        return {role: values[index] for role, index in columns.roles.items()}

    return pick
