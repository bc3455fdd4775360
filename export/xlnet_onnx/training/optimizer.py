"""NumPy's `AdamW` as graphs. They write each result over the array that it replaces."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np

from xlnet_ref.training.optimizer import FLUSH_EVERY, is_decayed, layer_shares
from xlnet_ref.training.trainer import State, UpdateRule

from ..graph.builder import Value
from .device import Device, Program, Resident, share_of_cores
from .tape import Tape

BLOCK = 2**18  # numbers at a time on a CPU, where they stay in the cache through all the passes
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

    def program(self, device: Device, terms: Sequence[Value]) -> Program:
        results = [self.Concat(*terms, axis=0)] if terms else []
        outputs = {y: self._bound[y].shape for y in self._written}
        program = Program(
            device, self.finish(outputs | {y: (len(terms),) for y in results}), results
        )
        program.bind(self._bound)
        return program


class Sweep:
    """Applies `formula(g, tensor's name, *blocks)` to every block, and sums what it returns.

    A pass over one block is too short to share, so each CPU thread has a graph of its own.
    """

    def __init__(self, device: Device, formula: Callable[..., Value | None], *groups: Arrays):
        on_cpu, blocks = device.name == "cpu", []
        for name, array in groups[0].items():
            size = math.prod(array.shape)
            most = BLOCK if on_cpu else size
            for start in range(0, size, most):
                count = min(most, size - start)
                blocks.append((name, [group[name].stretch(start, count) for group in groups]))
        threads = min(device.threads or share_of_cores(), len(blocks)) if on_cpu else 1
        self._programs = []
        for thread in range(threads):
            g = InPlace()
            terms = [formula(g, name, *arrays) for name, arrays in blocks[thread::threads]]
            self._programs.append(g.program(replace(device, threads=1), [t for t in terms if t]))

    def run(self, **numbers: float) -> float:
        feeds = {name: np.float32(number) for name, number in numbers.items()}
        with ThreadPoolExecutor(len(self._programs)) as pool:
            results = pool.map(lambda program: program.run(feeds).values(), self._programs)
        return math.fsum(term for result in results for terms in result for term in terms.tolist())


class AdamW:
    def __init__(self, device: Device, state: State, rule: UpdateRule) -> None:
        self._device, self._rule, self.steps = device, rule, state.steps
        self._shapes = {name: weight.shape for name, weight in state.weights.items()}
        self._shares = layer_shares(state.weights, rule.layer_decay)
        self.weights = {name: device.put(weight) for name, weight in state.weights.items()}
        self.first, self.second = (
            {name: device.put(array) for name, array in saved.items()} or device.zeros(self._shapes)
            for saved in (state.first, state.second)
        )
        self.summed = device.zeros(self._shapes)

    @cached_property
    def addend(self) -> Arrays:
        """Where gradients wait for `accumulation`. A step of one batch never needs it."""
        return self._device.zeros(self._shapes)

    @cached_property
    def accumulation(self) -> Sweep:
        return Sweep(self._device, _add, self.summed, self.addend)

    @cached_property
    def _squares(self) -> Sweep:
        return Sweep(self._device, _sum_of_squares, self.summed)

    @cached_property
    def _update(self) -> Sweep:
        return Sweep(self._device, self._adam, self.summed, self.first, self.second, self.weights)

    @cached_property
    def _flush(self) -> Sweep:
        return Sweep(self._device, _flush, self.first, self.second)

    def step(self, rate: float) -> float:
        """Return the gradient's norm before clipping. If it is not finite, nothing changes."""
        norm, rule = math.sqrt(self._squares.run()), self._rule
        if math.isfinite(norm):
            self.steps += 1
            beta1, beta2 = rule.betas
            first_factor = (1 - beta1) / (1 - beta1**self.steps)
            root_factor = math.sqrt((1 - beta2) / (1 - beta2**self.steps))
            self._update.run(
                scale=rule.clip / norm if 0 < rule.clip < norm else 1.0,
                eps=rule.eps / root_factor,
                step_size=rate * first_factor / root_factor,
                decay=rate * rule.weight_decay,
            )
            if self.steps % FLUSH_EVERY == 0:
                self._flush.run()
        return norm

    def _adam(self, g: InPlace, name: str, *arrays: Resident) -> None:
        summed, first, second, weight = arrays
        scale, eps, step_size, decay = (
            g.input(number, np.float32, ()) for number in ("scale", "eps", "step_size", "decay")
        )
        beta1, beta2, share = map(float, (*self._rule.betas, self._shares[name]))
        clipped = g.Mul(g.read(summed), scale)
        m = g.write(first, g.Add(g.Mul(g.read(first), beta1), clipped))
        v = g.write(second, g.Add(g.Mul(g.read(second), beta2), g.Mul(clipped, clipped)))
        change = g.Mul(g.Div(m, g.Add(g.Sqrt(v), eps)), g.Mul(step_size, share))
        kept = g.read(weight)
        if is_decayed(name):
            kept = g.Mul(kept, g.Sub(1.0, g.Mul(decay, share)))
        g.write(weight, g.Sub(kept, change))


def _sum_of_squares(g: InPlace, _: str, array: Resident) -> Value:
    return g.ReduceSumSquare(g.read(array))


def _add(g: InPlace, _: str, total: Resident, addend: Resident) -> None:
    g.write(total, g.Add(g.read(total), g.read(addend)))


def _flush(g: InPlace, _: str, *moments: Resident) -> None:
    """A rare token's moments would decay into subnormal numbers, which are very slow."""
    for moment in moments:
        x = g.read(moment)
        g.write(moment, g.Mul(x, g.floats(g.GreaterOrEqual(g.Abs(x), 1e-30))))
