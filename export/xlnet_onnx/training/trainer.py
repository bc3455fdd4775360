"""The training backend. Weights, gradients and moments stay on the device between steps."""

from collections.abc import Callable

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.memory import Memory, empty_memory, keys_after
from xlnet_ref.training.trainer import Batch, Outcome, State, Trainer, UpdateRule

from .device import Device, Program
from .dropout import Noise, draw_starts
from .feeds import feeds_for
from .forward import Feeds
from .model import Plan, plan
from .optimizer import AdamW


class OnnxTrainer(Trainer):
    def __init__(self, config: ModelConfig, state: State, rule: UpdateRule, device: Device) -> None:
        self._config, self._device = config, device
        self._like = state.weights  # graphs are built from their names and shapes
        self._optimizer = AdamW(self._device, state, rule)
        self._noise = Noise(config, self._device)
        self._programs: dict[frozenset[str], tuple[Plan, Program]] = {}
        self._has_sum = False

    def run(
        self, batch: Batch, memory: Memory | None, share: float, rng: np.random.Generator | None
    ) -> Outcome:
        config, segment, optimizer = self._config, batch.segment, self._optimizer
        texts, length = segment.token_BT.shape
        memory = memory or empty_memory(config.n_layer, np.empty((texts, 0, config.d_model)))
        keys = keys_after(memory, segment.real_BT, segment.segment_id_BT, segment.position_BT)
        feeds = feeds_for(config, batch, memory, keys)
        if rng is not None:
            feeds["noise_start"] = draw_starts(config, rng)
        if share:
            feeds["share"] = np.array(share, np.float32)
        graph, program = self._program(feeds)
        if rng is not None:
            rows = max(length + segment.target_BP.shape[1], segment.read_BN.shape[1])
            program.bind(self._noise.covering(texts, rows, keys.real_BK.shape[1]))
        if share:
            into = optimizer.addend if self._has_sum else optimizer.summed
            program.bind({value: into[name] for name, value in graph.gradients.items()})
        results = program.run(feeds)
        if share and self._has_sum:
            optimizer.accumulation.run()
        self._has_sum |= bool(share)
        states = tuple(results[kept] for kept in graph.memory) or memory.states_LBMD
        logits_BC = results[graph.logits] if graph.logits else None
        return Outcome(float(results[graph.loss]), keys.as_memory(states, segment.keep), logits_BC)

    def reduce(self, add_up: Callable[[Array], None]) -> None:
        for summed in self._optimizer.summed.values():
            array = summed.read()
            if not self._has_sum:
                array[...] = 0
            add_up(array)
            summed.write(array)
        self._has_sum = True

    def update(self, rate: float) -> float:
        if not self._has_sum:
            self.reduce(lambda _: None)
        self._has_sum = False  # the next batch writes over the sum
        return self._optimizer.step(rate)

    def state(self) -> State:
        optimizer = self._optimizer
        weights, first, second = (
            {name: array.read() for name, array in group.items()}
            for group in (optimizer.weights, optimizer.first, optimizer.second)
        )
        return State(weights, first, second, optimizer.steps)

    def _program(self, feeds: Feeds) -> tuple[Plan, Program]:
        if (kind := frozenset(feeds)) not in self._programs:
            graph = plan(self._config, self._like, feeds)
            results = [graph.loss, *graph.memory, *filter(None, [graph.logits])]
            program = Program(self._device, graph.model, results)
            program.bind(self._optimizer.weights)
            self._programs[kind] = graph, program
        return self._programs[kind]
