"""A label, several labels or a number for each text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..call.backend import Backend
from ..checkpoint.config import MULTI_LABEL, REGRESSION, ModelConfig
from ..errors import XLNetError
from ..files import readers
from ..options import number
from ..spec.arrays import Array
from ..spec.losses import log_softmax, sigmoid
from ..text import layout
from . import inputs, metrics
from .measures import Evaluation, Measures, no_effect
from .task import Cutting, Task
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
    names = result.labels if config.problem == MULTI_LABEL else [result.label]
    return [cell for name in names for cell in (name, result.scores[name])]


def _measures(given: Evaluation) -> Measures:
    problem = given.backend.config.problem
    if problem != MULTI_LABEL and "threshold" in given.options.given():
        raise no_effect("threshold", "classify")
    return _regression(given) if problem == REGRESSION else _labelling(given)


def _labelling(given: Evaluation) -> Measures:
    find, several = given.label_finder(), given.backend.config.problem == MULTI_LABEL

    def gold(example: readers.Labelled) -> list[str]:
        if len(example.labels) != 1 and not several:
            raise given.problem(
                example.line, f"{len(example.labels)} labels, but the model gives one. Keep one."
            )
        return [find(label, example.line) for label in example.labels]

    examples = (
        (gold(each), each.text) for each in readers.read_labelled(given.data, given.reading)
    )
    pairs = given.paired(examples, classify)
    if several:
        return given.measured(metrics.multi_label, ((want, got.labels) for want, got in pairs))
    return given.measured(metrics.classification, ((want[0], got.label) for want, got in pairs))


def _regression(given: Evaluation) -> Measures:
    if len(given.backend.config.labels) > 1:
        raise XLNetError(
            "This model predicts several numbers, and a file gives one. Compare classify's scores."
        )
    examples = ((each.value, each.text) for each in readers.read_scored(given.data, given.reading))
    pairs = given.paired(examples, text_logits)
    return given.measured(metrics.correlation, ((want, float(got[0])) for want, got in pairs))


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
