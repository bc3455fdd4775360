"""Measuring a model on a file with answers. The head decides the reader and the measures."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from ..call.backend import Backend
from ..checkpoint.config import MULTI_LABEL, REGRESSION
from ..errors import XLNetError
from ..text import readers
from . import inputs, metrics
from .answer import answer
from .batching import in_groups
from .choose import choose
from .classify import Classification, classify
from .score import perplexity, score
from .tag import tag

Measures = dict[str, float]
Gold = TypeVar("Gold")
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Job:
    backend: Backend
    path: str | os.PathLike[str]
    options: readers.ReadOptions | None
    window: int
    max_length: int | None
    progress: bool

    def paired(
        self,
        examples: Iterable[tuple[Gold, Item]],
        run: Callable[[Iterator[Item]], Iterator[Result]],
    ) -> Iterator[tuple[Gold, Result]]:
        """Each example's gold value beside the task's result."""
        pairs: Iterable[tuple[Gold, list[Result]]] = in_groups(
            ((gold, [item]) for gold, item in examples), run
        )
        if self.progress:
            from tqdm import tqdm

            pairs = tqdm(pairs, unit=" examples", leave=False, disable=None)
        return ((gold, result) for gold, (result,) in pairs)

    def measured(
        self, measure: Callable[[Any, Any], Measures], pairs: Iterable[tuple[Any, Any]]
    ) -> Measures:
        both = list(pairs)
        if not both:
            raise self.empty()
        return measure(*zip(*both, strict=True)) | {"count": len(both)}

    def classified(self, texts: Iterable[inputs.Text]) -> Iterator[Classification]:
        return classify(self.backend, texts, window=self.window, max_length=self.max_length)

    def problem(self, line: int, message: str) -> XLNetError:
        return XLNetError(f"{self.path}, line {line}: {message}")

    def empty(self) -> XLNetError:
        return XLNetError(f"{self.path} has nothing to evaluate on. Give a file with examples.")


def evaluate(
    backend: Backend,
    path: str | os.PathLike[str],
    *,
    options: readers.ReadOptions | None,
    window: int,
    max_length: int | None,
    progress: bool,
) -> Measures:
    config = backend.config
    if not isinstance(path, str | os.PathLike):
        raise XLNetError(f"evaluate reads a file, but got {type(path).__name__}. Give its path.")
    if not isinstance(options, readers.ReadOptions | None):
        raise XLNetError("options must be a ReadOptions, from xlnet_ref.text.readers.")
    if config.head == "bare":
        raise XLNetError(
            "This model has no head, so there is nothing to measure. "
            "`xlnet-ref finetune --from` adds one."
        )
    if max_length is not None and config.head not in ("sequence", "choice"):
        raise XLNetError("max_length is for classifiers and multiple choice. Leave it out.")
    by_head = {
        "sequence": _regression if config.problem == REGRESSION else _classification,
        "token": _tagging,
        "choice": _choices,
        "span": _answers,
        "beam": _answers,
        "language": _perplexity,
    }
    return by_head[config.head](_Job(backend, path, options, window, max_length, progress))


def _label_finder(job: _Job) -> Callable[[str, int], str]:
    """From a file's label to the model's: by name, or else by number."""
    labels = job.backend.config.labels
    known = {label: label for label in labels}
    folded = [label.casefold() for label in labels]
    if len(set(folded)) == len(labels):
        known = dict(zip(folded, labels, strict=True)) | known
    # If the names are numbers themselves, such as 1 to 5 stars, a number is never an index.
    if not any(re.fullmatch(r"-?\d+", label) for label in labels):
        known = {f"{p}{n}": label for n, label in enumerate(labels) for p in ("", "label_")} | known

    def find(gold: str, line: int) -> str:
        label = known.get(gold, known.get(gold.casefold()))
        if label is None:
            raise job.problem(
                line,
                f"the label {gold!r:.60} is not one of the model's: {', '.join(labels):.200}. "
                "Use those, or name the model's labels with id2label in its config.json.",
            )
        return label

    return find


def _classification(job: _Job) -> Measures:
    find, several = _label_finder(job), job.backend.config.problem == MULTI_LABEL

    def gold(example: readers.Labelled) -> list[str]:
        if len(example.labels) != 1 and not several:
            raise job.problem(
                example.line, f"{len(example.labels)} labels, but the model gives one. Keep one."
            )
        return [find(label, example.line) for label in example.labels]

    examples = ((gold(each), each.text) for each in readers.read_labelled(job.path, job.options))
    pairs = job.paired(examples, job.classified)
    if several:
        return job.measured(metrics.multi_label, ((want, got.labels) for want, got in pairs))
    return job.measured(metrics.classification, ((want[0], got.label) for want, got in pairs))


def _regression(job: _Job) -> Measures:
    if len(job.backend.config.labels) > 1:
        raise XLNetError(
            "This model predicts several numbers, and a file gives one. Compare classify's scores."
        )
    examples = ((each.value, each.text) for each in readers.read_scored(job.path, job.options))
    pairs = job.paired(examples, job.classified)
    return job.measured(metrics.correlation, ((want, got.score) for want, got in pairs))


def _tagging(job: _Job) -> Measures:
    find = _label_finder(job)
    examples = (
        ([find(label, each.line) for label in each.tags], each.words)
        for each in readers.read_tagged(job.path, job.options)
    )
    pairs = job.paired(examples, lambda words: tag(job.backend, words, window=job.window))
    tags = ((want, [word.label for word in got.words]) for want, got in pairs)
    return job.measured(metrics.entity_scores, tags)


def _choices(job: _Job) -> Measures:
    def examples() -> Iterator[tuple[int, Any]]:
        for each in readers.read_choices(job.path, job.options):
            if each.answer is None:
                raise job.problem(each.line, "no answer is given. Add it, or pass --label-column.")
            yield each.answer, (each.context, each.question, each.options)

    def accuracy(gold: list[int], predicted: list[int]) -> Measures:
        return {"accuracy": metrics.classification(gold, predicted)["accuracy"]}

    pairs = job.paired(
        examples(),
        lambda asked: choose(job.backend, asked, window=job.window, max_length=job.max_length),
    )
    return job.measured(accuracy, ((want, got.index) for want, got in pairs))


def _answers(job: _Job) -> Measures:
    def examples() -> Iterator[tuple[list[str], Any]]:
        for each in readers.read_questions(job.path, job.options):
            if each.answers is None:
                raise XLNetError(
                    f"{job.path} gives no answers for question {each.id!r:.60}. "
                    "Add them, or pass --label-column."
                )
            yield [span.text for span in each.answers], (each.question, each.context)

    pairs = job.paired(examples(), lambda asked: answer(job.backend, asked, window=job.window))
    return job.measured(metrics.squad, ((want, got.answer) for want, got in pairs))


def _perplexity(job: _Job) -> Measures:
    lines = ((None, line) for line in readers.read_lines(job.path, job.options) if line.strip())
    total, tokens, count = 0.0, 0, 0
    for _, got in job.paired(lines, lambda texts: score(job.backend, texts, window=job.window)):
        total, tokens, count = total + got.log_likelihood, tokens + len(got.tokens), count + 1
    if not tokens:
        raise job.empty()
    return {
        "perplexity": perplexity(total, tokens),
        "loss": -total / tokens,
        "tokens": tokens,
        "count": count,
    }
