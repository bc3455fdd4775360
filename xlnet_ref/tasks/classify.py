"""A label, several labels or a number for each text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from ..call.backend import Backend
from ..checkpoint.config import MULTI_LABEL, REGRESSION, ModelConfig
from ..errors import XLNetError, spelled
from ..options import number
from ..spec.arrays import Array
from ..spec.losses import log_softmax, sigmoid
from ..text import layout, readers
from . import inputs, metrics
from .measures import Evaluation, Measures, no_effect
from .task import Cutting, Record, Task
from .windows import summary_logits


@dataclass(frozen=True, kw_only=True)
class Classification:
    label: str  # the one with the highest score
    score: float  # a probability; in regression, the predicted value
    scores: dict[str, float]
    labels: tuple[str, ...]  # those that apply: one, or any number, or none in regression


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(Cutting):
    threshold: float = number(0.5, "of multiple labels, those above this apply", "[0, 1]", "P")


def classify(
    backend: Backend, texts: Iterable[inputs.Text], options: ClassifyOptions
) -> Iterator[Classification]:
    """Label texts, (a, b) pairs, or dicts with "text" and perhaps "text_pair".

    The logits of a long text's windows are averaged.
    """
    config = backend.config
    is_lone = len(config.labels) == 1 and not config.problem_type
    as_probability = is_lone and backend.tokenizer.conventions.lone_logit_is_probability
    problem = MULTI_LABEL if as_probability else config.problem
    for logits_C in text_logits(backend, texts, options):
        yield classification(config.labels, logits_C, problem, options.threshold)


def text_logits(
    backend: Backend, texts: Iterable[inputs.Text], options: Cutting
) -> Iterator[Array]:
    tokenizer = backend.tokenizer
    size = inputs.window_for(backend.config, tokenizer, options.window)
    pairs = inputs.token_pairs(tokenizer, texts, options.max_length, options.truncation_side)
    documents = (list(layout.windows(tokenizer, *pair, size)) for pair in pairs)
    return summary_logits(backend, documents, size)


def classification(
    names: Sequence[str], logits_C: Array, problem: str, threshold: float
) -> Classification:
    best = int(logits_C.argmax())
    labels: tuple[str, ...]
    if problem == REGRESSION:
        score_C, labels = logits_C, ()
    elif problem == MULTI_LABEL:
        score_C = sigmoid(logits_C)
        labels = tuple(names[index] for index in np.flatnonzero(score_C > threshold).tolist())
    else:
        score_C, labels = np.exp(log_softmax(logits_C)), (names[best],)
    scores = dict(zip(names, score_C.tolist(), strict=True))
    return Classification(
        label=names[best], score=float(score_C[best]), scores=scores, labels=labels
    )


def _cells(result: Classification, config: ModelConfig) -> list[Any]:
    names = {MULTI_LABEL: result.labels, REGRESSION: config.labels}.get(
        config.problem, [result.label]
    )
    return [cell for name in names for cell in (name, result.scores[name])]


def _measures(given: Evaluation) -> Measures:
    problem = given.backend.config.problem
    if problem != MULTI_LABEL and "threshold" in given.options.given():
        raise no_effect("threshold", "classify")
    return _regression(given) if problem == REGRESSION else _labelling(given)


def _where(example: "readers.Labelled | readers.Scored") -> Record:
    texts = [example.text] if isinstance(example.text, str) else example.text
    return {"line": example.line, **dict(zip(("text", "text_pair"), texts, strict=False))}


def _labelling(given: Evaluation) -> Measures:
    find, config = given.label_finder(), given.backend.config
    several = config.problem == MULTI_LABEL

    def split(example: readers.Labelled) -> tuple[list[str], Any]:
        if len(example.labels) != 1 and not several:
            raise given.problem(
                example.line, f"{len(example.labels)} labels, but the model gives one. Keep one."
            )
        return [find(label, example.line) for label in example.labels], example.text

    pairs: list[tuple[Any, Any]] = []
    for (example, want), got in given.paired(
        given.examples(partial(readers.read_labelled, classes=config.labels), split), classify
    ):
        pairs.append((want, got.labels) if several else (want[0], got.label))
        if several and (wrong := {*want} ^ {*got.labels}):
            surest = max(abs((name in want) - got.scores[name]) for name in wrong)
            given.mistake(_where(example), *pairs[-1], surest)
        elif not several and want[0] != got.label:
            given.mistake(_where(example), *pairs[-1], got.score)
    measures = given.measured(metrics.multi_label if several else metrics.classification, pairs)
    by_class = metrics.by_label if several else metrics.by_class
    return measures | (by_class(config.labels, pairs) if given.per_class else {})


def in_order(example: "readers.Scored", labels: Sequence[str]) -> list[float]:
    """The example's targets as the model gives them: by name, or else as they stand."""
    named = dict(zip(example.names, example.values, strict=False))
    if len(example.values) != len(labels):
        raise XLNetError(
            f"{len(example.values)} target(s), but the model gives {len(labels)}. Name a column "
            f"for each with {spelled('label_column')}."
        )
    return [named[name] for name in labels] if {*named} == {*labels} else [*example.values]


def _regression(given: Evaluation) -> Measures:
    """With several targets, each measure is the mean of theirs."""
    labels = given.backend.config.labels

    def split(example: readers.Scored) -> tuple[list[float], Any]:
        try:
            return in_order(example, labels), example.text
        except XLNetError as error:
            raise given.problem(example.line, str(error)) from None

    examples = given.examples(partial(readers.read_scored, targets=labels), split)
    pairs = []
    for (example, want), got_C in given.paired(examples, text_logits):
        pairs.append((want, got := got_C.tolist()))
        shown = (want, got) if labels[1:] else (want[0], got[0])
        given.mistake(_where(example), shown[0], shown[1], float(np.abs(got_C - want).max()))
    each = {
        name: given.measured(metrics.correlation, ((want[n], got[n]) for want, got in pairs))
        for n, name in enumerate(labels)
    }
    means = {key: fmean(own[key] for own in each.values()) for key in each[labels[0]]}
    return means | {"count": len(pairs)} | ({"per_class": each} if given.per_class else {})


TASK = Task(
    name="classify",
    summary="Label texts or pairs, or predict a number.",
    example='"A fine film."',
    heads=("sequence",),
    input=inputs.Pairs,
    options=ClassifyOptions,
    run=classify,
    result=Classification,
    cells=_cells,
    measures=_measures,
)
