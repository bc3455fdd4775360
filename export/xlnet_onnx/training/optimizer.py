"""The spec's `AdamW` as graphs. They write each result over the array that it replaces."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from xlnet_ref.training.optimizer import FLUSH_EVERY, is_decayed, layer_shares
from xlnet_ref.training.trainer import State, UpdateRule

from ..graph.builder import Value
from .device import Device, Program, Resident
from .tape import Tape

# Numbers at a time. On a CPU, a block stays in the cache through the twelve passes of a step.
BLOCK = {"cpu": 2**18, "cuda": 2**26}
Arrays = Mapping[str, Resident]


class InPlace(Tape):
    """A graph whose inputs and outputs are bound once and for all."""

    def __init__(self) -> None:
        super().__init__()
        self._bound: dict[Value, Resident] = {}
        self._written: list[Value] = []

    def read(self, array: Resident) -> Value:
        name = f"array{len(self._bound)}"
        self._bound[name] = array
        return self.input(name, np.float32, array.shape)

    def write(self, array: Resident, value: Value) -> Value:
        self._bound[value] = array
        self._written.append(value)
        return value

    def program(self, device: Device, *results: Value) -> Program:
        outputs = {y: () for y in results} | {y: self._bound[y].shape for y in self._written}
        program = Program(device, self.finish(outputs), results)
        program.bind(self._bound)
        return program


class AdamW:
    def __init__(self, device: Device, state: State, rule: UpdateRule) -> None:
        self._device, self._rule, self.steps = device, rule, state.steps
        self._shapes = {name: weight.shape for name, weight in state.weights.items()}
        self.weights = {name: device.put(weight) for name, weight in state.weights.items()}
        self.first, self.second = (
            {name: device.put(array) for name, array in saved.items()} or device.zeros(self._shapes)
            for saved in (state.first, state.second)
        )
        self.summed = device.zeros(self._shapes)

    def step(self, rate: float) -> float:
        """Return the gradient's norm before clipping. If it is not finite, nothing changes."""
        (squares,) = self._sum_of_squares.run({}).values()
        norm, rule = math.sqrt(squares), self._rule
        if math.isfinite(norm):
            self.steps += 1
            beta1, beta2 = rule.betas
            first_factor = (1 - beta1) / (1 - beta1**self.steps)
            root_factor = math.sqrt((1 - beta2) / (1 - beta2**self.steps))
            numbers = {
                "scale": rule.clip / norm if 0 < rule.clip < norm else 1.0,
                "eps": rule.eps / root_factor,
                "step_size": rate * first_factor / root_factor,
                "decay": rate * rule.weight_decay,
            }
            self._update.run({name: np.float32(number) for name, number in numbers.items()})
            if self.steps % FLUSH_EVERY == 0:
                self._flush.run({})
        return norm

    @cached_property
    def addend(self) -> Arrays:
        """Where gradients wait for `accumulate`. A step of one batch never needs it."""
        return self._device.zeros(self._shapes)

    def accumulate(self) -> None:
        self._add.run({})

    def _blocks(self, *groups: Arrays) -> Iterator[tuple[str, list[Resident]]]:
        for name, shape in self._shapes.items():
            size, most = math.prod(shape), BLOCK[self._device.name]
            for start in range(0, size, most):
                yield (
                    name,
                    [group[name].stretch(start, min(most, size - start)) for group in groups],
                )

    @cached_property
    def _add(self) -> Program:
        g = InPlace()
        for name, summed in self.summed.items():
            g.write(summed, g.Add(g.read(summed), g.read(self.addend[name])))
        return g.program(self._device)

    @cached_property
    def _sum_of_squares(self) -> Program:
        g = InPlace()
        squares = [g.ReduceSumSquare(g.read(block)) for _, (block,) in self._blocks(self.summed)]
        return g.program(self._device, g.ReduceSum(g.Concat(*squares, axis=0), keepdims=0))

    @cached_property
    def _update(self) -> Program:
        g, (beta1, beta2) = InPlace(), map(float, self._rule.betas)
        scale, eps, step_size, decay = (
            g.input(name, np.float32, ()) for name in ("scale", "eps", "step_size", "decay")
        )
        shares = layer_shares(self._shapes, self._rule.layer_decay)
        groups = self.summed, self.first, self.second, self.weights
        for name, (summed, first, second, weight) in self._blocks(*groups):
            share, clipped = float(shares[name]), g.Mul(g.read(summed), scale)
            m = g.write(first, g.Add(g.Mul(g.read(first), beta1), clipped))
            v = g.write(second, g.Add(g.Mul(g.read(second), beta2), g.Mul(clipped, clipped)))
            change = g.Mul(g.Div(m, g.Add(g.Sqrt(v), eps)), g.Mul(step_size, share))
            kept = g.read(weight)
            if is_decayed(name):
                kept = g.Mul(kept, g.Sub(1.0, g.Mul(decay, share)))
            g.write(weight, g.Sub(kept, change))
        return g.program(self._device)

    @cached_property
    def _flush(self) -> Program:
        """A rare token's moments would decay into subnormal numbers, which are very slow."""
        g = InPlace()
        for _, moments in self._blocks(self.first, self.second):
            for moment in moments:
                x = g.read(moment)
                g.write(moment, g.Mul(x, g.floats(g.GreaterOrEqual(g.Abs(x), 1e-30))))
        return g.program(self._device)
