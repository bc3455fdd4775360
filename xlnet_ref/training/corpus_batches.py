"""Pretraining's steps: rows from a corpus, each with its memory, and the held-out loss."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..checkpoint.config import ModelConfig
from ..spec.arrays import Array
from ..spec.losses import IGNORED
from ..spec.memory import Memory, kept_keys
from .loop import Part, Record
from .rows import Rows
from .start import rng_for
from .trainer import Batch, Trainer

QUICK_TOKENS = 4096  # of the held-out text, for the log


class CorpusBatches:
    def __init__(self, config: ModelConfig, rows: Rows, held_out: Rows | None) -> None:
        self.accumulate = rows.recipe.accumulate
        self.memory: dict[str, Array] = {}
        self._config, self._rows, self._held_out = config, rows, held_out

    def parts(self, step: int, batch: int, rng: np.random.Generator) -> Iterator[Part]:
        rows = self._rows.batch(step, batch, rng)

        def run(trainer: Trainer, share: float, rng: np.random.Generator | None) -> float:
            loss, memory = self._pass(trainer, rows, self._recall(batch), share, rng)
            for depth, state_BMD in enumerate(memory.states_LBMD if memory else ()):
                self.memory[f"{batch}.{depth}"] = state_BMD
            return loss

        if targets := int((rows.label != IGNORED).sum()):
            yield Part(run, targets, int(rows.segment.real_BT.sum()))

    def held_out_loss(self, trainer: Trainer) -> float | None:
        return self._measure(trainer, self._held_out, QUICK_TOKENS)[0] if self._held_out else None

    def report(self, trainer: Trainer) -> Record:
        if not self._held_out:
            return {}
        loss, labels = self._measure(trainer, self._held_out, self._held_out.corpus.size)
        count_V = self._rows.corpus.counts(self._config.vocab_size) + 1
        return {
            "held_out_loss": loss,
            "unigram_loss": float(-np.log(count_V / count_V.sum()) @ labels / labels.sum()),
            "held_out_targets": int(labels.sum()),
        }

    def _recall(self, batch: int) -> Memory | None:
        if not self._rows.recipe.mem_len or f"{batch}.0" not in self.memory:
            return None
        states = tuple(self.memory[f"{batch}.{depth}"] for depth in range(self._config.n_layer))
        return Memory(states, np.ones(states[0].shape[:2], bool))

    def _pass(
        self,
        trainer: Trainer,
        rows: Batch,
        memory: Memory | None,
        share: float,
        rng: np.random.Generator | None,
    ) -> tuple[float, Memory | None]:
        recipe = self._rows.recipe
        if recipe.mem_len:
            held = memory.real_BM.shape[1] if memory else 0
            keep = kept_keys(held, recipe.length, recipe.mem_len, recipe.reuse_len)
            rows = replace(rows, segment=replace(rows.segment, keep=keep))
        outcome = trainer.run(rows, memory, share, rng)
        return outcome.loss, outcome.memory if recipe.mem_len else None

    def _measure(self, trainer: Trainer, rows: Rows, tokens: int) -> tuple[float, Array]:
        """The mean loss on about this much text, and how often each token was a target.

        The targets are the same at every call and under every seed.
        """
        places = min(tokens, rows.corpus.size) * rows.extent // rows.corpus.size
        total, label_count_V, memory = 0.0, np.zeros(self._config.vocab_size), None
        for step in range(max(places // (rows.recipe.batch_size * rows.stride), 1)):
            batch = rows.batch(step, 0, rng_for(step, "held out"))
            if (labels := batch.label[batch.label != IGNORED]).size:
                loss, memory = self._pass(trainer, batch, memory, 0, None)
                total += loss * labels.size
                label_count_V += np.bincount(labels, minlength=len(label_count_V))
        return float(total / label_count_V.sum()), label_count_V
