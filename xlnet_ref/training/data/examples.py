"""Fine-tuning's examples: labelled items as tokens, in the windows that will serve them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...checkpoint.config import MULTI_LABEL, ModelConfig
from ...errors import XLNetError, option_name
from ...spec.losses import IGNORED
from ...tasks.classify import in_order
from ...tasks.windows import Document
from ...text import layout
from ...text.readers import Choices, Labelled, Paired, Question, Scored, Tagged
from ...text.readers.bad_rows import BadRowFilter
from ...text.tokenizer.tokenizer import Tokenizer
from ...text.words import align_words, join_words

Item = Labelled | Scored | Tagged | Question | Choices | Paired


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


def are_pairs(items: Sequence[Item]) -> bool:
    return all(isinstance(x, Labelled | Scored) and not isinstance(x.text, str) for x in items)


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


class ExampleEncoder:
    """Only `max_length` cuts text off. Each window of an answer's context is an example."""

    def __init__(self, tokenizer: Tokenizer, config: ModelConfig, window: int) -> None:
        self.tokenizer, self.config = tokenizer, config
        self.window, self.max_length = window, tokenizer.manner.max_length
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

    def _document(self, first: list[int], second: list[int] | None) -> Document:
        kept = layout.cut(self.tokenizer, first, second, self.max_length)
        return list(layout.windows(self.tokenizer, *kept, self.window))

    def _whole(self, text: str | tuple[str, str], label: Any) -> Example:
        first, second = (text, None) if isinstance(text, str) else text
        return Example([self._document(*self.tokenizer.pair_ids(first, second))], label)

    def _tagged(self, item: Tagged) -> Iterator[Example]:
        ids, firsts = align_words(self.tokenizer, item.words)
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
            raise XLNetError(
                f"The answer to question {item.id!r:.60} fits in no window, so it would be taught "
                f"as no answer. Raise {option_name('window')}, or pass "
                f"{option_name('on_error', 'skip')}."
            )


def fitting(
    items: Sequence[Item], config: ModelConfig, origin: str, bad_rows: BadRowFilter
) -> list[Item]:
    """The items whose answer the head can give."""
    known = set(config.labels)

    def check(item: Item) -> Item:
        labels = labels_of(item)
        if unknown := [label for label in labels if label not in known]:
            fault = (
                f"the label {unknown[0]!r:.60} is not among those that are trained: "
                f"{', '.join(config.labels):.200}. Spell it as they are, drop it, or list every "
                f"label with {option_name('label_names')}, in the order of their numbers from 0."
            )
        elif isinstance(item, Labelled) and len(labels) != 1 and config.problem != MULTI_LABEL:
            fault = f"{len(labels)} labels, but the model gives one. Keep one."
        elif isinstance(item, Scored) and len(item.values) != len(known):
            fault = f"{len(item.values)} target(s), where others have {len(known)}. Give as many."
        else:
            return item
        raise XLNetError(f"{origin} {getattr(item, 'line', 0)}: {fault}")

    return bad_rows.some_of(items, check)
