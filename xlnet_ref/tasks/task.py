"""What a task is. Its method, command, bulk job, Ray path and route are all made from this."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from importlib import import_module
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from ..call.backend import Backend
from ..call.checks import MAX_WINDOW
from ..checkpoint.config import ModelConfig
from ..checkpoint.families import HEADS
from ..errors import XLNetError
from ..options import Keywords, Options, bool_option, choice_option, int_option
from ..text.layout import MIN_LENGTH
from ..text.tokenizer.settings import MIN_WINDOW
from .inputs import TextInput, warning_of_unknown

Record = dict[str, Any]  # a JSON object
Result = TypeVar("Result")
Given = TypeVar("Given", bound="TaskOptions")


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    title = "long texts"

    progress: bool = bool_option(False, "show a bar on standard error", has_flag=False)
    window: int | None = int_option(
        None, "tokens read at once (default: as the model was trained)", MIN_WINDOW, MAX_WINDOW
    )


@dataclass(frozen=True, kw_only=True)
class TruncationOptions(TaskOptions):
    title = "long texts"

    max_length: int | None = int_option(
        None,
        "cut each input to this many tokens (default: as in training, if that cut them)",
        MIN_LENGTH,
    )
    truncation_side: str | None = choice_option(
        None, "the end that is cut off (default: the tokenizer's)", ("left", "right")
    )


def as_trained(backend: Backend, options: Given) -> Given:
    """Texts are cut where they were in training, unless the user gives a length or a window."""
    if (
        backend.maybe_tokenizer
        and isinstance(options, TruncationOptions)
        and not (options.max_length or options.window)
    ):
        return replace(options, max_length=backend.maybe_tokenizer.manner.max_length)
    return options


def fields_of(result: Any) -> Record:
    return dict(vars(result))


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(Generic[Keywords, Result]):
    name: str
    summary: str  # a line for --help
    example: str  # of the command's arguments after the model
    heads: tuple[str, ...] = tuple(HEADS)  # those that can do it
    suits: Callable[[ModelConfig], bool] = field(default=lambda _: True)  # or else `run` refuses
    input: type[TextInput] = TextInput
    options: Callable[Keywords, TaskOptions]
    run: Callable[[Backend, Iterable[Any], Any], Iterator[Result]]  # one result for each input
    result: Any  # its type, from which a file's columns follow
    json: Callable[[Result], Record] = fields_of
    cells: Callable[[Result, ModelConfig], list[Any]] | None = None  # to print; or else the JSON's

    @property
    def option_class(self) -> type[TaskOptions]:
        assert isinstance(self.options, type)
        return self.options

    def __call__(self, backend: Backend, items: Iterable[Any], options: Any) -> Iterator[Result]:
        config = backend.config
        if config.head not in self.heads:
            needed = HEADS[self.heads[0]]
            source = "run `xlnet-ref finetune`" if needed.is_trained else "use a pretrained model"
            raise XLNetError(
                f"{self.name} needs {needed.description}, but this model has "
                f"{config.kind.description}. It can "
                f"{', '.join(task.name for task in tasks_of(config))}. To {self.name}, {source}."
            )
        if backend.maybe_tokenizer:
            items = warning_of_unknown(backend.maybe_tokenizer, items, self.input.parameter)
        return self.run(backend, items, as_trained(backend, options))

    def blank(self, labels: Iterable[str]) -> Record:
        """A record with every key and type, which real ones need not show."""
        return self.json(_blank(self.result, labels))


class Registry(Mapping[str, Task[..., Any]]):
    """Tasks by name. Each is imported on use, so that a command waits only for its own."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def __getitem__(self, name: str) -> Task[..., Any]:
        if name not in self.names:
            raise KeyError(name)
        task: Task[..., Any] = import_module(f".{name}", __package__).TASK
        return task

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


# A model is for the first of these that its head can do.
TASKS = Registry(
    "classify", "zero_shot", "rerank", "tag", "answer", "choose", "seq2seq", "fill", "score",
    "generate", "embed",
)  # fmt: skip


def tasks_of(config: ModelConfig) -> list[Task[..., Any]]:
    """What a model can do, beginning with what it is for."""
    return [task for task in TASKS.values() if config.head in task.heads and task.suits(config)]


def _blank(kind: Any, labels: Iterable[str]) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _blank(hint, labels) for name, hint in get_type_hints(kind).items()})
    if kind is np.ndarray:
        return np.zeros(0)
    if get_origin(kind) is dict:
        return dict.fromkeys(labels, 0.0)
    if get_origin(kind) in (list, tuple):
        return [_blank(get_args(kind)[0], labels)]
    return _blank(get_args(kind)[0], labels) if get_args(kind) else kind()
