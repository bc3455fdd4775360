"""Questions on a context: SQuAD's JSON, one object for each question, or a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xlnet_ref.text.readers import names
from xlnet_ref.text.readers.objects import OBJECT_FORMATS, read_objects
from xlnet_ref.text.readers.options import ReadOptions
from xlnet_ref.text.readers.rows import Columns, Row, at_line, object_picker, read_rows
from xlnet_ref.text.readers.source import PathName, Source, open_source
from xlnet_ref.text.readers.values import (
    BadValueError,
    as_index,
    as_label,
    as_text,
    is_missing,
    shown,
    unpacked,
)


@dataclass(frozen=True)
class Span:
    text: str
    start: int  # context[start:] begins with `text`


@dataclass(frozen=True)
class Question:
    id: str  # the file's own, or else the question's position counted from 1
    question: str
    context: str
    answers: tuple[Span, ...] | None  # () if it has no answer, None if the file does not say


def read_questions(path: PathName, options: ReadOptions | None = None) -> Iterator[Question]:
    with open_source(path, options) as source:
        warned = set()
        for position, (line, row) in enumerate(_rows(source), 1):
            with at_line(source, line):
                id = (
                    str(position) if is_missing(row.get("id")) else as_text(row["id"], "id").strip()
                )
                try:
                    question, moved = _question(id, row)
                except BadValueError as error:
                    raise BadValueError(f"in question {shown(id)}, {error}") from None
            if not question.question.strip() and "empty" not in warned:
                warned.add("empty")
                source.warn(
                    line, "a question is empty. Remove the row if it holds totals or units."
                )
            if moved and "moved" not in warned:
                warned.add("moved")
                source.warn(
                    line,
                    f"the answer to question {shown(id)} is not at its answer_start. "
                    "Such answers are placed at their nearest occurrence.",
                )
            yield question


def _rows(source: Source) -> Iterator[Row]:
    def assign(columns: Columns) -> None:
        options = source.options
        columns.choose("question", options.question_column, "--question-column")
        columns.choose("context", options.text_column, "--text-column")
        columns.choose("answers", options.label_column, "--label-column")
        columns.require("question", names.QUESTION, "--question-column")
        columns.require("context", names.CONTEXT, "--text-column")
        columns.find("answers", names.ANSWER, "--label-column")
        columns.find("start", ("answerstart", "start"))
        columns.find("impossible", ("isimpossible",))
        columns.find("id", names.ID)

    if source.format not in OBJECT_FORMATS:
        yield from read_rows(source, assign)
        return
    pick = object_picker(assign)
    for line, value in read_objects(source):
        with at_line(source, line):
            rows = [pick(item) for item in _flattened(value)]
        yield from ((line, row) for row in rows)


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


def _question(id: str, row: dict[str, Any]) -> tuple[Question, bool]:
    """The question, and whether an answer had to be moved."""
    question, context = as_text(row["question"], "question"), as_text(row["context"], "context")
    if not is_missing(flag := row.get("impossible")) and as_label(flag) in ("true", "1", "yes"):
        return Question(id, question, context, ()), False
    if "answers" not in row:
        return Question(id, question, context, None), False
    spans, moved = [], False
    for value, start in _answers(row["answers"], row.get("start"), context):
        if text := as_text(value, "answer").strip():
            given = None if is_missing(start) else as_index(start, "answer_start")
            if given is not None:
                given += str(value).index(text)  # past the spaces that were stripped
            spans.append(_located(text, given, context))
            moved |= given not in (None, spans[-1].start)
    return Question(id, question, context, tuple(spans)), moved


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


def _located(text: str, start: int | None, context: str) -> Span:
    near = max(start or 0, 0)
    found = [
        i for i in (context.find(text, near), context.rfind(text, 0, near + len(text))) if i >= 0
    ]
    if not found:
        raise BadValueError(
            f"the answer {shown(text)} is not in the context. "
            "Copy it exactly, or leave it empty if there is none."
        )
    return Span(text, min(found, key=lambda index: abs(index - near)))
