"""Multiple choice: each option gets a row and a logit, and they compete in one softmax."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..call.backend import Backend
from ..errors import XLNetError
from ..spec.losses import log_softmax
from ..text import layout
from . import inputs
from .task import Record, Task, TruncationOptions
from .windows import Document, in_groups, summary_logits


@dataclass(frozen=True, kw_only=True)
class Choice:
    index: int
    option: str
    score: float
    scores: tuple[float, ...]  # the probability of each option, in their order


def choose(
    backend: Backend, questions: Iterable[Any], cutting: TruncationOptions
) -> Iterator[Choice]:
    """Pick an option for each (context, question, options), or dict with those keys."""
    tokenizer = backend.tokenizer
    size = inputs.window_for(backend.config, tokenizer, cutting.window)

    def group(value: Any) -> tuple[list[str], list[Document]]:
        context, question, given = inputs.fields(value, "context", "question", "options")
        context, question = inputs.text(context, "a context"), inputs.text(question, "a question")
        options = inputs.strings(given, "options")
        if len(options) < 2:
            raise XLNetError(f"The options are {given!r:.60}. Give a list of at least two.")
        pairs = (layout.choice_pair(tokenizer, context, question, option) for option in options)
        cut = (
            layout.cut(tokenizer, *pair, cutting.max_length, cutting.truncation_side)
            for pair in pairs
        )
        return options, [list(layout.windows(tokenizer, *pair, size)) for pair in cut]

    groups = inputs.parsed(questions, group, "questions")
    for options, logits in in_groups(groups, lambda rows: summary_logits(backend, rows, size)):
        scores = np.exp(log_softmax(np.ravel(logits))).tolist()
        best = scores.index(max(scores))
        yield Choice(index=best, option=options[best], score=scores[best], scores=tuple(scores))


def _json(result: Choice) -> Record:
    record = {"label": result.index, "answer": result.option, "score": result.score}
    return record | {"scores": result.scores}


TASK = Task(
    name="choose",
    summary="Answer multiple-choice questions.",
    example='"Ice is" --option cold --option hot',
    heads=("choice",),
    input=inputs.ChoiceInput,
    options=TruncationOptions,
    run=choose,
    result=Choice,
    json=_json,
    cells=lambda result, _: [result.index, result.option, result.score],
)
