"""The folder that a run writes: always a loadable model, plus one file to resume from."""

import glob
import json
import math
import os
import shutil
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ..checkpoint.contents import Checkpoint
from ..checkpoint.safetensors_file import open_safetensors, write_tensors
from ..checkpoint.save import GROUPS, check_model_folder, checkpoint_files, write_checkpoint
from ..errors import XLNetError, option_name
from ..files.atomic import LOCK, PARTIAL, Inputs, is_empty, new_file, new_folder
from ..files.reading import damaged
from ..model import Model, load
from ..options import Options, bool_option, function_option, int_option, typed_option
from ..spec.arrays import Array
from ..text.formatting import to_json
from .loop import Record
from .overwrite import NEW_RUN, check_replaceable, finish_replacing, is_half_replaced, replace_model
from .ranks import Ranks, joined
from .trainer import State

PathName = str | os.PathLike[str]
STATE, LOG, PLOT = "training_state.safetensors", "log.jsonl", "loss.png"
FORMAT_VERSION = 4  # of the state file and the token files beside it
# Settings that older versions derived by other rules. Their runs continue under today's.
_DERIVED = (
    "the examples' hash",
    "the held-out data's hash",
    "the first weights' hash",
    "the config's problem_type",
)
_LATER_OPTIONS = (
    "class_weights", "label_smoothing", "loss", "freeze", "eval_split", "eval_every", "keep_best",
    "patience",
)  # fmt: skip


@dataclass
class Progress:
    """All that a run has to remember, apart from its tensors."""

    settings: Record
    step: int = 0
    log: list[Record] = field(default_factory=list)
    unlogged: list[float] = field(default_factory=list)  # the losses since the last log entry
    result: Record | None = None  # set once the run has finished
    probes: dict[str, list[float]] = field(default_factory=dict)  # see `check_function`
    start: Record = field(default_factory=dict)  # the held-out metrics at step 0


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    title = "the run"

    out: PathName = typed_option(
        MISSING, "a folder to write the model to", str | os.PathLike, "a path", metavar="DIR"
    )
    resume: bool = bool_option(False, "resume the run in that folder, or else start it")
    overwrite: bool = bool_option(
        False, "replace the model in that folder, once the run has finished"
    )
    checkpoint_every: int | None = int_option(None, "steps (default: each minute)")
    quiet: bool = bool_option(False, "show no progress")
    callback: Callable[[Record], object] | None = function_option(
        "gets each step's log entry, and stops the run by returning True"
    )

    @property
    def folder(self) -> Path:
        """Where the run lives. One that is to replace a model has a subfolder until it finishes."""
        out = Path(self.out)
        return out / NEW_RUN if (out / NEW_RUN / STATE).exists() else out

    @property
    def resumes(self) -> bool:
        """Whether there is a run to resume. It may have been killed before it wrote one."""
        return self.resume and (self.folder / STATE).exists()

    def resumed_settings(self) -> Record:
        """Those of the run to resume, if it has taken a step."""
        progress = _read_progress(self.folder / STATE)[0] if self.resumes else Progress({})
        return progress.settings if progress.step else {}

    def check(self, inputs: Inputs) -> None:
        """Refuse the folder now, rather than after the slow preparations."""
        if is_half_replaced(out := Path(self.out)):
            with _locked(out):
                finish_replacing(out)
        if self.resumes:
            return
        if (self.folder / STATE).exists() and not self.overwrite:
            raise XLNetError(
                f"{out} already exists and holds a training run. Resume it with "
                f"{option_name('resume')}, replace it with {option_name('overwrite')}, or choose "
                "another folder."
            )
        if self.resume and out.is_dir() and not is_empty(out):
            raise XLNetError(
                f"{out} has no {STATE}, so there is no run to resume. Choose another "
                f"folder, or use {option_name('source')} to train a model further."
            )
        check_model_folder(out, overwrite=self.overwrite, inputs=inputs)
        check_replaceable(out, [*GROUPS[-1]])

    def say(self, message: str) -> None:
        if not self.quiet:
            print(message, file=sys.stderr)


