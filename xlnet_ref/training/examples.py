"""Fine-tuning's data: the head that labelled items need, and the windows that it reads them in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..checkpoint.config import (
    MULTI_LABEL,
    PROBLEMS,
    REGRESSION,
    SINGLE_LABEL,
    ModelConfig,
    numbered_labels,
)
from ..checkpoint.families import HEADS
from ..errors import XLNetError, spelled, warn
from ..options import Options, choice, comma_separated, instance
from ..spec.losses import IGNORED
from ..tasks.classify import in_order
from ..tasks.windows import Document
from ..text import layout
from ..text.readers import Choices, Labelled, Paired, Question, Scored, Tagged
from ..text.readers.screening import Screen
from ..text.tokenizer import Tokenizer
from ..text.words import align_words, join_words

Item = Labelled | Scored | Tagged | Question | Choices | Paired
_JOINER = re.compile("[,;|，；、]")


@dataclass(frozen=True, kw_only=True)
class HeadOptions(Options):
    head: str | None = choice(None, "for answer (default: the model's, or beam)", ("beam", "span"))
    label_names: Sequence[str] | None = instance(
        None,
        "a name for each numbered class or tag, in the order of the numbers",
        list | tuple,
        "a list of names",
        type=comma_separated,
        metavar="A,B,...",
    )
    problem_type: str | None = choice(
        None, "what a classifier predicts", tuple(PROBLEMS), also=tuple(PROBLEMS.values())
    )


@dataclass(frozen=True)
class Example:
    documents: list[Document]  # one, or one for each option
    label: Any  # for tags, a list for each window; for an answer, its first and last position
    answer_window: layout.AnswerWindow | None = None

    @property
    def length(self) -> int:
        return max(sum(map(len, document)) for document in self.documents)

    @property
    def is_long(self) -> bool:
        return any(len(document) > 1 for document in self.documents)


def labels_of(item: Item) -> Sequence[str]:
    return item.labels if isinstance(item, Labelled) else getattr(item, "tags", ())


def texts_of(items: Iterable[Item]) -> Iterator[str]:
    for item in items:
        match item:
            case Labelled(text=text) | Scored(text=text) | Paired(text=text):
                yield from [text] if isinstance(text, str) else text
            case Tagged():
                yield join_words(item.words)[0]
            case Question():
                yield from (item.question, item.context)
            case Choices():
                yield from (item.context, item.question, *item.options)


class Encoder:
    """Only `max_length` cuts text off. Each window of an answer's context is an example."""

    def __init__(
        self, tokenizer: Tokenizer, config: ModelConfig, window: int, max_length: int | None
    ) -> None:
        self.tokenizer, self.config = tokenizer, config
        self.window, self.max_length = window, max_length
        self._ids = {label: index for index, label in enumerate(config.labels)}

    def __call__(self, item: Item) -> Iterator[Example]:
        match item:
            case Labelled() if self.config.problem == MULTI_LABEL:
                yield self._whole(item.text, [float(label in item.labels) for label in self._ids])
            case Labelled():
                yield self._whole(item.text, self._ids[item.labels[0]])
            case Scored():
                yield self._whole(item.text, in_order(item, self.config.labels))
            case Tagged():
                yield from self._tagged(item)
            case Question():
                yield from self._question(item)
            case Choices():
                texts = self.tokenizer, item.context, item.question
                pairs = (layout.choice_pair(*texts, option) for option in item.options)
                yield Example([self._document(*pair) for pair in pairs], item.answer)

    def aligned(self, words: Sequence[str]) -> tuple[list[int], list[int | None]]:
        return align_words(self.tokenizer, words)

    def _document(self, first: list[int], second: list[int] | None) -> Document:
        kept = layout.cut(self.tokenizer, first, second, self.max_length)
        return list(layout.windows(self.tokenizer, *kept, self.window))

    def _whole(self, text: str | tuple[str, str], label: Any) -> Example:
        first, second = (text, None) if isinstance(text, str) else text
        return Example([self._document(*self.tokenizer.pair_ids(first, second))], label)

    def _tagged(self, item: Tagged) -> Iterator[Example]:
        ids, firsts = self.aligned(item.words)
        tags = {position: self._ids[tag] for position, tag in zip(firsts, item.tags, strict=True)}
        document, labels, start = self._document(ids, None), [], 0
        for row in document:
            own = range(start, start + layout.room(self.tokenizer, len(row)))
            labels.append(
                layout.around(self.tokenizer, [tags.get(n, IGNORED) for n in own], IGNORED)
            )
            start = own.stop
        if max(map(max, labels)) != IGNORED:
            yield Example([document], labels)

    def _question(self, item: Question) -> Iterator[Example]:
        """A window that does not hold the whole answer points at the summary token."""
        located = (answer for answer in item.answers or () if answer.start >= 0)
        spans = [(a.start, a.start + len(a.text.rstrip())) for a in located]
        missed = bool(spans)
        for part in layout.answer_windows(self.tokenizer, item.question, item.context, self.window):
            found = next(filter(None, (part.locate(*span) for span in spans)), None)
            missed &= not found
            yield Example([[part.row]], found or (part.none, part.none), part)
            if self.max_length:
                return
        if missed:
            warn(
                "Some answers fit in no window, and are taught as no answer. Raise "
                f"{spelled('window')}."
            )


