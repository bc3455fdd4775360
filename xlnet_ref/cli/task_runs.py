"""What each task command does: read the inputs, call the method a chunk at a time, print."""

import inspect
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ..checkpoint.config import MULTI_LABEL
from ..errors import XLNetError
from ..tasks import records
from ..tasks.batching import chunks
from ..tasks.methods import Tasks
from ..text import readers
from . import printing
from .reading import read_options

CHUNK_CHARACTERS = 131_072
_SMALLEST = 32  # what even an empty input counts for, as its result takes room too


def _options(method: Callable[..., Any], args: Namespace) -> dict[str, Any]:
    """The given flags that are keywords of the method. The defaults are the method's own."""
    parameters = inspect.signature(method).parameters.values()
    names = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    return {name: vars(args)[name] for name in names if vars(args).get(name) is not None}


def _size(item: Any) -> int:
    return len(item) if isinstance(item, str) else sum(map(_size, item))


def _stream(
    args: Namespace,
    items: Iterable[Any],
    method: Callable[..., Iterable[Any]],
    cells: Callable[[Any], list[Any]],
    **settled: Any,
) -> None:
    task = partial(method, **_options(method, args) | settled)
    record = records.RECORDS[method.__name__]
    task([])  # refuse a wrong head or option before waiting for any input
    for chunk in chunks(items, lambda item: _size(item) + _SMALLEST, CHUNK_CHARACTERS):
        for result in task(chunk):
            print(records.to_json(record(result)) if args.json else printing.line(cells(result)))
        sys.stdout.flush()


def _texts(args: Namespace) -> Iterator[Any]:
    yield from args.texts or readers.read_texts(args.input, read_options(args))


def _single_texts(args: Namespace) -> Iterator[str]:
    for text in _texts(args):
        if not isinstance(text, str):
            raise XLNetError(
                f"{args.input} holds pairs of texts, but this task reads one text. "
                "Choose it with --text-column, or pass --format text."
            )
        yield text


def _texts_or_pairs(args: Namespace) -> Iterator[Any]:
    if args.pair is None:
        return _texts(args)
    return ((text, args.pair) for text in _single_texts(args))


def classify(model: Tasks, args: Namespace) -> None:
    several = model._backend.config.problem == MULTI_LABEL
    shown = printing.labels if several else printing.classification
    _stream(args, _texts_or_pairs(args), model.classify, shown)


def zero_shot(model: Tasks, args: Namespace) -> None:
    labels = [label.strip() for label in args.labels.split(",")]
    _stream(args, _single_texts(args), model.zero_shot, printing.ranking, labels=labels)


def embed(model: Tasks, args: Namespace) -> None:
    _stream(args, _texts_or_pairs(args), model.embed, printing.embedding)


def tag(model: Tasks, args: Namespace) -> None:
    _stream(args, _single_texts(args), model.tag, printing.tagging)


def answer(model: Tasks, args: Namespace) -> None:
    pairs: Iterable[tuple[str, str]]
    if args.context is not None:
        pairs = ((question, args.context) for question in _single_texts(args))
    elif args.input is not None:
        questions = readers.read_questions(args.input, read_options(args))
        pairs = ((each.question, each.context) for each in questions)
    else:
        raise XLNetError("A question needs a context. Pass --context TEXT, or --input FILE.")
    _stream(args, pairs, model.answer, printing.answer, context=None)


def choose(model: Tasks, args: Namespace) -> None:
    questions: Iterable[Any]
    if args.option:
        questions = ((args.context or "", text, args.option) for text in _single_texts(args))
    elif args.input is not None and args.context is None:
        rows = readers.read_choices(args.input, read_options(args))
        questions = ((each.context, each.question, each.options) for each in rows)
    else:
        raise XLNetError("A question needs options. Pass --option TEXT for each of them.")
    _stream(args, questions, model.choose, printing.choice)


def fill(model: Tasks, args: Namespace) -> None:
    _stream(args, _single_texts(args), model.fill, printing.fillings)


def score(model: Tasks, args: Namespace) -> None:
    _stream(args, _single_texts(args), model.score, printing.likelihood)


def generate(model: Tasks, args: Namespace) -> None:
    options = _options(model.generate, args)
    dry_run: dict[str, Any] = options | {"max_new_tokens": 0}
    model.generate("", **dry_run)  # refuse a wrong head or option before waiting for any input
    for prompt in _single_texts(args):
        if args.json:
            result = model.generate(prompt, **options)
            print(records.to_json(records.generation(result, prompt, model.tokenizer)))
        else:
            model.generate(prompt, **options, stream=partial(print, end="", flush=True))
            print()
        sys.stdout.flush()


def evaluate(model: Tasks, args: Namespace) -> None:
    options = _options(model.evaluate, args) | {"options": read_options(args), "progress": True}
    measures = model.evaluate(args.file, **options)
    if args.json:
        print(records.to_json(measures))
        return
    for name, value in measures.items():
        print(f"{name}\t{value:.4f}" if isinstance(value, float) else f"{name}\t{value}")
