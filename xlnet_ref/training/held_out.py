"""Validation during a run, early stopping, and keeping the best model."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..call.backend import Backend, Mems
from ..call.numpy_backend import NumpyBackend
from ..checkpoint.config import ModelConfig
from ..checkpoint.contents import Checkpoint
from ..checkpoint.load import load_checkpoint
from ..errors import OptionError, XLNetError, option_name
from ..evaluation.evaluate import EvaluateOptions, evaluate
from ..evaluation.report import ReportOptions
from ..options import Options, float_option, int_option, str_option
from ..spec.arrays import Array
from ..spec.backbone import Segment
from .data.dataset import Dataset
from .data.examples import Item
from .loop import Record
from .run_folder import RunOptions
from .trainer import Trainer

PREFIX = "held_out_"  # of a metric's name in the log
START = "start_"  # of its name in the result, for step 0
CHECKS = 10  # in a run, by default
LOWER_IS_BETTER = ("loss", "mse")


@dataclass(frozen=True, kw_only=True)
class ValidationOptions(Options):
    title = "held-out data"

    eval_split: float | None = float_option(
        None, "hold out this share of each class", "(0, 1)", "SHARE"
    )
    eval_every: int | None = int_option(None, "steps between checks (default: a tenth of the run)")
    keep_best: str | None = str_option(
        None, "save the model that is best by f1, loss or such", "METRIC"
    )
    patience: int | None = int_option(
        None, "stop after so many checks that are no better than the best"
    )

    @property
    def watched(self) -> str:
        return (self.keep_best or "loss").removeprefix(PREFIX)

    def is_due(self, step: int, steps: int) -> bool:
        return step == steps or step % (self.eval_every or max(steps // CHECKS, 20)) == 0


@dataclass(frozen=True, kw_only=True)
class HeldOutOptions(ValidationOptions, ReportOptions, RunOptions):
    """All that decides how the held-out examples are measured, and where the model is."""

    @property
    def wants_report(self) -> bool:
        return bool(self.per_class or self.confusion or self.errors)

    def check_report_of_run(self, config: ModelConfig, data: list[Any]) -> None:
        """Its files may go into the run's own folder, which a new run has yet to make."""
        out = Path(self.out).resolve()
        with tempfile.TemporaryDirectory() as stand_in:
            moved: dict[str, Any] = {
                name: Path(stand_in, Path(path).name)
                for name, path in (("errors", self.errors), ("confusion", self.confusion))
                if path and not out.exists() and Path(path).resolve().parent == out
            }
            replace(self, **moved).check_report(config, data)


@dataclass(frozen=True)
class Validation:
    check: Callable[[Trainer], Record]  # the held-out loss and metrics by name, for the log
    report: Callable[[Trainer | None], Record]  # at the end; without a trainer, of the saved model
    start: Callable[[Trainer, Record], Record]  # as the report, at step 0, given that step's check
    options: ValidationOptions = field(default_factory=ValidationOptions)
    may_keep_start: bool = False  # random weights may tie with, or beat, a run's first checks

    def best_step(self, log: list[Record]) -> int | None:
        """Of the model that is kept. Of equally good ones, it is the first."""
        best = self._since_best(log)[:1] if self.options.keep_best else []
        return best[0]["step"] if best else None

    def has_stalled(self, log: list[Record]) -> bool:
        patience = self.options.patience
        return patience is not None and len(self._since_best(log)) > patience

    def _since_best(self, log: list[Record]) -> list[Record]:
        name = self.options.watched
        checks = [x for x in log if PREFIX + name in x and (x["step"] or self.may_keep_start)]
        values = [entry[PREFIX + name] for entry in checks]
        best = (min if name in LOWER_IS_BETTER else max)(values, default=None)
        return checks[values.index(best) :] if checks else []


def validation_for(
    model: Checkpoint,
    data: Dataset,
    held_out_loss: Callable[[Trainer], float],
    options: HeldOutOptions,
    is_trained: bool,
) -> Validation:
    """The held-out examples go through the model's own task, as in `evaluate`."""
    checking = options.part(ValidationOptions)
    held_out = data.held_out.items
    counts = data.bad_rows.counts
    if not held_out:
        for name in (checking.given() | options.part(ReportOptions).given()).keys() - {"on_error"}:
            raise XLNetError(
                f"{option_name(name)} needs held-out data. Pass {option_name('eval')} or "
                f"{option_name('eval_split')}."
            )
        return Validation(lambda _: {}, lambda _: counts, lambda _, check: check)

    def measured(
        of: Checkpoint, trainer: Trainer | None, items: list[Item], report: ReportOptions
    ) -> Record:
        return evaluate(_backend_for(of, trainer), None, None, EvaluateOptions(), report, items)

    def metrics(trainer: Trainer | None, items: list[Item]) -> Record:
        found = measured(model, trainer, items, ReportOptions())
        found = {name: value for name, value in found.items() if isinstance(value, float)}
        if checking.watched not in ("loss", *found):
            raise OptionError("keep_best", options.keep_best, f"one of loss, {', '.join(found)}")
        return found

    def check(trainer: Trainer) -> Record:
        loss = held_out_loss(trainer)
        return {"loss": loss} | (metrics(trainer, held_out) if math.isfinite(loss) else {})

    def report(trainer: Trainer | None) -> Record:
        kept = model if trainer else replace(model, tensors=load_checkpoint(options.folder).tensors)
        return measured(kept, trainer, held_out, options) | counts

    def start(_: Trainer, check: Record) -> Record:
        return {name: value for name, value in check.items() if name != "loss"}

    if checking.keep_best:
        metrics(None, held_out[:1])  # a wrong name is told before the first step
    return Validation(check, report, start, checking, is_trained)


@dataclass
class _TrainersBackend(NumpyBackend):
    trainer: Trainer = field(kw_only=True)

    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        h_BND, memory = self.trainer.encode(segment, mems)
        return h_BND, self.owned(memory)


def _backend_for(model: Checkpoint, trainer: Trainer | None) -> Backend:
    """For the tasks. Given a trainer, its weights are used, and the layers run where it runs."""
    tensors = trainer.weights() if trainer else model.tensors
    plain = NumpyBackend.of(model.config, tensors, model.tokenizer)
    return _TrainersBackend(**vars(plain), trainer=trainer) if trainer else plain
