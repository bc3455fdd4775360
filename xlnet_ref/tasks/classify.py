"""A label, several labels or a number for each text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..call.backend import Backend
from ..checkpoint.config import MULTI_LABEL, REGRESSION, ModelConfig
from ..errors import XLNetError, option_name
from ..options import float_option
from ..spec.arrays import Array
from ..spec.losses import log_softmax, sigmoid
from ..text import layout, readers
from . import inputs
from .task import Task, TruncationOptions
from .windows import summary_logits


@dataclass(frozen=True, kw_only=True)
class Classification:
    label: str  # the one with the highest score
    score: float  # a probability; in regression, the predicted value
    scores: dict[str, float]
    labels: tuple[str, ...]  # those that apply: one, or any number, or none in regression


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(TruncationOptions):
    threshold: float = float_option(
        0.5, "of multiple labels, those above this apply", "[0, 1]", "P"
    )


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
    backend: Backend, texts: Iterable[inputs.Text], options: TruncationOptions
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


def in_order(example: "readers.Scored", labels: Sequence[str]) -> list[float]:
    """The example's targets as the model gives them: by name, or else as they stand."""
    named = dict(zip(example.names, example.values, strict=False))
    if len(example.values) != len(labels):
        raise XLNetError(
            f"{len(example.values)} target(s), but the model gives {len(labels)}. Name a column "
            f"for each with {option_name('label_column')}."
        )
    return [named[name] for name in labels] if {*named} == {*labels} else [*example.values]


TASK = Task(
    name="classify",
    summary="Label texts or pairs, or predict a number.",
    example='"A fine film."',
    heads=("sequence",),
    input=inputs.PairInput,
    options=ClassifyOptions,
    run=classify,
    result=Classification,
    cells=_cells,
)
