"""Try every fault, print the outcome, and fail if the tests fall short. Runs inside the copy."""

import json
import sys
import tomllib
from collections import Counter
from pathlib import Path

import hypothesis.strategies  # noqa: F401  (imported once here, rather than in each fork)
import numpy.testing  # noqa: F401
from tqdm import tqdm

from .mistakes import named_mistakes
from .mutant import Mutant, is_graph
from .runner import InPlace, Kill, in_fork, in_stages, on_graphs, run_from_disk, run_pytest

REQUIRED_SHARE = 0.95
Outcomes = list[tuple[Mutant, Kill | None]]


def try_all(mutants: list[Mutant]) -> Outcomes:
    sys.dont_write_bytecode = False
    if kill := in_fork(in_stages) or in_fork(on_graphs):
        sys.exit(f"The tests fail with no fault planted, at {kill.test}. Fix that first.")
    outcomes: Outcomes = []
    tqdm.monitor_interval = 0  # no thread, as we fork
    with tqdm(total=len(mutants), unit="fault", disable=None) as progress:

        def report(mutant: Mutant, kill: Kill | None) -> None:
            outcomes.append((mutant, kill))
            progress.update()

        for mutant in mutants:
            if not mutant.function:
                report(mutant, run_from_disk(mutant))
        if in_functions := [mutant for mutant in mutants if mutant.function]:
            run_pytest(InPlace(in_functions, report))
    return outcomes


def judge_mistakes(outcomes: Outcomes) -> bool:
    """A mistake in the spec must fail an assertion: a crash shows only that it was planted badly.

    One in a graph may also stop the export or onnxruntime.
    """
    caught = 0
    for mistake, kill in outcomes:
        if kill and (kill.by_assertion or is_graph(mistake.module)):
            caught += 1
            print(f"{mistake.name}\n    caught by {kill.test}")
        else:
            print(f"{mistake.name}\n    {f'CRASHED at {kill.test}' if kill else 'MISSED'}")
    print(f"Named mistakes caught: {caught} of {len(outcomes)}")
    return caught == len(outcomes)


def judge_mutants(outcomes: Outcomes, only: tuple[str, ...]) -> bool:
    groups = tomllib.loads(Path("audit/survivors.toml").read_text())
    explained = {name: kind for kind, group in groups.items() for name in group["mutants"]}
    survivors = [mutant.name for mutant, kill in outcomes if not kill]
    for name in survivors:
        if name not in explained:
            print(f"UNEXPLAINED {name}")
    for name in sorted(explained.keys() - set(survivors)):
        if name.startswith(only or ""):
            print(f"No longer a survivor: {name}")
    kills = [kill for _, kill in outcomes if kill]
    share, asserted = len(kills) / len(outcomes), sum(kill.by_assertion for kill in kills)
    print(f"Mutants killed: {len(kills)} of {len(outcomes)} ({share:.1%})")
    print(f"    {asserted} by an assertion, {len(kills) - asserted} by a crash")
    for kind, count in Counter(explained.get(n, "UNEXPLAINED") for n in survivors).most_common():
        print(f"    {count} survived: {kind}")
    return (bool(only) or share >= REQUIRED_SHARE) and set(survivors) <= explained.keys()


def main(listing: str, *only: str) -> int:
    mistakes = named_mistakes()
    mutants = [Mutant(**fields) for fields in json.loads(Path(listing).read_text())]
    for prefix in only:
        if not any(mutant.name.startswith(prefix) for mutant in mistakes + mutants):
            sys.exit(f"No fault's name starts with {prefix!r}. Try `mistake`, or a spec module.")
    chosen = [mutant for mutant in mistakes + mutants if mutant.name.startswith(only or "")]
    outcomes = try_all(chosen)
    named = [outcome for outcome in outcomes if outcome[0] in mistakes]
    generated = [outcome for outcome in outcomes if outcome[0] not in mistakes]
    mistakes_pass = not named or judge_mistakes(named)
    mutants_pass = not generated or judge_mutants(generated, only)
    return 0 if mistakes_pass and mutants_pass else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
