"""What is being read, as every layer of the readers sees it: the lines, the options, the place."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

from ...errors import XLNetError
from . import names
from .decoding import Line, TextDecoder
from .options import ReadOptions
from .values import BadValueError

Data = str | os.PathLike[str] | Iterable[Any]
OnError = Callable[[XLNetError], None] | None
Item = TypeVar("Item")
Parsed = TypeVar("Parsed")

MAX_LINE = 2**24  # characters, also of a quoted cell
MAX_DOCUMENT = 2**28  # characters of a JSON document, which is parsed whole
SAMPLE_ROWS = 200
STDIN = "standard input"


class Source:
    """`keep` names columns to hold in `kept`. With `on_error`, a bad row does not end reading."""

    def __init__(
        self, options: ReadOptions | None, keep: Sequence[str] = (), on_error: OnError = None
    ) -> None:
        self.options, self.keep, self.on_error = options or ReadOptions(), keep, on_error
        self.name, self.line, self.kept = "the data", 0, dict[str, Any]()
        self.format: str | None = None  # None where no option, suffix or first line tells
        self.within: tuple[str, ...] = ()  # a file's path inside the folder that was named
        self.lines: Iterator[Line] = iter(())  # of a text file
        self.content: Any = None  # of any other: a Parquet stream, a sheet's records, or objects
        self.types, self.kept_types = list[Any](), dict[str, Any]()  # of Arrow's columns
        self.columns, self.skipped = "", Counter[str]()
        self.known = names.known(self.options)  # these make a row a header
        self.decoder: TextDecoder | None = None
        self.has_quoting: bool | None = None  # of the last table that had quotes

    def parsed(
        self, rows: Iterable[tuple[int, Item]], parse: Callable[[Item], Parsed]
    ) -> Iterator[Parsed]:
        """What `parse` makes of each row, given with its line. One that it refuses is a bad row."""
        for self.line, row in rows:
            try:
                item = parse(row)
            except BadValueError as error:
                self.reject(error)
            else:
                yield item

    def reject(self, error: BadValueError) -> None:
        if self.on_error is None:
            raise error
        self.skipped["bad row(s)"] += 1
        self.on_error(self.problem(self.line, str(error)))

    def sample(self) -> list[Line]:
        """The next lines, which `lines` will still give."""
        head, self.lines = peek(self.lines, lambda line: len(line[1]))
        return head

    def place(self, line: int) -> str:
        unit = "row" if self.format in ("parquet", "xlsx", "memory") else "line"
        return f"{self.name}, {unit} {line}"

    def problem(self, line: int, message: str) -> XLNetError:
        return XLNetError(f"{self.place(line)}: {message}")


def peek(items: Iterator[Item], size: Callable[[Item], int]) -> tuple[list[Item], Iterator[Item]]:
    """The first items, and all of them again. `size` counts an item's characters."""
    head, total = [], 0
    for item in islice(items, SAMPLE_ROWS):
        head.append(item)
        if (total := total + size(item)) > MAX_LINE // 4:
            break
    return head, chain(head, items)
