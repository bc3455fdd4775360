"""Sharing the model among requests: their inputs wait in a queue and leave it in batches."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from inspect import ismethod
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector

from xlnet_ref.call.backend import Backend
from xlnet_ref.errors import XLNetError
from xlnet_ref.tasks.generate import GenerateOptions
from xlnet_ref.tasks.inputs import ItemError
from xlnet_ref.tasks.task import TASKS, Task

SIZES = [4**power for power in range(10)]
SECONDS = [0.001 * 2**power for power in range(17)]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"te_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: list[float]) -> Histogram:
            return Histogram(f"te_{name}", meaning, buckets=buckets, registry=registry)

        # These three only grow, but a Counter would add `_total` to their names.
        self.requests = gauge("request_count", "Requests for work")
        self.successes = gauge("request_success", "Requests answered")
        self.failures = gauge("request_failure", "Requests refused, failed or left", "err")
        self.waiting = gauge("queue_size", "Inputs that wait for a batch")
        self.seconds = histogram("request_duration", "Seconds to answer a request", SECONDS)
        self.tokens = histogram("request_input_length", "Tokens in a request", SIZES)
        self.batch_size = histogram("batch_next_size", "Inputs in a batch", SIZES)
        self.batch_tokens = histogram("batch_next_tokens", "Tokens in a batch", SIZES)


MOST_PROMPTS = 32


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


class Scheduler:
    """Up to `width` batches are under way, and take turns at the model, a window or a step each."""

    def __init__(
        self, backend: Backend, run: Run, width: int, budget: int, metrics: Metrics
    ) -> None:
        self._backend, self._run, self._budget, self._metrics = backend, run, budget, metrics
        self._requests: list[list[Job]] = []  # the first is served next
        self._lock = threading.Lock()
        self._workers = ThreadPoolExecutor(width)
        self._model = ThreadPoolExecutor(1) if width > 1 else None  # fair, which a lock is not

    def submit(self, jobs: list[Job]) -> None:
        with self._lock:
            self._requests.append(jobs)
            self._metrics.waiting.inc(len(jobs))
        self._workers.submit(self._work)

    def _in_turn(self, work: Callable[[], Any]) -> Any:
        return self._model.submit(work).result() if self._model else work()

    def _work(self) -> None:
        # A batch is chosen only when it can start, so it has whatever came in meanwhile.
        while self._requests and (batch := self._in_turn(self._take)):
            self._metrics.batch_size.observe(len(batch))
            self._metrics.batch_tokens.observe(sum(job.tokens for job in batch))
            self._attempt(batch)

    def _take(self) -> list[Job]:
        """The next request's first input, and others that go well with it."""
        with self._lock:
            self._remove(lambda job: job.result.cancelled())
            if not self._requests:
                return []
            first = self._requests[0][0]
            alike = [job for jobs in self._requests for job in jobs if job.call == first.call]
            # Half a bulk job's padding: who is left out will find better company in the next batch.
            batch = _companions(alike, self._budget, self._backend.batch_padding // 2)
            self._requests.append(self._requests.pop(0))  # so a large request holds nobody up
            self._remove(set(batch).__contains__)
            return batch

    def _remove(self, goes: Callable[[Job], bool]) -> None:
        rest = [[job for job in jobs if not goes(job)] for jobs in self._requests]
        self._metrics.waiting.dec(sum(map(len, self._requests)) - sum(map(len, rest)))
        self._requests = [jobs for jobs in rest if jobs]

    def _attempt(self, batch: list[Job]) -> None:
        def if_wanted(work: Callable[[], Any]) -> Any:
            if all(job.result.cancelled() for job in batch):
                raise _AbandonedError
            return work()

        try:
            self._run(Paced(self._backend, lambda w: self._in_turn(partial(if_wanted, w))), batch)
        except Exception as error:
            # A bad input must fail alone. A stream cannot begin again, so those are checked before.
            can_retry = isinstance(error, XLNetError) and len(batch) > 1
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
