"""Fine-tuning: batches of labelled examples, through the model's own array call."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from ..checkpoint.config import MULTI_LABEL, ModelConfig
from ..checkpoint.contents import Checkpoint
from ..errors import XLNetError
from ..model import Model
from ..spec.arrays import Array, Ints
from ..spec.losses import IGNORED
from ..text import layout
from ..text.readers import ReadOptions, Scored
from .examples import Encoder, Example, head_for, read_items, texts_of
from .loop import Part, Schedule, train
from .run_folder import Output, Record, open_run
from .start import (
    Origin,
    digest,
    model_settings,
    nearest_size,
    rng_for,
    starting_point,
    tokenizer_of,
    with_head,
    with_spread_weights,
)

POOL = 20  # batches whose examples are sorted by length together
QUICK_EXAMPLES = 256  # of the held-out ones, for the log
EPOCHS, NEW_TAGGER_EPOCHS = 3, 10
FEWEST_STEPS = 200  # by default, so that a small file is learned too
SCORES_AT_ONCE = 2**24  # attention scores, over all layers: a larger batch goes through in parts


@dataclass(frozen=True)
class Lesson:
    """What to learn from, and how to batch it."""

    task: str
    path: str
    held_out_path: str | None = None
    options: ReadOptions | None = None
    answer_head: str | None = None
    window: int = 512
    max_length: int | None = None
    batch_size: int = 32
    accumulate: int = 1
    epochs: int | None = None


def finetune(origin: Origin, lesson: Lesson, chosen: dict[str, Any], output: Output) -> Record:
    """`chosen` holds the fields of a `Schedule` that are not to take their defaults."""
    items = read_items(lesson.task, lesson.path, lesson.options)
    held_out_items = []
    if lesson.held_out_path:
        held_out_items = read_items(lesson.task, lesson.held_out_path, lesson.options)
    start = starting_point(origin, lambda: texts_of(items), output)
    config, keep = head_for(items, start.config, lesson.answer_head)
    seed = chosen.get("seed", 0)
    if origin.source or origin.config or _makes_one_distinction(config):
        model = with_head(start, config, seed, keep=keep)
    else:
        model = with_spread_weights(start, config, seed)
    if not keep and (values := [item.value for item in items if isinstance(item, Scored)]):
        model.tensors["logits_proj.bias"][:] = np.mean(values)  # Adam would take long to get there

    encode = Encoder(tokenizer_of(model), config, lesson.window, lesson.max_length)
    examples = [example for item in items for example in encode(item)]
    if not examples:
        raise XLNetError(f"No word in {lesson.path} gives a token. Check the --text-column.")
    for item in held_out_items:  # found now, rather than when the training is over
        encode.check_labels(item, str(lesson.held_out_path))
    held_out = [example for item in held_out_items for example in encode(item)]

    size = nearest_size(config)
    per_epoch = math.ceil(len(examples) / (lesson.batch_size * lesson.accumulate))
    epochs, rate = EPOCHS, size.tuning_rate if origin.source else size.scratch_rate
    if config.head in ("token", "span", "beam") and not origin.source:
        # Like a language model, these must first learn where a token's neighbours are.
        epochs, rate = NEW_TAGGER_EPOCHS if config.head == "token" else EPOCHS, size.rate
    steps = lesson.epochs * per_epoch if lesson.epochs else max(epochs * per_epoch, FEWEST_STEPS)
    schedule = replace(Schedule(steps, rate), **chosen)
    settings = {
        **asdict(schedule),
        **{name: getattr(lesson, name) for name in ("task", "batch_size", "accumulate")},
        **model_settings(model),
        "the examples' hash": digest((list(map(vars, e.rows)), e.targets) for e in examples),
        "the held-out examples' hash": digest(map(repr, held_out_items)),
    }
    split = f", in {len(examples):,} windows" if len(examples) > len(items) else ""
    output.say(f"Training on {len(items):,} examples{split}.")
    with open_run(output, model, settings) as run:
        return train(Finetuning(model, examples, held_out, lesson, schedule.seed), schedule, run)


def _makes_one_distinction(config: ModelConfig) -> bool:
    """From small weights a narrow model learns one distinction well, and then stalls."""
    if config.head == "sequence":
        return len(config.labels) <= 2 and config.problem != MULTI_LABEL
    return config.head == "choice"


def epoch_batches(length_N: Ints, size: int, rng: np.random.Generator) -> list[Ints]:
    """Every example once, beside others of about its length, so that little goes on padding."""
    shuffled_N, batches = rng.permutation(len(length_N)), []
    for pool in np.split(shuffled_N, range(POOL * size, len(length_N), POOL * size)):
        by_length = pool[np.argsort(length_N[pool], kind="stable")]
        batches += np.split(by_length, range(size, len(pool), size))
    return [batches[index] for index in rng.permutation(len(batches))]


class Finetuning:
    def __init__(
        self,
        model: Checkpoint,
        examples: Sequence[Example],
        held_out: Sequence[Example],
        lesson: Lesson,
        seed: int,
    ) -> None:
        self.tensors, self._model = model.tensors, Model(model)
        self.memory: dict[str, Array] = {}
        self._examples, self._lesson, self._seed = examples, lesson, seed
        self._length_N = np.array([example.length for example in examples])
        sample = rng_for(0, "held out").permutation(len(held_out))[:QUICK_EXAMPLES]
        self._held_out = [held_out[index] for index in sample]
        self._epoch: tuple[int, list[Ints]] = (-1, [])

    def parts(self, step: int, rng: np.random.Generator) -> Iterator[Part]:
        size = self._lesson.batch_size * self._lesson.accumulate
        epoch, index = divmod(step, math.ceil(len(self._examples) / size))
        if self._epoch[0] != epoch:
            shuffler = rng_for(self._seed, f"epoch {epoch}")
            self._epoch = epoch, epoch_batches(self._length_N, size, shuffler)
        for group in self._groups([self._examples[n] for n in self._epoch[1][index]]):
            inputs, terms = self._inputs(group)
            done = self._model.loss_and_gradients(**inputs, dropout_rng=rng)
            yield Part(done.loss, done.gradients, terms, int(inputs["attention_mask"].sum()))

    def held_out_loss(self) -> float | None:
        batches = map(self._inputs, self._groups(self._held_out))
        losses = [(self._model(**inputs).loss or 0.0, terms) for inputs, terms in batches]
        return sum(a * b for a, b in losses) / sum(b for _, b in losses) if losses else None

    def report(self) -> Record:
        lesson = self._lesson
        if not lesson.held_out_path:
            return {}
        can_cut = self._model.config.head in ("sequence", "choice")
        return self._model.evaluate(
            lesson.held_out_path,
            options=lesson.options,
            window=lesson.max_length or lesson.window,
            max_length=lesson.max_length if can_cut else None,
        )

    def _groups(self, examples: Sequence[Example]) -> Iterator[list[Example]]:
        """Batches that fit in memory, in each of which all examples have as many options."""
        config = self._model.config
        ordered = sorted(examples, key=lambda example: (len(example.rows), example.length))
        for options, alike in groupby(ordered, lambda example: len(example.rows)):
            group = list(alike)
            scores = options * config.n_layer * config.n_head * group[-1].length ** 2
            size = max(min(self._lesson.batch_size, SCORES_AT_ONCE // scores), 1)
            yield from (group[start : start + size] for start in range(0, len(group), size))

    def _inputs(self, group: Sequence[Example]) -> tuple[dict[str, Any], int]:
        """The array call's keywords, and the number of terms in their loss."""
        head = self._model.config.head
        rows = layout.batch(self._model.tokenizer, [row for each in group for row in each.rows])
        length = rows.token_BT.shape[1]
        shape = (len(group), -1, length) if head == "choice" else (-1, length)
        inputs: dict[str, Any] = {
            "input_ids": rows.token_BT.reshape(shape),
            "attention_mask": rows.real_BT.reshape(shape),
            "token_type_ids": rows.segment_id_BT.reshape(shape),
        }
        for name in group[0].targets:
            values = [example.targets[name] for example in group]
            if head == "token" or name == "p_mask":
                inputs[name] = layout.pad_left(values, IGNORED if head == "token" else 1)
            else:
                inputs[name] = np.array(values) + (length if name.endswith("positions") else 0)
        return inputs, int((inputs["labels"] != IGNORED).sum()) if head == "token" else len(group)
