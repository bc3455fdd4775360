"""Whether a bundle gives the spec's whole answers: a text's labels, its entities or its span."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xlnet_ref.call.backend import Backend
from xlnet_ref.checkpoint.config import REGRESSION
from xlnet_ref.errors import XLNetWarning
from xlnet_ref.tasks.inputs import text_pair
from xlnet_ref.tasks.task import tasks_of

from .probes import Text

_ANSWERS: dict[str, Callable[[Any], object]] = {  # by task, without their scores
    "classify": lambda result: result.labels,
    "tag": lambda result: [(each.label, each.start, each.end) for each in result.entities],
    "answer": lambda result: (result.start, result.end),
    "seq2seq": lambda result: result.token_ids,
}


def same_answers(spec: Backend, bundle: Backend, texts: Sequence[Text]) -> Iterator[bool]:
    """For each text that the model's task takes. A model that gives numbers has no such answer."""
    task, config = tasks_of(spec.config)[0], spec.config
    is_regression = config.kind.classifies and config.problem == REGRESSION
    if not texts or task.name not in _ANSWERS or is_regression:
        return
    pairs = list(map(text_pair, texts))
    inputs: list[Text] = [first if second is None else (first, second) for first, second in pairs]
    if task.name == "answer":
        inputs = [each for each in inputs if isinstance(each, tuple)]
    elif task.name != "classify":
        inputs = [first for first, _ in pairs]
    with warnings.catch_warnings(action="ignore", category=XLNetWarning):
        both = [list(task(each, inputs, task.option_class.of())) for each in (spec, bundle)]
    for expected, found in zip(*both, strict=True):
        yield _ANSWERS[task.name](expected) == _ANSWERS[task.name](found)