@dataclass(frozen=True)
class RunFolder:
    output: RunOptions
    model: Checkpoint
    ranks: Ranks
    progress: Progress

    def check_function(self, option: str, probe: Callable[[], list[float]]) -> None:
        """A function cannot be saved, but what it gives for the run's first input can.

        One that does not repeat itself, as it draws its own random numbers, cannot be checked.
        """
        probes = self.progress.probes
        if self.progress.step and option not in probes:
            return
        found = probe()
        if not self.progress.step and _are_close(found, probe()):
            probes[option] = found
        elif self.progress.step and not _are_close(found, probes[option]):
            raise XLNetError(
                f"Cannot resume {self.output.folder}: {option_name(option)} gives other results "
                "than the one that the run began with. Give that one, or start again with "
                f"{option_name('overwrite')}."
            )

    def restore(
        self, weights: dict[str, Array], frozen: Container[str], batches: Container[int]
    ) -> tuple[State, dict[str, Array]]:
        """The saved state, in the arrays of these first weights, and these batches' memory."""
        if not self.progress.step:
            return State(weights), {}
        stored, _ = open_safetensors(self.output.folder / STATE)

        def read(kind: str, name: str) -> Array:
            key = f"{kind}/{name}"
            if key not in stored or stored[key].shape != weights[name].shape:
                raise XLNetError(
                    f"The saved state has no fitting {key}. Start again with "
                    f"{option_name('overwrite')}."
                )
            return stored.pop(key).read()

        for name, weight in weights.items():
            weight[...] = read("weights", name)
        learning = [name for name in weights if name not in frozen]
        first, second = (
            {n: read(kind, n).copy() for n in learning} for kind in ("first", "second")
        )
        rest = {key.removeprefix("memory/"): tensor for key, tensor in stored.items()}
        memory = {key: x.read() for key, x in rest.items() if int(key.split(".")[0]) in batches}
        return State(weights, first, second, self.progress.step), memory

    def save(self, state: State, memory: dict[str, Array], model: dict[str, Array] | None) -> None:
        # The state goes last, so a model file is never older than what a resumed run assumes.
        if model:
            tensors = {name: model[name] for name in self.model.tensors}
            write_checkpoint(replace(self.model, tensors=tensors), self.output.folder)
        kinds = {"weights": state.weights, "first": state.first, "second": state.second}
        kinds["memory"] = memory
        named = {f"{kind}/{name}": t for kind, group in kinds.items() for name, t in group.items()}
        _write_state(self.output.folder, self.progress, named)

    def finish(self, result: Record) -> None:
        """Drop the optimizer's state, which is three times the model's size."""
        self.progress.result = result
        _write_state(self.output.folder, self.progress, {})

    def rewrite_log(self) -> None:
        with new_file(self.output.folder / LOG) as path:
            path.write_text("".join(to_json(entry) + "\n" for entry in self.progress.log))

    def log(self, entry: Record) -> None:
        self.progress.log.append(entry)
        with (self.output.folder / LOG).open("a") as file:
            file.write(to_json(entry) + "\n")


@contextmanager
def open_run(
    output: RunOptions,
    model: Checkpoint,
    settings: Record,
    ranks: Ranks,
    prepare: Callable[[Path], None] | None = None,
) -> Iterator[RunFolder]:
    """Resume the folder's run, or start one. `prepare` adds files to a new run's folder."""
    out, progress = Path(output.out).resolve(), Progress(json.loads(json.dumps(settings)))
    if ranks.leads and not output.resumes:
        with _locked(out) if out.exists() else nullcontext():
            place = out if is_empty(out) else out / NEW_RUN
            _clear(place.parent, f".{glob.escape(place.name)}.????????{PARTIAL}")
            with new_folder(place, overwrite=output.overwrite, own=checkpoint_files) as new:
                if prepare:
                    prepare(new)
                write_checkpoint(model, new)
                # The settings say how to make the first weights.
                _write_state(new, progress, {})
                check_replaceable(out, [path.name for path in new.iterdir()])
    if not ((folder := output.folder.resolve()) / STATE).exists():
        raise XLNetError(
            f"Rank {ranks.index} cannot see {folder}. Put {option_name('out')} on a shared disk."
        )

    def same_run() -> Progress:
        saved, version = _read_progress(folder / STATE)
        if version < FORMAT_VERSION:
            saved = _migrated(saved, progress.settings, output)
        # An option that is newer than the run was at its default.
        usual = {x.name: x.default for x in fields(output)}
        newer = {name: x for name, x in progress.settings.items() if usual.get(name) == x}
        _check_same(folder, newer | saved.settings, progress.settings)
        return saved

    same_run()  # so that a refusal leaves no lock file behind
    with _locked(out) if ranks.leads else nullcontext():
        saved = same_run()
        if ranks.leads:
            _clear(folder, f".*.????????{PARTIAL}")
            if not saved.step and _read_progress(folder / STATE)[1] < FORMAT_VERSION:
                write_checkpoint(model, folder)  # that version chose other first weights
            ranks.from_first(None)
        if saved.result is not None:
            output.say(f"The run in {output.out} has already finished.")
        ranks.totals(0)  # nothing is moved until every rank has read the state
        yield RunFolder(output, model, ranks, saved)
        if ranks.leads and saved.result is not None and folder != out:
            replace_model(out)
        ranks.totals(0)  # and no rank loads the model before it is in its place
    if ranks.leads and saved.result is not None:
        with suppress(OSError):  # on Windows, releasing the lock removes it
            (out / LOCK).unlink()


