"""All that surrounds the steps: the log, its plot, progress, checkpoints and requests to stop."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import numpy as np

from ..atomic import new_file
from ..errors import XLNetError, import_extra, spelled, warn
from ..spec.arrays import Array
from .loop import Job, Record, Schedule, take_steps
from .ranks import Stopped
from .run_folder import PLOT, RunFolder
from .trainer import NewTrainer, Trainer, UpdateRule

LOG_ENTRIES = 1000  # about this many, however long the run
HELD_OUT_CHECKS = 10
CHECKPOINT_SECONDS = 60


def train(
    job: Job,
    weights: dict[str, Array],
    new_trainer: NewTrainer,
    schedule: Schedule,
    run: RunFolder,
    report: Callable[[Trainer], Record],
) -> None:
    """Go on from wherever the run stands to its end, where `report` measures the model."""
    progress, output = run.progress, run.output
    rule = UpdateRule(schedule.weight_decay, schedule.clip, schedule.layer_decay)
    state, memory = run.restore(weights)
    own = run.ranks.own(job.accumulate)
    job.memory |= {key: value for key, value in memory.items() if int(key.split(".")[0]) in own}
    trainer = new_trainer(run.model.config, state, rule)
    del state
    if progress.step:
        output.say(f"Resuming at step {progress.step:,} of {schedule.steps:,}.")
    run.ranks.totals(0)  # nothing is written until every rank has read the state
    if run.ranks.leads:
        run.rewrite_log()
    # Overflow is caught below, where it can be explained.
    with np.errstate(all="ignore"), _stop_requests() as interrupted:
        if _supervise(job, trainer, schedule, run, interrupted):
            output.say(
                f"Stopped after step {progress.step:,}. {spelled('resume')} goes on from there."
            )
            raise Stopped
    if run.ranks.leads and progress.step == schedule.steps:
        result = {"steps": schedule.steps, "train_loss": _recent_loss(progress.log)}
        if shares := [e["communication_share"] for e in progress.log if "communication_share" in e]:
            result["communication_share"] = fmean(shares)
        result |= report(trainer)
        plot_loss(progress.log, output.folder / PLOT)
        run.finish(result)
    progress.log, progress.result = run.ranks.from_first((progress.log, progress.result))


def _supervise(
    job: Job, trainer: Trainer, schedule: Schedule, run: RunFolder, interrupted: threading.Event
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
            called_off = False
            if ranks.leads:
                if not math.isfinite(entry["loss"] + entry["gradient_norm"]):
                    raise _diverged(run, saved)
                _log(job, trainer, run, entry, steps)
                shown |= _figures(progress.log)
                bar.set_postfix(shown, refresh=False)
                bar.update()
                called_off = output.callback is not None and _says_stop(output.callback(entry))
            every = output.checkpoint_every
            is_due = step % every == 0 if every else ranks.leads and time.monotonic() >= due
            saves, stops, signalled = ranks.totals(is_due, called_off, interrupted.is_set())
            if saves or stops or signalled or step == steps:
                began = time.monotonic()
                _save(job, trainer, run, saved)
                saved, now = step, time.monotonic()
                due = now + max(CHECKPOINT_SECONDS, 20 * (now - began))  # 5% of the time at most
                signalled = ranks.totals(interrupted.is_set())[0]
            if stops or signalled:
                return bool(signalled)
    return False


def _says_stop(answer: object) -> bool:
    """Not just any true value: a callback may well return what its last call did."""
    return isinstance(answer, bool | np.bool_) and bool(answer)


def _save(job: Job, trainer: Trainer, run: RunFolder, saved: int) -> None:
    memories = run.ranks.gather({key: np.asarray(x) for key, x in job.memory.items()})
    if run.ranks.leads:
        state = trainer.state()
        if not all(np.isfinite(tensor).all() for tensor in state.weights.values()):
            raise _diverged(run, saved)
        run.save(state, {key: value for memory in memories for key, value in memory.items()})


def _log(job: Job, trainer: Trainer, run: RunFolder, entry: Record, steps: int) -> None:
    step, unlogged = entry["step"], run.progress.unlogged
    unlogged.append(entry["loss"])
    checks = step == steps or step % max(steps // HELD_OUT_CHECKS, 20) == 0
    if checks and (loss := job.held_out_loss(trainer)) is not None and math.isfinite(loss):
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


def _diverged(run: RunFolder, saved: int) -> XLNetError:
    return XLNetError(
        f"The loss or its gradient is not finite at step {run.progress.step:,}. "
        f"{run.output.folder} keeps the checkpoint of step {saved:,}. Start again with a lower "
        f"{spelled('learning_rate')}."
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


def plot_loss(log: list[Record], path: Path) -> None:
    try:
        figure = import_extra("matplotlib.figure", "plot", "The loss plot").Figure((6.4, 3.6))
    except XLNetError as error:
        warn(f"There is no {path.name}. {error}")
        return
    axes = figure.subplots()
    for key, label, style in (("loss", "training", "-"), ("held_out_loss", "held out", "o-")):
        if points := [(entry["step"], entry[key]) for entry in log if key in entry]:
            axes.plot(*zip(*points, strict=True), style, label=label, linewidth=1, markersize=4)
    axes.set(xlabel="step", ylabel="loss")
    axes.legend()
    figure.subplots_adjust(0.1, 0.14, 0.97, 0.96)
    with new_file(path) as temporary:
        figure.savefig(temporary, format="png")
