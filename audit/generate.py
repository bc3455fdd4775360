"""List every mutant that cosmic-ray's operators make of the spec. Runs in its environment."""

import ast
import copy
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import parso
from cosmic_ray.operators.provider import OperatorProvider

from .mutant import SPEC, Mutant

PROVIDER = OperatorProvider()
# As in cosmic-ray's own default, operators that need arguments are left out.
OPERATORS = [PROVIDER[name]() for name in PROVIDER if not PROVIDER[name].arguments()]


def nodes(node: Any, scope: str = "", function: str = "") -> Iterator[tuple[Any, str]]:
    """Each node and its function. Annotations are skipped: they compute nothing."""
    yield node, function
    children = getattr(node, "children", [])
    for index, child in enumerate(children):
        before = children[index - 1] if index else None
        if before == "->" or (before == ":" and node.type in ("tfpdef", "annassign")):
            continue
        if node.type == "funcdef" and child is children[-1]:
            yield from nodes(child, f"{scope}{node.name.value}.<locals>.", scope + node.name.value)
        elif node.type == "classdef":
            yield from nodes(child, f"{scope}{node.name.value}.", function)
        else:
            yield from nodes(child, scope, function)


def parses(mutant: Mutant) -> bool:
    try:
        ast.parse(mutant.source())
    except SyntaxError:
        return False
    return True


def mutants_of(file: Path) -> Iterator[Mutant]:
    source = file.read_text()
    lines = source.splitlines()
    line_starts = [0, *accumulate(len(line) + 1 for line in lines)]
    for node, function in nodes(parso.parse(source)):
        for operator in OPERATORS:
            for index, _ in enumerate(operator.mutation_positions(node)):
                changed = operator.mutate(
                    copy.deepcopy(node, {id(node.parent): node.parent}), index
                )
                stop = line_starts[node.end_pos[0] - 1] + node.end_pos[1]
                text = changed.get_code() if changed else ""
                mutant = Mutant("", file.stem, stop - len(node.get_code()), stop, text, function)
                if not parses(mutant):
                    continue
                # The name has no line number, so that it survives edits elsewhere in the file.
                pairs = zip(mutant.source().splitlines(), lines, strict=False)
                line = next(new for new, old in pairs if new != old).split("  #")[0]
                place = f"{file.stem}.{function}".replace(".<locals>", "").rstrip(".")
                yield replace(mutant, name=f"{place}: {' '.join(line.split())}")


if __name__ == "__main__":
    found = [asdict(mutant) for file in sorted(SPEC.glob("*.py")) for mutant in mutants_of(file)]
    Path(sys.argv[1]).write_text(json.dumps(found))
