"""`finetune`: from labelled examples and options to a run."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, Unpack

import numpy as np

from ..checkpoint.config import MULTI_LABEL, PROBLEMS, REGRESSION, ModelConfig
from ..checkpoint.contents import Checkpoint
from ..errors import XLNetError
from ..model import Model
from ..tasks.inputs import window_for
from ..text import readers
from ..text.readers import Choices, Question, ReadOptions, Scored
from . import version1
from .example_batches import ExampleBatches
from .examples import Encoder, Example, Item, Lesson, texts_of
from .labels import check_labels, head_for, named
from .launch import Trained, launched
from .loop import Record, Schedule
from .numpy_trainer import NumpyTrainer
from .options import FinetuneOptions, checked, naming_keywords, pick
from .run_folder import Progress, open_run
from .sizes import nearest_size
from .start import Origin, digest, model_settings, starting_point, with_head
from .supervision import train
from .trainer import NewTrainer, Trainer

READERS: dict[str, Callable[..., Iterator[Item]]] = {
    "classify": readers.read_labelled,
    "regress": readers.read_scored,
    "tag": readers.read_tagged,
    "answer": readers.read_questions,
    "choose": readers.read_choices,
}
EPOCHS, NEW_TAGGER_EPOCHS = 3, 10
FEWEST_STEPS = 200  # by default, so that a small file is learned too


def finetune(task: str, examples: Any, **options: Unpack[FinetuneOptions]) -> Trained:
    """Train a model to "classify", "regress", "tag", "answer" or "choose", and save it in `out`.

    `examples` and the held-out `eval` are files, folders, DataFrames, or lists of dicts or tuples.
    The run starts from `source` (a checkpoint or a model), or from random weights of a `size` or
    `config`. `callback` gets each step's log entry, and stops the run by returning True. The other
    keywords are the flags of `xlnet-ref finetune`, which docs/training.md explains.
    """
    return finetune_with(NumpyTrainer, task, examples, **options)


def finetune_with(
    new_trainer: NewTrainer, task: str, examples: Any, **options: Unpack[FinetuneOptions]
) -> Trained:
    with naming_keywords():
        progress = run_finetuning(new_trainer, task, examples, options)
        return Trained.of(options["out"], progress)


def run_finetuning(
    new_trainer: NewTrainer, task: str, data: Any, options: Mapping[str, Any]
) -> Progress:
    given = checked(options, FinetuneOptions)
    task, lesson = _lesson(task, given)
    origin, reading, seed = pick(Origin, given), pick(ReadOptions, given), given.get("seed", 0)
    held_out = list(given["eval"]) if isinstance(given.get("eval"), Iterator) else given.get("eval")
    with launched(given, [data, held_out]) as (output, ranks, accumulate):
        items = _read(task, data, reading, lesson)
        held_out_items = [] if held_out is None else _read(task, held_out, reading, lesson)
        start = starting_point(origin, lambda: texts_of(items), output)
        model = _first_model(start, items, lesson, origin, seed)
        config, tokenizer = model.config, model.tokenizer
        assert tokenizer is not None
        check_labels(items, config, _place(data, "examples"))
        check_labels(held_out_items, config, _place(held_out, "eval"))

        window = window_for(config, tokenizer, lesson.max_length or lesson.window)
        is_old = output.version == 1
        encode = (version1.WindowsApart if is_old else Encoder)(
            tokenizer, config, window, lesson.max_length
        )
        examples, spared = (
            [e for i in some for e in encode(i)] for some in (items, held_out_items)
        )
        if not examples:
            raise XLNetError("No word in the examples gives a token. Check the --text-column.")
        per_epoch = math.ceil(len(examples) / (lesson.batch_size * accumulate))
        schedule = pick(Schedule, given, **_usual_schedule(config, origin, lesson, per_epoch))
        hashed = (version1.as_hashed(e, config) if is_old else _as_hashed(e) for e in examples)
        settings = {
            **asdict(schedule),
            **{"task": task, "batch_size": lesson.batch_size, "accumulate": accumulate},
            **model_settings(model, origin),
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
            cut = lesson.max_length if config.kind.reads == "summary" else None
            return trained.evaluate(held_out, options=reading, window=window, max_length=cut)

        job = ExampleBatches(encode, examples, spared, lesson.batch_size, accumulate, seed)
        with open_run(output, model, settings, ranks) as run:
            if run.progress.result is None:
                train(job, model.tensors, new_trainer, schedule, run, report)
            return run.progress


def _lesson(task: str, given: dict[str, Any]) -> tuple[str, Lesson]:
    lesson = pick(Lesson, given)
    problem = lesson.problem_type and PROBLEMS.get(lesson.problem_type, lesson.problem_type)
    task = "regress" if task == "classify" and problem == REGRESSION else task
    if not isinstance(task, str) or task not in READERS:
        raise XLNetError(f"The task is {task!r:.60}. Give one of {', '.join(READERS)}.")
    names = lesson.label_names or ()
    distinct = {name for name in names if isinstance(name, str) and name.strip()}
    for is_wrong, message in (
        (lesson.head and task != "answer", "--head is for the task answer. Leave it out."),
        (
            problem and task != ("regress" if problem == REGRESSION else "classify"),
            f"--problem-type does not fit the task {task}. Leave it out.",
        ),
        (
            names and task in ("answer", "choose"),
            f"The task {task} has no labels to name. Leave out --label-names.",
        ),
        (
            len(distinct) < len(names) or (names and (len(names) == 1) != (task == "regress")),
            "--label-names needs a different name for each class or tag, or one for a number.",
        ),
        (
            isinstance(given.get("eval"), str) and given["eval"] == "-",
            "--eval is read more than once. Name a file.",
        ),
    ):
        if is_wrong:
            raise XLNetError(message)
    return task, replace(lesson, problem_type=problem)


def _place(data: Any, name: str) -> str:
    return f"{data}, line" if isinstance(data, str | os.PathLike) else f"{name}, row"


def _read(task: str, data: Any, reading: ReadOptions, lesson: Lesson) -> list[Item]:
    items = list(READERS[task](data, reading))
    name = data if isinstance(data, str | os.PathLike) else "The data"
    if not items:
        raise XLNetError(f"{name} holds no examples. Check it, and its --format.")
    for item in items:
        if isinstance(item, Question) and item.answers is None:
            raise XLNetError(f"{name}: question {item.id!r} has no answers field. Add one.")
        if isinstance(item, Choices) and item.answer is None:
            place = _place(data, "The data")
            raise XLNetError(f"{place} {item.line}: the right option is not given. Add it.")
    return named(items, lesson.label_names)


def _first_model(
    start: Checkpoint, items: list[Item], lesson: Lesson, origin: Origin, seed: int
) -> Checkpoint:
    config, keep = head_for(items, start.config, lesson)
    spread = origin.is_sized and not _makes_one_distinction(config)
    model = with_head(start, config, seed, keep=keep, spread=spread)
    if not keep and (values := [item.value for item in items if isinstance(item, Scored)]):
        bias = f"{config.family.heads[config.head].output}.bias"
        model.tensors[bias][:] = np.mean(values)  # Adam would take long to get there
    return model


def _makes_one_distinction(config: ModelConfig) -> bool:
    """From small weights a narrow model learns one distinction well, and then stalls."""
    has_more = config.kind.has_classes and (len(config.labels) > 2 or config.problem == MULTI_LABEL)
    return config.kind.reads == "summary" and not has_more


def _usual_schedule(config: ModelConfig, origin: Origin, lesson: Lesson, per_epoch: int) -> Record:
    size, is_new = nearest_size(config), origin.source is None
    epochs, rate = EPOCHS, size.scratch_rate if is_new else size.tuning_rate
    if is_new and config.kind.reads == "rows":
        # Like a language model, these must first learn where a token's neighbours are.
        epochs, rate = NEW_TAGGER_EPOCHS if config.kind.has_classes else EPOCHS, size.rate
    steps = lesson.epochs * per_epoch if lesson.epochs else max(epochs * per_epoch, FEWEST_STEPS)
    return {"steps": steps, "learning_rate": rate}


def _as_hashed(example: Example) -> Any:
    return [[(row.ids, row.segments) for row in rows] for rows in example.documents], example.label
