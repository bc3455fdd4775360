"""`finetune`: from labelled examples and options to a run."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..call.checks import MAX_WINDOW
from ..checkpoint.config import MULTI_LABEL, PROBLEMS, REGRESSION, ModelConfig
from ..checkpoint.contents import Checkpoint
from ..checkpoint.names import below
from ..errors import OptionError, XLNetError, spelled
from ..options import as_keywords, check_whole, option, whole
from ..tasks.classify import in_order
from ..tasks.inputs import window_for
from ..tasks.methods import EvaluateOptions
from ..text import readers
from ..text.coverage import Coverage
from ..text.readers import Choices, Question, ReadOptions, Scored
from ..text.readers.screening import Screen
from ..text.settings import MIN_WINDOW
from . import pairs, version1
from .criterion import LossOptions, criterion_for, probe
from .example_batches import ExampleBatches
from .examples import (
    Encoder,
    Example,
    HeadOptions,
    Item,
    fitting,
    head_for,
    texts_of,
    with_names,
)
from .held_out import Checking, HeldOutOptions, measuring_for, split
from .loop import Record, Schedule
from .numpy_trainer import NumpyTrainer
from .options import TrainingOptions
from .pairs import PairBatches, PairOptions
from .run_folder import Progress, Trained, launched, open_run
from .start import digest, for_finetuning, model_settings, size_for, starting_point, with_head
from .supervision import train
from .trainer import NewTrainer

READERS: dict[str, Callable[..., Iterator[Item]]] = {
    "classify": readers.read_labelled,
    "regress": readers.read_scored,
    "tag": readers.read_tagged,
    "answer": readers.read_questions,
    "choose": readers.read_choices,
    "seq2seq": readers.read_paired,
}
BATCH_SIZE, EPOCHS, EPOCHS_FROM_SCRATCH = 32, 3, 10
FEWEST_STEPS = 200  # by default, so that a small file is learned too


def _checked_freeze(name: str, value: Any) -> Any:
    if isinstance(value, str) and value != "backbone":
        raise OptionError(name, value, 'a number of layers, or "backbone"')
    return value if isinstance(value, str) else check_whole(name, value, 0)


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(PairOptions, HeadOptions, LossOptions, HeldOutOptions, TrainingOptions):
    rivals = (
        *TrainingOptions.rivals,
        ("steps", "epochs"),
        ("window", "max_length"),
        ("eval", "eval_split"),
    )

    epochs: int | None = whole(
        None, "default: 3 (a new tagger or seq2seq: 10), and 200 steps at least"
    )
    window: int | None = whole(None, "split longer examples (default: 512)", MIN_WINDOW, MAX_WINDOW)
    max_length: int | None = whole(None, "instead, cut them off here", MIN_WINDOW, MAX_WINDOW)
    freeze: int | str | None = option(
        None,
        "leave the embeddings and the lowest N layers as they are; backbone for all but the head",
        _checked_freeze,
        type=lambda given: int(given) if given.isdecimal() else given,
        metavar="N",
    )


@as_keywords(FinetuneOptions)
def finetune(task: str, examples: Any, options: FinetuneOptions) -> Trained:
    """Train a model to "classify", "regress", "tag", "answer", "choose" or do "seq2seq".

    `examples` and the held-out `eval` are files, folders, DataFrames, or lists of dicts or tuples.
    The run starts from `source` (a checkpoint or a model), or from random weights of a `size` or
    `config`, and is saved in `out`. docs/training.md explains the options.
    """
    return Trained.of(options, run_finetuning(NumpyTrainer, task, examples, options))


def run_finetuning(
    new_trainer: NewTrainer, task: str, data: Any, options: FinetuneOptions
) -> Progress:
    task, options = _for_task(task, options)
    batch_size, screen = options.batch_size or BATCH_SIZE, Screen(options.on_error == "skip")
    files = [data, options.targets, options.eval, options.eval_targets]
    with launched(options, options.accumulate, [*files, *options.inputs]) as launch:
        output, ranks, accumulate = launch
        items, held_out = _read(task, data, options.targets, options, screen), []
        if options.eval is not None:
            held_out = _read(task, options.eval, options.eval_targets, options, screen)
        if options.eval_split:
            items, held_out = split(items, options.eval_split)
        start = starting_point(options, lambda: texts_of(items), output)
        if not output.resumes:
            start = for_finetuning(start, options.window)
        tokenizer = start.tokenizer
        assert tokenizer is not None
        for name, some in ("the training examples", items), ("the held-out examples", held_out):
            Coverage(tokenizer).add(list(texts_of(some))).require(name)
        window = window_for(start.config, tokenizer, options.max_length or options.window)
        origin, is_old = _place(data, "examples"), output.version == 1
        held_origin = origin if options.eval_split else _place(options.eval, "eval")
        if task == "seq2seq":
            model = pairs.writer(start, options, options.random_orders, options.seed)
            items = pairs.with_targets(items, tokenizer, origin, screen)
            held_out = pairs.with_targets(held_out, tokenizer, held_origin, screen)
            examples, spared = (
                [pairs.encoded(item, tokenizer, options.max_length) for item in some]
                for some in (items, held_out)
            )
            model = pairs.taught(model, examples, window)
        else:
            model = _first_model(start, items, options)
            items = fitting(items, model.config, origin, screen)
            held_out = fitting(held_out, model.config, held_origin, screen)
            encode = (version1.WindowsApart if is_old else Encoder)(
                tokenizer, model.config, window, options.max_length
            )
            examples, spared = ([e for i in some for e in encode(i)] for some in (items, held_out))
        if not examples:
            raise XLNetError(
                f"No word in the examples gives a token. Check the {spelled('text_column')}."
            )
        config, frozen = model.config, _frozen(model.config, options.freeze)
        labels = [example.label for example in examples]
        criterion = criterion_for(options.part(LossOptions), config, labels)
        per_epoch = math.ceil(len(examples) / (batch_size * accumulate))
        schedule = options.part(Schedule, **_usual_schedule(config, options, per_epoch))
        hashed = (version1.as_hashed(e, config) if is_old else _as_hashed(e) for e in examples)
        settings = {
            **asdict(schedule),
            **{"task": task, "batch_size": batch_size, "accumulate": accumulate},
            **model_settings(model, options),
            **_later_settings(options, is_old),
            **(
                {"window": window, "random_orders": options.random_orders} if config.seq2seq else {}
            ),
            "the examples' hash": digest(hashed),
            "the held-out data's hash": digest(map(_as_hashed, spared)),
        }
        batching = examples, spared, batch_size, accumulate, options.seed, criterion
        job = (
            PairBatches(model, *batching, options.random_orders)
            if config.seq2seq
            else ExampleBatches(encode, *batching)
        )
        cut = options.max_length if config.kind.reads == "summary" or config.seq2seq else None
        reading = EvaluateOptions(window=window, max_length=cut)
        measuring = measuring_for(model, held_out, job.held_out_loss, reading, options, screen)
        if ranks.leads:
            options.check_report(config, files)
        if criterion and options.loss:
            own_loss = partial(probe, criterion, config, labels, len(examples[0].documents))
            own_loss()  # a mistake in it is told before the folder is made
        output.say(_summary(len(items), examples, len(held_out), screen))
        with open_run(output, model, settings, ranks) as run:
            if run.progress.result is not None:
                return run.progress
            if options.loss:
                run.check_function("loss", own_loss)
            return train(job, model.tensors, new_trainer, schedule, run, measuring, frozen)


def _summary(count: int, examples: list[Example], held_out: int, screen: Screen) -> str:
    windows = sum(len(example.documents[0]) for example in examples)
    parts = [f"Training on {count:,} examples"]
    parts += [f"in {windows:,} windows"] * (windows > count)
    parts += [f"with {held_out:,} held out"] * bool(held_out)
    counts = (
        f" {name.replace('_', ' ').capitalize()}: {n:,}." for name, n in screen.counts.items()
    )
    return ", ".join(parts) + "." + "".join(counts)


def _later_settings(options: FinetuneOptions, is_old: bool) -> Record:
    """Only those that are given, as runs from before these options have none of them."""
    given = options.part(LossOptions).given() | options.part(Checking).given()
    given |= {"loss": "the user's"} if options.loss else {}
    given |= {} if options.freeze is None else {"freeze": options.freeze}
    for name in given if is_old else ():
        raise XLNetError(f"The run began without {spelled(name)}. Leave it out to resume.")
    return given


def _frozen(config: ModelConfig, freeze: int | str | None) -> frozenset[str]:
    if freeze is None:
        return frozenset()
    if isinstance(freeze, int) and freeze > config.n_layer:
        raise OptionError("freeze", freeze, f"at most the model's {config.n_layer} layers")
    frozen = below(config, freeze if isinstance(freeze, int) else None)
    if freeze not in ("backbone", config.n_layer) and frozen == below(config, config.n_layer):
        raise OptionError("freeze", freeze, '0 or "backbone", as all of its layers are one')
    return frozen


def _for_task(task: str, options: FinetuneOptions) -> tuple[str, FinetuneOptions]:
    problem = options.problem_type and PROBLEMS.get(options.problem_type, options.problem_type)
    task = "regress" if task == "classify" and problem == REGRESSION else task
    if not isinstance(task, str) or task not in READERS:
        raise XLNetError(f"The task is {task!r:.60}. Give one of {', '.join(READERS)}.")
    names, paired = options.label_names or (), options.part(PairOptions).given()
    distinct = {name for name in names if isinstance(name, str) and name.strip()}
    for is_wrong, message in (
        (
            options.head and task != "answer",
            f"{spelled('head')} is for the task answer. Leave it out.",
        ),
        (
            task != "seq2seq" and paired,
            f"{spelled(next(iter(paired), ''))} is for the task seq2seq. Leave it out.",
        ),
        (
            options.eval_targets is not None and options.eval is None,
            f"{spelled('eval_targets')} needs their sources. Give those as {spelled('eval')}.",
        ),
        (
            problem and task != ("regress" if problem == REGRESSION else "classify"),
            f"{spelled('problem_type')} does not fit the task {task}. Leave it out.",
        ),
        (
            names and task in ("answer", "choose", "seq2seq"),
            f"The task {task} has no labels to name. Leave out {spelled('label_names')}.",
        ),
        (
            len(distinct) < len(names) or (len(names) == 1 and task != "regress"),
            f"{spelled('label_names')} needs a different name for each class, tag or target.",
        ),
    ):
        if is_wrong:
            raise XLNetError(message)
    return task, replace(options, problem_type=problem)


def _place(data: Any, name: str) -> str:
    return f"{data}, line" if isinstance(data, str | os.PathLike) else f"{name}, row"


def _read(
    task: str, data: Any, targets: Any, options: FinetuneOptions, screen: Screen
) -> list[Item]:
    name, items = data if isinstance(data, str | os.PathLike) else "The data", []
    read = READERS[task] if targets is None else partial(READERS[task], targets=targets)
    for item in read(data, options.part(ReadOptions), on_error=screen.reject):
        if isinstance(item, Question) and item.answers is None:
            screen.reject(
                XLNetError(f"{name}: question {item.id!r} has no answers field. Add one.")
            )
        elif isinstance(item, Choices) and item.answer is None:
            place = _place(data, "The data")
            screen.reject(
                XLNetError(f"{place} {item.line}: the right option is not given. Add it.")
            )
        else:
            items.append(item)
    if not items:
        raise XLNetError(f"{name} holds no examples. Check it, and its {spelled('format')}.")
    return with_names(items, options.label_names)


def _first_model(start: Checkpoint, items: list[Item], options: FinetuneOptions) -> Checkpoint:
    config, keep = head_for(items, start.config, options)
    spread = None if _makes_one_distinction(config) else options.spread
    model = with_head(start, config, options.seed, keep=keep, spread=spread)
    scored = (x for x in items if isinstance(x, Scored) and len(x.values) == len(config.labels))
    if not keep and (values := [in_order(item, config.labels) for item in scored]):
        bias = f"{config.family.heads[config.head].output}.bias"
        model.tensors[bias][:] = np.mean(values, axis=0)  # Adam would take long to get there
    return model


def _makes_one_distinction(config: ModelConfig) -> bool:
    """From small weights a narrow model learns one distinction well, and then stalls."""
    has_more = config.kind.has_classes and (len(config.labels) > 2 or config.problem == MULTI_LABEL)
    return config.kind.reads == "summary" and not has_more


def _usual_schedule(config: ModelConfig, options: FinetuneOptions, per_epoch: int) -> Record:
    size, is_new = size_for(config, options.size), options.source is None
    epochs, rate = EPOCHS, size.scratch_rate if is_new else size.tuning_rate
    if is_new and config.kind.reads == "rows":
        # Like a language model, these must first learn where a token's neighbours are.
        epochs, rate = EPOCHS if config.kind.finds_answers else EPOCHS_FROM_SCRATCH, size.rate
    steps = options.epochs * per_epoch if options.epochs else max(epochs * per_epoch, FEWEST_STEPS)
    return {"steps": steps, "learning_rate": rate}


def _as_hashed(example: Example) -> Any:
    return [[(row.ids, row.segments) for row in rows] for rows in example.documents], example.label
