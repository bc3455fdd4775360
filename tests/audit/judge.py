"""Try one part's faults, print the outcome, and fail if tests fall short. Runs in the copy."""

import json
import sys
import tomllib
from collections import Counter
from pathlib import Path
from random import Random

import hypothesis.strategies  # noqa: F401  (imported once here, rather than in each fork)
import numpy.testing  # noqa: F401
from tqdm import tqdm

from .mistakes import named_mistakes
from .mutant import Mutant
from .parts import PARTS, modules, tests_of
from .runner import InPlace, Kill, run_from_disk, run_pytest, unplanted

Outcomes = list[tuple[Mutant, Kill | None]]


def sample(mutants: list[Mutant], count: int, seed: int) -> list[Mutant]:
    """Of those in functions. An edit elsewhere leaves a mutant in the sample, or out of it.

    It takes one mutant from a place, as most of the eleven that replace a `+` merely crash.
    """
    by_place: dict[tuple[str, int], Mutant] = {}
    for mutant in sorted(mutants, key=lambda each: Random(f"{each.name}{seed}").random()):
        if mutant.function:
            by_place.setdefault((mutant.module, mutant.start), mutant)
    return sorted(by_place.values(), key=lambda each: Random(f"{seed}{each.name}").random())[:count]


def try_all(part: str, mutants: list[Mutant]) -> Outcomes:
    sys.dont_write_bytecode = False
    if not all(mutant.function for mutant in mutants) and (kill := unplanted(part)):
        sys.exit(f"The tests fail with no fault planted, at {kill.test}. Fix that first.")
    outcomes: Outcomes = []
    tqdm.monitor_interval = 0  # no thread, as we fork
    with tqdm(desc=part, total=len(mutants), unit="fault", disable=None) as progress:

        def report(mutant: Mutant, kill: Kill | None) -> None:
            outcomes.append((mutant, kill))
            progress.update()

        for mutant in mutants:
            if not mutant.function:
                report(mutant, run_from_disk(part, mutant))
        if in_functions := [mutant for mutant in mutants if mutant.function]:
            run_pytest(InPlace(in_functions, report), tests_of(part))
    return outcomes


def judge_mistakes(part: str, outcomes: Outcomes) -> bool:
    """A mistake must fail an assertion: a crash may show only that it was planted badly."""
    caught = 0
    for mistake, kill in outcomes:
        if kill and (kill.by_assertion or PARTS[part].crash_counts):
            caught += 1
            print(f"{mistake.name}\n    caught by {kill.test}")
        else:
            print(f"{mistake.name}\n    {f'CRASHED at {kill.test}' if kill else 'MISSED'}")
    print(f"{part}: named mistakes caught: {caught} of {len(outcomes)}")
    return caught == len(outcomes)


def judge_mutants(part: str, outcomes: Outcomes, of: int) -> bool:
    groups = tomllib.loads(Path("tests/audit/survivors.toml").read_text())
    explained = {name: kind for kind, group in groups.items() for name in group["mutants"]}
    survivors = [mutant.name for mutant, kill in outcomes if not kill]
    for name in survivors:
        if name not in explained:
            print(f"UNEXPLAINED {name}")
    for name in sorted(explained.keys() & {m.name for m, _ in outcomes} - set(survivors)):
        print(f"No longer a survivor: {name}")
    kills = [kill for _, kill in outcomes if kill]
    share, asserted = len(kills) / len(outcomes), sum(kill.by_assertion for kill in kills)
    print(f"{part}: mutants killed: {len(kills)} of {len(outcomes)} ({share:.1%}); {of} exist")
    print(f"    {asserted} by an assertion, {len(kills) - asserted} by a crash")
    for kind, count in Counter(explained.get(n, "UNEXPLAINED") for n in survivors).most_common():
        print(f"    {count} survived: {kind}")
    return set(survivors) <= explained.keys()


def main(listing: str, part: str, count: str, seed: str, *only: str) -> int:
    listed, owners = json.loads(Path(listing).read_text()), modules()
    mistakes, mutants = (
        [
            each
            for each in faults
            if owners[each.module] == part and each.name.startswith(only or "")
        ]
        for faults in (named_mistakes(), [Mutant(**fields) for fields in listed])
    )
    is_sampled = PARTS[part].is_sampled and int(count) > 0
    tried = sample(mutants, int(count), int(seed)) if is_sampled else mutants
    outcomes = try_all(part, mistakes + tried)
    named = [outcome for outcome in outcomes if outcome[0] in mistakes]
    generated = [outcome for outcome in outcomes if outcome[0] not in mistakes]
    mistakes_pass = not named or judge_mistakes(part, named)
    mutants_pass = not generated or judge_mutants(part, generated, len(mutants))
    return 0 if mistakes_pass and mutants_pass else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
