"""What each task command does: read the inputs, call the method a chunk at a time, print."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ..checkpoint.config import MULTI_LABEL
from ..errors import XLNetError
from ..tasks.batching import chunks
from ..tasks.methods import Tasks
from ..text import readers
from ..text.tokenizer import SPACE
from . import printing
from .reading import read_options

CHUNK_CHARACTERS = 131_072
_SMALLEST = 32  # what even an empty input counts for, as its result takes room too


def _options(args: Namespace, *names: str) -> dict[str, Any]:
    """Those that were given. The defaults are the methods' own."""
    given = {name: getattr(args, name) for name in ("window", *names)}
    return {name: value for name, value in given.items() if value is not None}


def _size(item: Any) -> int:
    return len(item) if isinstance(item, str) else sum(map(_size, item))


def _stream(
    args: Namespace,
    items: Iterable[Any],
    task: Callable[[list[Any]], Iterable[Any]],
    shown: Callable[[Any], printing.Shown],
) -> None:
    task([])  # refuse a wrong head or option before waiting for any input
    for chunk in chunks(items, lambda item: _size(item) + _SMALLEST, CHUNK_CHARACTERS):
        for result in task(chunk):
            printing.show(shown(result), args.json)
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
    task = partial(model.classify, **_options(args, "threshold", "max_length"))
    several = model._backend.config.problem == MULTI_LABEL
    shown = printing.labels if several else printing.classification
    _stream(args, _texts_or_pairs(args), task, shown)


def zero_shot(model: Tasks, args: Namespace) -> None:
    labels = [label.strip() for label in args.labels.split(",")]
    options = _options(args, "template", "multi_label", "entailment", "max_length")
    task = partial(model.zero_shot, labels=labels, **options)
    _stream(args, _single_texts(args), task, printing.ranking)


def embed(model: Tasks, args: Namespace) -> None:
    task = partial(model.embed, **_options(args, "pooling", "max_length"))
    _stream(args, _texts_or_pairs(args), task, printing.embedding)


def tag(model: Tasks, args: Namespace) -> None:
    _stream(args, _single_texts(args), partial(model.tag, **_options(args)), printing.tagging)


def answer(model: Tasks, args: Namespace) -> None:
    pairs: Iterable[tuple[str, str]]
    if args.context is not None:
        pairs = ((question, args.context) for question in _single_texts(args))
    elif args.input is not None:
        questions = readers.read_questions(args.input, read_options(args))
        pairs = ((each.question, each.context) for each in questions)
    else:
        raise XLNetError("A question needs a context. Pass --context TEXT, or --input FILE.")
    options = _options(args, "top_k", "max_answer_length", "no_answer_threshold", "stride")
    _stream(args, pairs, partial(model.answer, **options), printing.answer)


def choose(model: Tasks, args: Namespace) -> None:
    questions: Iterable[Any]
    if args.option:
        questions = ((args.context or "", text, args.option) for text in _single_texts(args))
    elif args.input is not None and args.context is None:
        rows = readers.read_choices(args.input, read_options(args))
        questions = ((each.context, each.question, each.options) for each in rows)
    else:
        raise XLNetError("A question needs options. Pass --option TEXT for each of them.")
    _stream(args, questions, partial(model.choose, **_options(args, "max_length")), printing.choice)


def fill(model: Tasks, args: Namespace) -> None:
    task = partial(model.fill, **_options(args, "top_k"))
    _stream(args, _single_texts(args), task, printing.fillings)


def score(model: Tasks, args: Namespace) -> None:
    task = partial(model.score, **_options(args, "order", "seed"))
    _stream(args, _single_texts(args), task, printing.likelihood)


def generate(model: Tasks, args: Namespace) -> None:
    sampling = ("temperature", "top_k", "top_p", "seed")
    options = _options(args, *sampling, "max_new_tokens", "stop", "priming", "reread")
    dry_run: dict[str, Any] = options | {"max_new_tokens": 0}
    model.generate("", **dry_run)  # refuse a wrong head or option before waiting for any input
    for prompt in _single_texts(args):
        if args.json:
            result = model.generate(prompt, **options)
            ids = (id_ for id_ in result.token_ids if id_ not in model.tokenizer.special_ids)
            spaced = model.tokenizer.piece(next(ids, model.tokenizer.pad_id)).startswith(SPACE)
            gap = " " if spaced and prompt[-1:].strip() else ""
            printing.show(({"generated_text": prompt + gap + result.text} | vars(result), []), True)
        else:
            model.generate(prompt, **options, stream=partial(print, end="", flush=True))
            print()
        sys.stdout.flush()


def evaluate(model: Tasks, args: Namespace) -> None:
    options = _options(args, "max_length")
    measures = model.evaluate(args.file, options=read_options(args), progress=True, **options)
    if args.json:
        printing.show((measures, []), True)
        return
    for name, value in measures.items():
        print(f"{name}\t{value:.4f}" if isinstance(value, float) else f"{name}\t{value}")
