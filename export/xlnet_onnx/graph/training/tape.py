"""Reverse-mode autodiff: a graph that records how to differentiate itself.

`g.Add(a, b)` adds a node. The functions of `ops.py` also `record` the way back from their result
to their inputs, and `gradients` walks those records in reverse, adding the backward's nodes.
"""

from collections.abc import Callable, Sequence

from ..builder import Builder, Value

Rule = Callable[[Value], Value]  # from the gradient of a result to that of one input


class Tape(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._records: dict[Value, tuple[str, Sequence[tuple[Value, Rule]]]] = {}

    def record(self, y: Value, *rules: tuple[Value, Rule]) -> Value:
        self._records.setdefault(y, (self.scope, rules))
        return y

    def gradients(self, loss: Value, dloss: Value) -> dict[Value, Value]:
        """A value that is used twice gets the sum of both gradients."""
        found = {loss: dloss}
        for y, (scope, rules) in reversed(self._records.items()):
            with self.within(f"backward{scope}"):
                for x, rule in rules if y in found else ():
                    dx = rule(found[y])
                    found[x] = self.Add(found[x], dx) if x in found else dx
        return found
