"""Running every check on a port, and saying what is most likely wrong."""

import math
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..errors import XLNetError
from .cases import (
    PLAIN,
    Case,
    Port,
    ProvenError,
    WrongAnswerError,
    case_folder,
    listed_cases,
    read_case,
)
from .probes import PROBES, Probe
from .remedies import diagnose

GRADIENTS = "gradients of "
# Failures are ranked by how much they tell.
UNDONE, PROVEN, CASE, PROPERTY, CRASH = range(5)
_CRASHES, _TRACE = "It crashes on this check", "xlnet-ref trace"


@dataclass(frozen=True)
class Failure:
    check: str
    mistake: str  # its cause if that is proven, and otherwise where to look
    detail: str  # the value that departs, or the exception that the port raised


@dataclass(frozen=True, repr=False)
class Verdict:
    """What `check_port` found. Print it for a report."""

    passed: tuple[str, ...]
    failures: tuple[Failure, ...]  # the most telling first
    skipped: dict[str, str]  # each check that the port declined, and its reason

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def status(self) -> Literal["pass", "partial", "fail"]:
        """It is "partial" if no check failed, but some were skipped."""
        return "fail" if self.failures else "partial" if self.skipped else "pass"

    @property
    def mistake(self) -> str | None:
        """The mistake, if one is proven. Otherwise the first failing case, and what to do next."""
        return self.failures[0].mistake if self.failures else None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        counts = f"{len(self.passed)} passed, {len(self.failures)} failed"
        lines = [f"{self.status.upper()}: {counts}, {len(self.skipped)} skipped."]
        if self.status == "partial":
            lines = [f"PARTIAL: {len(self.skipped)} not checked, as they were skipped; {counts}."]
        for reason in dict.fromkeys(self.skipped.values()):
            names = [name for name, why in self.skipped.items() if why == reason]
            lines += [f"skipped {len(names)}: {reason}", f"    {_some(names)}"]
        if self.failures:
            lines.append(f"Likely mistake: {self.mistake}")
        groups: dict[str, list[Failure]] = {}
        for failure in self.failures:
            # One exception may name other sizes in each check.
            is_crash = failure.mistake.startswith(_CRASHES)
            key = re.sub(r"\d+", "", failure.detail)[:200] if is_crash else failure.check
            groups.setdefault(key, []).append(failure)
        said = {_CRASHES, _gist(self.mistake or "")}
        for first, *others in groups.values():
            lines += [
                f"failed: {_some([x.check for x in (first, *others)])}",
                f"    {first.detail}",
            ]
            if (gist := _gist(first.mistake)) not in said:
                lines.append(f"    {first.mistake}")
                said.add(gist)
        return "\n".join(lines)


def _gist(mistake: str) -> str:
    """All crashes say the same, and so do all cases whose cause is not known."""
    return next((words for words in (_CRASHES, _TRACE) if words in mistake), mistake)


def _some(names: list[str]) -> str:
    return "; ".join(names[:4]) + (f"; and {len(names) - 4} more" if len(names) > 4 else "")


def check_port(load: Callable[[Path], Any], *, tolerance: float = 2e-5) -> Verdict:
    """Test another implementation of XLNet on the golden cases and on probes for known mistakes.

    load: given a folder with config.json and model.safetensors, it returns a model that takes the
        array call, with NumPy arrays in and out. If the model has `loss_and_gradients`, gradients
        are checked too. Either may raise NotImplementedError, to skip what the port leaves out.
        A model that declares `supports_dropout = True` is also given `dropout_rng`.
    tolerance: the largest error allowed, relative to a tensor's largest value if that exceeds 1.
        The default suits float32. For a port that runs in float64, use 1e-10.
    """
    if not callable(load):
        raise XLNetError("check_port needs a function that loads a folder, like xlnet_ref.load.")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise XLNetError(f"tolerance is {tolerance!r}. Give a finite number from 0 up, like 2e-5.")
    passed, skipped, errors = [], {}, dict[str, Exception]()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for name, check in _checks(Port(load, tolerance, Path(scratch))):
            try:
                check()
                passed.append(name)
            except Exception as error:  # whatever a port raises is a finding about it
                if isinstance(error, NotImplementedError) and name != PLAIN:
                    skipped[name] = _one_line(error) or "not implemented"
                else:
                    errors[name] = error.with_traceback(None)  # its frames hold the port's arrays
    ranked = sorted((_failure(name, errors) for name in errors), key=lambda pair: pair[0])
    return Verdict(tuple(passed), tuple(failure for _, failure in ranked), skipped)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _failure(name: str, errors: dict[str, Exception]) -> tuple[int, Failure]:
    error, listed, case = errors[name], listed_cases(), name.removeprefix(GRADIENTS)
    if not isinstance(error, WrongAnswerError):
        raised = f"{type(error).__name__}: {_one_line(error)}"
        return CRASH, Failure(name, f"{_CRASHES}: {listed.get(name, name)}.", raised)
    if case not in listed:
        probe = next(probe for probe in PROBES if probe.name == name)
        if isinstance(error, ProvenError) and errors.keys().isdisjoint(probe.leans_on):
            return PROVEN, Failure(name, error.mistake or probe.mistake, str(error))
        return PROPERTY, Failure(name, f"In XLNet, {name}. The cause is not known.", str(error))
    if isinstance(error, ProvenError):
        return UNDONE, Failure(name, error.mistake, str(error))
    what = f"The loss or the backward pass is wrong in {case}"
    if isinstance(errors.get(case), WrongAnswerError):
        what = f"The forward pass is wrong in what {case} covers"
    advice = f"To find the first wrong tensor, start with `{_TRACE} {case} --out trace.npz`."
    return CASE, Failure(name, f"{what}: {listed[case]}. {advice}", str(error))


def _checks(port: Port) -> Iterator[tuple[str, Callable[[], None]]]:
    for probe in PROBES:
        yield probe.name, partial(_probe, port, probe)
    # Those that vary the plain case in one thing come first, as their failures say the most.
    names = sorted(listed_cases(), key=lambda name: not name.startswith(PLAIN))
    cases = {name: read_case(case_folder(name)) for name in names}
    # `inputs_embeds` is not among the keywords that every backend takes.
    cases = {name: case for name, case in cases.items() if "input_ids" in case.segments[0][0]}
    for name, case in cases.items():
        yield name, partial(_outputs, port, name, case)
    for name, case in cases.items():
        if case.gradients:
            yield GRADIENTS + name, partial(_gradients, port, name, case)


def _probe(port: Port, probe: Probe) -> None:
    for seed in range(probe.draws):
        probe.test(port, np.random.default_rng(seed))


def _outputs(port: Port, name: str, case: Case) -> None:
    try:
        port.expect_outputs(port.model(name), case)
    except WrongAnswerError as error:
        if name == PLAIN and (mistake := diagnose(port)):
            raise ProvenError(error, mistake) from error
        raise


def _gradients(port: Port, name: str, case: Case) -> None:
    port.expect_gradients(port.model(name), case)
