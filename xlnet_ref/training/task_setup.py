"""What each kind of fine-tuning makes of a checkpoint and a dataset: a model, and examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from ..call.numpy_backend import NumpyBackend
from ..checkpoint.config import MULTI_LABEL, REGRESSION, ModelConfig
from ..checkpoint.contents import Checkpoint
from ..checkpoint.initial import with_rows
from ..errors import XLNetError, option_name
from ..tasks import classify
from ..tasks.inputs import window_for
from ..text.readers import Scored
from ..text.readers.bad_rows import BadRowFilter
from .data import seq2seq
from .data.batches import ExampleBatches
from .data.dataset import Dataset
from .data.examples import Example, ExampleEncoder, Item, fitting
from .data.seq2seq import Seq2SeqBatches, Seq2SeqDataOptions
from .heads import HeadOptions, plan_head, respelled
from .initial_model import ModelOptions, rng_for, with_head
from .loop import BatchSource, Record, Schedule
from .losses import Criterion, LossOptions, criterion_for
from .regression import TargetScale, scaled_head
from .trainer import Trainer

SCALE = "the targets' scale"  # among a run's settings
_SAMPLE = 256  # examples on which a trained regressor shows its scale


@dataclass(frozen=True, kw_only=True)
class SetupOptions(Seq2SeqDataOptions, HeadOptions, LossOptions, ModelOptions, Schedule):
    pass


class Batches(BatchSource, Protocol):
    def held_out_loss(self, trainer: Trainer) -> float: ...


@dataclass(frozen=True)
class TaskSetup:
    model: Checkpoint
    data: Dataset  # without the rows that were skipped
    examples: list[Example]
    held_out: list[Example]
    criterion: Criterion | None
    batches: Callable[[int, int], Batches]  # from the batch size, and the batches in a step
    settings: Record  # that a resumed run must have too
    summary: str  # what became of the head
    is_trained: bool  # whether the first model can already do some of the task
    has_random_weights: bool
    scale: TargetScale | None = None


def with_task_head(
    start: Checkpoint, data: Dataset, options: SetupOptions, resumed: Record
) -> TaskSetup:
    """`resumed` has the settings of a run that is under way, whose weights will be restored."""
    tokenizer, names = start.tokenizer, options.label_names
    assert tokenizer is not None
    if names:
        data = data.changed(lambda items, _: _named(items, names))
    stored_labels = [*(resumed.get("the config's id2label") or {}).values()]
    plan = plan_head(start, data.training.items, options, stored_labels)
    config = plan.config
    init_std = None if _makes_one_distinction(plan.config) else options.init_std
    model = with_head(
        start,
        config,
        options.seed,
        keep=plan.rows is not None,
        init_std=init_std,
        quiet=bool(resumed),
    )
    if plan.rows:
        model = with_rows(model, plan.rows, rng_for(options.seed, "weights"))
    data = data.changed(
        lambda x, at: fitting(respelled(x, config.labels), config, at, data.bad_rows)
    )
    encode = ExampleEncoder(tokenizer, config, window_for(config, tokenizer, None))
    examples, held_out = (
        _encoded(encode, x.items, data.bad_rows) for x in (data.training, data.held_out)
    )
    if not examples:
        raise XLNetError(
            f"No word in the examples gives a token. Check the {option_name('text_column')}."
        )
    criterion = criterion_for(options.part(LossOptions), config, [x.label for x in examples])

    def batches(size: int, accumulate: int) -> Batches:
        return ExampleBatches(encode, examples, held_out, size, accumulate, options.seed, criterion)

    summary = plan.summary if start.tensors and not resumed else ""
    prepared = TaskSetup(
        *(model, data, examples, held_out, criterion, batches, {}, summary),
        is_trained=plan.rows is not None,
        has_random_weights=plan.has_random_weights,
    )
    is_regression = config.kind.classifies and config.problem == REGRESSION
    return _with_scale(prepared, resumed) if is_regression else prepared


def _encoded(encode: ExampleEncoder, items: list[Item], bad_rows: BadRowFilter) -> list[Example]:
    examples = []
    for item in items:
        try:
            examples += list(encode(item))
        except XLNetError as error:
            bad_rows.reject(error)
    return examples


def _named(items: list[Item], names: Sequence[str]) -> list[Item]:
    if items and isinstance(items[0], Scored):  # they name the targets in their order
        return [replace(x, names=tuple(names)) for x in items if isinstance(x, Scored)]
    return respelled(items, names)


def _makes_one_distinction(config: ModelConfig) -> bool:
    """From small weights a narrow model learns one distinction well, and then stalls."""
    has_more = config.kind.has_classes and (len(config.labels) > 2 or config.problem == MULTI_LABEL)
    return config.kind.reads == "summary" and not has_more


def _with_scale(prepared: TaskSetup, resumed: Record) -> TaskSetup:
    model, target_NC = prepared.model, np.array([x.label for x in prepared.examples], np.float64)
    count = target_NC.shape[1]
    # A run from before targets were standardized has its moments in their own units.
    stored = resumed.get(SCALE, [[0.0] * count, [1.0] * count]) if resumed else None
    scale = TargetScale.of(model.config, target_NC, prepared.criterion, stored)
    settings = {SCALE: [scale.mean_C.tolist(), scale.std_C.tolist()]}
    prepared = replace(prepared, scale=scale, settings=settings)
    if not prepared.is_trained:
        return replace(prepared, model=replace(model, tensors=scale.folded(model.tensors)))
    step = -(-len(target_NC) // _SAMPLE)
    texts = [x.text for x in prepared.data.training.items[::step] if isinstance(x, Scored)]
    backend, y_NC = NumpyBackend.of(model.config, model.tensors, model.tokenizer), target_NC[::step]
    x_NC = np.array([*classify.text_logits(backend, texts, classify.ClassifyOptions())])
    # Far worse than the mean, as when the units have changed. Adam would take long to get there.
    is_off_C = np.sqrt(np.mean((x_NC - y_NC) ** 2, axis=0)) > 2 * scale.std_C
    if not is_off_C.any():
        return prepared
    centred_NC = x_NC - x_NC.mean(axis=0)
    slope_C = np.sum(centred_NC * y_NC, axis=0) / np.sum(centred_NC**2, axis=0).clip(1e-30)
    factor_C = np.where(is_off_C, slope_C, 1)
    shift_C = np.where(is_off_C, np.mean(y_NC - slope_C * x_NC, axis=0), 0)
    model = replace(model, tensors=scaled_head(model.tensors, scale.output, factor_C, shift_C))
    summary = "Keeping the model's head, rescaled to these targets."
    return replace(prepared, model=model, summary=summary)


def with_seq2seq_head(
    start: Checkpoint, data: Dataset, options: SetupOptions, resumed: Record
) -> TaskSetup:
    """For seq2seq, whose head is the language model's."""
    tokenizer, orders, before = start.tokenizer, options.random_orders, start.config.seq2seq
    assert tokenizer is not None
    model = seq2seq.seq2seq_model(start, options, orders, options.seed)
    data = data.changed(partial(seq2seq.with_targets, tokenizer=tokenizer, bad_rows=data.bad_rows))
    examples, held_out = (
        [seq2seq.encoded(item, tokenizer) for item in split.items]
        for split in (data.training, data.held_out)
    )
    window = window_for(start.config, tokenizer, None)
    model = seq2seq.with_seq2seq_config(model, examples, window, before)
    labels: list[Any] = [example.label for example in examples]
    criterion = criterion_for(options.part(LossOptions), model.config, labels)

    def batches(size: int, accumulate: int) -> Batches:
        batching = size, accumulate, options.seed
        return Seq2SeqBatches(model, examples, held_out, *batching, criterion, orders)

    settings = {"window": window, "random_orders": orders}
    return TaskSetup(
        *(model, data, examples, held_out, criterion, batches, settings, ""),
        is_trained=before is not None,
        has_random_weights=before is None,
    )
