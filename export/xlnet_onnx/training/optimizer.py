"""NumPy's `AdamW` as graphs. They write each result over the array that it replaces."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import numpy as np

from xlnet_ref.spec.arrays import Array
from xlnet_ref.training.optimizer import FLUSH_EVERY, is_decayed, layer_lr_scales
from xlnet_ref.training.trainer import State, UpdateRule

from ..graph.builder import Builder, Value
from ..graph.training.forward import as_matrix
from ..running.devices import Device, share_of_cores
from ..running.program import DeviceArray, in_written_order

BLOCK = 2**18  # numbers at a time on a CPU, where they stay in the cache through all the passes
Arrays = Mapping[str, DeviceArray]


class InPlace(Builder):
    """A graph that reads and writes the same arrays in every run.

    WebGPU lets no node write the array that it reads, so a step must come between the two.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sources: dict[Value, DeviceArray] = {}
        self.targets: dict[Value, DeviceArray] = {}

    def read(self, array: DeviceArray) -> Value:
        name = f"array{len(self.sources)}"
        self.sources[name] = array
        return self.input(name, np.float32, array.shape)

    def write(self, array: DeviceArray, value: Value) -> Value:
        self.targets[value] = array
        self.output(value, value, np.float32, array.shape)
        return value


class Sweep:
    """Applies `formula(g, tensor's name, *blocks)` to every block, and sums what it returns.

    A pass over one block is too short to share, so each CPU thread has a graph of its own.
    """

    def __init__(self, device: Device, formula: Callable[..., Value | None], *groups: Arrays):
        blocks = [
            (name, arrays)
            for name in groups[0]
            for arrays in zip(*(_blocks(group[name]) for group in groups), strict=True)
        ]
        threads = 1 if device.is_gpu else min(device.threads or share_of_cores(), len(blocks))
        self._runs = []
        for thread in range(threads):
            g = InPlace()
            terms = [formula(g, name, *arrays) for name, arrays in blocks[thread::threads]]
            if any(terms):
                g.output("terms", g.Concat(*terms, axis=0), np.float32, [len(terms)])
            program = in_written_order(replace(device, threads=1), g.finish("sweep"))
            self._runs.append((program, g.sources, g.targets))

    def run(self, **numbers: float) -> float:
        feeds = {name: np.float32(number) for name, number in numbers.items()}
        with ThreadPoolExecutor(len(self._runs)) as pool:
            results = pool.map(lambda run: run[0].run(feeds | run[1], run[2]), self._runs)
        return math.fsum(
            x for result in results for terms in result.values() for x in terms.tolist()
        )


def _blocks(array: DeviceArray) -> list[DeviceArray]:
    if array.device.is_gpu:
        return [array]
    flat = np.asarray(array).reshape(-1)
    return [DeviceArray.of(array.device, x) for x in np.split(flat, range(BLOCK, flat.size, BLOCK))]


class DeviceAdamW:
    def __init__(self, device: Device, state: State, rule: UpdateRule) -> None:
        self._device, self._rule, self.steps = device, rule, state.steps
        self._shares = layer_lr_scales(state.weights, rule.layer_decay)
        self.weights = self._placed(state.weights)
        self.first, self.second = (
            self._placed(x) or self._zeros() for x in (state.first, state.second)
        )
        self.summed = self._zeros()

    def _placed(self, arrays: Mapping[str, Array]) -> Arrays:
        return {
            name: DeviceArray.of(
                self._device, as_matrix(np.require(x, np.float32, ["C", "A", "W"]))
            )
            for name, x in arrays.items()
        }

    def _zeros(self) -> Arrays:
        learning = (name for name in self.weights if name not in self._rule.frozen)
        return self._placed({x: np.zeros(self.weights[x].shape, np.float32) for x in learning})

    @cached_property
    def addend(self) -> Arrays:
        """Where gradients wait for `accumulation`. A step of one batch never needs it."""
        return self._zeros()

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

    def _adam(self, g: InPlace, name: str, *arrays: DeviceArray) -> None:
        summed, first, second, weight = arrays
        scale, eps, step_size, decay = (
            g.input(number, np.float32, ()) for number in ("scale", "eps", "step_size", "decay")
        )
        beta1, beta2, share = map(float, (*self._rule.betas, self._shares[name]))
        clipped = g.Mul(g.read(summed), scale)
        m = g.write(first, g.Add(g.Mul(g.read(first), beta1), clipped))
        v = g.write(second, g.Add(g.Mul(g.read(second), beta2), g.Mul(clipped, clipped)))
        change = g.Mul(g.Div(m, g.Add(g.Sqrt(v), eps)), g.Mul(step_size, share))
        kept = g.Sub(1.0, g.Mul(decay, share)) if is_decayed(name) else 1.0
        g.write(weight, g.Sub(g.Mul(g.read(weight), kept), change))


def _sum_of_squares(g: InPlace, _: str, array: DeviceArray) -> Value:
    """Row by row first, as a GPU gives each sum only one group of threads."""
    return g.Reshape(g.ReduceSum(g.ReduceSumSquare(g.read(array), [-1])), [1])


def _add(g: InPlace, _: str, total: DeviceArray, addend: DeviceArray) -> None:
    g.write(total, g.Sub(g.read(addend), g.Neg(g.read(total))))


def _flush(g: InPlace, _: str, *moments: DeviceArray) -> None:
    """A rare token's moments would decay into subnormal numbers, which are very slow."""
    for moment in moments:
        x = g.Mul(g.read(moment), 1.0)
        g.write(moment, g.Mul(x, g.floats(g.GreaterOrEqual(g.Abs(x), 1e-30))))
