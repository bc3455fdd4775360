"""The one training loop.

A step's batch and all its randomness follow from the seed and the step's number. So weights,
moments and memory are all that a checkpoint needs for a resumed run to be the very same run.
"""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Array
from .optimizer import AdamW, rate_share
from .plot import plot_loss
from .run_folder import PLOT, Record, RunFolder

LOG_ENTRIES = 1000  # about this many, however long the run
HELD_OUT_CHECKS = 10
CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    seed: int = 0
    warmup: float = 0.1  # a share of the steps
    decay: str = "linear"
    weight_decay: float = 0.01
    clip: float = 1.0
    layer_decay: float = 1.0


@dataclass(frozen=True)
class Part:
    """The outcome of one batch. A step that accumulates gradients has several."""

    loss: float
    gradients: dict[str, Array]
    weight: int  # the number of terms that the loss is the mean of
    tokens: int


class Job(Protocol):
    tensors: dict[str, Array]  # trained in place
    memory: dict[str, Array]  # carried from one step to the next

    def parts(self, step: int, rng: np.random.Generator) -> Iterable[Part]: ...

    def held_out_loss(self) -> float | None:
        """A quick estimate, for the log."""

    def report(self) -> Record:
        """The measures of the finished model."""


def train(job: Job, schedule: Schedule, run: RunFolder) -> Record:
    """Go on from wherever the run stands to its end, and return its result."""
    progress, output = run.progress, run.output
    if progress.result is not None:
        output.say(f"The run in {output.folder} has already finished.")
        return progress.result
    optimizer = AdamW(
        job.tensors,
        weight_decay=schedule.weight_decay,
        clip=schedule.clip,
        layer_decay=schedule.layer_decay,
    )
    if progress.step:
        _restore(job, optimizer, run)
        output.say(f"Resuming at step {progress.step:,} of {schedule.steps:,}.")
    run.rewrite_log()
    # Overflow is caught below, where it can be explained.
    with np.errstate(all="ignore"), _stop_requests() as stop:
        _take_steps(job, schedule, run, optimizer, stop)
    result = {"steps": schedule.steps, "train_loss": _recent_loss(progress.log), **job.report()}
    plot_loss(progress.log, output.folder / PLOT)
    run.finish(result)
    return result


def combined(parts: Iterable[Part]) -> Part:
    """The loss and gradient that one batch of all these parts' rows would have."""
    remaining = iter(parts)
    total = next(remaining)
    for part in remaining:
        weight = total.weight + part.weight
        share = part.weight / max(weight, 1)
        for name, gradient in total.gradients.items():
            gradient += share * (part.gradients[name] - gradient)
        loss = total.loss + share * (part.loss - total.loss)
        total = Part(loss, total.gradients, weight, total.tokens + part.tokens)
    return total


def _take_steps(
    job: Job, schedule: Schedule, run: RunFolder, optimizer: AdamW, stop: threading.Event
) -> None:
    from tqdm import tqdm

    progress, every, steps = run.progress, run.output.checkpoint_every, schedule.steps
    saved, due = progress.step, time.monotonic() + CHECKPOINT_SECONDS
    shown: dict[str, str] = {}
    pause = 0.5 if sys.stderr.isatty() else 10  # seconds; a log file keeps every redrawing
    bar = tqdm(total=steps, initial=saved, unit="step", mininterval=pause, disable=run.output.quiet)
    with bar:
        for step in range(progress.step, steps):
            entry = _one_step(job, schedule, optimizer, step)
            if not math.isfinite(entry["loss"] + entry["gradient_norm"]):
                raise _diverged(run, step + 1, saved)
            progress.step += 1
            _log(job, run, entry, steps)
            shown |= _figures(progress.log)
            bar.set_postfix(shown, refresh=False)
            bar.update()
            is_due = progress.step % every == 0 if every else time.monotonic() >= due
            if is_due or stop.is_set() or progress.step == steps:
                if not all(np.isfinite(tensor).all() for tensor in job.tensors.values()):
                    raise _diverged(run, step + 1, saved)
                began = time.monotonic()
                run.save(_state(job, optimizer))
                saved, now = progress.step, time.monotonic()
                due = now + max(CHECKPOINT_SECONDS, 20 * (now - began))  # 5% of the time at most
            if stop.is_set():
                bar.close()
                run.output.say(f"Stopped after step {saved:,}. Add --resume to go on.")
                raise KeyboardInterrupt


def _one_step(job: Job, schedule: Schedule, optimizer: AdamW, step: int) -> Record:
    began = time.perf_counter()
    total = combined(job.parts(step, np.random.default_rng([schedule.seed, step])))
    rate = schedule.learning_rate * rate_share(
        step, schedule.steps, schedule.warmup, schedule.decay
    )
    norm = optimizer.step(total.gradients, rate)
    return {
        "step": step + 1,
        "loss": total.loss,
        "learning_rate": rate,
        "gradient_norm": norm,
        "tokens_per_second": round(total.tokens / (time.perf_counter() - began)),
    }


def _log(job: Job, run: RunFolder, entry: Record, steps: int) -> None:
    step, unlogged = entry["step"], run.progress.unlogged
    unlogged.append(entry["loss"])
    checks = step == steps or step % max(steps // HELD_OUT_CHECKS, 20) == 0
    if checks and (loss := job.held_out_loss()) is not None and math.isfinite(loss):
        entry["held_out_loss"] = loss
    if checks or step % max(steps // LOG_ENTRIES, 1) == 0:
        run.log(entry | {"loss": sum(unlogged) / len(unlogged)})
        unlogged.clear()


def _recent_loss(log: list[Record]) -> float:
    return float(np.mean([entry["loss"] for entry in log[-20:]]))


def _figures(log: list[Record]) -> dict[str, str]:
    if not log:
        return {}
    figures = {"loss": f"{_recent_loss(log):.3f}", "tokens/s": f"{log[-1]['tokens_per_second']:,}"}
    if "held_out_loss" in log[-1]:
        figures["held-out"] = f"{log[-1]['held_out_loss']:.3f}"
    return figures


def _diverged(run: RunFolder, step: int, saved: int) -> XLNetError:
    return XLNetError(
        f"The loss or its gradient is not finite at step {step:,}. {run.output.folder} keeps the "
        f"checkpoint of step {saved:,}. Start again with a lower --learning-rate."
    )


def _state(job: Job, optimizer: AdamW) -> dict[str, Array]:
    groups = {
        "weights": job.tensors,
        "first": optimizer.first,
        "second": optimizer.second,
        "memory": job.memory,
    }
    return {f"{kind}/{name}": t for kind, group in groups.items() for name, t in group.items()}


def _restore(job: Job, optimizer: AdamW, run: RunFolder) -> None:
    saved = run.restore()
    for name, tensor in _state(job, optimizer).items():
        if name not in saved or saved[name].shape != tensor.shape:
            raise XLNetError(
                f"The saved state has no fitting {name}. Start again with --overwrite."
            )
        tensor[...] = saved.pop(name)
    job.memory.update({name.removeprefix("memory/"): t for name, t in saved.items()})
    optimizer.steps = run.progress.step


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Let Ctrl-C or SIGTERM wait for the next checkpoint. A second one stops at once."""
    stop = threading.Event()

    def request(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