def with_names(items: list[Item], names: Sequence[str] | None) -> list[Item]:
    """The items with `names[n]` in place of the label n, unless the names are numbers too."""
    if names and isinstance(items[0], Scored):  # they name the targets in their order
        return [replace(x, names=tuple(names)) for x in items if isinstance(x, Scored)]
    if names is None or any(name.isdecimal() for name in names):
        return items
    known = {str(number): name for number, name in enumerate(names)}

    def renamed(item: Item) -> Item:
        labels = tuple(known.get(label, label) for label in labels_of(item))
        if isinstance(item, Tagged):
            return replace(item, tags=labels)
        return replace(item, labels=labels) if isinstance(item, Labelled) else item

    return list(map(renamed, items))


def head_for(
    items: Sequence[Item], start: ModelConfig, options: HeadOptions
) -> tuple[ModelConfig, bool]:
    """The config whose head suits these items, and whether the start's head is one such."""
    head, problem, labels = _needs(items, options)
    if HEADS[head].finds_answers:
        usual = "beam" if "beam" in start.family.heads else "span"
        head = options.head or (start.head if start.kind.finds_answers else usual)
        if head not in start.family.heads:
            raise XLNetError(
                f"A {start.family.title} has no {head} head. Leave out {spelled('head')}."
            )
    wanted = replace(start, head=head, problem_type=problem, labels=labels)
    if start.head != head or (wanted.kind.classifies and start.problem != problem):
        return wanted, False
    # Names that are given also number the labels, and `evaluate` will go by those numbers.
    known = labels == start.labels if options.label_names else set(labels) <= set(start.labels)
    if problem == REGRESSION and len(labels) != len(start.labels):
        return wanted, False
    if known or not wanted.kind.has_classes:
        return start, True
    numbers = tuple(map(str, range(len(labels)))) if options.label_names else None
    unnamed = start.labels in (numbered_labels(len(labels)), numbers)
    if (
        unnamed
        and problem != REGRESSION
        and len(labels) > 1
        and not options.label_names
        and labels != tuple(map(str, range(len(labels))))
    ):
        pairs = ", ".join(f"{old} is {new}" for old, new in zip(start.labels, labels, strict=True))
        warn(
            f"The head is kept, and its numbered labels take the names in alphabetical order: "
            f"{pairs:.300}. If that is wrong, give the right order with {spelled('label_names')}."
        )
    return wanted, unnamed or len(labels) == len(start.labels) == 1


def _needs(items: Sequence[Item], options: HeadOptions) -> tuple[str, str | None, tuple[str, ...]]:
    given = tuple(options.label_names or ())
    found = (label for item in items for label in labels_of(item))
    match items[0]:
        case Labelled():
            several = any(isinstance(item, Labelled) and item.multi for item in items)
            problem = options.problem_type or (MULTI_LABEL if several else SINGLE_LABEL)
            labels = given or _classes(found)
            if not given and (joined := next(filter(None, map(_JOINER.search, labels)), None)):
                warn(
                    f"The label {joined.string!r:.60} counts as one class. If it joins several, "
                    f"give {spelled('label_separator')} {joined[0]!r}."
                )
            elif len(labels) > max(len(items) // 2, 20) and problem == SINGLE_LABEL and not given:
                warn(
                    f"{len(items):,} examples have {len(labels):,} different labels. If that is a "
                    f"mistake, name the {spelled('label_column')}, or use `finetune regress` for "
                    "numbers."
                )
            return "sequence", problem, labels
        case Scored(values=values, names=names):
            if given and len(given) != len(values):
                raise XLNetError(
                    f"{spelled('label_names')} needs {len(values)} name(s): one for each target."
                )
            return "sequence", REGRESSION, given or names or ("score",)
        case Tagged():
            labels = given or _classes(found)
            if all(label.isdecimal() for label in labels):
                warn(
                    "The tags are numbers, so the model will not group words into entities. To "
                    f"name them, give {spelled('label_names')}, such as O,B-PER,I-PER."
                )
            return "token", None, labels
    return "beam" if isinstance(items[0], Question) else "choice", None, numbered_labels(2)


def _classes(labels: Iterable[str]) -> tuple[str, ...]:
    """In order of their names; whole numbers by value, so that label "10" has id 10."""
    found = sorted(set(labels), key=lambda name: (len(name) if name.isdigit() else 99, name))
    if len(found) < 2:
        raise XLNetError(
            f"The only labels in the examples are {found}, so there is nothing to learn. Give "
            f"examples of at least two, or name the {spelled('label_column')}."
        )
    return tuple(found)


def fitting(items: Sequence[Item], config: ModelConfig, origin: str, screen: Screen) -> list[Item]:
    """The items whose answer the head can give."""
    known = set(config.labels)

    def check(item: Item) -> Item:
        labels = labels_of(item)
        if unknown := [label for label in labels if label not in known]:
            fault = (
                f"the label {unknown[0]!r:.60} is not among those that are trained: "
                f"{', '.join(config.labels):.200}. Spell it as they are, drop it, or list every "
                f"label with {spelled('label_names')}, in the order of their numbers from 0."
            )
        elif isinstance(item, Labelled) and len(labels) != 1 and config.problem != MULTI_LABEL:
            fault = f"{len(labels)} labels, but the model gives one. Keep one."
        elif isinstance(item, Scored) and len(item.values) != len(known):
            fault = f"{len(item.values)} target(s), where others have {len(known)}. Give as many."
        else:
            return item
        raise XLNetError(f"{origin} {getattr(item, 'line', 0)}: {fault}")

    return screen.some_of(items, check)
