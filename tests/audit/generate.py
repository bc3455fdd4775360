"""List the mutants that cosmic-ray's operators and two of ours make. Runs in its environment."""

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

from .mutant import Mutant
from .parts import file_of, modules

PROVIDER = OperatorProvider()
# As in cosmic-ray's own default, operators that need arguments are left out.
OPERATORS = [PROVIDER[name]() for name in PROVIDER if not PROVIDER[name].arguments()]
# A graph's arithmetic is written as calls, which those operators pass over.
OTHER_NODE = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul", "Min": "Max", "Max": "Min"}
OTHER_NODE |= {"ReduceMax": "ReduceMin", "ReduceMin": "ReduceMax", "Neg": "Identity"}
OTHER_NODE |= {"Abs": "Identity", "GreaterOrEqual": "Greater", "LessOrEqual": "Less"}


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


def rewritings(node: Any) -> Iterator[str]:
    for operator in OPERATORS:
        for index, _ in enumerate(operator.mutation_positions(node)):
            changed = operator.mutate(copy.deepcopy(node, {id(node.parent): node.parent}), index)
            yield changed.get_code() if changed else ""
    if node.type == "name" and node.value in OTHER_NODE:
        yield node.prefix + OTHER_NODE[node.value]
    if node.type in ("arith_expr", "and_expr", "expr", "and_test", "or_test"):  # forget a term
        terms = [child.get_code() for child in node.children]
        yield "".join(terms[2:])
        yield from ("".join(terms[: at - 1] + terms[at + 1 :]) for at in range(2, len(terms), 2))


def mutants_of(module: str) -> Iterator[Mutant]:
    source = file_of(module).read_text()
    lines = source.splitlines()
    line_starts = [0, *accumulate(len(line) + 1 for line in lines)]
    for node, function in nodes(parso.parse(source)):
        for text in rewritings(node):
            stop = line_starts[node.end_pos[0] - 1] + node.end_pos[1]
            mutant = Mutant("", module, stop - len(node.get_code()), stop, text, function)
            if not parses(mutant):
                continue
            # The name has no line number, so that it survives edits elsewhere in the file.
            pairs = zip(mutant.source().splitlines(), lines, strict=False)
            line = next(new for new, old in pairs if new != old).split("  #")[0]
            place = f"{module}.{function}".replace(".<locals>", "").rstrip(".")
            yield replace(mutant, name=f"{place}: {' '.join(line.split())}")


if __name__ == "__main__":
    wanted = [module for module, part in modules().items() if part in sys.argv[2:]]
    found = [asdict(mutant) for module in wanted for mutant in mutants_of(module)]
    Path(sys.argv[1]).write_text(json.dumps(found))
