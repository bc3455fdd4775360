"""From a user's labelled file to rows of tokens with targets, for each kind of task."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..checkpoint.config import MULTI_LABEL, REGRESSION, SINGLE_LABEL, ModelConfig, numbered_labels
from ..errors import XLNetError, warn
from ..spec.losses import IGNORED
from ..text import layout, readers
from ..text.layout import Row
from ..text.readers import Choices, Labelled, Question, Scored, Tagged
from ..text.tokenizer import Tokenizer

Item = Labelled | Scored | Tagged | Question | Choices
READERS: dict[str, Callable[..., Iterator[Item]]] = {
    "classify": readers.read_labelled,
    "regress": readers.read_scored,
    "tag": readers.read_tagged,
    "answer": readers.read_questions,
    "choose": readers.read_choices,
}


@dataclass(frozen=True)
class Example:
    rows: list[Row]  # one, or one for each option
    targets: dict[str, Any]  # by the array call's keywords; positions count back from the end

    @property
    def length(self) -> int:
        return max(map(len, self.rows))


def read_items(task: str, path: str, options: readers.ReadOptions | None) -> list[Item]:
    items = list(READERS[task](path, options))
    if not items:
        raise XLNetError(f"{path} holds no examples. Check the file and its --format.")
    for item in items:
        if isinstance(item, Question) and item.answers is None:
            raise XLNetError(f"{path}: question {item.id!r} has no answers field. Add one.")
        if isinstance(item, Choices) and item.answer is None:
            raise XLNetError(f"{path}, line {item.line}: the right option is not given. Add it.")
    return items


def texts_of(items: Iterable[Item]) -> Iterator[str]:
    for item in items:
        match item:
            case Labelled(text=text) | Scored(text=text):
                yield from [text] if isinstance(text, str) else text
            case Tagged():
                yield " ".join(item.words)
            case Question():
                yield from (item.question, item.context)
            case Choices():
                yield from (item.context, item.question, *item.options)


def head_for(
    items: Sequence[Item], start: ModelConfig, answer_head: str | None
) -> tuple[ModelConfig, bool]:
    """The config whose head suits these items, and whether the start's head is one such."""
    head, problem, labels = _needs(items)
    if head == "beam":
        head = answer_head or (start.head if start.head in ("span", "beam") else "beam")
    wanted = replace(start, head=head, problem_type=problem, labels=labels)
    if start.head != head or (head == "sequence" and start.problem != problem):
        return wanted, False
    if head not in ("sequence", "token") or set(labels) <= set(start.labels):
        return start, True
    unnamed = start.labels == numbered_labels(len(labels))
    return wanted, unnamed or len(labels) == len(start.labels) == 1


