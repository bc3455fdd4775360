"""One task over the rows of a file, for the commands and for Ray. A bad row fails alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, is_dataclass
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from ..errors import XLNetError
from ..text.readers import Data, ReadOptions
from ..text.readers.choices import choices
from ..text.readers.questions import questions
from ..text.readers.source import Source
from ..text.readers.texts import texts
from . import records
from .methods import Tasks
from .records import Record

TASKS = (*records.RECORDS, "generate")
SHARED = ("pair", "context", "option", "span")  # options that are part of every input
ERROR = "error"


@dataclass(frozen=True)
class Input:
    item: Any  # what the task's method takes, or the XLNetError that reading it raised
    place: str = ""
    kept: dict[str, Any] = field(default_factory=dict)


@dataclass
class Job:
    """`options` are the keywords of the task's method, and those in `SHARED`."""

    model: Tasks
    task: str
    options: dict[str, Any]
    reading: ReadOptions | None = None
    keep: Sequence[str] = ()
    marks_errors: bool = False
    kept_types: dict[str, Any] = field(default_factory=dict)  # Arrow's, if the input has them

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise XLNetError(f"There is no task {self.task!r:.40}. Use one of {', '.join(TASKS)}.")
        self._run([])  # refuse a wrong head or option before waiting for any input

    def read(self, data: Data) -> Iterator[Input]:
        """Bad rows come in their places, and a fault that ends the file is raised after them."""
        bad: list[Input] = []
        source = Source(self.reading, self.keep, lambda e: bad.append(Input(e, "", source.kept)))
        self.kept_types = source.kept_types
        try:
            for item in source.read(data, self._items):
                yield from bad
                bad.clear()
                yield Input(item, source.place(source.line), source.kept)
        except XLNetError:
            yield from bad
            raise
        yield from bad

    def columns(self, name: str, header: Sequence[str]) -> str:
        """Which of a table's columns will be read. It raises if that is not settled."""
        source = Source(self.reading, self.keep, lambda _: None)
        source.name, source.format, source.content = name, "memory", [dict.fromkeys(header)]
        source.types = [None] * len(header)
        list(self._items(source))
        return source.columns

    def _items(self, source: Source) -> Iterator[Any]:
        has_context = self.options.get("context") is not None
        if self.task == "answer" and not has_context:
            yield from ((each.question, each.context) for each in questions(source))
        elif self.task == "choose" and not has_context and not self.options.get("option"):
            yield from ((each.context, each.question, each.options) for each in choices(source))
        else:
            takes_pairs = self.task in ("classify", "embed") and self.options.get("pair") is None
            for text in texts(source, conll=self.task == "tag"):
                if not isinstance(text, str) and not takes_pairs:
                    raise source.problem(
                        source.line,
                        "these are pairs of texts, but this task reads one text. "
                        "Choose it with --text-column, or pass --format text.",
                    )
                yield self.item(text)

    def item(self, text: Any) -> Any:
        pair, context, options = map(self.options.get, ("pair", "context", "option"))
        if self.task == "choose" and options:
            return context or "", text, options
        if self.task == "choose":
            raise XLNetError("A question needs options. Pass --option TEXT for each of them.")
        if self.task == "answer" and context is None:
            raise XLNetError("A question needs a context. Pass --context TEXT, or --input FILE.")
        second = context if self.task == "answer" else pair
        return text if second is None else (text, second)

    def results(self, inputs: Sequence[Input]) -> Iterator[tuple[Input, Any]]:
        """Each input with its result or, if errors are marked, its XLNetError."""
        found = self._apart([each for each in inputs if not isinstance(each.item, XLNetError)])
        for each in inputs:
            result = each.item if isinstance(each.item, XLNetError) else next(found)
            if isinstance(result, XLNetError) and not self.marks_errors:
                raise result
            yield each, result

    def _apart(self, inputs: Sequence[Input]) -> Iterator[Any]:
        try:
            yield from self._run([each.item for each in inputs])
        except XLNetError as error:
            if len(inputs) > 1:
                yield from self._apart(inputs[: len(inputs) // 2])
                yield from self._apart(inputs[len(inputs) // 2 :])
            else:
                reason = getattr(error, "reason", error)
                yield XLNetError(f"{inputs[0].place}: {reason}")

    def _run(self, items: list[Any]) -> Any:
        keywords = {name: value for name, value in self.options.items() if name not in SHARED}
        if self.options.get("span"):
            keywords["spans"] = [self.options["span"]] * len(items)
        return getattr(self.model, self._method)(items, **keywords)

    @property
    def _method(self) -> str:
        return "generate_many" if self.task == "generate" else self.task

    def record(self, item: Any, result: Any) -> Record:
        """A vector stays an array."""
        if isinstance(result, XLNetError):
            return dict.fromkeys(self.example) | {ERROR: str(result)}
        if self.task == "generate":
            record = records.generation(result, item, self.model.tokenizer)
        elif self.task == "embed":
            record = {"embedding": result}
        else:
            record = records.RECORDS[self.task](result)
        return record | {ERROR: None} if self.marks_errors else record

    def row(self, each: Input, record: Record) -> Record:
        """The kept columns, then the result's."""
        return {self.kept_name(name): each.kept.get(name) for name in self.keep} | record

    def kept_name(self, name: str) -> str:
        return f"input_{name}" if name in self.example else name

    @cached_property
    def example(self) -> Record:
        """A record with every column and type, which the first rows need not show."""
        if self.task == "embed":
            vectors = self._run([self.item("a")])
            return self.record("", np.zeros_like(vectors[0]))
        listed = get_type_hints(getattr(self.model, self._method))["return"]
        return self.record("", _example(get_args(listed)[0], self.model._backend.config.labels))


def _example(kind: Any, labels: Sequence[str]) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _example(hint, labels) for name, hint in get_type_hints(kind).items()})
    if get_origin(kind) is dict:
        return dict.fromkeys(labels, 0.0)
    if get_origin(kind) in (list, tuple):
        return [_example(get_args(kind)[0], labels)]
    return _example(get_args(kind)[0], labels) if get_args(kind) else kind()
