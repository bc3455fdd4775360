"""Running every check on a port, and saying what is most likely wrong."""

import math
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..errors import XLNetError
from ..options import check_int
from .cases import PLAIN, Case, case_folder, listed_cases, read_case, read_checkpoint
from .counterexample import Counterexample, failure_of, one_line, shrunk
from .port import Port, PortLostError, ProvenError, WrongAnswerError
from .probes import PROBES, Probe
from .remedies import diagnose
from .trial import Trial

TOLERANCE, EXAMPLES = 2e-5, 240
GRADIENTS = "gradients of "
# Failures are ranked by how much they tell.
LOST, UNDONE, PROVEN, SHRUNK, CASE, PROPERTY, CRASH = range(7)
_CRASHES, _TRACE = "It crashes on this check", "xlnet-ref trace"
# Each group of drawn cases adds one thing, so that a port which lacks much still gets some.
DRAWN: dict[str, tuple[bool, dict[str, Any]]] = {  # whether settings vary, and the inputs' options
    "drawn plain calls": (False, {"targets": False, "memory": False}),
    "drawn targets": (False, {"targets": True, "memory": False}),
    "drawn memories": (False, {"memory": True}),
    "drawn settings": (True, {"memory": False}),
    "drawn settings with memory": (True, {"memory": True, "padding": True}),
    GRADIENTS + "drawn cases": (True, {"labels": True}),
}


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
    counterexample: Counterexample | None = None  # the smallest failing case, if there is one

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def status(self) -> Literal["pass", "partial", "fail"]:
        """It is "partial" if no check failed, but some were skipped."""
        return "fail" if self.failures else "partial" if self.skipped else "pass"

    @property
    def mistake(self) -> str | None:
        """The mistake, if one is proven. Otherwise what the smallest failing case needs."""
        return self.failures[0].mistake if self.failures else None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        counts = f"{len(self.passed)} passed, {len(self.failures)} failed"
        lines = [f"{self.status.upper()}: {counts}, {len(self.skipped)} skipped."]
        if self.status == "partial":
            lines = [f"PARTIAL: {len(self.skipped)} not checked, as they were skipped; {counts}."]
        if self.counterexample:
            lines.append(repr(self.counterexample))
        if self.failures:
            lines.append(f"Likely mistake: {self.mistake}")
        groups: dict[str, list[Failure]] = {}
        for failure in self.failures:
            groups.setdefault(_group_of(failure), []).append(failure)
        said = {self.mistake}
        for first, *others in groups.values():
            lines += [
                f"failed: {_some([x.check for x in (first, *others)])}",
                f"    {first.detail}",
            ]
            if first.mistake not in said and _group_of(first) == first.check:
                lines.append(f"    {first.mistake}")
                said.add(first.mistake)
        for reason in dict.fromkeys(self.skipped.values()):
            names = [name for name, why in self.skipped.items() if why == reason]
            lines.append(f"skipped {len(names)}: {reason}")
            lines += [] if self.failures else [f"    {_some(names)}"]
        return "\n".join(lines)


def _group_of(failure: Failure) -> str:
    """Failures that say the same are listed together. One exception may name other sizes."""
    if failure.mistake.startswith(_CRASHES):
        return re.sub(r"\d+", "", failure.detail)[:200]
    return _TRACE if _TRACE in failure.mistake else failure.check


def _some(names: list[str]) -> str:
    return "; ".join(names[:4]) + (f"; and {len(names) - 4} more" if len(names) > 4 else "")


def check_port(
    load: Callable[[Path], Any],
    *,
    tolerance: float = TOLERANCE,
    examples: int = EXAMPLES,
    seed: int = 0,
) -> Verdict:
    """Test another implementation of XLNet, and shrink a case on which it is wrong.

    load: given a folder with config.json and model.safetensors, it returns a model that takes the
        array call, with NumPy arrays in and out. If the model has `loss_and_gradients`, gradients
        are checked too. Either may raise NotImplementedError, to skip what the port leaves out.
        A model that declares `supports_dropout = True` is also given `dropout_rng`.
    tolerance: the largest error allowed, relative to a tensor's largest value if that exceeds 1.
        The default suits float32. For a port that runs in float64, use 1e-10.
    examples: how many cases to draw, beside the golden ones and the probes.
    seed: which cases are drawn.
    """
    if not callable(load):
        raise XLNetError("check_port needs a function that loads a folder, like xlnet_ref.load.")
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise XLNetError(f"tolerance is {tolerance!r}. Pass a finite number from 0 up, like 2e-5.")
    examples, seed = check_int("examples", examples, 0), check_int("seed", seed, 0)
    passed, skipped, errors = [], {}, dict[str, Exception]()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        checks = _Checks(Port(load, tolerance, Path(scratch)), examples, seed)
        for name, check in checks:
            try:
                check()
                passed.append(name)
            except Exception as error:  # whatever a port raises is a finding about it
                if isinstance(error, NotImplementedError) and name != PLAIN:
                    skipped[name] = " ".join(str(error).split())[:300] or "not implemented"
                else:
                    errors[name] = error.with_traceback(None)  # its frames hold the port's arrays
                if isinstance(error, PortLostError):
                    break
        start, found = checks.counterexample(errors)
    ranked = {name: _failure(name, errors) for name in errors}
    if found and ranked[start][0] > SHRUNK:
        # A crash tells less than any wrong answer.
        rank = SHRUNK if isinstance(errors[start], WrongAnswerError) else CRASH - 0.5
        ranked[start] = (
            rank,
            Failure(start, _where_to_look(start, errors[start], found), found.detail),
        )
    failures = tuple(failure for _, failure in sorted(ranked.values(), key=lambda pair: pair[0]))
    return Verdict(tuple(passed), failures, skipped, found)