def _migrated(saved: Progress, given: Record, output: RunOptions) -> Progress:
    """An older run's weights, moments and step, with today's settings wherever it had none.

    What the user chose must still be as it was.
    """
    kept = {name: x for name, x in saved.settings.items() if name in given or hasattr(output, name)}
    kept = {name: x for name, x in kept.items() if name not in _DERIVED}
    # It stored an option only if that was given, or had no such option.
    unchosen = dict.fromkeys(name for name in _LATER_OPTIONS if name in given)
    return replace(saved, settings=given | unchosen | kept)


def _write_state(folder: Path, progress: Progress, state: Mapping[str, Array]) -> None:
    metadata = {"version": str(FORMAT_VERSION), "progress": json.dumps(asdict(progress))}
    write_tensors(folder / STATE, state, metadata)


def _read_progress(path: Path) -> tuple[Progress, int]:
    _, metadata = open_safetensors(path)
    try:
        if (version := int(metadata["version"])) <= FORMAT_VERSION:
            return Progress(**json.loads(metadata["progress"])), version
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, "it is not a training state") from error
    raise XLNetError(f"{path} was written by a newer xlnet-ref. Upgrade xlnet-ref to resume it.")


def _are_close(one: list[float], other: list[float]) -> bool:
    """To within what another machine might round differently."""
    pairs = zip(one, other, strict=True)
    return all(math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-7) for a, b in pairs)


def _check_same(folder: Path, saved: Record, given: Record) -> None:
    changes = [
        f"{key} was {saved.get(key)} and is now {given.get(key)}"
        for key in {**saved, **given}
        if saved.get(key) != given.get(key)
    ]
    if (batches := saved.get("accumulate")) not in (None, given.get("accumulate")):
        raise XLNetError(
            f"Cannot resume {folder}: a step had {batches} batches, and now has "
            f"{given.get('accumulate')}. On any number of ranks up to {batches}, pass "
            f"{option_name('accumulate', batches)}."
        )
    if changes:
        raise XLNetError(
            f"Cannot resume {folder}: {'; '.join(changes[:3])}. Repeat the first command, on the "
            f"same data, with {option_name('resume')} added; or start again with "
            f"{option_name('overwrite')}."
        )


def _clear(folder: Path, pattern: str) -> None:
    """Remove what a killed run left half written."""
    for path in folder.glob(pattern):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep a second run out. The lock ends with the process, however that ends."""
    from filelock import FileLock, Timeout

    try:
        held = FileLock(folder / LOCK, timeout=0).acquire()
    except Timeout:
        raise XLNetError(
            f"Another run is writing to {folder}. Stop it, or choose another folder."
        ) from None
    with held:
        yield


@dataclass(frozen=True)
class Trained:
    """What `finetune` and `pretrain` return."""

    model: Model
    log: list[Record] = field(repr=False)  # the entries of log.jsonl
    measures: Record  # what the command prints

    @classmethod
    def of(cls, output: RunOptions, progress: Progress) -> "Trained":
        return cls(load(output.folder), progress.log, progress.result or {})


@contextmanager
def launched(
    output: RunOptions, accumulate: int | None, inputs: Iterable[Any]
) -> Iterator[tuple[RunOptions, Ranks, int]]:
    """The checked output, the ranks, and the number of batches in a step."""
    with joined() as ranks:
        accumulate = accumulate or ranks.count
        if accumulate < ranks.count:
            raise XLNetError(
                f"A step has {accumulate} batches, too few for {ranks.count} ranks. Make "
                f"{option_name('accumulate')} a multiple of {ranks.count}, or leave it out."
            )
        if ranks.leads:
            output.check([path for path in inputs if isinstance(path, str | os.PathLike)])
        else:  # they join the run that the first rank has opened
            output = replace(output, resume=True, overwrite=False, quiet=True, callback=None)
        yield output, ranks, accumulate
