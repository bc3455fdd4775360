"""The model as the routes see it: check a request, queue its inputs, and wait for the results."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from xlnet_ref.errors import BackendError, XLNetError
from xlnet_ref.tasks.generate import STEP_TOKENS
from xlnet_ref.tasks.seq2seq import Seq2SeqOptions, usual_limit
from xlnet_ref.tasks.task import tasks_of
from xlnet_ref.text.coverage import strings_in

from ..running.backend import OnnxBackend
from .cost import cost
from .inputs import Call, QueuedInput
from .limits import Limits, RefusalError
from .metrics import Metrics
from .scheduler import Scheduler

INLINE = 4096  # characters that are tokenized sooner than a thread is woken


class Service:
    def __init__(self, backend: OnnxBackend, limits: Limits) -> None:
        self.backend, self.limits, self.metrics = backend, limits, Metrics()
        bundle, limited = backend.bundle, backend.allowing(limits.require_memory)
        self.name = bundle.folder.name if bundle.source == str(bundle.folder) else bundle.source
        self._has_failed = False
        self._scheduler = Scheduler(limited, limits.max_batch_tokens, self.metrics)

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

    async def prepare(self, call: Call, values: Sequence[Any]) -> list[QueuedInput]:
        """Refuse what can be refused before the model runs."""
        if not values:
            raise RefusalError(422, "The request has no input. Send at least one.")
        self.limits.require("max_texts", len(values), "inputs")
        if sum(len(text) + 1 for text in strings_in([values, vars(call.options)])) <= INLINE:
            return self._jobs(call, values)
        return await asyncio.to_thread(self._jobs, call, values)

    async def results(self, inputs: list[QueuedInput]) -> list[Any]:
        size = sum(queued.tokens + STEP_TOKENS * queued.call.new_tokens for queued in inputs)
        waiting = [asyncio.wrap_future(queued.result) for queued in inputs]
        try:
            self._scheduler.submit(inputs, size)
            return list(await asyncio.gather(*waiting))
        except Exception as error:
            is_refusal = isinstance(error, XLNetError | RefusalError)
            self._has_failed |= isinstance(error, BackendError) or not is_refusal
            raise
        finally:
            for queued in inputs:  # after one has failed, or the caller has left
                queued.result.cancel()

    def _jobs(self, call: Call, values: Sequence[Any]) -> list[QueuedInput]:
        list(call.task(self.backend, [], call.options))  # which checks the head and the options
        how, most = self.backend.config.seq2seq, self.limits.max_new_tokens
        if isinstance(call.options, Seq2SeqOptions) and how and usual_limit(how) > most:
            call = replace(call, options=call.options.part(Seq2SeqOptions, max_new_tokens=most))
        costs = [cost(self.backend, call, value) for value in values]
        self.limits.require("max_new_tokens", max(x.new_tokens for x in costs), "new tokens")
        self.limits.require("max_tokens", sum(x.tokens for x in costs), "tokens to read")
        sizes = [x.likely or x.tokens for x in costs]
        self.metrics.tokens.observe(sum(sizes))
        return [QueuedInput(call, value, sizes[n], n) for n, value in enumerate(values)]

    def warm_up(self) -> None:
        """Run the bundle's own task once, so that no caller waits for a graph to open."""
        for task in tasks_of(self.backend.config):
            with suppress(XLNetError):  # a model that was trained left to right cannot fill
                list(task(self.backend, [task.input.example], task.option_class.of()))
                return
