"""What a user can say about a file when its content does not settle it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import XLNetError

FORMATS = ("text", "tsv", "csv", "jsonl", "json", "conll", "parquet", "fasttext")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """None means "detect it". A column is given by its name, or by its number counted from 1."""

    format: str | None = None
    encoding: str | None = None
    skip_lines: int | None = None
    delimiter: str | None = None
    quotes: bool | None = None
    header: bool | None = None
    text_column: str | int | None = None
    pair_column: str | int | None = None
    label_column: str | int | None = None
    question_column: str | int | None = None
    label_separator: str | None = None
    label_flags: bool | None = None
    class_columns: Sequence[str | int] | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise XLNetError(f"Unknown format {self.format!r}. Use one of {', '.join(FORMATS)}.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise XLNetError(
                f"The delimiter must be one character, such as ';', not {self.delimiter!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise XLNetError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.label_separator == "":
            raise XLNetError("The label separator is empty. Give one such as '|'.")
        if self.class_columns is not None:
            if not isinstance(self.class_columns, list | tuple) or len(self.class_columns) < 2:
                raise XLNetError(
                    f"The class columns are {self.class_columns!r:.60}. Give a list of two or "
                    "more; a single one is the --label-column."
                )
            if self.label_column is not None:
                raise XLNetError("Give either --label-column or --class-columns, not both.")
        if self.skip_lines is not None and not 0 <= self.skip_lines < 2**31:
            raise XLNetError(f"Cannot skip {self.skip_lines} lines. Give a count from 0 up.")
        try:
            # Unlike codecs.lookup, this also refuses codecs such as "zip" that give no text.
            io.TextIOWrapper(io.BytesIO(), encoding=self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise XLNetError(
                f"Unknown encoding {self.encoding!r}. Use a name such as utf-8, cp1252 or gb18030."
            ) from None
