"""One evaluation's examples: reading them, running a task on them, and noting its mistakes."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..call.backend import Backend
from ..errors import XLNetError, option_name
from ..tasks.inputs import require_pair
from ..tasks.task import Record
from ..tasks.windows import in_groups
from ..text.coverage import covered
from ..text.readers import ReadOptions
from ..text.readers.bad_rows import BadRowFilter

Metrics = dict[str, Any]  # numbers, but for `per_class` and `confusion`
Gold = TypeVar("Gold")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Evaluation:
    backend: Backend
    data: Any  # whatever the readers take
    reading: ReadOptions | None
    options: Any  # the task's
    per_class: bool
    bad_rows: BadRowFilter
    items: Sequence[Any] | None  # the examples, if they have been read already
    mistakes: list[Record] | None  # if they are wanted
    targets: Any = None  # if they are apart from the data

    @property
    def name(self) -> str:
        return str(self.data) if isinstance(self.data, str | os.PathLike) else "the data"

    def examples(
        self, reader: Callable[..., Iterable[Any]], split: Callable[[Any], tuple[Gold, Any]]
    ) -> Iterator[tuple[tuple[Any, Gold], Any]]:
        """For `paired`. `split` gives an example's gold value and the task's input, or refuses."""
        items = self.items or reader(self.data, self.reading, on_error=self.bad_rows.reject)
        for item, (gold, given) in self.bad_rows.passed(items, lambda item: (item, split(item))):
            if self.items is None:
                require_pair(self.backend.tokenizer, given, self.name)
            yield (item, gold), given

    def mistake(self, where: Record, label: Any, predicted: Any, score: float) -> None:
        if self.mistakes is not None:
            self.mistakes.append(where | {"label": label, "predicted": predicted, "score": score})

    def paired(
        self, examples: Iterable[tuple[Gold, Any]], task: Callable[..., Iterator[Result]]
    ) -> Iterator[tuple[Gold, Result]]:
        """Each example's gold value beside the task's result."""
        if self.items is None:  # or else the trainer has checked them
            examples = covered(self.backend.tokenizer, examples, self.name, lambda x: x[1])
        pairs: Iterable[tuple[Gold, list[Result]]] = in_groups(
            ((gold, [item]) for gold, item in examples),
            lambda items: task(self.backend, items, self.options),
        )
        if self.options.progress:
            from tqdm import tqdm

            pairs = tqdm(pairs, unit=" examples", leave=False, disable=None)
        return ((gold, result) for gold, (result,) in pairs)

    def computed(
        self, compute: Callable[[Any, Any], Metrics], pairs: Iterable[tuple[Any, Any]]
    ) -> Metrics:
        both = list(pairs)
        if not both:
            raise self.empty()
        return compute(*zip(*both, strict=True)) | {"count": len(both)}

    def problem(self, line: int, message: str) -> XLNetError:
        unit = "line" if isinstance(self.data, str | os.PathLike) else "row"
        return XLNetError(f"{self.name}, {unit} {line}: {message}")

    def empty(self) -> XLNetError:
        return XLNetError(f"{self.name} has nothing to evaluate on. Give a file with examples.")

    def label_finder(self) -> Callable[[str, int], str]:
        """From a file's label to the model's: by name, or else by number."""
        labels = self.backend.config.labels
        known = {label: label for label in labels}
        folded = [label.casefold() for label in labels]
        if len(set(folded)) == len(labels):
            known = dict(zip(folded, labels, strict=True)) | known
        # If the names are numbers themselves, such as 1 to 5 stars, a number is never an index.
        if not any(re.fullmatch(r"-?\d+", label) for label in labels):
            known = {
                f"{p}{n}": label for n, label in enumerate(labels) for p in ("", "label_")
            } | known

        def find(gold: str, line: int) -> str:
            label = known.get(gold, known.get(gold.casefold()))
            if label is None:
                raise self.problem(
                    line,
                    f"the label {gold!r:.60} is not one of the model's: {', '.join(labels):.200}. "
                    f"Use those, or name the model's labels with {option_name('label_names')}.",
                )
            return label

        return find


def no_effect(option: str, task: str) -> XLNetError:
    return XLNetError(
        f"{option_name(option).replace('`', '')} has no effect on this model, whose task is "
        f"{task}. Leave it out."
    )
