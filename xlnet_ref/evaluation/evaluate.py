"""`evaluate`: its options, and the way from a model and examples to metrics and reports."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..call.backend import Backend
from ..errors import XLNetError
from ..options import option, typed_option
from ..tasks.answer import SpanOptions
from ..tasks.classify import ClassifyOptions
from ..tasks.seq2seq import TargetOptions
from ..tasks.tag import TagOptions
from ..tasks.task import Record, TaskOptions, as_trained, tasks_of
from ..text.readers import ReadOptions
from ..text.readers.bad_rows import BadRowFilter
from .by_task import EVALUATORS
from .examples import Evaluation, Metrics, no_effect
from .report import ReportOptions, draw_confusion, write_mistakes


def targets_option(beside: str) -> Any:
    return option(None, f"for seq2seq: a target for each line of {beside}", metavar="FILE")


def evaluate(
    backend: Backend,
    data: Any,
    reading: ReadOptions | None,
    options: TaskOptions,
    report: ReportOptions,
    items: Sequence[Any] | None = None,
    targets: Any = None,
) -> Metrics:
    task = next((task for task in tasks_of(backend.config) if task.name in EVALUATORS), None)
    if task is None:
        raise XLNetError(
            "This model has no head, so there is nothing to measure. "
            "`xlnet-ref finetune --from` adds one."
        )
    known = {x.name for kind in (task.option_class, ReportOptions) for x in fields(kind)}
    known |= {"options", "targets"} if backend.config.seq2seq else {"options"}
    for name in options.given().keys() - known:
        raise no_effect(name, task.name)
    report.check_report(backend.config, [data, targets])
    per_class = report.per_class or bool(report.confusion)
    bad_rows = BadRowFilter(report.on_error == "skip")
    mistakes: list[Record] | None = [] if report.errors else None
    own = as_trained(backend, options.part(task.option_class))
    metrics = EVALUATORS[task.name](
        Evaluation(backend, data, reading, own, per_class, bad_rows, items, mistakes, targets)
    )
    if report.errors:
        write_mistakes(Path(report.errors), mistakes or [])
    if report.confusion:
        draw_confusion(Path(report.confusion), metrics)
    return metrics | ({} if items else bad_rows.counts)


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(ClassifyOptions, TagOptions, SpanOptions, TargetOptions, ReportOptions):
    targets: Any = targets_option("FILE")
    options: ReadOptions | None = typed_option(
        None,
        "how to read the examples: the format, the columns and so on",
        ReadOptions,
        "a ReadOptions, from xlnet_ref.text.readers",
        has_flag=False,
    )
