"""Sharing the model among requests: their inputs wait in a queue and leave it in batches."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from inspect import ismethod
from typing import Any

from xlnet_ref.call.backend import Backend
from xlnet_ref.errors import BackendError, XLNetError
from xlnet_ref.tasks.generate import GenerateOptions
from xlnet_ref.tasks.inputs import ItemError
from xlnet_ref.tasks.task import TASKS, Task

from .limits import RefusalError
from .metrics import Metrics

MOST_PROMPTS = 32
PATIENCE = 1.0  # seconds for which a scheduler stands back at most, before it takes a turn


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
class Job:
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


class _AbandonedError(Exception):
    pass


class Paced:
    """A backend whose every method goes through `turn`, which may delay or stop it."""

    def __init__(self, backend: Backend, turn: Callable[[Callable[[], Any]], Any]) -> None:
        self._backend, self._turn = backend, turn

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._backend, name)
        return partial(self._call, found) if ismethod(found) else found

    def _call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = self._turn(partial(method, *arguments, **keywords))
        return Paced(result, self._turn) if isinstance(result, Backend) else result


Run = Callable[[Any, list[Job]], None]  # finishes the jobs, on this backend


@dataclass(eq=False)
class _Request:
    jobs: list[Job]  # those that still wait
    is_under_way: bool = False


class Scheduler:
    """Up to `width` batches are under way, and take turns at the model, a window or a step each.

    A request is in one batch at a time, so it cannot fill them all. While a `lighter` scheduler
    has work, this one stands back, but never for more than half of its time.
    """

    def __init__(
        self,
        backend: Backend,
        run: Run,
        width: int,
        budget: int,
        metrics: Metrics,
        lighter: Sequence["Scheduler"] = (),
    ) -> None:
        self._backend, self._run, self._budget, self._metrics = backend, run, budget, metrics
        self._lighter, self._patience = tuple(lighter), PATIENCE
        self._requests: list[_Request] = []  # the first is served next
        self._lock, self._idle = threading.Lock(), threading.Event()
        self._idle.set()
        self._workers = ThreadPoolExecutor(width)
        self._model = ThreadPoolExecutor(1) if width > 1 else None  # fair, which a lock is not

    def submit(self, jobs: list[Job]) -> None:
        with self._lock:
            self._requests.append(_Request(jobs))
            self._metrics.waiting.inc(len(jobs))
            self._idle.clear()
        self._workers.submit(self._work)

    def _in_turn(self, work: Callable[[], Any]) -> Any:
        return self._model.submit(self._after_lighter, work).result() if self._model else work()

    def _after_lighter(self, work: Callable[[], Any]) -> Any:
        end = time.monotonic() + self._patience
        for other in self._lighter:
            other._idle.wait(max(end - time.monotonic(), 0))
        began = time.monotonic()
        try:
            return work()
        finally:  # what is left of its patience, and as much again as it has worked
            self._patience = min(max(end - began, 0) + time.monotonic() - began, PATIENCE)

    def _work(self) -> None:
        # A batch is chosen only when it can start, so it has whatever came in meanwhile.
        batch, requests = self._in_turn(self._take)
        if batch:
            self._metrics.batch_size.observe(len(batch))
            self._metrics.batch_tokens.observe(sum(job.tokens for job in batch))
            self._attempt(batch)
        with self._lock:
            for request in requests:
                request.is_under_way = False
            self._remove(lambda job: job.result.cancelled())
            unfinished = [request for request in requests if request.jobs]
        with suppress(RuntimeError):  # the process is ending
            for _ in unfinished:
                self._workers.submit(self._work)

    def _take(self) -> tuple[list[Job], list[_Request]]:
        """The next request's first input, and others that go well with it."""
        with self._lock:
            self._remove(lambda job: job.result.cancelled())
            if not (ready := [request for request in self._requests if not request.is_under_way]):
                return [], []
            call = ready[0].jobs[0].call
            alike = [job for request in ready for job in request.jobs if job.call == call]
            # Half a bulk job's padding: who is left out will find better company in the next batch.
            batch = _companions(alike, self._budget, self._backend.batch_padding // 2)
            taken = [request for request in ready if not set(batch).isdisjoint(request.jobs)]
            for request in taken:
                request.is_under_way = True
            self._requests.remove(ready[0])
            self._requests.append(ready[0])
            self._remove(set(batch).__contains__)
            return batch, taken

    def _remove(self, goes: Callable[[Job], bool]) -> None:
        for request in self._requests:
            before, request.jobs = request.jobs, [job for job in request.jobs if not goes(job)]
            if len(before) > len(request.jobs):
                self._metrics.waiting.dec(len(before) - len(request.jobs))
        self._requests = [each for each in self._requests if each.jobs or each.is_under_way]
        if not self._requests:
            self._idle.set()

    def _attempt(self, batch: list[Job]) -> None:
        def if_wanted(work: Callable[[], Any]) -> Any:
            if all(job.result.cancelled() for job in batch):
                raise _AbandonedError
            return work()

        try:
            self._run(Paced(self._backend, lambda w: self._in_turn(partial(if_wanted, w))), batch)
        except Exception as error:
            # A bad input must fail alone. A stream cannot begin again, so those are checked before.
            is_of_input = (
                isinstance(error, XLNetError | RefusalError) and type(error) is not BackendError
            )
            can_retry = is_of_input and len(batch) > 1
            for job in batch:
                if can_retry and not job.stream and not job.result.done():
                    self._attempt([job])
                else:
                    job.finish(error)


def _companions(jobs: list[Job], budget: int, most_padding: int) -> list[Job]:
    """The first job and those nearest to its length, within the budget and with little padding."""
    batch, width, tokens = jobs[:1], jobs[0].tokens, jobs[0].tokens
    generates = jobs[0].call.generates  # padding costs little beside the steps to come
    for job in sorted(jobs[1:], key=lambda job: abs(job.tokens - jobs[0].tokens)):
        padded = max(width, job.tokens) * (len(batch) + 1)
        padding = padded - tokens - job.tokens
        if padded <= budget and (
            len(batch) < MOST_PROMPTS if generates else padding <= most_padding
        ):
            batch.append(job)
            width, tokens = max(width, job.tokens), tokens + job.tokens
    return batch
