"""The training backend. Weights, gradients, moments and memory stay on the device between steps."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.errors import option_name
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.heads import last_real
from xlnet_ref.spec.memory import Memory, empty_memory, keys_after
from xlnet_ref.training.trainer import Batch, Outcome, State, Trainer, UpdateRule

from ..graph.training.forward import Feeds
from ..graph.training.model import Plan, plan
from ..running.devices import Device, explained
from ..running.program import DeviceArray, Program, in_written_order
from .feeds import Noise, Sinusoids, draw_starts, label_feeds, segment_feeds
from .optimizer import Arrays, DeviceAdamW


def _smaller() -> str:
    batch_size, accumulate = option_name("batch_size"), option_name("accumulate")
    return f"If memory ran out, lower {batch_size} and raise {accumulate}."


class OnnxTrainer(Trainer):
    def __init__(self, config: ModelConfig, state: State, rule: UpdateRule, device: Device) -> None:
        self._config, self._device, self._frozen = config, device, rule.frozen
        self._like = state.weights  # graphs are built from their names and shapes
        self._optimizer = DeviceAdamW(self._device, state, rule)
        self._noise, self._sinusoids = Noise(config, device), Sinusoids(config, device)
        self._programs: dict[frozenset[str], tuple[Plan, Program]] = {}
        self._has_sum = False

    def run(
        self, batch: Batch, memory: Memory | None, share: float, rng: np.random.Generator | None
    ) -> Outcome:
        if batch.criterion and batch.criterion.function:
            return self._with_own_loss(batch, memory, share, rng)
        segment, labels = batch.segment, label_feeds(self._config, batch)
        if batch.is_next_B is not None:
            read_BN = np.column_stack([segment.read_BN, last_real(segment.real_BT)])
            segment = replace(segment, read_BN=read_BN)
        config = replace(self._config, bi_data=batch.bi_data)
        loss, next_memory, logits_BC = self._pass(config, segment, labels, memory, share, rng)
        return Outcome(float(loss), next_memory, logits_BC)

    def encode(self, segment: Segment, memory: Memory | None) -> tuple[Array, Memory]:
        h_ND, next_memory, _ = self._pass(self._config, segment, {}, memory, 0, None)
        return h_ND.reshape(*segment.read_BN.shape, -1), next_memory

    def _with_own_loss(
        self, batch: Batch, memory: Memory | None, share: float, rng: np.random.Generator | None
    ) -> Outcome:
        """A graph cannot call Python, so a first pass under the same dropout finds the logits."""
        config, (texts, read) = self._config, batch.segment.read_BN.shape
        rows = texts if config.kind.reads == "summary" else texts * read
        zeros_NC = np.zeros((rows, config.logit_count))
        given = replace(batch, label=zeros_NC, label_is_gradient=True, criterion=None)
        first = self.run(given, memory, 0, deepcopy(rng))
        assert batch.criterion and first.logits_BC is not None
        loss, dlogits_NC = batch.criterion(first.logits_BC, batch.label)
        if share:
            self.run(replace(given, label=dlogits_NC), memory, share, rng)
        return Outcome(loss, first.memory)

    def _pass(
        self,
        config: ModelConfig,
        segment: Segment,
        labels: Feeds,
        memory: Memory | None,
        share: float,
        rng: np.random.Generator | None,
    ) -> tuple[Array, Memory, Array | None]:
        optimizer, (texts, length) = self._optimizer, segment.token_BT.shape
        memory = memory or empty_memory(config.n_layer, np.empty((texts, 0, config.d_model), "f4"))
        keys = keys_after(memory, segment.real_BT, segment.segment_id_BT, segment.position_BT)
        feeds = labels | segment_feeds(config, segment, memory, keys)
        if config.has_memory:
            feeds |= self._sinusoids.covering(int(feeds["offset"].max()) + 1)
        if rng is not None:
            starts = enumerate(draw_starts(config, rng)[:, None])
            rows = max(length + segment.target_BP.shape[1], segment.read_BN.shape[1])
            feeds |= {f"noise_start{number}": start for number, start in starts}
            feeds |= self._noise.covering(texts, rows, keys.real_BK.shape[1])
        if share:
            assert keys.position_BK is None  # the backward pass needs the keys in a row
            feeds["share"] = np.array(share, np.float32)
        graph, program = self._program(feeds)
        sums = optimizer.addend if share and self._has_sum else optimizer.summed
        shape = *keys.real_BK[:, segment.keep].shape, config.d_model
        kept: dict[str, Any] = {
            x: DeviceArray.empty(self._device, shape, "f4") for x in graph.memory
        }
        into = kept | {value: sums[name] for name, value in graph.gradients.items()}
        with explained("take a step", _smaller()):
            results = program.run({**feeds, **optimizer.weights}, into)
        if share and self._has_sum:
            optimizer.accumulation.run()
        self._has_sum |= bool(share)
        states = tuple(kept.values()) or memory.states_LBMD
        logits_BC = results[graph.logits] if graph.logits else None
        return results[graph.result], keys.as_memory(states, segment.keep), logits_BC

    def reduce(self, add_up: Callable[[Array], None]) -> None:
        for summed in self._optimizer.summed.values():
            array = np.asarray(summed)
            if not self._has_sum:
                array[...] = 0
            add_up(array)
            summed.write(array)
        self._has_sum = True

    def update(self, rate: float) -> float:
        if not self._has_sum:
            self.reduce(lambda _: None)
        self._has_sum = False  # the next batch writes over the sum
        with explained("update the weights", "If memory ran out, use a smaller model."):
            return self._optimizer.step(rate)

    def weights(self) -> dict[str, Array]:
        return self._on_host(self._optimizer.weights)

    def state(self) -> State:
        optimizer = self._optimizer
        moments = self._on_host(optimizer.first), self._on_host(optimizer.second)
        return State(self.weights(), *moments, optimizer.steps)

    def _on_host(self, arrays: Arrays) -> dict[str, Array]:
        return {name: np.asarray(x).reshape(self._like[name].shape) for name, x in arrays.items()}

    def _program(self, feeds: Feeds) -> tuple[Plan, Program]:
        if (kind := frozenset(feeds)) not in self._programs:
            graph = plan(self._config, self._like, feeds, self._frozen)
            with explained("start training", _smaller()):
                self._programs[kind] = graph, in_written_order(self._device, graph.model)
        return self._programs[kind]
