"""Running every check on a port, and saying what is most likely wrong."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import XLNetError
from .cases import PLAIN, Case, Port, WrongAnswerError, case_folder, listed_cases, read_case
from .probes import PROBES, Probe, diagnose

DRAWS = 3  # of each probe's inputs
Check = tuple[str, str, Callable[[], None]]  # its name, the mistake that it points to, and itself


@dataclass(frozen=True)
class Failure:
    check: str
    mistake: str  # what this check's failure points to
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
    def mistake(self) -> str | None:
        """The likely mistake."""
        return self.failures[0].mistake if self.failures else None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        counts = f"{len(self.passed)} passed, {len(self.failures)} failed"
        lines = [f"{'PASS' if self.ok else 'FAIL'}: {counts}, {len(self.skipped)} skipped."]
        if self.failures:
            lines.append(f"Likely mistake: {self.mistake}")
        for failure in self.failures:
            lines += [f"failed: {failure.check}", f"    {failure.detail}"]
            lines += [f"    {failure.mistake}"] * (failure is not self.failures[0])
        for reason in dict.fromkeys(self.skipped.values()):
            lines.append(f"skipped {list(self.skipped.values()).count(reason)}: {reason}")
        return "\n".join(lines)


def check_port(load: Callable[[Path], Any], *, tolerance: float = 2e-5) -> Verdict:
    """Test another implementation of XLNet on the golden cases and on probes for known mistakes.

    load: given a folder with config.json and model.safetensors, it returns a model that takes the
        array call, with NumPy arrays in and out. If the model has `loss_and_gradients`, gradients
        are checked too. Either may raise NotImplementedError, to skip what the port leaves out.
    tolerance: the largest error allowed, relative to a tensor's largest value if that exceeds 1.
        The default suits float32. For a port that runs in float64, use 1e-10.
    """
    if not callable(load):
        raise XLNetError("check_port needs a function that loads a folder, like xlnet_ref.load.")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise XLNetError(f"tolerance is {tolerance!r}. Give a finite number from 0 up, like 2e-5.")
    wrong: list[Failure] = []
    passed, crashed, skipped = [], [], {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for name, mistake, check in _checks(Port(load, tolerance, Path(scratch))):
            try:
                check()
                passed.append(name)
            except _DiagnosedError as error:
                wrong.insert(0, Failure(name, str(error), str(error.__cause__)))
            except WrongAnswerError as error:
                wrong.append(Failure(name, mistake, str(error)))
            except Exception as error:  # whatever a port raises is a finding about it
                reason = " ".join(str(error).split())[:300]
                if isinstance(error, NotImplementedError) and name != PLAIN:
                    skipped[name] = reason or "not implemented"
                else:
                    raised = f"{type(error).__name__}: {reason}"
                    mistake = f"It crashes on this check: {listed_cases().get(name, name)}."
                    crashed.append(Failure(name, mistake, raised))
    return Verdict(tuple(passed), (*wrong, *crashed), skipped)


class _DiagnosedError(Exception):
    """The plain case failed, and a remedy showed why."""


def _checks(port: Port) -> Iterator[Check]:
    for probe, mistake in PROBES:
        yield probe.__name__.replace("_", " "), mistake, partial(_probe, port, probe)
    listed = listed_cases()
    cases = {name: read_case(case_folder(name)) for name in [PLAIN, *listed]}
    # `inputs_embeds` is not among the keywords that every backend takes.
    cases = {name: case for name, case in cases.items() if "input_ids" in case.segments[0][0]}
    for name, case in cases.items():
        mistake = f"The forward pass is wrong in what {name} covers: {listed[name]}."
        yield name, mistake, partial(_outputs, port, name, case)
    for name, case in cases.items():
        if case.gradients:
            mistake = f"The loss or the backward pass is wrong in {name}: {listed[name]}."
            yield f"gradients of {name}", mistake, partial(_gradients, port, name, case)


def _probe(port: Port, probe: Probe) -> None:
    for seed in range(DRAWS):
        probe(port, np.random.default_rng(seed))


def _outputs(port: Port, name: str, case: Case) -> None:
    try:
        port.expect_outputs(port.model(name), case)
    except WrongAnswerError as error:
        if name == PLAIN and (mistake := diagnose(port)):
            raise _DiagnosedError(mistake) from error
        raise


def _gradients(port: Port, name: str, case: Case) -> None:
    port.expect_gradients(port.model(name), case)
