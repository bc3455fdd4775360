"""Running the tests against one mutant, cheaply: in a fork, and only until the first failure."""

import ast
import gc
import inspect
import os
import resource
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from importlib import import_module
from importlib.util import cache_from_source
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import pytest
from hypothesis import Phase, settings

from .mutant import Mutant
from .parts import tests_of

# Collecting costs more than the spec's tests do, so a fresh import tries these alone first.
FIRST = [
    *("tests/spec/test_run.py", "tests/spec/test_masks.py"),
    *("tests/spec/test_golden.py::test_golden_case", "tests/spec/test_ops.py"),
]
EXAMPLES, CPU_SECONDS, MEMORY_BYTES = 8, 120, 4 << 30
PACKAGES = ("xlnet_ref.", "xlnet_onnx.")
VERDICT = Path("verdict.txt")


@dataclass(frozen=True)
class Kill:
    test: str
    by_assertion: bool  # rather than by a crash


class Plugin:
    """Ends the process at the first failure, before pytest spends time on a traceback."""

    def pytest_sessionstart(self) -> None:
        quick = settings.get_profile("quick")
        settings.register_profile("audit", quick, max_examples=EXAMPLES, phases=[Phase.generate])
        settings.load_profile("audit")

    def seconds_for(self, item: pytest.Item) -> float:
        return CPU_SECONDS

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        signal.setitimer(signal.ITIMER_PROF, self.seconds_for(item))  # a loop may never end

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            VERDICT.write_text(item.nodeid)
            print(f"The tests fail at {item.nodeid}.", file=sys.stderr, flush=True)
            os._exit(2 if call.excinfo.errisinstance(AssertionError) else 1)


def run_pytest(plugin: Plugin, tests: list[str]) -> None:
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-p", "no:terminal", "-p", "no:cacheprovider", "--capture=no", "--assert=plain"]
    if pytest.main([*tests, *options, "-W", "ignore"], plugins=[plugin]):
        raise RuntimeError("The tests could not be collected. Run pytest to see why.")


def in_fork(action: Callable[[], None]) -> Kill | None:
    """None if `action` returns."""
    VERDICT.write_text("import")
    if not (child := os.fork()):
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            if sys.platform == "linux":
                resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        return Kill(signal.Signals(-status).name, False)
    return Kill(VERDICT.read_text(), status == 2) if status else None


def in_stages(part: str) -> None:
    first = FIRST if "tests/spec" in tests_of(part) else []
    for tests in [*([path] for path in first), tests_of(part)]:
        run_pytest(Plugin(), tests)


def unplanted(part: str) -> Kill | None:
    return in_fork(partial(in_stages, part))


def run_from_disk(part: str, mutant: Mutant) -> Kill | None:
    """Edit the file and import everything afresh. The caller must have imported none of it."""
    original, bytecode = mutant.file.read_text(), Path(cache_from_source(str(mutant.file)))
    try:
        mutant.file.write_text(mutant.source())
        bytecode.unlink(missing_ok=True)  # its time stamp is too coarse to trust
        return in_fork(partial(in_stages, part))
    finally:
        mutant.file.write_text(original)
        bytecode.unlink(missing_ok=True)


def function_of(mutant: Mutant) -> Any:
    module = ".".join(mutant.file.with_suffix("").parts).removeprefix("export.")
    outer = mutant.function.split(".<locals>")[0].split(".")
    found = reduce(getattr, outer, import_module(module))
    return inspect.unwrap(getattr(found, "fget", getattr(found, "__func__", found)))


def swap_in(mutant: Mutant) -> None:
    """Replace a function's code in place, which reaches everyone who has imported it."""
    function = function_of(mutant)
    code = compile(ast.parse(mutant.source()), mutant.file, "exec")
    for name in function.__qualname__.split("."):
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    function.__code__ = code
    clear_caches()


def clear_caches() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith(PACKAGES):
            for value in vars(module).values():
                if callable(value) and hasattr(value, "cache_clear"):
                    value.cache_clear()


def run_item(item: pytest.Item, then: pytest.Item | None = None) -> None:
    """With nothing to run `then`, all fixtures are dropped, exported graphs among them."""
    item.ihook.pytest_runtest_protocol(item=item, nextitem=then)


class InPlace(Plugin):
    """Collects the tests once, notes which functions each calls, then forks for each mutant."""

    def __init__(self, mutants: list[Mutant], report: Callable[[Mutant, Kill | None], None]):
        self.mutants, self.report = mutants, report
        self.callers: dict[tuple[str, str], list[pytest.Item]] = defaultdict(list)
        self.seconds: dict[pytest.Item, float] = {}

    def trace(self, item: pytest.Item) -> None:
        called: set[CodeType] = set()

        def note(frame: FrameType, *_: object) -> None:
            called.add(frame.f_code)

        clear_caches()
        started = time.process_time()
        sys.settrace(note)
        run_item(item)
        sys.settrace(None)
        self.seconds[item] = time.process_time() - started
        for code in called:
            self.callers[code.co_filename, code.co_qualname].append(item)

    def seconds_for(self, item: pytest.Item) -> float:
        return 5 + 5 * self.seconds.get(item, CPU_SECONDS)

    def tests_for(self, mutant: Mutant) -> list[pytest.Item]:
        return self.callers[str(mutant.file.absolute()), mutant.function]

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item in session.items:
            self.trace(item)
        signal.setitimer(signal.ITIMER_PROF, 0)
        for mutant in self.mutants:
            self.tests_for(mutant).sort(key=self.seconds.__getitem__)
        gc.freeze()  # or each fork's collector would touch, and so copy, every page
        for mutant in self.mutants:
            kill = in_fork(lambda mutant=mutant: self.attempt(mutant))
            self.report(mutant, kill)
            if kill:  # a function's next mutant most likely falls to the same test
                self.tests_for(mutant).sort(key=lambda item: item.nodeid != kill.test)
        return True

    def attempt(self, mutant: Mutant) -> None:
        swap_in(mutant)
        for item, then in pairwise([*self.tests_for(mutant), None]):
            run_item(item, then)
