"""A training run around its steps: logging, progress, checkpoints and signals."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

import numpy as np

from ..errors import XLNetError, option_name
from ..spec.arrays import Array
from .data.batches import mean_loss
from .held_out import PREFIX, START, Validation
from .loop import BatchSource, Record, Schedule, take_steps
from .numpy_trainer import NumpyTrainer
from .plot import plot_loss
from .ranks import Stopped
from .regression import Standardizing, TargetScale
from .run_folder import PLOT, Progress, RunFolder
from .self_check import SpecTrainer, require_same_model
from .trainer import NewTrainer, Trainer, UpdateRule

LOG_ENTRIES = 1000  # about this many, however long the run
CHECKPOINT_SECONDS = 60


def train(
    job: BatchSource,
    weights: dict[str, Array],
    new_trainer: NewTrainer,
    schedule: Schedule,
    run: RunFolder,
    validation: Validation,
    frozen: frozenset[str] = frozenset(),
    scale: TargetScale | None = None,
) -> Progress:
    """Continue from wherever the run stands. It has a result even if the callback stops it."""
    progress, output, config = run.progress, run.output, run.model.config
    rule = UpdateRule(schedule.weight_decay, schedule.clip, schedule.layer_decay, frozen=frozen)
    weights = scale.standardized(weights) if scale else weights
    state, memory = run.restore(weights, frozen, run.ranks.own(job.accumulate))
    job.memory |= memory

    def in_units(inner: Trainer) -> Trainer:
        return Standardizing(inner, scale) if scale else inner

    trainer = in_units(inner := new_trainer(config, state, rule))
    if not isinstance(inner, NumpyTrainer):
        with np.errstate(all="ignore"):
            spec = SpecTrainer(config, state.weights)
            for part in job.small_parts():
                part.run(in_units(spec), 0, None)
            require_same_model(new_trainer, inner, config, spec)
    del state
    if progress.step:
        output.say(f"Resuming at step {progress.step:,} of {schedule.steps:,}.")
    run.ranks.totals(0)  # nothing is written until every rank has read the state
    if run.ranks.leads:
        run.rewrite_log()
    # Overflow is caught below, where it can be explained.
    with np.errstate(all="ignore"), _stop_requests() as interrupted:
        if run.ranks.leads and not progress.step:
            _measure_start(job, trainer, schedule, run, validation)
        is_over = validation.has_stalled(progress.log)
        if not is_over and _supervise(job, trainer, schedule, run, validation, interrupted):
            output.say(
                f"Stopped after step {progress.step:,}. {option_name('resume')} continues from "
                "there."
            )
            raise Stopped
    result = _conclude(trainer, schedule, run, validation) if run.ranks.leads else None
    progress.log, progress.result, result = run.ranks.from_first(
        (progress.log, progress.result, result)
    )
    return replace(progress, result=result)


def _measure_start(
    job: BatchSource, trainer: Trainer, schedule: Schedule, run: RunFolder, validation: Validation
) -> None:
    """Step 0 makes no update. Its loss is that of the first batch, without dropout."""
    if check := validation.check(trainer):
        loss = mean_loss(trainer, job.parts(0, 0, np.random.default_rng([schedule.seed, 0, 0])))
        job.memory.clear()
        idle = {"learning_rate": 0.0, "gradient_norm": 0.0, "tokens_per_second": 0}
        run.log({"step": 0, "loss": loss, **idle, **{PREFIX + x: check[x] for x in check}})
        run.progress.start = validation.start(trainer, check)


def _conclude(
    trainer: Trainer, schedule: Schedule, run: RunFolder, validation: Validation
) -> Record:
    progress, checking = run.progress, validation.options
    log, best = progress.log, validation.best_step(progress.log)
    recent = _recent_loss(log) if log and log[-1]["step"] else fmean(progress.unlogged)
    result: Record = {"steps": progress.step, "train_loss": recent}
    if shares := [entry["communication_share"] for entry in log if "communication_share" in entry]:
        result["communication_share"] = fmean(shares)
    if (has_stalled := validation.has_stalled(log)) and progress.step < schedule.steps:
        run.output.say(
            f"Stopped early: {checking.watched} was no better in {checking.patience} check(s)."
        )
    result |= {} if best is None else {"best_step": best}
    result |= validation.report(trainer if best in (None, progress.step) else None)
    result |= {START + name: value for name, value in progress.start.items()}
    plot_loss(log, run.output.folder / PLOT, best)
    if has_stalled or progress.step == schedule.steps:
        run.finish(result)
    return result


def _supervise(
    job: BatchSource,
    trainer: Trainer,
    schedule: Schedule,
    run: RunFolder,
    validation: Validation,
    interrupted: threading.Event,
) -> bool:
    """Whether a signal, to any rank, ended the steps."""
    from tqdm import tqdm

    progress, output, ranks, steps = run.progress, run.output, run.ranks, schedule.steps
    saved, due = progress.step, time.monotonic() + CHECKPOINT_SECONDS
    shown: dict[str, str] = {}
    pause = 0.5 if sys.stderr.isatty() else 10  # seconds; a log file keeps every redrawing
    bar = tqdm(total=steps, initial=saved, unit="step", mininterval=pause, disable=output.quiet)
    with bar:
        for entry in take_steps(job, trainer, schedule, progress.step, ranks):
            step = progress.step = entry["step"]
            called_off, best = False, None
            if ranks.leads:
                if not math.isfinite(entry["loss"] + entry["gradient_norm"]):
                    raise _diverged(run, saved)
                _log(trainer, run, validation, entry, steps)
                best = validation.best_step(progress.log)
                shown |= _figures(progress.log)
                bar.set_postfix(shown, refresh=False)
                bar.update()
                called_off = output.callback is not None and _says_stop(output.callback(entry))
                called_off |= validation.has_stalled(progress.log)
            every = output.checkpoint_every
            is_due = step % every == 0 if every else ranks.leads and time.monotonic() >= due
            saves, stops, signalled = ranks.totals(
                is_due or best == step, called_off, interrupted.is_set()
            )
            if saves or stops or signalled or step == steps:
                began = time.monotonic()
                _save(job, trainer, run, saved, with_model=best in (None, step))
                saved, now = step, time.monotonic()
                due = now + max(CHECKPOINT_SECONDS, 20 * (now - began))  # 5% of the time at most
                signalled = ranks.totals(interrupted.is_set())[0]
            if stops or signalled:
                return bool(signalled)
    return False


def _says_stop(answer: object) -> bool:
    """Not just any true value: a callback may well return what its last call did."""
    return isinstance(answer, bool | np.bool_) and bool(answer)


def _save(
    job: BatchSource, trainer: Trainer, run: RunFolder, saved: int, *, with_model: bool
) -> None:
    memory = run.ranks.gather(job.memory)
    if run.ranks.leads:
        state = trainer.state()
        if not all(np.isfinite(tensor).all() for tensor in state.weights.values()):
            raise _diverged(run, saved)
        run.save(state, memory, trainer.weights() if with_model else None)


def _log(
    trainer: Trainer, run: RunFolder, validation: Validation, entry: Record, steps: int
) -> None:
    step, unlogged = entry["step"], run.progress.unlogged
    unlogged.append(entry["loss"])
    if checks := validation.options.is_due(step, steps):
        entry |= {
            PREFIX + name: x for name, x in validation.check(trainer).items() if math.isfinite(x)
        }
    if checks or step % max(steps // LOG_ENTRIES, 1) == 0:
        run.log(entry | {"loss": sum(unlogged) / len(unlogged)})
        unlogged.clear()


def _recent_loss(log: list[Record]) -> float:
    return float(np.mean([entry["loss"] for entry in log[-20:] if entry["step"]]))


def _figures(log: list[Record]) -> dict[str, str]:
    if not log or not log[-1]["step"]:
        return {}
    figures = {"loss": f"{_recent_loss(log):.3f}", "tokens/s": f"{log[-1]['tokens_per_second']:,}"}
    for name, key in (("held-out", "loss"), ("f1", "f1"), ("bleu", "bleu")):
        if PREFIX + key in log[-1]:
            figures[name] = f"{log[-1][PREFIX + key]:.3f}"
    return figures


def _diverged(run: RunFolder, saved: int) -> XLNetError:
    return XLNetError(
        f"The loss or its gradient is not finite at step {run.progress.step:,}. "
        f"{run.output.folder} keeps the checkpoint of step {saved:,}. Start again with a lower "
        f"{option_name('learning_rate')}."
    )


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
