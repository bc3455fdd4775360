"""What a user can say about a file when its content does not settle it."""

import io
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import FLAGS, XLNetError, option_name
from ...options import (
    Options,
    bool_option,
    choice_option,
    comma_separated,
    int_option,
    option,
    str_option,
)

FORMATS = ("text", "tsv", "csv", "jsonl", "json", "conll", "parquet", "xlsx", "fasttext", "fasta")
_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
NO_SEPARATOR = "none"


def advice(**options: str | int) -> str:
    """Options for a message, so that they can be pasted into a shell or a call."""
    flags = FLAGS.get() or {}
    return (" " if flags else " and ").join(
        option_name(name, shlex.quote(value) if name in flags and isinstance(value, str) else value)
        for name, value in options.items()
    )


def _column(help: str) -> Any:
    return option(None, help, metavar="COLUMN")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """None means "detect it". A column is given by its name, or by its number counted from 1."""

    title = "reading files (detected unless given; a COLUMN is a name, or a number from 1)"

    format: str | None = choice_option(None, "the file's format", FORMATS)
    encoding: str | None = str_option(None, "such as utf-8, cp1252 or gb18030", "NAME")
    sheet: str | int | None = option(None, "of a workbook: a name, or a number", metavar="NAME")
    skip_lines: int | None = int_option(None, "pass over the first N lines", 0, 2**31 - 1)
    delimiter: str | None = str_option(None, "one character, or 'tab'", "CHAR")
    quotes: bool | None = bool_option(None, "whether double quotes enclose cells")
    header: bool | None = bool_option(None, "whether the table names its columns")
    text_column: str | int | None = _column("the text, the words, the context or the source")
    pair_column: str | int | None = _column("the second text of a pair")
    label_column: str | int | Sequence[str | int] | None = option(
        None,
        "the label, target, tag or answer; repeat it for several targets",
        action="append",
        metavar="COLUMN",
    )
    question_column: str | int | None = _column("the question")
    label_separator: str | None = str_option(None, "what separates a cell's labels, or 'none'")
    label_flags: bool | None = bool_option(None, "whether a list has a 0 or 1 for every class")
    class_columns: Sequence[str | int] | None = option(
        None, "a column of 0 or 1 for each class", type=comma_separated, metavar="A,B,..."
    )
    decimal: str | None = choice_option(None, "the decimal mark", (".", ","))

    @property
    def label_columns(self) -> list[str | int]:
        given: Any = self.label_column
        return [] if given is None else [*given] if isinstance(given, list | tuple) else [given]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(given := self.label_column, list | tuple) and all(
            x == given[0] for x in given
        ):
            object.__setattr__(self, "label_column", given[0] if given else None)
        if self.delimiter in _DELIMITERS:
            object.__setattr__(self, "delimiter", _DELIMITERS[self.delimiter])
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise XLNetError(
                f"The delimiter must be one character, such as ';', not {self.delimiter!r}."
            )
        if self.label_separator == "":
            raise XLNetError("The label separator is empty. Give one such as '|', or 'none'.")
        if self.class_columns is not None:
            if not isinstance(self.class_columns, list | tuple) or len(self.class_columns) < 2:
                raise XLNetError(
                    f"The class columns are {self.class_columns!r:.60}. Give a list of two or "
                    f"more; a single one is the {option_name('label_column')}."
                )
            if self.label_column is not None:
                raise XLNetError(
                    f"Pass either {option_name('label_column')} or "
                    f"{option_name('class_columns')}, not both."
                )
        try:
            # Unlike codecs.lookup, this also refuses codecs such as "zip" that give no text.
            io.TextIOWrapper(io.BytesIO(), encoding=self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise XLNetError(
                f"Unknown encoding {self.encoding!r}. Use a name such as utf-8, cp1252 or gb18030."
            ) from None
