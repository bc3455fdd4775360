"""The options that every command which reads a user's file shares."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields

from ..text.readers import LOG
from ..text.readers.options import FORMATS, ReadOptions

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_MAX_REPORTS = 10  # a corpus may have thousands of files


def add_read_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "reading files",
        "Each is detected unless given. A COLUMN is a name, or a number counted from 1.",
    )
    add, either = group.add_argument, argparse.BooleanOptionalAction
    add("--format", choices=FORMATS, help="the file's format")
    add("--encoding", metavar="NAME", help="such as utf-8, cp1252 or gb18030")
    add("--skip-lines", type=int, metavar="N", help="pass over the first N lines")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="one character, or 'tab'")
    add("--quotes", action=either, help="whether double quotes enclose cells")
    add("--header", action=either, help="whether the table names its columns")
    add("--text-column", metavar="COLUMN", help="the text, the words or the context")
    add("--pair-column", metavar="COLUMN", help="the second text of a pair")
    add("--label-column", metavar="COLUMN", help="the label, target, tag or answer")
    add("--question-column", metavar="COLUMN", help="the question")
    add("--label-separator", metavar="TEXT", help="what separates several labels in one cell")
    add("--label-flags", action=either, help="whether a list has a 0 or 1 for every class")
    add("--class-columns", type=_columns, metavar="A,B,...", help="a column of 0 or 1 per class")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")


def read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(**{field.name: getattr(args, field.name) for field in fields(ReadOptions)})


@contextmanager
def reporting() -> Iterator[None]:
    """Within the block, the readers say on standard error what they read, once for each file."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(said)
        if count < _MAX_REPORTS:
            said.add(record.getMessage())
        return len(said) > count

    handler, before = logging.StreamHandler(sys.stderr), (LOG.handlers, LOG.level)
    handler.addFilter(is_new)
    LOG.handlers = [handler]  # not added: the demo runs commands inside a command
    LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOG.handlers = before[0]
        LOG.setLevel(before[1])


def _columns(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _delimiter(text: str) -> str:
    return _DELIMITER_NAMES.get(text, text)
