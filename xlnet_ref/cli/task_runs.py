"""What each task command does: turn its flags into a job, and run that."""

import inspect
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

from ..checkpoint.config import MULTI_LABEL
from ..tasks import records
from ..tasks.jobs import SHARED, Job
from ..tasks.methods import Tasks
from . import bulk, printing
from .reading import read_options


def _options(method: Callable[..., Any], args: Namespace, *others: str) -> dict[str, Any]:
    """The given flags that are keywords of the method. The defaults are the method's own."""
    parameters = inspect.signature(method).parameters.values()
    names = [*others, *(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)]
    return {name: vars(args)[name] for name in names if vars(args).get(name) is not None}


def _run(
    model: Tasks, task: str, args: Namespace, cells: Callable[[Any], list[Any]], **settled: Any
) -> None:
    options = _options(getattr(model, task), args, *SHARED) | settled
    keep = [*dict.fromkeys(args.keep or ())]
    job = Job(model, task, options, read_options(args), keep, args.on_error == "mark")
    if elsewhere := vars(args).get("runner"):  # xlnet-onnx can hand a job to Ray
        elsewhere(job, args)
    else:
        bulk.run(job, args, cells)


def classify(model: Tasks, args: Namespace) -> None:
    several = model._backend.config.problem == MULTI_LABEL
    _run(model, "classify", args, printing.labels if several else printing.classification)


def zero_shot(model: Tasks, args: Namespace) -> None:
    labels = [label.strip() for label in args.labels.split(",")]
    _run(model, "zero_shot", args, printing.ranking, labels=labels)


def embed(model: Tasks, args: Namespace) -> None:
    _run(model, "embed", args, printing.embedding)


def tag(model: Tasks, args: Namespace) -> None:
    _run(model, "tag", args, printing.tagging)


def answer(model: Tasks, args: Namespace) -> None:
    _run(model, "answer", args, printing.answer)


def choose(model: Tasks, args: Namespace) -> None:
    _run(model, "choose", args, printing.choice)


def fill(model: Tasks, args: Namespace) -> None:
    _run(model, "fill", args, printing.fillings)


def score(model: Tasks, args: Namespace) -> None:
    _run(model, "score", args, printing.likelihood)


def generate(model: Tasks, args: Namespace) -> None:
    if any(map(vars(args).get, ("input", "json", "output", "keep", "resume", "runner"))):
        _run(model, "generate", args, lambda result: [result.text])
        return
    options = _options(model.generate, args)
    for prompt in args.texts:  # someone is watching, so show each token as it comes
        model.generate(prompt, **options, stream=partial(print, end="", flush=True))
        print(flush=True)


def evaluate(model: Tasks, args: Namespace) -> None:
    options = _options(model.evaluate, args)
    measures = model.evaluate(args.file, options=read_options(args), progress=True, **options)
    if args.json:
        print(records.to_json(measures))
        return
    for name, value in measures.items():
        print(printing.line([name, f"{value:.4f}" if isinstance(value, float) else value]))
