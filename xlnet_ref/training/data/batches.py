"""Fine-tuning's steps: batches of labelled examples, read as the tasks will read them."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...call.backend import summary_rows_only
from ...spec.answers import Passage
from ...spec.arrays import Array, Ints
from ...spec.backbone import Segment
from ...spec.losses import IGNORED
from ...tasks.windows import Document, segments, weighted_mean
from ...text import layout
from ..initial_model import rng_for
from ..loop import Part
from ..losses import Criterion
from ..trainer import Batch, Trainer
from .examples import Example, ExampleEncoder

POOL = 20  # batches whose examples are sorted by length together
SCORES_AT_ONCE = 2**24  # attention scores, over all layers: a larger batch goes through in parts
Rng = np.random.Generator | None


def epoch_batches(length_N: Ints, size: int, rng: np.random.Generator) -> list[Ints]:
    """Every example once, beside others of about its length, so that little goes on padding."""
    shuffled_N, batches = rng.permutation(len(length_N)), []
    for pool in np.split(shuffled_N, range(POOL * size, len(length_N), POOL * size)):
        by_length = pool[np.argsort(length_N[pool], kind="stable")]
        batches += np.split(by_length, range(size, len(pool), size))
    return [batches[index] for index in rng.permutation(len(batches))]


class Epochs:
    """The examples of each step, by their numbers."""

    def __init__(self, length_N: Ints, size: int, seed: int) -> None:
        self._length_N, self._size, self._seed = length_N, size, seed
        self._epoch: tuple[int, list[Ints]] = (-1, [])

    def at(self, step: int) -> Ints:
        epoch, index = divmod(step, math.ceil(len(self._length_N) / self._size))
        if self._epoch[0] != epoch:
            shuffler = rng_for(self._seed, f"epoch {epoch}")
            self._epoch = epoch, epoch_batches(self._length_N, self._size, shuffler)
        return self._epoch[1][index]


def mean_loss(trainer: Trainer, parts: Iterable[Part]) -> float:
    total = terms = 0.0
    for part in parts:
        total, terms = total + part.terms * part.run(trainer, 0, None), terms + part.terms
    return total / terms if terms else math.nan


class ExampleBatches:
    def __init__(
        self,
        encoder: ExampleEncoder,
        examples: Sequence[Example],
        held_out: Sequence[Example],
        batch_size: int,
        accumulate: int,
        seed: int,
        criterion: Criterion | None = None,
    ) -> None:
        self.accumulate = accumulate
        self.memory: dict[str, Array] = {}  # none outlasts its document
        self._config, self._tokenizer = encoder.config, encoder.tokenizer
        self._segments = partial(segments, self._config, self._tokenizer, window=encoder.window)
        self._examples, self._batch_size = examples, batch_size
        length_N = np.array([example.length for example in examples])
        self._steps = Epochs(length_N, batch_size * accumulate, seed)
        self._held_out, self._criterion = held_out, criterion
        self._terms = (criterion or Criterion()).terms

    def parts(self, step: int, batch: int, rng: np.random.Generator) -> Iterator[Part]:
        own = self._steps.at(step)[batch * self._batch_size :][: self._batch_size]
        return self._parts([self._examples[number] for number in own])

    def small_parts(self) -> Iterator[Part]:
        return self._parts(self._examples[:2])

    def held_out_loss(self, trainer: Trainer) -> float:
        return mean_loss(trainer, self._parts(self._held_out))

    def _parts(self, examples: Sequence[Example]) -> Iterator[Part]:
        """Groups that fit in memory, whose examples have as many options and alike windows."""

        def kind(example: Example) -> Hashable:
            return len(example.documents), example.is_long and tuple(map(_shape, example.documents))

        config, groups = self._config, dict[Hashable, list[Example]]()
        for example in sorted(examples, key=lambda each: (len(each.documents), each.length)):
            groups.setdefault(kind(example), []).append(example)
        for alike in groups.values():
            widest = max(len(row) for document in alike[-1].documents for row in document)
            scores = len(alike[-1].documents) * config.n_layer * config.n_head * widest**2
            size = max(min(self._batch_size, SCORES_AT_ONCE // scores // (1 + alike[0].is_long)), 1)
            yield from (self._part(alike[at : at + size]) for at in range(0, len(alike), size))

    def _part(self, group: list[Example]) -> Part:
        documents = [document for example in group for document in example.documents]
        tokens = sum(len(row) for document in documents for row in document)
        if self._config.kind.reads == "summary":
            label = np.array([example.label for example in group])
            if group[0].is_long:
                return Part(partial(self._averaged, documents, label), self._terms(label), tokens)
            (segment,) = self._segments(documents)
            batches = [Batch(summary_rows_only(self._config, segment), label)]
            terms = [self._terms(label)]
        elif self._config.kind.finds_answers:
            batches, terms = [self._answers(group, *self._segments(documents))], [len(group)]
        else:
            by_window = zip(*(example.label for example in group), strict=True)
            tags = [layout.pad(self._tokenizer, rows, IGNORED) for rows in by_window]
            batches = list(map(Batch, self._segments(documents), tags))
            terms = list(map(self._terms, tags))
        batches = [replace(batch, criterion=self._criterion) for batch in batches]
        return Part(partial(self._in_turn, batches, terms), sum(terms), tokens)

    def _answers(self, group: list[Example], segment: Segment) -> Batch:
        parts = [example.answer_window for example in group if example.answer_window]
        width = segment.token_BT.shape[1]
        shift_B = np.array(
            [layout.columns(self._tokenizer, len(p.row), width).start for p in parts]
        )
        span_B2 = np.array([example.label for example in group]) + shift_B[:, None]
        none_B = np.array([part.none for part in parts]) + shift_B
        allowed_BT = layout.pad(self._tokenizer, [part.allowed for part in parts], 0).astype(bool)
        passage = Passage(allowed_BT, none_B, span_B2[:, 0])
        return Batch(segment, span_B2, passage, (span_B2[:, 0] == none_B).astype(np.float32))

    def _in_turn(
        self, batches: list[Batch], terms: list[float], trainer: Trainer, share: float, rng: Rng
    ) -> float:
        """Windows that each have a loss of their own, and remember those before them."""
        loss, memory = 0.0, None
        for batch, count in zip(batches, terms, strict=True):
            outcome = trainer.run(batch, memory, share * count / sum(terms), rng)
            memory = outcome.memory if self._config.has_memory else None
            loss += outcome.loss * count / sum(terms)
        return loss

    def _averaged(
        self, documents: list[Document], label: Array, trainer: Trainer, share: float, rng: Rng
    ) -> float:
        """The loss of each document's mean logits.

        One pass finds those. A second, with the same dropout, gives each window its share of their
        gradient. So only one window's activations are held, however long the document is.
        """
        config, seed = self._config, None if rng is None else int(rng.integers(2**63))
        alike: dict[tuple[int, ...], list[int]] = {}  # memory must hold no padding
        for number, document in enumerate(documents):
            alike.setdefault(_shape(document), []).append(number)

        def read(dlogits_BC: Array, share: float) -> Array:
            logits_BC = np.zeros_like(dlogits_BC)
            for lengths, rows in alike.items():
                found, memory = [], None
                for at, segment in enumerate(self._segments([documents[row] for row in rows])):
                    own_BC = dlogits_BC[rows] * (lengths[at] / sum(lengths))
                    batch = Batch(
                        summary_rows_only(config, segment), own_BC, label_is_gradient=True
                    )
                    masks = None if seed is None else np.random.default_rng([seed, rows[0], at])
                    outcome = trainer.run(batch, memory, share, masks)
                    memory = outcome.memory if config.has_memory else None
                    assert outcome.logits_BC is not None
                    found.append((lengths[at], outcome.logits_BC))
                logits_BC[rows] = weighted_mean(found)
            return logits_BC

        criterion = self._criterion or config.loss
        assert criterion
        loss, *dlogits = criterion(read(np.zeros((len(documents), config.logit_count)), 0), label)
        if share:
            read(dlogits[0], share)
        return loss


def _shape(document: Document) -> tuple[int, ...]:
    return tuple(map(len, document))
