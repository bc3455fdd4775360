"""`finetune`: from labelled examples and options to a run."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ..call.checks import MAX_WINDOW
from ..checkpoint.config import MULTI_LABEL, PROBLEMS, REGRESSION, ModelConfig
from ..checkpoint.contents import Checkpoint
from ..errors import XLNetError, spelled
from ..files import readers
from ..files.readers import Choices, Question, ReadOptions, Scored
from ..model import Model
from ..options import as_keywords, whole
from ..tasks.inputs import window_for
from ..text.layout import MIN_WINDOW
from . import version1
from .example_batches import ExampleBatches
from .examples import (
    Encoder,
    Example,
    HeadOptions,
    Item,
    check_labels,
    head_for,
    texts_of,
    with_names,
)
from .loop import Record, Schedule
from .numpy_trainer import NumpyTrainer
from .options import TrainingOptions
from .run_folder import Progress, Trained, launched, open_run
from .start import digest, model_settings, nearest_size, starting_point, with_head
from .supervision import train
from .trainer import NewTrainer, Trainer

READERS: dict[str, Callable[..., Iterator[Item]]] = {
    "classify": readers.read_labelled,
    "regress": readers.read_scored,
    "tag": readers.read_tagged,
    "answer": readers.read_questions,
    "choose": readers.read_choices,
}
BATCH_SIZE, EPOCHS, NEW_TAGGER_EPOCHS = 32, 3, 10
FEWEST_STEPS = 200  # by default, so that a small file is learned too


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(HeadOptions, TrainingOptions):
    rivals = (*TrainingOptions.rivals, ("steps", "epochs"), ("window", "max_length"))

    epochs: int | None = whole(None, "default: 3 (a new tagger: 10), and 200 steps at least")
    window: int | None = whole(None, "split longer examples (default: 512)", MIN_WINDOW, MAX_WINDOW)
    max_length: int | None = whole(None, "instead, cut them off here", MIN_WINDOW, MAX_WINDOW)


@as_keywords(FinetuneOptions)
def finetune(task: str, examples: Any, options: FinetuneOptions) -> Trained:
    """Train a model to "classify", "regress", "tag", "answer" or "choose", and save it in `out`.

    `examples` and the held-out `eval` are files, folders, DataFrames, or lists of dicts or tuples.
    The run starts from `source` (a checkpoint or a model), or from random weights of a `size` or
    `config`. docs/training.md explains the options.
    """
    return Trained.of(options, run_finetuning(NumpyTrainer, task, examples, options))


def run_finetuning(
    new_trainer: NewTrainer, task: str, data: Any, options: FinetuneOptions
) -> Progress:
    task, options = _for_task(task, options)
    reading, seed, batch_size = (
        options.part(ReadOptions),
        options.seed,
        options.batch_size or BATCH_SIZE,
    )
    held_out = list(options.eval) if isinstance(options.eval, Iterator) else options.eval
    with launched(options, options.accumulate, [data, held_out, *options.inputs]) as launch:
        output, ranks, accumulate = launch
        items = _read(task, data, reading, options)
        held_out_items = [] if held_out is None else _read(task, held_out, reading, options)
        start = starting_point(options, lambda: texts_of(items), output)
        model = _first_model(start, items, options)
        config, tokenizer = model.config, model.tokenizer
        assert tokenizer is not None
        check_labels(items, config, _place(data, "examples"))
        check_labels(held_out_items, config, _place(held_out, "eval"))

        window = window_for(config, tokenizer, options.max_length or options.window)
        is_old = output.version == 1
        encode = (version1.WindowsApart if is_old else Encoder)(
            tokenizer, config, window, options.max_length
        )
        examples, spared = (
            [e for i in some for e in encode(i)] for some in (items, held_out_items)
        )
        if not examples:
            raise XLNetError(
                f"No word in the examples gives a token. Check the {spelled('text_column')}."
            )
        per_epoch = math.ceil(len(examples) / (batch_size * accumulate))
        schedule = options.part(Schedule, **_usual_schedule(config, options, per_epoch))
        hashed = (version1.as_hashed(e, config) if is_old else _as_hashed(e) for e in examples)
        settings = {
            **asdict(schedule),
            **{"task": task, "batch_size": batch_size, "accumulate": accumulate},
            **model_settings(model, options),
            "the examples' hash": digest(hashed),
            "the held-out data's hash": digest(map(_as_hashed, spared)),
        }
        windows = sum(len(example.documents[0]) for example in examples)
        split = f", in {windows:,} windows" if windows > len(items) else ""
        output.say(f"Training on {len(items):,} examples{split}.")

        def report(trainer: Trainer) -> Record:
            if held_out is None:
                return {}
            trained = Model(replace(model, tensors=trainer.state().weights))
            cut = options.max_length if config.kind.reads == "summary" else None
            return trained.evaluate(held_out, options=reading, window=window, max_length=cut)

        job = ExampleBatches(encode, examples, spared, batch_size, accumulate, seed)
        with open_run(output, model, settings, ranks) as run:
            if run.progress.result is None:
                train(job, model.tensors, new_trainer, schedule, run, report)
            return run.progress


def _for_task(task: str, options: FinetuneOptions) -> tuple[str, FinetuneOptions]:
    problem = options.problem_type and PROBLEMS.get(options.problem_type, options.problem_type)
    task = "regress" if task == "classify" and problem == REGRESSION else task
    if not isinstance(task, str) or task not in READERS:
        raise XLNetError(f"The task is {task!r:.60}. Give one of {', '.join(READERS)}.")
    names = options.label_names or ()
    distinct = {name for name in names if isinstance(name, str) and name.strip()}
    for is_wrong, message in (
        (
            options.head and task != "answer",
            f"{spelled('head')} is for the task answer. Leave it out.",
        ),
        (
            problem and task != ("regress" if problem == REGRESSION else "classify"),
            f"{spelled('problem_type')} does not fit the task {task}. Leave it out.",
        ),
        (
            names and task in ("answer", "choose"),
            f"The task {task} has no labels to name. Leave out {spelled('label_names')}.",
        ),
        (
            len(distinct) < len(names) or (names and (len(names) == 1) != (task == "regress")),
            f"{spelled('label_names')} needs a different name for each class or tag, or one for a "
            "number.",
        ),
        (
            isinstance(options.eval, str) and options.eval == "-",
            f"{spelled('eval')} is read more than once. Name a file.",
        ),
    ):
        if is_wrong:
            raise XLNetError(message)
    return task, replace(options, problem_type=problem)


def _place(data: Any, name: str) -> str:
    return f"{data}, line" if isinstance(data, str | os.PathLike) else f"{name}, row"


def _read(task: str, data: Any, reading: ReadOptions, options: FinetuneOptions) -> list[Item]:
    items = list(READERS[task](data, reading))
    name = data if isinstance(data, str | os.PathLike) else "The data"
    if not items:
        raise XLNetError(f"{name} holds no examples. Check it, and its {spelled('format')}.")
    for item in items:
        if isinstance(item, Question) and item.answers is None:
            raise XLNetError(f"{name}: question {item.id!r} has no answers field. Add one.")
        if isinstance(item, Choices) and item.answer is None:
            place = _place(data, "The data")
            raise XLNetError(f"{place} {item.line}: the right option is not given. Add it.")
    return with_names(items, options.label_names)


def _first_model(start: Checkpoint, items: list[Item], options: FinetuneOptions) -> Checkpoint:
    config, keep = head_for(items, start.config, options)
    spread = options.is_sized and not _makes_one_distinction(config)
    model = with_head(start, config, options.seed, keep=keep, spread=spread)
    if not keep and (values := [item.value for item in items if isinstance(item, Scored)]):
        bias = f"{config.family.heads[config.head].output}.bias"
        model.tensors[bias][:] = np.mean(values)  # Adam would take long to get there
    return model


def _makes_one_distinction(config: ModelConfig) -> bool:
    """From small weights a narrow model learns one distinction well, and then stalls."""
    has_more = config.kind.has_classes and (len(config.labels) > 2 or config.problem == MULTI_LABEL)
    return config.kind.reads == "summary" and not has_more


def _usual_schedule(config: ModelConfig, options: FinetuneOptions, per_epoch: int) -> Record:
    size, is_new = nearest_size(config), options.source is None
    epochs, rate = EPOCHS, size.scratch_rate if is_new else size.tuning_rate
    if is_new and config.kind.reads == "rows":
        # Like a language model, these must first learn where a token's neighbours are.
        epochs, rate = NEW_TAGGER_EPOCHS if config.kind.has_classes else EPOCHS, size.rate
    steps = options.epochs * per_epoch if options.epochs else max(epochs * per_epoch, FEWEST_STEPS)
    return {"steps": steps, "learning_rate": rate}


def _as_hashed(example: Example) -> Any:
    return [[(row.ids, row.segments) for row in rows] for rows in example.documents], example.label
