"""Training on the spec's own backward."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..checkpoint.config import ModelConfig
from ..checkpoint.names import to_tensors, to_tree
from ..spec import model as spec
from ..spec.arrays import Array, leaves
from ..spec.backbone import Segment
from ..spec.config import Run
from ..spec.heads import Classifier
from ..spec.losses import AnswerLabel
from ..spec.memory import Memory
from ..spec.objectives import with_next_sentence
from ..spec.ops import Linear
from .optimizer import AdamW
from .trainer import NEXT_SENTENCE_HEAD, Batch, Outcome, State, Trainer, UpdateRule

HEAP = 2**10, 2**25  # bytes. NumPy keeps smaller arrays for itself, and malloc maps larger ones.


class NumpyTrainer(Trainer):
    def __init__(self, config: ModelConfig, state: State, rule: UpdateRule) -> None:
        self._config, self._weights = config, state.weights
        self._parameters = to_tree(config, state.weights)
        self._learning = rule.learning(state.weights)
        learns = {id(tensor) for tensor in self._learning.values()}
        layers = self._parameters.backbone.layers
        self._frozen = sum(id(leaves(layer)[0]) not in learns for layer in layers)
        settings = {name: x for name, x in asdict(rule).items() if name != "frozen"}
        self._optimizer = AdamW(self._learning, **settings)
        self._optimizer.first |= state.first
        self._optimizer.second |= state.second
        self._optimizer.steps = state.steps
        self._sum: dict[str, Array] = {}

    def run(
        self, batch: Batch, memory: Memory | None, share: float, rng: np.random.Generator | None
    ) -> Outcome:
        config = replace(self._config, bi_data=batch.bi_data)
        arguments = self._parameters, config, batch.segment, memory
        run = Run(rng=rng, differentiable=share != 0, frozen=self._frozen)
        if batch.is_next_B is not None:
            weights = [self._weights[name] for name in NEXT_SENTENCE_HEAD]
            next_head = Classifier(Linear(*weights[:2]), Linear(*weights[2:]))
            step, dnext_head = with_next_sentence(
                *arguments, batch.label, next_head, batch.is_next_B, run
            )
            gradients = dict(zip(NEXT_SENTENCE_HEAD, leaves(dnext_head), strict=True))
            self._add(gradients | to_tensors(config, step.gradients), share)
            return Outcome(step.loss, step.memory)
        logits, next_memory, backward = spec.forward(*arguments, batch.passage, run)
        loss, *dlogits = self._loss(batch, logits)
        if share:
            self._add(to_tensors(config, backward(*(share * d for d in dlogits))[0]), 1)
        return Outcome(loss, next_memory, logits[0] if batch.label.dtype.kind == "f" else None)

    def encode(self, segment: Segment, memory: Memory | None) -> tuple[Array, Memory]:
        return spec.encode(self._parameters, self._config, segment, memory, Run())[:2]

    def _loss(self, batch: Batch, logits: spec.Logits) -> tuple[float, *tuple[Array, ...]]:
        label: Any = batch.label
        if label.dtype.kind == "f":
            label = label.astype(logits[0].dtype)
        if batch.label_is_gradient:
            return float(np.vdot(label, logits[0])), label
        if batch.criterion:
            return batch.criterion(logits[0], label)
        if batch.passage:
            impossible_B = None if batch.impossible_B is None else batch.impossible_B > 0
            label = AnswerLabel(batch.passage.allowed_BT, label[:, 0], label[:, 1], impossible_B)
        assert self._config.loss
        return self._config.loss(*logits, label)

    def _add(self, gradients: dict[str, Array], share: float) -> None:
        for name in self._learning:
            gradient = gradients[name] if share == 1 else share * gradients[name]
            if name in self._sum:
                self._sum[name] += gradient
            else:
                self._sum[name] = gradient

    def reduce(self, add_up: Callable[[Array], None]) -> None:
        for name, weight in self._learning.items():
            summed = self._sum[name] if name in self._sum else np.zeros_like(weight)
            self._sum[name] = np.ascontiguousarray(summed)
            add_up(self._sum[name])

    def update(self, rate: float) -> float:
        summed, self._sum = self._sum, {}
        # malloc gives the free top of its heap back to the system, and the next step would spend up
        # to a quarter of its time getting that memory again. Keeping the topmost array prevents it.
        in_heap = (x for x in summed.values() if HEAP[0] < x.nbytes < HEAP[1])
        self._topmost = max(in_heap, key=lambda x: x.ctypes.data, default=None)
        return self._optimizer.step(summed, rate)

    def weights(self) -> dict[str, Array]:
        return self._weights

    def state(self) -> State:
        optimizer = self._optimizer
        return State(self._weights, optimizer.first, optimizer.second, optimizer.steps)