def _needs(items: Sequence[Item]) -> tuple[str, str | None, tuple[str, ...]]:
    match items[0]:
        case Labelled():
            labelled = [item for item in items if isinstance(item, Labelled)]
            problem = MULTI_LABEL if any(item.multi for item in labelled) else SINGLE_LABEL
            labels = _classes(label for item in labelled for label in item.labels)
            if len(labels) > max(len(items) // 2, 20) and problem == SINGLE_LABEL:
                warn(
                    f"{len(items):,} examples have {len(labels):,} different labels. If that is a "
                    "mistake, name the --label-column, or use `finetune regress` for numbers."
                )
            return "sequence", problem, labels
        case Scored():
            return "sequence", REGRESSION, ("score",)
        case Tagged():
            tags = (tag for item in items if isinstance(item, Tagged) for tag in item.tags)
            return "token", None, _classes(tags)
    return "beam" if isinstance(items[0], Question) else "choice", None, numbered_labels(2)


def _classes(labels: Iterable[str]) -> tuple[str, ...]:
    """In order of their names; whole numbers by value, so that label "10" has id 10."""
    found = sorted(set(labels), key=lambda name: (len(name) if name.isdigit() else 99, name))
    if len(found) < 2:
        raise XLNetError(
            f"The only labels in the file are {found}, so there is nothing to learn. "
            "Give examples of at least two, or name the --label-column."
        )
    return tuple(found)


class Encoder:
    """An item longer than `window` becomes several examples. Only `max_length` cuts text off."""

    def __init__(
        self, tokenizer: Tokenizer, config: ModelConfig, window: int, max_length: int | None
    ) -> None:
        self._tokenizer, self._config = tokenizer, config
        self._window, self._max_length = max_length or window, max_length
        self._ids = {label: index for index, label in enumerate(config.labels)}

    def check_labels(self, item: Item, path: str) -> None:
        """Refuse a held-out item whose answer the head cannot give."""
        if not isinstance(item, Labelled | Tagged):
            return
        labels = item.labels if isinstance(item, Labelled) else item.tags
        place = f"{path}, line {item.line}"
        if unknown := [label for label in labels if label not in self._ids]:
            raise XLNetError(
                f"{place}: the label {unknown[0]!r:.60} is not among those that are trained: "
                f"{', '.join(self._ids):.200}. Spell it as the training file does, or drop it."
            )
        if isinstance(item, Labelled) and len(labels) != 1 and self._config.problem != MULTI_LABEL:
            raise XLNetError(f"{place}: {len(labels)} labels, but the model gives one. Keep one.")

    def __call__(self, item: Item) -> Iterator[Example]:
        match item:
            case Labelled() if self._config.problem == MULTI_LABEL:
                return self._whole(item.text, [label in item.labels for label in self._ids])
            case Labelled():
                return self._whole(item.text, self._ids[item.labels[0]])
            case Scored():
                return self._whole(item.text, item.value)
            case Tagged():
                return self._tagged(item)
            case Question():
                return self._question(item)
            case Choices():
                return self._choices(item)

    def _whole(self, text: str | tuple[str, str], label: Any) -> Iterator[Example]:
        ids = self._tokenizer.ids
        first, second = (ids(text), None) if isinstance(text, str) else (ids(text[0]), ids(text[1]))
        first, second = layout.truncate(first, second, self._max_length)
        for row in layout.windows(self._tokenizer, first, second, self._window):
            yield Example([row], {"labels": label})

    def _tagged(self, item: Tagged) -> Iterator[Example]:
        ids, firsts = layout.align_words(self._tokenizer, item.words)
        labels = [IGNORED] * len(ids)
        for position, tag in zip(firsts, item.tags, strict=True):
            if position is not None:
                labels[position] = self._ids[tag]
        ids, _ = layout.truncate(ids, None, self._max_length)
        for part in layout.pieces(len(ids), self._window - layout.CLOSING):
            if any(label != IGNORED for label in labels[part]):
                row = layout.row(self._tokenizer, ids[part])
                yield Example([row], {"labels": labels[part] + [IGNORED] * layout.CLOSING})

    def _question(self, item: Question) -> Iterator[Example]:
        """A window that does not hold the whole answer points at `<cls>`."""
        spans = [(a.start, a.start + len(a.text.rstrip())) for a in item.answers or ()]
        missed = bool(spans)
        for part in layout.answer_windows(
            self._tokenizer, item.question, item.context, self._window
        ):
            found = next(filter(None, (part.locate(*span) for span in spans)), None)
            start, end = (position - len(part.row) for position in found) if found else (-1, -1)
            targets = {"start_positions": start, "end_positions": end, "is_impossible": not found}
            missed &= not found
            yield Example([part.row], targets | {"p_mask": [1 - flag for flag in part.allowed]})
            if self._max_length:
                return
        if missed:
            warn("Some answers fit in no window, and are taught as no answer. Raise --window.")

    def _choices(self, item: Choices) -> Iterator[Example]:
        """Every option of an example stands beside the same part of the context."""
        texts = self._tokenizer, item.context, item.question
        if self._max_length:
            rows = layout.choice_rows(*texts, item.options, self._max_length)
            yield Example(rows, {"labels": item.answer})
            return
        pairs = [layout.choice_pair(*texts, option) for option in item.options]
        context, longest = pairs[0][0], max(len(second) for _, second in pairs)
        room = self._window - layout.CLOSING - 1 - longest
        if room < min(len(context), self._window // 4):
            raise XLNetError(
                f"Line {item.line}: the question and an option take {longest} tokens, too many for "
                f"a window of {self._window}. Raise --window, or cut with --max-length."
            )
        for part in layout.pieces(len(context), max(room, 1)):
            rows = [layout.row(self._tokenizer, context[part], second) for _, second in pairs]
            yield Example(rows, {"labels": item.answer})
