"""Fine-tuning on sources and their targets, laid out as `tasks/seq2seq.py` will ask for them."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...call.backend import plain_segment
from ...checkpoint.config import Seq2Seq
from ...checkpoint.contents import Checkpoint
from ...errors import XLNetError, option_name, warn
from ...evaluation.evaluate import targets_option
from ...options import Options, float_option
from ...spec.arrays import Array
from ...spec.masks import CONTEXT
from ...spec.objectives import plm
from ...tasks.seq2seq import MAX_TARGET, MEMORY, source_ids, source_windows
from ...text import layout
from ...text.readers import Paired
from ...text.readers.bad_rows import BadRowFilter
from ...text.tokenizer.tokenizer import Tokenizer
from ..initial_model import ModelOptions, language_model
from ..loop import Part
from ..losses import Criterion
from ..trainer import Batch, Trainer
from .batches import SCORES_AT_ONCE, Epochs, Rng, mean_loss
from .examples import Example, Item

GARBLED = 0.02  # the share of targets that a vocabulary may fail to spell, as any will now and then


@dataclass(frozen=True, kw_only=True)
class Seq2SeqDataOptions(Options):
    title = "seq2seq"

    targets: Any = targets_option("FILE")
    eval_targets: Any = targets_option("the held-out data")
    random_orders: float = float_option(
        0.0, "the share of targets that are predicted in a random order", "[0, 1]", "SHARE"
    )


def seq2seq_model(
    start: Checkpoint, origin: ModelOptions, random_orders: float, seed: int
) -> Checkpoint:
    """The model that a run starts from."""
    config = start.config
    if not config.has_memory:
        raise XLNetError(
            f"A {config.family.title} has no query stream, so it cannot write a target. Start "
            f"from an XLNet, or from a {option_name('size')}."
        )
    if config.attn_type == "uni":
        raise XLNetError(
            'With the attn_type "uni", a source could not be read in both directions. Start from '
            f"another XLNet, or from a {option_name('size')}."
        )
    return language_model(start, origin, "plm" if random_orders else "ar", 0, seed)


def with_targets(
    items: Sequence[Item], origin: str, tokenizer: Tokenizer, bad_rows: BadRowFilter
) -> list[Item]:
    """The pairs whose target the model can write."""
    targets = [item.text[1] for item in items if isinstance(item, Paired)]
    has_many_unknown = sum(bool(tokenizer.unknown(x)) for x in targets) > GARBLED * len(targets)
    respelled = []

    def check(item: Item) -> Item:
        assert isinstance(item, Paired)
        if len(ids := tokenizer.ids(target := item.text[1])) >= MAX_TARGET:
            raise XLNetError(
                f"{origin} {item.line}: the target has {len(ids):,} tokens. Give fewer than "
                f"{MAX_TARGET:,}."
            )
        if has_many_unknown and (unknown := tokenizer.unknown(target)):
            raise XLNetError(
                f"{origin} {item.line}: the vocabulary lacks {unknown[0]!r:.40}, so the model "
                "could never write this target. Learn a vocabulary with a larger "
                f"{option_name('vocab_size')}, or skip such targets with "
                f"{option_name('on_error', 'skip')}."
            )
        if (back := tokenizer.decode(ids)).split() != unicodedata.normalize("NFC", target).split():
            respelled.append(f"{target!r:.80} becomes {back!r:.80}")
        return item

    kept = bad_rows.some_of(items, check)
    if len(respelled) > GARBLED * len(kept):
        warn(
            f"The vocabulary respells {len(respelled):,} of {len(kept):,} targets: {respelled[0]}. "
            "If that matters, start from random weights, which learns one from these texts."
        )
    return kept


def encoded(item: Item, tokenizer: Tokenizer) -> Example:
    """Its one row is the source, and its label the target."""
    assert isinstance(item, Paired)
    source = source_ids(tokenizer, item.text[0], tokenizer.manner.max_length)
    target = [*tokenizer.ids(item.text[1]), tokenizer.sep_id]
    return Example([[layout.Row(source, [])]], target)


def with_seq2seq_config(
    model: Checkpoint, examples: Sequence[Example], window: int, before: Seq2Seq | None
) -> Checkpoint:
    """A few short targets do not shorten what a trained model may write."""
    assert model.tokenizer
    longest = max(before.longest_target if before else 0, *(len(x.label) for x in examples))
    how = Seq2Seq(window, longest, model.tokenizer.manner.segment_ids)
    return replace(model, config=replace(model.config, seq2seq=how))


def _source(example: Example) -> list[int]:
    return example.documents[0][0].ids


class Seq2SeqBatches:
    def __init__(
        self,
        model: Checkpoint,
        examples: Sequence[Example],
        held_out: Sequence[Example],
        batch_size: int,
        accumulate: int,
        seed: int,
        criterion: Criterion | None,
        random_orders: float,
    ) -> None:
        assert model.config.seq2seq
        self.accumulate = accumulate
        self.memory: dict[str, Array] = {}  # none outlasts its source
        self._config, self._how = model.config, model.config.seq2seq
        self._examples, self._held_out, self._batch_size = examples, held_out, batch_size
        self._criterion, self._random_orders = criterion, random_orders
        # A target's token takes two rows and a logit for each word, so it counts for more.
        length_N = np.array([example.length + 3 * len(example.label) for example in examples])
        self._steps = Epochs(length_N, batch_size * accumulate, seed)

    def parts(self, step: int, batch: int, rng: np.random.Generator) -> Iterator[Part]:
        own = self._steps.at(step)[batch * self._batch_size :][: self._batch_size]
        return self._parts([self._examples[number] for number in own], rng)

    def small_parts(self) -> Iterator[Part]:
        return self._parts(self._examples[:2], None)

    def held_out_loss(self, trainer: Trainer) -> float:
        """From left to right, so that runs with any share of random orders can be compared."""
        return mean_loss(trainer, self._parts(self._held_out, None))

    def _parts(self, examples: Sequence[Example], rng: Rng) -> Iterator[Part]:
        """Groups that fit in memory. Sources of one window do not go with longer ones."""
        window, heads = self._how.window, self._config.n_layer * self._config.n_head
        group: list[Example] = []
        target = 0
        for example in sorted(examples, key=lambda each: each.length):
            target = max(target, len(example.label))
            rows = min(example.length, window) + 2 * target
            scores = heads * rows * (min(example.length, window + MEMORY) + target)
            is_full = len(group) == self._batch_size or (len(group) + 1) * scores > SCORES_AT_ONCE
            if group and (is_full or group[0].length <= window < example.length):
                yield self._part(group, rng)
                group, target = [], len(example.label)
            group.append(example)
        if group:
            yield self._part(group, rng)

    def _part(self, group: list[Example], rng: Rng) -> Part:
        """The source's last window is read with the target, and those before it make the memory."""
        window, rows, ranks = self._how.window, [], []
        for example in group:
            last, turn_P = _source(example)[-window:], np.arange(len(example.label))
            if rng is not None and rng.random() < self._random_orders:
                rng.shuffle(turn_P)
            rows.append(last + example.label)
            ranks.append([CONTEXT] * len(last) + turn_P.tolist())
        token_BT, rank_BT = layout.pad_right(rows, -1), layout.pad_right(ranks, CONTEXT)
        is_target_BT = rank_BT != CONTEXT
        segment_id_BT = is_target_BT * np.int64(self._how.segment_ids)
        text = plain_segment(token_BT.clip(0), token_BT >= 0, segment_id_BT)
        batch = Batch(*plm(text, rank_BT, is_target_BT), criterion=self._criterion)

        def run(trainer: Trainer, share: float, rng: Rng) -> float:
            memory = None
            for segment in list(source_windows(list(map(_source, group)), window))[:-1]:
                _, memory = trainer.encode(segment, memory)
            return trainer.run(batch, memory, share, rng).loss

        targets = int(is_target_BT.sum())
        return Part(run, targets, targets + sum(example.length for example in group))
