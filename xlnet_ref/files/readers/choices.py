"""Multiple choice: RACE's JSON, one object for each question, or a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...errors import spelled
from . import names
from .columns import Columns
from .options import ReadOptions
from .rows import read_rows
from .source import Data, Source
from .values import BadValueError, as_label, as_list, as_text, is_missing, shown


@dataclass(frozen=True)
class Choices:
    context: str
    question: str
    options: tuple[str, ...]
    answer: int | None  # an index into `options`
    line: int


def read_choices(path: Data, options: ReadOptions | None = None) -> Iterator[Choices]:
    return Source(options).read(path, choices)


def choices(source: Source) -> Iterator[Choices]:
    fields = ("context", "question", "options", "answer")
    for line, row in read_rows(source, lambda columns: _assign(columns, source.options), fields):
        with source.at(line):
            yield from [_choices(part, line) for part in _questions(row)]


def _assign(columns: Columns, options: ReadOptions) -> None:
    columns.choose(options, context="text", question="question", answer="label")
    columns.find("context", (*names.CONTEXT, "sent1 ctx premise"), spelled("text_column"))
    columns.find("questions", ("questions",))
    columns.find("question", (*names.QUESTION, "sent2"), spelled("question_column"))
    if not columns.roles.keys() & {"context", "question", "questions"}:
        raise columns.unsettled("question", spelled("question_column"))
    columns.find("answer", names.CHOICE, spelled("label_column"))
    columns.find("options", names.OPTIONS)
    if "options" in columns.roles:
        return
    for index, name in enumerate(columns.names):
        if (match := names.OPTION_COLUMN.fullmatch(name)) and index not in columns.roles.values():
            role = f"option {match[1] or match[2]:0>2}"
            if role in columns.roles:
                raise columns.unsettled(role, "")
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
        keys, values = [*map(names.plain, as_list(values.get("label")) or ())], values["text"]
    elif isinstance(values, dict):
        keys, values = [names.plain(key) for key in values], list(values.values())
    options = [as_text(option, "option") for option in as_list(values) or ()]
    while roles and options and not options[-1].strip():
        options.pop()  # a table is as wide as its longest question
    if len(options) < 2:
        raise BadValueError(f"the options are {shown(values)}. Give a list of at least two.")
    context, question = (as_text(row.get(role), role) for role in ("context", "question"))
    answer = _answer(row.get("answer"), options, keys[: len(options)])
    return Choices(context, question, tuple(options), answer, line)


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
    if len({by_key, by_text} - {None}) == 2 and key.isdigit() and isinstance(value, str):
        raise BadValueError(
            f"{answer} is both an option's number and another's text. Give a letter."
        )
    if by_key is None and by_text is None:
        first = keys[0] if numbered else "0"
        raise BadValueError(
            f"the answer {shown(value)} is none of the {len(options)} options. "
            f"Give its letter, its text, or its number counted from {first}."
        )
    return by_text if by_key is None else by_key
