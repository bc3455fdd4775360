"""The one training loop. It only steps: `train.py` logs, saves and stops.

A batch and all its randomness follow from the seed, the step's number and the batch's own. So
weights, moments and memory are all that a checkpoint needs for a resumed run to be the very same
run, and it makes no difference which rank takes a batch.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..errors import XLNetError
from ..options import Options, choice_option, float_option, int_option
from ..spec.arrays import Array
from .optimizer import lr_schedule
from .ranks import Ranks
from .trainer import Trainer

Record = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Schedule(Options):
    """`steps` and `learning_rate` are None only until the model's size has decided them."""

    title = "the optimizer"

    steps: int = int_option(None, "the number of updates")
    learning_rate: float = float_option(None, "at its peak (default: by size)", "(0, inf)", "RATE")
    seed: int = int_option(0, "of the first weights, the batches and dropout", 0)
    warmup: float = float_option(0.1, "the share of the steps for linear warmup", "[0, 1]", "SHARE")
    decay: str = choice_option("linear", "of the learning rate, after warmup", ("linear", "cosine"))
    weight_decay: float = float_option(0.01, "AdamW's")
    clip: float = float_option(1.0, "gradient clipping (max_grad_norm); 0 for none", metavar="NORM")
    layer_decay: float = float_option(1.0, "layer-wise learning rate decay", "(0, 1]")


@dataclass(frozen=True, kw_only=True)
class Batching(Options):
    title = "the optimizer"

    batch_size: int = int_option(None, "rows in one batch")
    accumulate: int = int_option(None, "gradient accumulation (default: 1 batch for each rank)")


@dataclass(frozen=True)
class Part:
    """Rows that share one loss. `run(trainer, share, rng)` is as `Trainer.run`, and gives it."""

    run: Callable[[Trainer, float, np.random.Generator | None], float]
    terms: float  # how many the loss is the mean of, or their total weight
    tokens: int


class BatchSource(Protocol):
    accumulate: int  # batches in one step
    memory: dict[str, Array]  # carried from step to step, as "{batch}.{layer}"

    def parts(self, step: int, batch: int, rng: np.random.Generator) -> Iterable[Part]: ...

    def small_parts(self) -> Iterable[Part]:
        """A row or two, which leave `memory` alone."""


def take_steps(
    job: BatchSource, trainer: Trainer, schedule: Schedule, start: int, ranks: Ranks
) -> Iterator[Record]:
    """An entry for the log after each update."""
    for step in range(start, schedule.steps):
        began = time.perf_counter()
        loss, tokens = add_gradients(job, trainer, schedule.seed, step, ranks)
        entry: Record = {"step": step + 1, "loss": loss}
        computed = time.perf_counter()
        if ranks.count > 1:
            trainer.reduce(ranks.add_up)
        exchange = time.perf_counter() - computed
        share = lr_schedule(step, schedule.steps, schedule.warmup, schedule.decay)
        entry["learning_rate"] = schedule.learning_rate * share
        entry["gradient_norm"] = trainer.update(entry["learning_rate"])
        seconds = time.perf_counter() - began
        entry["tokens_per_second"] = round(tokens / seconds)
        if ranks.count > 1:
            entry["communication_share"] = exchange / seconds
        yield entry


def add_gradients(
    job: BatchSource, trainer: Trainer, seed: int, step: int, ranks: Ranks
) -> tuple[float, float]:
    """Run this rank's batches, weighted as if the step were one batch. Its loss and tokens."""
    work = []
    for batch in ranks.own(job.accumulate):
        rng = np.random.default_rng([seed, step, batch])
        work += [(part, rng) for part in job.parts(step, batch, rng)]
    terms, tokens = ranks.totals(sum(p.terms for p, _ in work), sum(p.tokens for p, _ in work))
    if not terms:
        raise XLNetError(f"Step {step + 1:,} has no target. Let the sampler choose at least one.")
    losses = (p.terms * p.run(trainer, p.terms / terms, rng) for p, rng in work)
    return ranks.totals(sum(losses))[0] / terms, tokens
