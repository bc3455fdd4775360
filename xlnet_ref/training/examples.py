"""From labelled items to the windows in which the tasks will read them, with their labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..checkpoint.config import MULTI_LABEL, ModelConfig
from ..errors import warn
from ..spec.losses import IGNORED
from ..tasks.recurrence import Document
from ..text import layout
from ..text.readers import Choices, Labelled, Question, Scored, Tagged
from ..text.tokenizer import Tokenizer
from ..text.words import align_words, join_words

Item = Labelled | Scored | Tagged | Question | Choices


@dataclass(frozen=True)
class Lesson:
    """How the examples are to be taught."""

    head: str | None = None
    label_names: Sequence[str] | None = None
    problem_type: str | None = None
    window: int | None = None
    max_length: int | None = None
    batch_size: int = 32
    epochs: int | None = None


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
            case Labelled(text=text) | Scored(text=text):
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
                yield self._whole(item.text, [item.value])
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
        ids = self.tokenizer.ids
        pair = (ids(text), None) if isinstance(text, str) else (ids(text[0]), ids(text[1]))
        return Example([self._document(*pair)], label)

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
            warn("Some answers fit in no window, and are taught as no answer. Raise --window.")
