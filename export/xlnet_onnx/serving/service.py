"""The model as the routes see it: check a request, queue its inputs, and wait for the results."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

from xlnet_ref.errors import XLNetError
from xlnet_ref.tasks.generate import generate_each
from xlnet_ref.tasks.inputs import WINDOW
from xlnet_ref.tasks.methods import Tasks
from xlnet_ref.tasks.sampling import Sampling

from ..engine import Engine
from .lanes import Call, Job, Lane
from .limits import Limits, RefusalError
from .metrics import Metrics

SHORT = 256  # tokens; longer inputs run beside the short ones, in a lane of their own
STEP = 32  # tokens that cost as much as one more call of the model
INLINE = 4096  # characters that are tokenized sooner than a thread is woken


class Service:
    def __init__(self, engine: Engine, limits: Limits) -> None:
        self.engine, self.limits, self.metrics = engine, limits, Metrics()
        self.masks = {"<mask>", engine.tokenizer.piece(engine.tokenizer.mask_id)}
        lane = partial(Lane, engine._backend, budget=limits.max_batch_tokens, metrics=self.metrics)
        self._short, self._long = lane(_run_task, width=1), lane(_run_task, width=8)
        self._generation = lane(_run_generation, width=4)

    async def run(self, call: Call, values: Sequence[Any]) -> list[Any]:
        return await self.results(await self.prepare(call, values))

    async def prepare(self, call: Call, values: Sequence[Any]) -> list[Job]:
        """Refuse what can be refused before the model runs."""
        if not values:
            raise RefusalError(422, "The request has no input. Send at least one.")
        self.limits.require("max_texts", len(values), "inputs")
        if sum(len(text) + 1 for text in _strings([values, call.options])) <= INLINE:
            return self._jobs(call, values)
        return await asyncio.to_thread(self._jobs, call, values)

    async def results(self, jobs: list[Job]) -> list[Any]:
        lanes: dict[Lane, list[Job]] = defaultdict(list)
        for job in jobs:
            lane = self._short if job.tokens <= SHORT else self._long
            lanes[self._generation if job.call.task == "generate" else lane].append(job)
        waiting = [asyncio.wrap_future(job.result) for job in jobs]
        try:
            for lane, queued in lanes.items():
                lane.submit(queued)
            return list(await asyncio.gather(*waiting))
        finally:
            for job in jobs:  # after one has failed, or the caller has left
                job.result.cancel()

    def _jobs(self, call: Call, values: Sequence[Any]) -> list[Job]:
        # With no input, a task only checks the head and the options.
        if call.task == "generate":
            self.engine.generate_many([], max_new_tokens=call.new_tokens, **call.options)
            self.limits.require("max_new_tokens", call.new_tokens, "new tokens")
        else:
            getattr(self.engine, call.task)([], **call.options)
        shared = self._count(
            [call.options.get(name) for name in ("labels", "template", "priming", "stop")]
        )
        jobs = [Job(call, x, self._cost(call, x, shared), index) for index, x in enumerate(values)]
        tokens = sum(job.tokens for job in jobs)
        self.limits.require("max_tokens", tokens, "tokens to read")
        self.metrics.tokens.observe(tokens)
        return jobs

    def _count(self, value: Any) -> int:
        return sum(len(self.engine.tokenizer.ids(text)) for text in _strings(value))

    def _cost(self, call: Call, value: Any, shared: int) -> int:
        """About how many tokens the model reads for this input."""
        options: Mapping[str, Any] = call.options
        tokens = self._count(value) + len(self.engine.tokenizer.form.ids(()))
        tokens = min(tokens, options.get("max_length") or tokens)
        if call.task == "zero_shot":
            tokens *= len(options["labels"])
        elif call.task == "choose":
            tokens *= len(value["options"])
        elif call.task == "answer" and tokens > (window := options.get("window") or WINDOW):
            tokens *= max(2, window // (options.get("stride") or window))
        elif call.task == "fill":
            rows = options.get("samples") or options.get("top_k") or 0
            tokens += sum(map(value.count, self.masks)) * (STEP + rows)
        return tokens + shared

    def warm_up(self) -> None:
        """Run the bundle's own task once, so that no caller waits for a graph to open."""
        engine, text = self.engine, "A few words that warm the model up."
        examples = {
            "answer": (text, text),
            "choose": (text, text, [text, text]),
            "fill": f"{text} <mask>",
        }
        for task in engine.config.kind.tasks:
            with suppress(XLNetError):  # a model that was trained left to right cannot fill
                getattr(engine, task)([examples.get(task, text)])
                return


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)


def _run_task(backend: Any, jobs: list[Job]) -> None:
    call, tasks = jobs[0].call, Tasks()
    tasks._backend = backend
    if call.problem:
        backend.config = replace(backend.config, problem_type=call.problem)
    results = getattr(tasks, call.task)([job.value for job in jobs], **call.options)
    for job, result in zip(jobs, results, strict=True):
        job.finish(result)


def _run_generation(backend: Any, jobs: list[Job]) -> None:
    """As `generate_many`, but each caller is answered as soon as its own prompt stops."""

    def stream(index: int, text: str) -> None:
        if write := jobs[index].stream:
            write(text)

    options = dict(jobs[0].call.options)
    sampling = Sampling(**{each.name: options.pop(each.name, None) for each in fields(Sampling)})
    for index, result in generate_each(
        backend,
        [job.value for job in jobs],
        sampling,
        max_new_tokens=[job.call.new_tokens for job in jobs],
        stream=stream,
        wanted=lambda index: not jobs[index].result.cancelled(),
        **options,
    ):
        jobs[index].finish(result)
