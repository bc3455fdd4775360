"""The examples that are not trained on: which they are, and what their measures decide."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..call.backend import Backend, Mems
from ..call.numpy_backend import NumpyBackend
from ..checkpoint.contents import Checkpoint
from ..checkpoint.load import load_checkpoint
from ..errors import OptionError, XLNetError, spelled
from ..options import Options, number, text, whole
from ..spec.arrays import Array
from ..spec.backbone import Segment
from ..tasks.measures import measure
from ..tasks.methods import EvaluateOptions
from ..tasks.report import ReportOptions
from ..text.readers import Paired, Question, Scored
from ..text.readers.screening import Screen
from .examples import Item, labels_of
from .loop import Record
from .run_folder import Output
from .start import rng_for
from .trainer import Trainer

PREFIX = "held_out_"  # of a measure's name in the log
CHECKS = 10  # in a run, by default
LOWER_IS_BETTER = ("loss", "mse")


@dataclass(frozen=True, kw_only=True)
class Checking(Options):
    title = "held-out data"

    eval_split: float | None = number(None, "hold out this share of each class", "(0, 1)", "SHARE")
    eval_every: int | None = whole(None, "steps between checks (default: a tenth of the run)")
    keep_best: str | None = text(None, "save the model that is best by f1, loss or such", "MEASURE")
    patience: int | None = whole(None, "stop after so many checks that are no better than the best")

    @property
    def watched(self) -> str:
        return (self.keep_best or "loss").removeprefix(PREFIX)

    def is_due(self, step: int, steps: int) -> bool:
        return step == steps or step % (self.eval_every or max(steps // CHECKS, 20)) == 0

    def best_step(self, log: list[Record]) -> int | None:
        """Of the model that is kept. Of equally good ones, it is the first."""
        best = self._since_best(log)[:1] if self.keep_best else []
        return best[0]["step"] if best else None

    def has_stalled(self, log: list[Record]) -> bool:
        return self.patience is not None and len(self._since_best(log)) > self.patience

    def _since_best(self, log: list[Record]) -> list[Record]:
        checks = [entry for entry in log if PREFIX + self.watched in entry]
        values = [entry[PREFIX + self.watched] for entry in checks]
        best = (min if self.watched in LOWER_IS_BETTER else max)(values, default=None)
        return checks[values.index(best) :] if checks else []


@dataclass(frozen=True, kw_only=True)
class HeldOutOptions(Checking, ReportOptions, Output):
    """All that decides how the held-out examples are measured, and where the model is."""


@dataclass(frozen=True)
class Measuring:
    check: Callable[[Trainer], Record]  # the held-out loss and measures by name, for the log
    report: Callable[[Trainer | None], Record]  # at the end; without a trainer, of the saved model
    options: Checking = field(default_factory=Checking)


def measuring_for(
    model: Checkpoint,
    held_out: list[Item],
    held_out_loss: Callable[[Trainer], float],
    reading: EvaluateOptions,
    options: HeldOutOptions,
    screen: Screen,
) -> Measuring:
    """The held-out examples go through the model's own task, as in `evaluate`."""
    checking = options.part(Checking)
    if not held_out:
        for name in (checking.given() | options.part(ReportOptions).given()).keys() - {"on_error"}:
            raise XLNetError(
                f"{spelled(name)} needs held-out data. Give {spelled('eval')} or "
                f"{spelled('eval_split')}."
            )
        return Measuring(lambda _: {}, lambda _: screen.counts)

    def measures(trainer: Trainer | None, items: list[Item]) -> Record:
        found = measure(_backend_for(model, trainer), None, None, reading, ReportOptions(), items)
        del found["count"]
        if checking.watched not in ("loss", *found):
            raise OptionError("keep_best", options.keep_best, f"one of loss, {', '.join(found)}")
        return found

    def check(trainer: Trainer) -> Record:
        loss = held_out_loss(trainer)
        return {"loss": loss} | (measures(trainer, held_out) if math.isfinite(loss) else {})

    def report(trainer: Trainer | None) -> Record:
        kept = model if trainer else replace(model, tensors=load_checkpoint(options.folder).tensors)
        backend = _backend_for(kept, trainer)
        return measure(backend, None, None, reading, options, held_out) | screen.counts

    if checking.keep_best:
        measures(None, held_out[:1])  # a wrong name is told before the first step
    return Measuring(check, report, checking)


def split(items: Sequence[Item], share: float) -> tuple[list[Item], list[Item]]:
    """Those to train on and those held out, which are the same under every seed.

    The items are put in order of their answers, and taken at even intervals. So each class, and
    each range of a number, gives its share to within one. A label's last example is never taken.
    """
    shuffled = rng_for(0, "split").permutation(len(items)).tolist()
    left = Counter(label for item in items for label in set(labels_of(item)))
    held: set[int] = set()
    for place, index in enumerate(sorted(shuffled, key=lambda n: _stratum(items[n])), 1):
        labels = set(labels_of(items[index]))
        is_due = int(place * share + 0.5) > int((place - 1) * share + 0.5)
        if is_due and all(left[label] > 1 for label in labels):
            held.add(index)
            left.subtract(labels)
    if not 0 < len(held) < len(items):
        raise XLNetError(
            f"{spelled('eval_split')} holds out {len(held):,} of {len(items):,} examples. Choose "
            "another share, or give more examples."
        )
    return [x for n, x in enumerate(items) if n not in held], [items[n] for n in sorted(held)]


def _stratum(item: Item) -> Any:
    if isinstance(item, Scored):
        return item.values
    if isinstance(item, Paired):
        return len(item.text[1])
    return bool(item.answers) if isinstance(item, Question) else sorted(set(labels_of(item)))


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
