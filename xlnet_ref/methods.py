"""The tasks as methods of a model."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Concatenate

from .call.backend import Backend
from .evaluation.evaluate import EvaluateOptions, evaluate
from .evaluation.examples import Metrics
from .options import Keywords, as_keywords
from .tasks import (
    answer,
    choose,
    classify,
    embed,
    fill,
    generate,
    rerank,
    score,
    seq2seq,
    tag,
    zero_shot,
)
from .tasks.embed import stacked
from .tasks.generate import Generation
from .tasks.generate_options import GenerateOptions
from .tasks.inputs import Tokens, collected, each
from .tasks.rerank import Ranked, RerankOptions
from .tasks.task import Result, Task
from .text.tokenizer.tokenizer import Tokenizer


def method(
    task: Task[Keywords, Result], finish: Callable[..., Any] | None = None
) -> Callable[Concatenate["Tasks", Iterable[Any], Keywords], list[Result]]:
    """`finish` may make something else of the results."""

    def run(self: "Tasks", items: Iterable[Any], options: Any) -> list[Result]:
        results = collected(task(self._backend, items, options), items, options.progress)
        return finish(self._backend, results, options) if finish else results

    model, items, options = inspect.signature(run).parameters.values()
    parameters = model, items.replace(name=task.input.parameter), options
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__name__, run.__qualname__, run.__doc__ = task.name, f"Tasks.{task.name}", task.run.__doc__
    return as_keywords(task.options)(run)


class Tasks:
    """The methods that the NumPy model and the engine share. docs/tasks.md is their manual.

    A task takes a list of inputs and gives one result for each, in their order.
    """

    _backend: Backend

    classify = method(classify.TASK)
    zero_shot = method(zero_shot.TASK)
    _rerank_many = method(rerank.TASK)
    tag = method(tag.TASK)
    answer = method(answer.TASK)
    choose = method(choose.TASK)
    seq2seq = method(seq2seq.TASK)
    fill = method(fill.TASK)
    score = method(score.TASK)
    generate_many = method(generate.TASK)
    embed: Callable[..., Any] = method(embed.TASK, stacked)  # an array, or a list of them

    @property
    def tokenizer(self) -> Tokenizer:
        return self._backend.tokenizer

    @as_keywords(GenerateOptions)
    def generate(self, prompt: Tokens, options: GenerateOptions) -> Generation:
        """Continue one text, or list of token ids. Here `stream` is called with the text alone."""
        stream = options.stream
        options = replace(options, stream=stream and (lambda _, text: stream(text)))
        result: Generation = next(generate.TASK(self._backend, [prompt], options))
        return result

    @as_keywords(RerankOptions)
    def rerank(self, query: str, texts: Iterable[str], options: RerankOptions) -> list[Ranked]:
        """Each text's `index` and `score` for the query, the best first."""
        given = list(each(texts))
        return next(
            iter(self._rerank_many([(query, given)] if given else [], **options.given())), []
        )

    @as_keywords(EvaluateOptions)
    def evaluate(
        self, path: str | os.PathLike[str] | Iterable[Any], given: EvaluateOptions
    ) -> Metrics:
        """The usual metrics for this model's head on examples with answers, and their `count`.

        `path` is a file or a folder, or examples in memory, such as a list of (text, label). The
        task's options go to the model's task, and one that it does not take is refused.
        """
        return evaluate(self._backend, path, given.options, given, given, targets=given.targets)


def backend_of(model: Tasks) -> Backend:
    """For the functions that users hand a model to, which pass on only this."""
    return model._backend
