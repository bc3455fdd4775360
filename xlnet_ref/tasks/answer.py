"""Extractive answers: the best span over overlapping windows of the context, or no answer."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..call.backend import Backend, size_checked
from ..checkpoint.config import ModelConfig
from ..errors import XLNetError
from ..options import float_option, int_option, option
from ..spec.losses import sigmoid
from ..text import layout
from ..text.layout import AnswerWindow
from ..text.tokenizer.settings import WINDOW
from ..text.tokenizer.tokenizer import Span
from . import inputs, pipeline_spans
from .spans import Findings, beam_search, span_search
from .task import Task, TaskOptions
from .windows import in_batches, in_groups, segment_of

MAX_ANSWER_LENGTH = 64


@dataclass(frozen=True, kw_only=True)
class Candidate:
    answer: str
    score: float
    start: int
    end: int


@dataclass(frozen=True, kw_only=True)
class Answer(Candidate):
    """If there is no answer, `answer` is "" at 0:0 and `score` is `no_answer_score`."""

    no_answer_score: float
    candidates: tuple[Candidate, ...]  # the best spans, whether or not there is an answer


@dataclass(frozen=True, kw_only=True)
class SpanOptions(TaskOptions):
    max_answer_length: int | None = int_option(None, "in tokens (default: 64, or 15 with like)")
    no_answer_threshold: float | None = float_option(
        None, 'answer "" above this no_answer_score (default: 0.5, or 1 with like)', "[0, 1]", "P"
    )
    stride: int | None = int_option(
        None, "tokens between windows' starts (default: they overlap by half, or by 128 with like)"
    )


@dataclass(frozen=True, kw_only=True)
class AnswerOptions(SpanOptions):
    context: str | None = option(None, "one passage for all the questions", has_flag=False)
    top_k: int = int_option(1, "how many spans to list")


def answer(backend: Backend, questions: Iterable[Any], options: AnswerOptions) -> Iterator[Answer]:
    """Answer (question, context) pairs, or dicts with those keys, with a span of the context.

    The window includes the question. With `like`, its default is 384.
    """
    config, tokenizer = backend.config, backend.tokenizer
    longest, threshold = options.max_answer_length, options.no_answer_threshold
    window, stride, top_k = options.window, options.stride, options.top_k
    is_beam = config.kind.follows_start
    as_pipeline = tokenizer.conventions.pipeline_answers and not is_beam  # it cannot run that head
    if longest is None:
        longest = pipeline_spans.MAX_ANSWER_LENGTH if as_pipeline else MAX_ANSWER_LENGTH
    if threshold is None:
        threshold = 1 if as_pipeline else 0.5
    if window is None:
        usual = pipeline_spans.WINDOW if as_pipeline else tokenizer.manner.window or WINDOW
        limit = tokenizer.model_max_length if as_pipeline else None
        window = min(usual, limit or usual, inputs.longest_window(config))
    size = inputs.window_for(config, tokenizer, window)
    overlap = min(pipeline_spans.OVERLAP, size // 2) if as_pipeline else None

    def group(value: Any) -> tuple[tuple[str, str, list[AnswerWindow]], list[AnswerWindow]]:
        asked, passage = _question(value, options.context)
        parts = list(
            layout.answer_windows(tokenizer, asked, passage, size, stride, overlap=overlap)
        )
        return (asked, passage, parts), parts

    def search(parts: list[AnswerWindow]) -> Iterator[Findings]:
        segment = size_checked(backend, segment_of(backend, [part.row for part in parts]), None)
        if is_beam:
            return beam_search(backend, segment, parts, longest)
        if as_pipeline:  # more spans than are asked for, as some turn out to be one answer
            return span_search(
                backend, segment, parts, longest, 2 * top_k + 10, pipeline_spans.rules
            )
        return span_search(backend, segment, parts, longest, top_k)

    def run(parts: Iterable[AnswerWindow]) -> Iterator[Findings]:
        return in_batches(parts, lambda part: len(part.row), size, search, backend)

    groups = inputs.parsed(questions, group, "questions")
    for (asked, passage, parts), findings in in_groups(groups, run):
        if as_pipeline:
            spans = pipeline_spans.answers(tokenizer, asked, passage, parts, findings)
        else:
            spans = [
                (score, (part.spans[first - part.first][0], part.spans[last - part.first][1]))
                for part, found in zip(parts, findings, strict=True)
                for score, first, last in found.spans
            ]
        # One window that holds the answer is enough, so the lowest no-answer score counts.
        none = min(found.none for found in findings)
        yield _decide(passage, spans, none, is_beam, top_k, threshold)


def _question(value: Any, context: str | None) -> tuple[str, str]:
    if context is None and isinstance(value, str):
        raise XLNetError(
            f"The question {value!r:.60} has no context. "
            "Pass a list of (question, context) pairs, or `context=`."
        )
    given = inputs.fields(value, "question", "context") if context is None else [value, context]
    return inputs.text(given[0], "a question"), inputs.text(given[1], "a context")


def _decide(
    context: str,
    spans: list[tuple[float, Span]],
    none: float,
    is_beam: bool,
    top_k: int,
    threshold: float,
) -> Answer:
    ranked = sorted(spans, key=lambda span: -span[0])
    best: dict[Span, float] = {}
    for log_probability, span in ranked:  # overlapping windows find the same span again
        if len(best) < top_k:
            best.setdefault(span, log_probability)
    candidates = tuple(
        Candidate(answer=context[start:end], score=math.exp(score), start=start, end=end)
        for (start, end), score in best.items()
    )
    doubt = float(sigmoid(np.array(none if is_beam else none - ranked[0][0]))) if ranked else 1.0
    if ranked and doubt <= threshold:
        return Answer(**vars(candidates[0]), no_answer_score=doubt, candidates=candidates)
    return Answer(
        answer="", score=doubt, start=0, end=0, no_answer_score=doubt, candidates=candidates
    )


def _cells(result: Answer, _: ModelConfig) -> list[Any]:
    others = result.candidates[1:] if result.answer else ()
    return [cell for each in (result, *others) for cell in (each.answer, each.score)]


TASK = Task(
    name="answer",
    summary="Answer questions with a span of their context.",
    example='"Where did Ada live?" --context "Ada lived in London."',
    heads=("span", "beam"),
    input=inputs.QuestionInput,
    options=AnswerOptions,
    run=answer,
    result=Answer,
    json=asdict,
    cells=_cells,
)
