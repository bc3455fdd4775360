"""`finetune`: from labelled examples and options to a run."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from ..call.checks import MAX_WINDOW
from ..checkpoint.config import PROBLEMS, REGRESSION, ModelConfig
from ..checkpoint.contents import Checkpoint
from ..checkpoint.names import below
from ..errors import OptionError, XLNetError, option_name
from ..options import as_keywords, check_int, int_option, option
from ..text import readers
from ..text.readers import ReadOptions
from ..text.readers.bad_rows import BadRowFilter
from ..text.tokenizer.settings import MIN_WINDOW
from .data.dataset import Dataset, Split, read_split, split
from .data.examples import Example, Item, are_pairs, labels_of, texts_of
from .data.seq2seq import Seq2SeqDataOptions
from .held_out import HeldOutOptions, ValidationOptions, validation_for
from .initial_model import digest, for_finetuning, lowest_layers, model_settings, starting_point
from .loop import Record, Schedule
from .losses import LossOptions, probe
from .numpy_trainer import NumpyTrainer
from .options import TrainingOptions
from .run_folder import Progress, Trained, launched, open_run
from .sizes import size_for
from .task_setup import SetupOptions, TaskSetup, with_seq2seq_head, with_task_head
from .train import train
from .trainer import NewTrainer

BATCH_SIZE, EPOCHS, EPOCHS_FROM_SCRATCH = 32, 3, 10
_IS_TRAINED = "the first head was trained"  # among a run's settings
FEWEST_STEPS = 200  # by default, so that random weights learn a small file too


@dataclass(frozen=True)
class TrainingTask:
    read: Callable[..., Iterator[Item]]
    prepare: Callable[[Checkpoint, Dataset, SetupOptions, Record], TaskSetup] = with_task_head


TRAINING_TASKS = {
    "classify": TrainingTask(readers.read_labelled),
    "regress": TrainingTask(readers.read_scored),
    "tag": TrainingTask(readers.read_tagged),
    "answer": TrainingTask(readers.read_questions),
    "choose": TrainingTask(readers.read_choices),
    "seq2seq": TrainingTask(readers.read_paired, with_seq2seq_head),
}


def _checked_freeze(name: str, value: Any) -> Any:
    if isinstance(value, str) and value != "backbone":
        raise OptionError(name, value, 'a number of layers, or "backbone"')
    return value if isinstance(value, str) else check_int(name, value, 0)


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(HeldOutOptions, TrainingOptions, SetupOptions):
    rivals = (
        *TrainingOptions.rivals,
        ("steps", "epochs"),
        ("window", "max_length"),
        ("eval", "eval_split"),
    )

    epochs: int | None = int_option(
        None, "default: 3 (a new tagger or seq2seq: 10); for a new head, 200 steps at least"
    )
    window: int | None = int_option(
        None, "split longer examples (default: the model's, or 512)", MIN_WINDOW, MAX_WINDOW
    )
    max_length: int | None = int_option(None, "instead, cut them off here", MIN_WINDOW, MAX_WINDOW)
    layers: int | None = int_option(None, "keep only the lowest N layers, for a faster model")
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
    files = [data, options.targets, options.eval, options.eval_targets]
    with launched(options, options.accumulate, [*files, *options.inputs]) as launch:
        output, ranks, accumulate = launch
        dataset, resumed = _read(task, data, options), output.resumed_settings()
        start = starting_point(options, lambda: texts_of(dataset.training.items), output)
        start = start if options.layers is None else lowest_layers(start, options.layers)
        lengths, pairs = (options.window, options.max_length), are_pairs(dataset.training.items)
        start = for_finetuning(start, *lengths, pairs=pairs, is_resumed=output.resumes)
        assert start.tokenizer is not None
        dataset.require_known_to(start.tokenizer)
        prepared = TRAINING_TASKS[task].prepare(start, dataset, options, resumed)

        model, batch_size = prepared.model, options.batch_size or BATCH_SIZE
        job = prepared.batches(batch_size, accumulate)
        frozen = _frozen(model.config, options.freeze)
        schedule = _schedule(prepared, options, batch_size * accumulate, resumed)
        settings = {
            **asdict(schedule),
            **{"task": task, "batch_size": batch_size, "accumulate": accumulate},
            **model_settings(model, start, options),
            **_settings(prepared, options),
        }
        is_trained = resumed.get(_IS_TRAINED, False) if resumed else prepared.is_trained
        settings[_IS_TRAINED] = is_trained
        validation = validation_for(model, prepared.data, job.held_out_loss, options, is_trained)
        if ranks.leads:
            options.check_report_of_run(model.config, files)
        own_loss = _loss_probe(prepared) if options.loss else None
        output.say(_summary(prepared))
        with open_run(output, model, settings, ranks) as run:
            if (result := run.progress.result) is not None:
                again = validation.report(None) if options.wants_report and ranks.leads else {}
                return replace(run.progress, result=result | again)
            if own_loss:
                run.check_function("loss", own_loss)
            return train(
                job, model.tensors, new_trainer, schedule, run, validation, frozen, prepared.scale
            )


def _read(task: str, data: Any, options: FinetuneOptions) -> Dataset:
    bad_rows, reading = BadRowFilter(options.on_error == "skip"), options.part(ReadOptions)

    def read(data: Any, name: str, targets: Any, classes: set[str]) -> Split:
        further: dict[str, Any] = {} if targets is None else {"targets": targets}
        further |= {"classes": classes} if task == "classify" else {}
        items = TRAINING_TASKS[task].read(data, reading, on_error=bad_rows.reject, **further)
        return read_split(items, data, name, bad_rows)

    training = read(data, "examples", options.targets, {*(options.label_names or ())})
    held_out = Split([], "")
    if options.eval is not None:
        classes = {label for item in training.items for label in labels_of(item)}
        held_out = read(options.eval, "eval", options.eval_targets, classes)
    elif options.eval_split:
        parts = split(training.items, options.eval_split)
        training, held_out = (Split(items, training.place) for items in parts)
    return Dataset(training, held_out, bad_rows)


def _summary(prepared: TaskSetup) -> str:
    data = prepared.data
    count, windows = len(data.training.items), sum(len(x.documents[0]) for x in prepared.examples)
    summary = f"Training on {count:,} examples"
    if windows > count:
        summary += f", in {windows:,} windows"
    if data.held_out.items:
        summary += f", with {len(data.held_out.items):,} held out"
    counts = (
        f"{x.replace('_', ' ').capitalize()}: {n:,}." for x, n in data.bad_rows.counts.items()
    )
    return " ".join(filter(None, [f"{summary}.", *counts, prepared.summary]))


def _settings(prepared: TaskSetup, options: FinetuneOptions) -> Record:
    """What a resumed run must have as it was, beside its model and schedule."""
    given = options.part(LossOptions).given() | options.part(ValidationOptions).given()
    given |= {"loss": "the user's"} if options.loss else {}
    given |= {} if options.freeze is None else {"freeze": options.freeze}
    return {
        **given,
        **prepared.settings,
        "the examples' hash": digest(map(_as_hashed, prepared.examples)),
        "the held-out data's hash": digest(map(_as_hashed, prepared.held_out)),
    }


def _loss_probe(prepared: TaskSetup) -> Callable[[], list[float]]:
    assert prepared.criterion
    labels, options = [x.label for x in prepared.examples], len(prepared.examples[0].documents)
    own_loss = partial(probe, prepared.criterion, prepared.model.config, labels, options)
    own_loss()  # a mistake in it is told before the folder is made
    return own_loss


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
    problem = PROBLEMS.get(options.problem_type or "")
    task = "regress" if task == "classify" and problem == REGRESSION else task
    if not isinstance(task, str) or task not in TRAINING_TASKS:
        raise XLNetError(f"The task is {task!r:.60}. Give one of {', '.join(TRAINING_TASKS)}.")
    names, paired = options.label_names or (), options.part(Seq2SeqDataOptions).given()
    distinct = {name for name in names if isinstance(name, str) and name.strip()}
    for is_wrong, message in (
        (
            options.head and task != "answer",
            f"{option_name('head')} is for the task answer. Leave it out.",
        ),
        (
            task != "seq2seq" and paired,
            f"{option_name(next(iter(paired), ''))} is for the task seq2seq. Leave it out.",
        ),
        (
            options.eval_targets is not None and options.eval is None,
            f"{option_name('eval_targets')} needs their sources. Pass those as "
            f"{option_name('eval')}.",
        ),
        (
            problem and task != ("regress" if problem == REGRESSION else "classify"),
            f"{option_name('problem_type')} does not fit the task {task}. Leave it out.",
        ),
        (
            names and task in ("answer", "choose", "seq2seq"),
            f"The task {task} has no labels to name. Leave out {option_name('label_names')}.",
        ),
        (
            len(distinct) < len(names) or (len(names) == 1 and task != "regress"),
            f"{option_name('label_names')} needs a different name for each class, tag or target.",
        ),
    ):
        if is_wrong:
            raise XLNetError(message)
    return task, options


def _schedule(
    prepared: TaskSetup, options: FinetuneOptions, step_size: int, resumed: Record
) -> Schedule:
    config, per_epoch = prepared.model.config, math.ceil(len(prepared.examples) / step_size)
    size, is_new = size_for(config, options.size), options.source is None
    epochs, rate = EPOCHS, size.scratch_learning_rate if is_new else size.finetuning_learning_rate
    if is_new and config.kind.reads == "rows":
        # Like a language model, these must first learn where a token's neighbours are.
        epochs = EPOCHS if config.kind.finds_answers else EPOCHS_FROM_SCRATCH
        rate = size.learning_rate
    steps = (options.epochs or epochs) * per_epoch
    if not options.epochs:
        steps = resumed.get("steps", max(steps, FEWEST_STEPS if prepared.has_random_weights else 1))
    return options.part(Schedule, steps=steps, learning_rate=rate)


def _as_hashed(example: Example) -> Any:
    return [[(row.ids, row.segments) for row in rows] for rows in example.documents], example.label
