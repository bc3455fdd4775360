"""Fine-tuning's examples as they are read: those to train on, and those that are held out."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...errors import XLNetError, option_name
from ...text.coverage import Coverage
from ...text.readers import Choices, Paired, Question, Scored
from ...text.readers.bad_rows import BadRowFilter
from ...text.tokenizer.tokenizer import Tokenizer
from ..initial_model import rng_for
from .examples import Item, labels_of, texts_of


@dataclass(frozen=True)
class Split:
    items: list[Item]
    place: str  # what a message puts before an item's line


@dataclass(frozen=True)
class Dataset:
    training: Split
    held_out: Split
    bad_rows: BadRowFilter

    def changed(self, change: Callable[[list[Item], str], list[Item]]) -> "Dataset":
        """`change` gets the items of each split, and their place."""
        training, held_out = (
            replace(x, items=change(x.items, x.place)) for x in (self.training, self.held_out)
        )
        return Dataset(training, held_out, self.bad_rows)

    def require_known_to(self, tokenizer: Tokenizer) -> None:
        for name, split in ("training", self.training), ("held-out", self.held_out):
            Coverage(tokenizer).add(list(texts_of(split.items))).require(f"the {name} examples")


def read_split(read: Iterable[Item], data: Any, name: str, bad_rows: BadRowFilter) -> Split:
    """The items of `data` that have an answer. `name` stands for it if it is in memory."""
    is_file = isinstance(data, str | os.PathLike)
    split, called = Split([], f"{data}, line" if is_file else f"{name}, row"), "The data"
    called = str(data) if is_file else called
    for item in read:
        if isinstance(item, Question) and item.answers is None:
            bad_rows.reject(
                XLNetError(f"{called}: question {item.id!r} has no answers field. Add one.")
            )
        elif isinstance(item, Choices) and item.answer is None:
            bad_rows.reject(
                XLNetError(f"{split.place} {item.line}: the right option is not given. Add it.")
            )
        else:
            split.items.append(item)
    if not split.items:
        raise XLNetError(f"{called} holds no examples. Check it, and its {option_name('format')}.")
    return split


def split(items: Sequence[Item], share: float) -> tuple[list[Item], list[Item]]:
    """Those to train on and those held out, which are the same under every seed.

    Items with one text stay together, or the model would be measured on what it has memorized. The
    texts are put in order of their answers, and taken at even intervals. So each class, and each
    range of a number, gives its share to within one. A label's last text is never taken.
    """
    by_text: dict[Any, list[int]] = {}
    for index, item in enumerate(items):
        by_text.setdefault(_input_of(item), []).append(index)
    groups = list(by_text.values())
    labels = [{label for index in group for label in labels_of(items[index])} for group in groups]
    left = Counter(label for each in labels for label in each)
    shuffled = rng_for(0, "split").permutation(len(groups)).tolist()
    held: set[int] = set()
    for place, n in enumerate(sorted(shuffled, key=lambda n: _stratum(items[groups[n][0]])), 1):
        is_due = int(place * share + 0.5) > int((place - 1) * share + 0.5)
        if is_due and all(left[label] > 1 for label in labels[n]):
            held.update(groups[n])
            left.subtract(labels[n])
    if not 0 < len(held) < len(items):
        raise XLNetError(
            f"{option_name('eval_split')} holds out {len(held):,} of {len(items):,} examples, with "
            f"{len(groups):,} different texts. Choose another share, or give more examples."
        )
    return [x for n, x in enumerate(items) if n not in held], [items[n] for n in sorted(held)]


def _input_of(item: Item) -> tuple[str, ...]:
    """Letter case and spacing make no new text."""
    texts = item.text[:1] if isinstance(item, Paired) else texts_of([item])
    return tuple(" ".join(text.casefold().split()) for text in texts)


def _stratum(item: Item) -> Any:
    if isinstance(item, Scored):
        return item.values
    if isinstance(item, Paired):
        return len(item.text[1])
    return bool(item.answers) if isinstance(item, Question) else sorted(set(labels_of(item)))
