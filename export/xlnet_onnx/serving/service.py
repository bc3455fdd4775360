"""The model as the routes see it: check a request, queue its inputs, and wait for the results."""

import asyncio
import ctypes
import math
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from xlnet_ref.errors import BackendError, XLNetError
from xlnet_ref.tasks.generate import STEP_TOKENS, generate_each
from xlnet_ref.tasks.seq2seq import Seq2SeqOptions, usual_limit
from xlnet_ref.tasks.task import tasks_of
from xlnet_ref.text.coverage import strings_in

from ..running.backend import OnnxBackend
from .cost import cost
from .limits import Limits, RefusalError
from .metrics import Metrics
from .scheduler import Call, Job, Scheduler

# Each size of request, in tokens to read, has a scheduler, and how many batches that has under way.
SIZES = {256: 1, 1024: 4, 4096: 4, 32_768: 4, math.inf: 4}
LONG = 1024  # tokens in one input
_IS_GLIBC = platform.libc_ver()[0] == "glibc"
INLINE = 4096  # characters that are tokenized sooner than a thread is woken


class Service:
    def __init__(self, backend: OnnxBackend, limits: Limits) -> None:
        self.backend, self.limits, self.metrics = backend, limits, Metrics()
        bundle, limited = backend.bundle, backend.allowing(limits.require_memory)
        self.name = bundle.folder.name if bundle.source == str(bundle.folder) else bundle.source
        self._has_failed = False
        self._schedulers: dict[float, Scheduler] = {}
        for size, width in SIZES.items():
            shared = limits.max_batch_tokens, self.metrics, [*self._schedulers.values()]
            self._schedulers[size] = Scheduler(limited, _run, width, *shared)

    def require_health(self) -> None:
        try:
            self.backend.sessions.require_unchanged()
        except BackendError:
            raise RefusalError(
                503, "The bundle's files have changed. Restart the server."
            ) from None
        if self._has_failed:
            raise RefusalError(503, "The model has failed. Read the server's log, and restart it.")

    async def run(self, call: Call, values: Sequence[Any]) -> list[Any]:
        return await self.results(await self.prepare(call, values))

    async def prepare(self, call: Call, values: Sequence[Any]) -> list[Job]:
        """Refuse what can be refused before the model runs."""
        if not values:
            raise RefusalError(422, "The request has no input. Send at least one.")
        self.limits.require("max_texts", len(values), "inputs")
        if sum(len(text) + 1 for text in strings_in([values, vars(call.options)])) <= INLINE:
            return self._jobs(call, values)
        return await asyncio.to_thread(self._jobs, call, values)

    async def results(self, jobs: list[Job]) -> list[Any]:
        size = sum(job.tokens + STEP_TOKENS * job.call.new_tokens for job in jobs)
        waiting = [asyncio.wrap_future(job.result) for job in jobs]
        try:
            self._schedulers[min(most for most in SIZES if size <= most)].submit(jobs)
            return list(await asyncio.gather(*waiting))
        except Exception as error:
            is_refusal = isinstance(error, XLNetError | RefusalError)
            self._has_failed |= isinstance(error, BackendError) or not is_refusal
            raise
        finally:
            for job in jobs:  # after one has failed, or the caller has left
                job.result.cancel()

    def _jobs(self, call: Call, values: Sequence[Any]) -> list[Job]:
        list(call.task(self.backend, [], call.options))  # which checks the head and the options
        how, most = self.backend.config.seq2seq, self.limits.max_new_tokens
        if isinstance(call.options, Seq2SeqOptions) and how and usual_limit(how) > most:
            call = replace(call, options=call.options.part(Seq2SeqOptions, max_new_tokens=most))
        costs = [cost(self.backend, call, value) for value in values]
        self.limits.require("max_new_tokens", max(x.new_tokens for x in costs), "new tokens")
        self.limits.require("max_tokens", sum(x.tokens for x in costs), "tokens to read")
        sizes = [x.likely or x.tokens for x in costs]
        self.metrics.tokens.observe(sum(sizes))
        return [Job(call, value, sizes[n], n) for n, value in enumerate(values)]

    def warm_up(self) -> None:
        """Run the bundle's own task once, so that no caller waits for a graph to open."""
        for task in tasks_of(self.backend.config):
            with suppress(XLNetError):  # a model that was trained left to right cannot fill
                list(task(self.backend, [task.input.example], task.option_class.of()))
                return


def _run(backend: Any, jobs: list[Job]) -> None:
    try:
        (_run_generation if jobs[0].call.generates else _run_task)(backend, jobs)
    finally:
        if _IS_GLIBC and any(job.tokens > LONG for job in jobs):
            ctypes.CDLL(None).malloc_trim(0)  # it would keep what a long text has freed


def _run_task(backend: Any, jobs: list[Job]) -> None:
    call = jobs[0].call
    if call.problem:
        backend.config = replace(backend.config, problem_type=call.problem)
    results = list(call.task(backend, [job.value for job in jobs], call.options))
    for job, result in zip(jobs, results, strict=True):
        job.finish(result)


def _run_generation(backend: Any, jobs: list[Job]) -> None:
    """As `generate_many`, but each caller is answered as soon as its own prompt stops."""

    def stream(index: int, text: str) -> None:
        if write := jobs[index].stream:
            write(text)

    def is_wanted(index: int, written: int) -> bool:
        return written < jobs[index].call.new_tokens and not jobs[index].result.cancelled()

    most = max(job.call.new_tokens for job in jobs)
    options = replace(jobs[0].call.options, max_new_tokens=most, stream=stream)
    for index, result in generate_each(backend, [job.value for job in jobs], options, is_wanted):
        jobs[index].finish(result)
