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
from functools import reduce
from importlib import import_module
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import pytest
from hypothesis import Phase, settings

from .mutant import SPEC, Mutant, is_graph

TESTS = ["tests/spec", "tests/call/test_public_call.py"]
# Collecting costs more than most tests do, so a fresh import tries these alone first.
FIRST = [
    *("tests/spec/test_run.py", "tests/spec/test_masks.py"),
    *("tests/spec/test_golden.py::test_golden_case", "tests/spec/test_ops.py"),
]
GRAPH_TESTS = ["tests/onnx/graph/test_paper.py"]
EXAMPLES, CPU_SECONDS, MEMORY_BYTES = 8, 120, 2 << 30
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

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            VERDICT.write_text(item.nodeid)
            os._exit(2 if call.excinfo.errisinstance(AssertionError) else 1)


def run_pytest(plugin: Plugin, tests: list[str] = TESTS) -> None:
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


def in_stages() -> None:
    for tests in [*([path] for path in FIRST), TESTS]:
        run_pytest(Plugin(), tests)


def on_graphs() -> None:
    run_pytest(Plugin(), GRAPH_TESTS)


def run_from_disk(mutant: Mutant) -> Kill | None:
    """Edit the file and import everything afresh. The caller must not have imported the spec."""
    original, bytecode = mutant.file.read_text(), Path(cache_from_source(str(mutant.file)))
    try:
        mutant.file.write_text(mutant.source())
        bytecode.unlink(missing_ok=True)  # its time stamp is too coarse to trust
        return in_fork(on_graphs if is_graph(mutant.module) else in_stages)
    finally:
        mutant.file.write_text(original)
        bytecode.unlink(missing_ok=True)


def function_of(module: str, name: str) -> Any:
    outer = name.split(".<locals>")[0].split(".")
    return reduce(getattr, outer, import_module(f"xlnet_ref.spec.{module}"))


def swap_in(mutant: Mutant) -> None:
    """Replace a function's code in place, which reaches everyone who has imported it."""
    function = inspect.unwrap(function_of(mutant.module, mutant.function))
    code = compile(ast.parse(mutant.source()), mutant.file, "exec")
    for name in function.__qualname__.split("."):
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    function.__code__ = code
    clear_caches()


def clear_caches() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith("xlnet_ref.spec."):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


def run_item(item: pytest.Item) -> None:
    item.ihook.pytest_runtest_protocol(item=item, nextitem=None)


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
        spec = str(SPEC.absolute())
        for code in called:
            if code.co_filename.startswith(spec):
                self.callers[Path(code.co_filename).stem, code.co_qualname].append(item)

    def tests_for(self, mutant: Mutant) -> list[pytest.Item]:
        return self.callers[mutant.module, mutant.function]

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item in session.items:
            self.trace(item)
        for items in self.callers.values():
            items.sort(key=self.seconds.__getitem__)
        gc.freeze()  # or each fork's collector would touch, and so copy, every page
        for mutant in self.mutants:
            kill = in_fork(lambda mutant=mutant: self.attempt(mutant))
            self.report(mutant, kill)
            if kill:  # a function's next mutant most likely falls to the same test
                items = self.callers[mutant.module, mutant.function]
                items.sort(key=lambda item: item.nodeid != kill.test)
        return True

    def attempt(self, mutant: Mutant) -> None:
        swap_in(mutant)
        for item in self.tests_for(mutant):
            run_item(item)
