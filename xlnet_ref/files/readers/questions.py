"""Questions on a context: SQuAD's JSON, one object for each question, or a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from ...errors import spelled
from . import names
from .columns import Columns
from .options import ReadOptions
from .rows import read_rows
from .source import Data, Source
from .values import BadValueError, as_label, as_text, is_missing, shown, unpacked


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


def read_questions(path: Data, options: ReadOptions | None = None) -> Iterator[Question]:
    positions = count(1)
    return Source(options).read(path, lambda source: questions(source, positions))


def questions(source: Source, positions: Iterator[int] | None = None) -> Iterator[Question]:
    """Without `positions` to number them, the questions are only to be asked: answers stay out."""

    def assign(columns: Columns) -> None:
        columns.choose(source.options, question="question", context="text", answers="label")
        columns.find("question", names.QUESTION, spelled("question_column"), needed=True)
        columns.find("context", names.CONTEXT, spelled("text_column"), needed=True)
        if positions:
            columns.find("answers", names.ANSWER, spelled("label_column"))
            columns.find("start", ("answerstart", "start"))
            columns.find("impossible", ("isimpossible",))
            columns.find("id", names.ID)

    for line, row in read_rows(source, assign, ("question", "context", "answer"), parts=_flattened):
        with source.at(line):
            position = str(next(positions)) if positions else ""
            id = position if is_missing(row.get("id")) else as_text(row["id"], "id").strip()
            question, context = (as_text(row[role], role) for role in ("question", "context"))
            if not question.strip():
                source.warn(
                    line, "a question is empty. Remove the row if it holds totals or units."
                )
            try:
                yield Question(id, question, context, _spans(source, id, row, context))
            except BadValueError as error:
                raise BadValueError(f"in question {shown(id)}, {error}") from None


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


def _spans(source: Source, id: str, row: dict[str, Any], context: str) -> tuple[Span, ...] | None:
    if not is_missing(flag := row.get("impossible")) and as_label(flag) in ("true", "1", "yes"):
        return ()
    if "answers" not in row:
        return None
    spans = []
    for value, start in _answers(row["answers"], row.get("start"), context):
        if text := as_text(value, "answer").strip():
            given = "0" if is_missing(start) else as_label(start, "answer_start")
            if not re.fullmatch(r"-?\d{1,12}", given):
                raise BadValueError(f"the answer_start is {shown(start)}. Give a whole number.")
            near = max(int(given) + str(value).index(text), 0)  # past the stripped spaces
            found = {context.find(text, near), context.rfind(text, 0, near + len(text))} - {-1}
            spans.append(Span(text, min(found, key=lambda i: (abs(i - near), -i), default=-1)))
            if found and near not in found and not is_missing(start):
                moved = f"the answer to question {shown(id)} is not at its answer_start"
                source.warn(source.line, f"{moved}. Such answers go to their nearest occurrence.")
    if spans and all(span.start < 0 for span in spans):
        raise BadValueError(
            f"the answer {shown(spans[0].text)} is not in the context. "
            "Copy it exactly, or leave it empty if there is none."
        )
    return tuple(sorted(spans, key=lambda span: span.start < 0))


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
