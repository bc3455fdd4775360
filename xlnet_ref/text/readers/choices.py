"""Multiple choice: RACE's JSON, one object for each question, or a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xlnet_ref.text.readers import names
from xlnet_ref.text.readers.options import ReadOptions
from xlnet_ref.text.readers.rows import Columns, at_line, read_rows
from xlnet_ref.text.readers.source import PathName, open_source
from xlnet_ref.text.readers.values import (
    BadValueError,
    as_label,
    as_list,
    as_text,
    is_missing,
    shown,
)


@dataclass(frozen=True)
class Choices:
    context: str
    question: str
    options: tuple[str, ...]
    answer: int | None  # an index into `options`
    line: int


def read_choices(path: PathName, options: ReadOptions | None = None) -> Iterator[Choices]:
    with open_source(path, options) as source:
        for line, row in read_rows(source, lambda columns: _assign(columns, source.options)):
            with at_line(source, line):
                examples = [_choices(part, line) for part in _questions(row)]
            yield from examples


def _assign(columns: Columns, options: ReadOptions) -> None:
    columns.choose("context", options.text_column, "--text-column")
    columns.choose("question", options.question_column, "--question-column")
    columns.choose("answer", options.label_column, "--label-column")
    columns.find("context", (*names.CONTEXT, "sent1 ctx premise"), "--text-column")
    columns.find("questions", ("questions",))
    columns.find("question", (*names.QUESTION, "sent2"), "--question-column")
    if not columns.roles.keys() & {"context", "question", "questions"}:
        raise columns.unsettled("question", "--question-column")
    columns.find("answer", names.CHOICE, "--label-column")
    columns.find("options", names.OPTIONS)
    if "options" in columns.roles:
        return
    for index, name in enumerate(columns.plain_names):
        if (match := names.OPTION_COLUMN.fullmatch(name)) and index not in columns.roles.values():
            role = f"option {match[1] or match[2]:0>2}"
            if role in columns.roles:
                raise columns.unsettled(role, None)
            columns.roles[role] = index
    if not any(role.startswith("option ") for role in columns.roles):
        raise BadValueError(
            f"found no options. {columns.listing()} "
            "Give a list called 'options', or columns called A, B, ... or option1, option2, ..."
        )


def _questions(row: dict[str, Any]) -> list[dict[str, Any]]:
    """RACE keeps all of an article's questions in one object, as parallel lists."""
    if "questions" not in row:
        return [row]
    lists = {"question": row["questions"], "options": row.get("options")}
    if "answer" in row:
        lists["answer"] = row["answer"]
    columns = [as_list(value) for value in lists.values()]
    if None in columns or len({len(column or ()) for column in columns}) > 1:
        raise BadValueError("'questions', 'options' and 'answers' must be lists of one length.")
    parts = zip(*(column or () for column in columns), strict=True)
    return [row | dict(zip(lists, part, strict=True)) for part in parts]


def _choices(row: dict[str, Any], line: int) -> Choices:
    roles = sorted(role for role in row if role.startswith("option "))
    keys = [role.removeprefix("option ").removeprefix("0") for role in roles]
    values = row["options"] if "options" in row else [row[role] for role in roles]
    if isinstance(values, dict) and isinstance(values.get("text"), list):  # as in ARC
        keys, values = (
            [names.plain(key) for key in as_list(values.get("label")) or ()],
            values["text"],
        )
    elif isinstance(values, dict):
        keys, values = [names.plain(key) for key in values], list(values.values())
    options = [as_text(option, "option") for option in as_list(values) or ()]
    while roles and options and not options[-1].strip():
        options.pop()  # a table is as wide as its longest question
    if len(options) < 2:
        raise BadValueError(f"the options are {shown(values)}. Give a list of at least two.")
    return Choices(
        as_text(row.get("context"), "context"),
        as_text(row.get("question"), "question"),
        tuple(options),
        _answer(row.get("answer"), options, keys[: len(options)]),
        line,
    )


def _answer(value: Any, options: list[str], keys: list[str]) -> int | None:
    """An answer is an option's own key, a letter, an index from 0, or the option's text."""
    if is_missing(value):
        return None
    answer = as_label(value, "answer")
    key = answer.strip("().").casefold()
    letters = [chr(ord("a") + index) for index in range(min(len(options), 26))]
    indices = [str(index) for index in range(len(options))]
    numbered = any(own.isdigit() for own in keys)
    spellings = (keys, letters) if numbered else (keys, letters, indices)
    by_key = next((spelling.index(key) for spelling in spellings if key in spelling), None)
    texts = [option.strip().casefold() for option in options]
    spelled = str(value).strip().casefold()
    by_text = texts.index(spelled) if spelled in texts else None
    # A letter is always a key, since "a" is a common option; so is a number in JSON.
    if (
        None not in (by_key, by_text)
        and by_key != by_text
        and key.isdigit()
        and isinstance(value, str)
    ):
        raise BadValueError(
            f"the answer {answer} is both one option's number and another's text. Give a letter."
        )
    if by_key is None and by_text is None:
        first = keys[0] if numbered else "0"
        raise BadValueError(
            f"the answer {shown(value)} is none of the {len(options)} options. "
            f"Give its letter, its text, or its number counted from {first}."
        )
    return by_text if by_key is None else by_key
