"""A request's inputs as they wait, and how a batch of them is run."""

import ctypes
import platform
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from xlnet_ref.call.backend import Backend
from xlnet_ref.tasks.generate import generate_each
from xlnet_ref.tasks.generate_options import GenerateOptions
from xlnet_ref.tasks.inputs import ItemError
from xlnet_ref.tasks.task import TASKS, Task

LONG = 1024  # tokens in one input
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


@dataclass(frozen=True)
class Call:
    """Inputs share a batch if their calls are equal."""

    task: Task[..., Any]
    options: Any  # the task's
    problem: str | None = None  # what to make of a classifier's logits, if not what its config says
    new_tokens: int = field(default=0, compare=False)  # prompts leave their batch one by one

    @classmethod
    def of(cls, name: str, keywords: Mapping[str, Any], problem: str | None = None) -> "Call":
        return cls(TASKS[name], TASKS[name].option_class.of(**keywords), problem)

    @property
    def generates(self) -> bool:
        return isinstance(self.options, GenerateOptions)


@dataclass(eq=False)
class QueuedInput:
    """One input of a request."""

    call: Call
    value: Any
    tokens: int
    index: int = 0  # among its request's inputs
    stream: Callable[[str], object] | None = None
    result: Future[Any] = field(default_factory=Future)  # cancelled if its caller leaves

    def finish(self, outcome: Any) -> None:
        if isinstance(outcome, ItemError):  # its index counts within the batch
            outcome = ItemError(self.index, outcome.reason)
        with suppress(InvalidStateError):
            if isinstance(outcome, Exception):
                self.result.set_exception(outcome)
            else:
                self.result.set_result(outcome)


def run_batch(backend: Backend, inputs: list[QueuedInput]) -> None:
    try:
        (_run_generation if inputs[0].call.generates else _run_task)(backend, inputs)
    finally:
        if _IS_GLIBC and any(queued.tokens > LONG for queued in inputs):
            ctypes.CDLL(None).malloc_trim(0)  # it would keep what a long text has freed


def _run_task(backend: Backend, inputs: list[QueuedInput]) -> None:
    call = inputs[0].call
    if call.problem:
        backend.config = replace(backend.config, problem_type=call.problem)
    results = list(call.task(backend, [queued.value for queued in inputs], call.options))
    for queued, result in zip(inputs, results, strict=True):
        queued.finish(result)


def _run_generation(backend: Backend, inputs: list[QueuedInput]) -> None:
    """As `generate_many`, but each caller is answered as soon as its own prompt stops."""

    def stream(index: int, text: str) -> None:
        if write := inputs[index].stream:
            write(text)

    def is_wanted(index: int, written: int) -> bool:
        return written < inputs[index].call.new_tokens and not inputs[index].result.cancelled()

    most = max(queued.call.new_tokens for queued in inputs)
    options = replace(inputs[0].call.options, max_new_tokens=most, stream=stream)
    for index, result in generate_each(
        backend, [queued.value for queued in inputs], options, is_wanted
    ):
        inputs[index].finish(result)
