"""One task over the rows of a file, for the commands and for Ray. A bad row fails alone."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..call.backend import Backend
from ..errors import BackendError, XLNetError
from ..tasks.inputs import TextInput, require_pair
from ..tasks.task import Record, Task, TaskOptions
from ..text.coverage import covered
from ..text.readers import ReadOptions

if TYPE_CHECKING:
    from ..text.readers import Data

ERROR = "error"
_SAMPLE = "A Café's 1,299 naïve <unk> words."


@dataclass(frozen=True)
class Input:
    item: Any  # what the task takes, or the XLNetError that reading it raised
    place: str = ""
    kept: dict[str, Any] = field(default_factory=dict)


@dataclass
class BulkJob:
    backend: Backend
    task: Task[..., Any]
    options: TaskOptions
    shared: TextInput  # what goes with every input
    reading: ReadOptions | None = None
    keep: Sequence[str] = ()
    marks_errors: bool = False
    kept_types: dict[str, Any] = field(default_factory=dict)  # Arrow's, if the input has them

    def __post_init__(self) -> None:
        self._run([])  # refuse a wrong head or option before waiting for any input

    @property
    def model_settings(self) -> str:
        """A hash of what decides the answers, apart from the weights."""
        backend, text = self.backend, self.backend.maybe_tokenizer
        parts: list[Any] = [
            backend.config.problem_type,
            backend.modules and [*backend.modules.files.values()],
        ]
        if text:
            manner = text.manner
            parts += [text.encode(_SAMPLE), len(text), text.layout.cuts_left]
            parts += [manner.like, manner.segment_ids, manner.special_tokens]
            # Only where they differ from what `like` alone gives, which is all that old jobs had.
            usual = manner.as_transformers == bool(manner.like) and not manner.window
            parts += [] if usual else [manner.rules, manner.window, manner.max_length]
        return f"{zlib.crc32(repr(parts).encode()):08x}"

    def read(self, data: "Data") -> Iterator[Input]:
        """Bad rows come in their places, and a fault that ends the file is raised after them."""
        from ..text.readers.opening import read_source
        from ..text.readers.source import Source  # a task on given texts never waits for it

        bad: list[Input] = []
        source = Source(self.reading, self.keep, lambda e: bad.append(Input(e, "", source.kept)))
        self.kept_types = source.kept_types
        try:
            for item in read_source(source, data, self.shared.read):
                yield from bad
                bad.clear()
                if self.task.name == "classify":
                    require_pair(self.backend.tokenizer, item, source.name)
                yield Input(item, source.place(source.line), source.kept)
        except XLNetError:
            yield from bad
            raise
        yield from bad

    def covered(self, inputs: Iterator[Input], name: object) -> Iterator[Input]:
        """A file's inputs, unless the vocabulary lacks most of their characters."""
        text = self.backend.maybe_tokenizer
        return covered(text, inputs, name, lambda each: each.item) if text else inputs

    def columns(self, name: str, header: Sequence[str]) -> str:
        """Which of a table's columns will be read. It raises if that is not settled."""
        from ..text.readers.source import Source
        from ..text.readers.values import BadFileError, BadValueError

        source = Source(self.reading, self.keep, lambda _: None)
        source.name, source.format, source.content = name, "memory", [dict.fromkeys(header)]
        source.types = [None] * len(header)
        try:
            list(self.shared.read(source))
        except (BadFileError, BadValueError) as error:
            raise XLNetError(f"{name}: {error}") from None
        return source.columns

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
            if type(error) is BackendError:  # it would mark every row
                raise
            if len(inputs) > 1:
                yield from self._apart(inputs[: len(inputs) // 2])
                yield from self._apart(inputs[len(inputs) // 2 :])
            else:
                reason = getattr(error, "reason", error)
                yield XLNetError(f"{inputs[0].place}: {reason}")

    def _run(self, items: list[Any]) -> list[Any]:
        options = replace(self.options, **self.shared.keywords(len(items)))
        return list(self.task(self.backend, items, options))

    def record(self, result: Any) -> Record:
        """A vector stays an array."""
        if isinstance(result, XLNetError):
            return dict.fromkeys(self.example) | {ERROR: str(result)}
        return self.task.json(result) | ({ERROR: None} if self.marks_errors else {})

    def cells(self, result: Any) -> list[Any]:
        if isinstance(result, XLNetError):
            return [f"error: {result}"]
        cells = self.task.cells
        return cells(result, self.backend.config) if cells else [*self.task.json(result).values()]

    def row(self, each: Input, record: Record) -> Record:
        """The kept columns, then the result's."""
        return {self.kept_name(name): each.kept.get(name) for name in self.keep} | record

    def kept_name(self, name: str) -> str:
        return f"input_{name}" if name in self.example else name

    @cached_property
    def example(self) -> Record:
        """A record with every column and type, which the first rows need not show."""
        record = self.task.blank(self.backend.config.labels)
        if any(isinstance(value, np.ndarray) for value in record.values()):  # of what shape?
            record = self.task.json(*self._run([self.shared.example]))
        return record | ({ERROR: None} if self.marks_errors else {})