def _what_fails(name: str, error: Exception) -> str:
    if not isinstance(error, WrongAnswerError):
        return "It crashes"
    return (
        "The loss or the backward pass is wrong"
        if GRADIENTS in name
        else "The forward pass is wrong"
    )


def _where_to_look(name: str, error: Exception, found: Counterexample) -> str:
    return (
        f"{_what_fails(name, error)} in a case that needs only: {'; '.join(found.needs)}. "
        "Look there. To find the first wrong tensor, save the counterexample and run "
        f"`{_TRACE} FOLDER --out trace.npz`."
    )


def _failure(name: str, errors: dict[str, Exception]) -> tuple[float, Failure]:
    error, listed, case = errors[name], listed_cases(), name.removeprefix(GRADIENTS)
    detail = one_line(error)
    if isinstance(error, PortLostError):
        return LOST, Failure(name, f"The command failed. {error}", "No later check could run.")
    if not isinstance(error, WrongAnswerError):
        return CRASH, Failure(name, f"{_CRASHES}: {listed.get(name, name)}.", detail)
    if probe := next((probe for probe in PROBES if probe.name == name), None):
        if isinstance(error, ProvenError) and errors.keys().isdisjoint(probe.leans_on):
            return PROVEN, Failure(name, error.mistake or probe.mistake, detail)
        return PROPERTY, Failure(name, f"In XLNet, {name}. The cause is not known.", detail)
    if isinstance(error, ProvenError):
        return UNDONE, Failure(name, error.mistake, detail)
    what = _what_fails(case if isinstance(errors.get(case), WrongAnswerError) else name, error)
    if case not in listed:
        return CASE, Failure(name, f"{what} in {case}. Start with `{_TRACE}`.", detail)
    advice = f"To find the first wrong tensor, start with `{_TRACE} {case} --out trace.npz`."
    return CASE, Failure(name, f"{what} in what {case} covers: {listed[case]}. {advice}", detail)


class _Checks:
    """Every check by name. Those that compare with expected values note the trial that failed."""

    def __init__(self, port: Port, examples: int, seed: int) -> None:
        self._port, self._count, self._seed = port, -(-examples // len(DRAWN)), seed
        self._failed: dict[str, Trial] = {}

    def __iter__(self) -> Iterator[tuple[str, Callable[[], None]]]:
        for probe in PROBES:
            yield probe.name, partial(self._probe, probe)
        # Those that vary the plain case in one thing come first, as their failures say the most.
        names = sorted(listed_cases(), key=lambda name: not name.startswith(PLAIN))
        cases = {name: read_case(case_folder(name)) for name in names}
        # `inputs_embeds` is not among the keywords that every backend takes.
        names = [name for name in names if "input_ids" in cases[name].segments[0][0]]
        for name in names:
            yield name, partial(self._golden, name, cases[name], backward=False)
        for name in names:
            if cases[name].gradients:
                yield GRADIENTS + name, partial(self._golden, name, cases[name], backward=True)
        for name in DRAWN if self._count else ():
            yield name, partial(self._drawn, name)

    def counterexample(self, errors: dict[str, Exception]) -> tuple[str, Counterexample | None]:
        """With the check that it comes from: a wrong answer if there is one, and a small one."""

        def rank(name: str) -> tuple[bool, bool, bool]:
            is_crash = not isinstance(errors[name], WrongAnswerError)
            return is_crash, name.startswith(GRADIENTS), name not in DRAWN

        start = min((name for name in self._failed if name in errors), key=rank, default="")
        is_lost = any(isinstance(error, PortLostError) for error in errors.values())
        never_runs = not isinstance(errors.get(PLAIN, WrongAnswerError()), WrongAnswerError)
        if not start or is_lost or never_runs:
            return "", None
        return start, shrunk(self._port, self._failed[start])

    def _probe(self, probe: Probe) -> None:
        for seed in range(probe.draws):
            probe.test(self._port, np.random.default_rng(seed))

    def _golden(self, name: str, case: Case, *, backward: bool) -> None:
        port, folder = self._port, case_folder(name)
        try:
            (port.expect_gradients if backward else port.expect_outputs)(port.model(name), case)
        except (NotImplementedError, PortLostError):
            raise
        except Exception as error:
            config, is_wrong = read_checkpoint(folder)[0], isinstance(error, WrongAnswerError)
            if not is_wrong and config["n_head"] * config["d_head"] != config["d_model"]:
                reason = "like transformers, it cannot run n_head * d_head unlike d_model"
                raise NotImplementedError(reason) from error
            self._failed[GRADIENTS + name if backward else name] = Trial.of_golden(folder, backward)
            if is_wrong and name == PLAIN and not backward and (mistake := diagnose(port)):
                raise ProvenError(error, mistake) from error
            raise

    def _drawn(self, name: str) -> None:
        """A case that the port declines is passed over, unless it declines them all."""
        declined, has_run = None, False
        for parts in _drawn_cases(name, self._count, self._seed):
            trial = Trial(*parts, backward=name.startswith(GRADIENTS))
            error = failure_of(self._port, trial)
            if error and not isinstance(error, NotImplementedError):
                self._failed[name] = trial
                raise error
            declined, has_run = declined or error, has_run or not error
        if declined and not has_run:
            raise declined


@lru_cache(2 * len(DRAWN))  # drawing takes as long as checking
def _drawn_cases(name: str, count: int, seed: int) -> list[tuple[Any, Any, Any]]:
    from .. import strategies

    varies, options = DRAWN[name]
    cases = strategies.cases({} if varies else strategies.USUAL, **options)
    drawn = strategies.sample(cases, count, seed)
    return [(config, dict(model.tensors), inputs.calls) for config, model, inputs in drawn]
