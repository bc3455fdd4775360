"""Measuring a model on a file with answers. The head decides the reader and the measures."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ..call.backend import Backend
from ..checkpoint.config import MULTI_LABEL, REGRESSION
from ..errors import XLNetError, warn
from ..text import readers
from . import inputs, metrics, schemes
from .answer import answer
from .batching import in_groups
from .choose import choose
from .classify import classify, text_logits
from .score import perplexity, score
from .tag import tag

Measures = dict[str, float]
Gold = TypeVar("Gold")
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Job:
    backend: Backend
    data: Any  # whatever the readers take
    options: readers.ReadOptions | None
    keywords: Mapping[str, Any]  # for the task
    progress: bool

    @property
    def name(self) -> str:
        return str(self.data) if isinstance(self.data, str | os.PathLike) else "the data"

    def paired(
        self, examples: Iterable[tuple[Gold, Any]], task: Callable[..., Iterator[Result]]
    ) -> Iterator[tuple[Gold, Result]]:
        """Each example's gold value beside the task's result."""
        pairs: Iterable[tuple[Gold, list[Result]]] = in_groups(
            ((gold, [item]) for gold, item in examples),
            lambda items: task(self.backend, items, **self.keywords),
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

    def problem(self, line: int, message: str) -> XLNetError:
        unit = "line" if isinstance(self.data, str | os.PathLike) else "row"
        return XLNetError(f"{self.name}, {unit} {line}: {message}")

    def empty(self) -> XLNetError:
        return XLNetError(f"{self.name} has nothing to evaluate on. Give a file with examples.")


def evaluate(
    backend: Backend,
    data: Any,
    *,
    options: readers.ReadOptions | None,
    progress: bool,
    **keywords: Any,
) -> Measures:
    """`keywords` go to the task, unless they are None."""
    config = backend.config
    if not isinstance(options, readers.ReadOptions | None):
        raise XLNetError("options must be a ReadOptions, from xlnet_ref.text.readers.")
    task = next((name for name in config.kind.tasks if name in _TASKS), None)
    if task is None:
        raise XLNetError(
            "This model has no head, so there is nothing to measure. "
            "`xlnet-ref finetune --from` adds one."
        )
    measure, accepted = _TASKS[task]
    if task == "classify" and config.problem != MULTI_LABEL:
        accepted = ("max_length",)
        measure = _regression if config.problem == REGRESSION else measure
    given = {name: value for name, value in keywords.items() if value is not None}
    if wrong := [name for name in given if name not in ("window", *accepted)]:
        raise XLNetError(
            f"{wrong[0]} has no effect on this model, whose task is {task}. Leave it out; "
            f"it takes {', '.join(('window', *accepted))}."
        )
    return measure(_Job(backend, data, options, given, progress))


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
                "Use those, or name the model's labels with `label_names` (--label-names).",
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

    examples = ((gold(each), each.text) for each in readers.read_labelled(job.data, job.options))
    pairs = job.paired(examples, classify)
    if several:
        return job.measured(metrics.multi_label, ((want, got.labels) for want, got in pairs))
    return job.measured(metrics.classification, ((want[0], got.label) for want, got in pairs))


def _regression(job: _Job) -> Measures:
    if len(job.backend.config.labels) > 1:
        raise XLNetError(
            "This model predicts several numbers, and a file gives one. Compare classify's scores."
        )
    examples = ((each.value, each.text) for each in readers.read_scored(job.data, job.options))
    pairs = job.paired(examples, text_logits)
    return job.measured(metrics.correlation, ((want, float(got[0])) for want, got in pairs))


def _tagging(job: _Job) -> Measures:
    find = _label_finder(job)
    examples = (
        ([find(label, each.line) for label in each.tags], each.words)
        for each in readers.read_tagged(job.data, job.options)
    )
    gold_tags, found_tags, gold_entities, found_entities = [], [], [], []
    for want, got in job.paired(examples, tag):
        words = got.words
        gold_tags += want
        found_tags += [word.label for word in words]
        spans = schemes.entities(want)
        gold_entities.append({(type, words[a].start, words[b - 1].end) for type, a, b in spans})
        # Under `like`, an offset may include the space before a word.
        found_entities.append(
            {(e.label, e.end - len(e.text.lstrip()), e.end) for e in got.entities}
        )
    if not gold_entities:
        raise job.empty()
    measures = metrics.accuracy(gold_tags, found_tags) | {"count": len(gold_entities)}
    if schemes.is_known(gold_tags):
        return metrics.entity_scores(gold_entities, found_entities) | measures
    if not schemes.are_numbered(gold_tags):  # for those, `tag` has said what to do
        odd = next(label for label in gold_tags if not schemes.is_known([label]))
        warn(f"There is no entity F1, because {odd!r:.40} is not IOB, IOBES, BILOU or BMES.")
    return measures


def _choices(job: _Job) -> Measures:
    def examples() -> Iterator[tuple[int, Any]]:
        for each in readers.read_choices(job.data, job.options):
            if each.answer is None:
                raise job.problem(each.line, "no answer is given. Add it, or pass --label-column.")
            yield each.answer, (each.context, each.question, each.options)

    pairs = job.paired(examples(), choose)
    return job.measured(metrics.accuracy, ((want, got.index) for want, got in pairs))


def _answers(job: _Job) -> Measures:
    def examples() -> Iterator[tuple[list[str], Any]]:
        for each in readers.read_questions(job.data, job.options):
            if each.answers is None:
                raise XLNetError(
                    f"{job.name} gives no answers for question {each.id!r:.60}. "
                    "Add them, or pass --label-column."
                )
            yield [span.text for span in each.answers], (each.question, each.context)

    pairs = job.paired(examples(), answer)
    return job.measured(metrics.squad, ((want, got.answer) for want, got in pairs))


def _perplexity(job: _Job) -> Measures:
    lines = ((None, line) for line in readers.read_lines(job.data, job.options) if line.strip())
    total, tokens, count = 0.0, 0, 0
    for _, got in job.paired(lines, partial(score, window=inputs.WINDOW)):
        total, tokens, count = total + got.log_likelihood, tokens + len(got.tokens), count + 1
    if not tokens:
        raise job.empty()
    return {
        "perplexity": perplexity(total, tokens),
        "loss": -total / tokens,
        "tokens": tokens,
        "count": count,
    }


# How each task is measured, and which of its options, beside `window`, bear on that.
_TASKS: dict[str, tuple[Callable[[_Job], Measures], tuple[str, ...]]] = {
    "classify": (_classification, ("max_length", "threshold")),
    "tag": (_tagging, ("aggregation",)),
    "choose": (_choices, ("max_length",)),
    "answer": (_answers, ("max_answer_length", "no_answer_threshold", "stride")),
    "score": (_perplexity, ()),
}
