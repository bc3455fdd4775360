"""Questions on a context, as in SQuAD, or with options, as in RACE.

A file is those sets' JSON, one object for each question, or a table.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import Any

from ...errors import option_name
from . import names
from .columns import Columns
from .opening import read_source
from .options import ReadOptions, advice
from .rows import read_rows
from .source import Data, OnError, Source
from .values import (
    BadCell,
    BadFileError,
    BadValueError,
    as_label,
    as_list,
    as_text,
    is_missing,
    shown,
    unpacked,
)


@dataclass(frozen=True)
class Span:
    text: str
    start: int  # context[start:] begins with `text`; -1, never for the first, if it is not there


@dataclass(frozen=True)
class Question:
    id: str  # the file's own, or else the question's position counted from 1
    question: str
    context: str
    answers: tuple[Span, ...] | None  # () if it has no answer, None if the file does not say


def read_questions(
    path: Data, options: ReadOptions | None = None, *, on_error: OnError = None
) -> Iterator[Question]:
    positions = count(1)
    return read_source(
        Source(options, on_error=on_error), path, lambda source: questions(source, positions)
    )


def questions(source: Source, positions: Iterator[int] | None = None) -> Iterator[Question]:
    """Without `positions` to number them, the questions are only to be asked: answers stay out."""

    def assign(columns: Columns) -> None:
        columns.choose(question="question_column", context="text_column")
        columns.find("question", names.QUESTION, "question_column", needed=True)
        columns.find("context", names.CONTEXT, "text_column", needed=True)
        if positions:
            columns.choose(answers="label_column")
            columns.find("answers", names.ANSWER, "label_column")
            columns.find("start", ("answerstart", "start"))
            columns.find("impossible", ("isimpossible",))
            columns.find("id", names.ID)

    def question(row: dict[str, Any]) -> Question:
        position = str(next(positions)) if positions else ""
        id = position if is_missing(row.get("id")) else as_text(row["id"], "id").strip()
        asked, context = (as_text(row[role], role) for role in ("question", "context"))
        if positions and not (asked + context).strip():
            raise BadValueError("the question and its context are empty. Remove the row.")
        try:
            return Question(id, asked, context, _spans(row, context))
        except BadValueError as error:
            raise BadValueError(f"in question {shown(id)}, {error}") from None

    rows = read_rows(source, assign, ("question", "context", "answer"), parts=_flattened)
    return source.parsed(rows, question)


def _flattened(value: Any) -> Iterator[Any]:
    """SQuAD nests questions in paragraphs, and those in articles."""
    for paragraph in _children(value, "paragraphs") or [value]:
        if isinstance(paragraph, dict) and "qas" in paragraph:
            shared = {key: paragraph[key] for key in ("context",) if key in paragraph}
            yield from (shared | question for question in _children(paragraph, "qas"))
        elif not (isinstance(paragraph, dict) and paragraph.get("paragraphs") == []):
            yield paragraph


def _children(value: Any, key: str) -> list[dict[str, Any]]:
    children = value.get(key, []) if isinstance(value, dict) else []
    if not isinstance(children, list) or not all(isinstance(child, dict) for child in children):
        raise BadValueError(f"{key!r} is {shown(children)}. It must be a list of objects.")
    return children


def _spans(row: dict[str, Any], context: str) -> tuple[Span, ...] | None:
    if not is_missing(flag := row.get("impossible")) and as_label(flag) in ("true", "1", "yes"):
        return ()
    if "answers" not in row:
        return None
    spans = []
    for value, start in _answers(row["answers"], row.get("start"), context):
        is_null = is_missing(value) and not isinstance(value, str)  # as pandas reads an empty cell
        if not is_null and (text := as_text(value, "answer")).strip():
            spans.append(Span(text.strip(), _start(text, start, context)))
    if spans and all(span.start < 0 for span in spans):
        raise BadValueError(
            f"the answer {shown(spans[0].text)} is not in the context. "
            "Copy it exactly, or leave it empty if there is none."
        )
    return tuple(sorted(spans, key=lambda span: span.start < 0))


def _start(answer: str, start: Any, context: str) -> int:
    text = answer.strip()
    if is_missing(start):
        return context.find(text)
    if not re.fullmatch(r"-?\d{1,12}", given := as_label(start, "answer_start")):
        raise BadValueError(f"the answer_start is {shown(start)}. Give a whole number.")
    near = max(int(given) + answer.index(text), 0)  # past the stripped spaces
    found = {context.find(text, near), context.rfind(text, 0, near + len(text))} - {-1}
    nearest = min(found, key=lambda index: (abs(index - near), -index), default=-1)
    # Offsets drift by a character for each changed line end or emoji before them.
    drift = 2 + sum(x == "\n" or not x.isascii() for x in context[:near]) if nearest != near else 0
    if int(given) >= 0 and abs(nearest - near) > drift and context.count(text) > 1:
        raise BadValueError(
            f"the answer {shown(text)} is in the context several times, but not at its "
            f"answer_start {given}. Fix that; the nearest is at {nearest}."
        )
    return nearest


def _answers(value: Any, start: Any, context: str) -> list[tuple[Any, Any]]:
    if isinstance(value, str) and value.strip() not in context:
        value = unpacked(value)
    if isinstance(value, dict):
        value, start = _text_and_start(value)
    if not isinstance(value, list):
        return [(value, start)]
    if any(isinstance(item, dict) for item in value):
        return [_text_and_start(item) if isinstance(item, dict) else (item, None) for item in value]
    starts = [None] * len(value) if is_missing(start) else unpacked(start)
    starts = starts if isinstance(starts, list) else [starts]
    if len(starts) != len(value):
        raise BadValueError("the answers and their answer_start differ in number. Give one each.")
    return list(zip(value, starts, strict=True))


def _text_and_start(answer: dict[Any, Any]) -> tuple[Any, Any]:
    fields = {names.plain(key): value for key, value in answer.items()}
    if "text" not in fields:
        raise BadValueError(f"the answer {shown(answer)} has no 'text'. Add it.")
    return fields["text"], fields.get("answerstart", fields.get("start"))


@dataclass(frozen=True)
class Choices:
    context: str
    question: str
    options: tuple[str, ...]
    answer: int | None  # an index into `options`
    line: int


def read_choices(
    path: Data, options: ReadOptions | None = None, *, on_error: OnError = None
) -> Iterator[Choices]:
    return read_source(Source(options, on_error=on_error), path, partial(choices, answers=True))


def choices(source: Source, *, answers: bool = False) -> Iterator[Choices]:
    def assign(columns: Columns) -> None:
        columns.choose(context="text_column", question="question_column", answer="label_column")
        columns.find("context", (*names.CONTEXT, "sent1 ctx premise"), "text_column")
        columns.find("questions", ("questions",))
        columns.find("question", (*names.QUESTION, "sent2"), "question_column")
        if not (found := columns.roles.keys() & {"context", "question", "questions"}):
            columns.take("question", [], "question_column")
        columns.find("answer", names.CHOICE, "label_column")
        _find_options(columns)
        unused = [index for index, column in columns.free.items() if column.holds_prose]
        is_named = source.options.text_column or source.options.question_column
        if found == {"question"} and {*unused} - {*columns.kept.values()} and not is_named:
            alone = advice(question_column=columns.title(columns.roles["question"]))
            raise BadFileError(
                f"the column {shown(title := columns.title(unused[0]))} would go unused. Pass "
                f"{advice(text_column=title)} if it is the context, or {alone} if there is none."
            )
        if not answers:
            columns.roles.pop("answer", None)

    rows = read_rows(source, assign, ("context", "question", "options", "answer"))
    found = source.parsed(rows, lambda row: [_choices(x, source.line) for x in _questions(row)])
    return chain.from_iterable(found)


def _find_options(columns: Columns) -> None:
    columns.find("options", names.OPTIONS)
    if "options" in columns.roles:
        return
    for index, column in columns.free.items():
        if match := names.OPTION_COLUMN.fullmatch(column.name):
            role = f"option {match[1] or match[2]:0>2}"
            earlier = [columns.roles[role]] if role in columns.roles else []
            columns.take(role, [*earlier, index], "")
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
    listed = [*(as_list(values) or ())]
    while roles and listed and _is_blank(listed[-1]):
        listed.pop()  # a table is as wide as its longest question
    options = [as_text(option, "option") for option in listed]
    if len(options) < 2:
        raise BadValueError(f"the options are {shown(values)}. Give a list of at least two.")
    context, question = (as_text(row.get(role, ""), role) for role in ("context", "question"))
    answer = _answer(row.get("answer"), options, keys[: len(options)])
    return Choices(context, question, tuple(options), answer, line)


def _is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else is_missing(value)


def _answer(value: Any, options: list[str], keys: list[str]) -> int | None:
    """An answer is an option's own key, a letter, an index from 0, or the option's text."""
    if is_missing(value) and not isinstance(value, BadCell):
        return None
    answer = as_label(value, "answer")
    key = answer.strip("().").casefold()
    letters = [chr(ord("a") + index) for index in range(min(len(options), 26))]
    indices = [str(index) for index in range(len(options))]
    numbered = any(own.isdigit() for own in keys)
    spellings = (keys, letters) if numbered else (keys, letters, indices)
    by_key = next((spelling.index(key) for spelling in spellings if key in spelling), None)
    texts = [option.strip().casefold() for option in options]
    given = str(value).strip().casefold()
    by_text = texts.index(given) if given in texts else None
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


def queries(source: Source) -> Iterator[tuple[str, list[str]]]:
    """Each row's query, with the texts to rank for it: a list, or one text."""

    def assign(columns: Columns) -> None:
        columns.choose(query="question_column", texts="text_column")
        columns.find("query", ("query", *names.QUESTION), "question_column")
        if "query" not in columns.roles:
            columns.take("query", [], "question_column", f", or pass {option_name('query')}")
        groups = ("texts documents passages", *names.TEXT, *names.CONTEXT)
        columns.find("texts", groups, "text_column", needed=True)
        columns.require_no_other_text("texts")

    def query(row: dict[str, Any]) -> tuple[str, list[str]]:
        listed = as_list(row["texts"])
        texts = [row["texts"]] if listed is None else listed
        return as_text(row["query"], "query"), [*map(as_text, texts)]

    return source.parsed(read_rows(source, assign, ("query", "texts")), query)
