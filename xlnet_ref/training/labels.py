"""The head that a set of examples needs: its kind, its problem type and its labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..checkpoint.config import MULTI_LABEL, REGRESSION, SINGLE_LABEL, ModelConfig, numbered_labels
from ..errors import XLNetError, warn
from ..text.readers import Labelled, Question, Scored, Tagged
from .examples import Item, Lesson, labels_of


def named(items: list[Item], names: Sequence[str] | None) -> list[Item]:
    """The items with `names[n]` in place of the label n, unless the names are numbers too."""
    if names is None or any(name.isdecimal() for name in names):
        return items
    known = {str(number): name for number, name in enumerate(names)}

    def renamed(item: Item) -> Item:
        labels = tuple(known.get(label, label) for label in labels_of(item))
        if isinstance(item, Tagged):
            return replace(item, tags=labels)
        return replace(item, labels=labels) if isinstance(item, Labelled) else item

    return list(map(renamed, items))


def head_for(items: Sequence[Item], start: ModelConfig, lesson: Lesson) -> tuple[ModelConfig, bool]:
    """The config whose head suits these items, and whether the start's head is one such."""
    head, problem, labels = _needs(items, lesson)
    if head == "beam":
        usual = "beam" if "beam" in start.family.heads else "span"
        head = lesson.head or (start.head if start.kind.finds_answers else usual)
        if head not in start.family.heads:
            raise XLNetError(f"A {start.family.title} has no {head} head. Leave out --head.")
    wanted = replace(start, head=head, problem_type=problem, labels=labels)
    if start.head != head or (head == "sequence" and start.problem != problem):
        return wanted, False
    # Names that are given also number the labels, and `evaluate` will go by those numbers.
    known = labels == start.labels if lesson.label_names else set(labels) <= set(start.labels)
    if known or not wanted.kind.has_classes:
        return start, True
    numbers = tuple(map(str, range(len(labels)))) if lesson.label_names else None
    unnamed = start.labels in (numbered_labels(len(labels)), numbers)
    return wanted, unnamed or len(labels) == len(start.labels) == 1


def _needs(items: Sequence[Item], lesson: Lesson) -> tuple[str, str | None, tuple[str, ...]]:
    given = tuple(lesson.label_names or ())
    found = (label for item in items for label in labels_of(item))
    match items[0]:
        case Labelled():
            several = any(isinstance(item, Labelled) and item.multi for item in items)
            problem = lesson.problem_type or (MULTI_LABEL if several else SINGLE_LABEL)
            labels = given or _classes(found)
            if len(labels) > max(len(items) // 2, 20) and problem == SINGLE_LABEL and not given:
                warn(
                    f"{len(items):,} examples have {len(labels):,} different labels. If that is a "
                    "mistake, name the --label-column, or use `finetune regress` for numbers."
                )
            return "sequence", problem, labels
        case Scored():
            return "sequence", REGRESSION, given or ("score",)
        case Tagged():
            labels = given or _classes(found)
            if all(label.isdecimal() for label in labels):
                warn(
                    "The tags are numbers, so the model will find no entities. "
                    "To name them, give --label-names, such as O,B-PER,I-PER."
                )
            return "token", None, labels
    return "beam" if isinstance(items[0], Question) else "choice", None, numbered_labels(2)


def _classes(labels: Iterable[str]) -> tuple[str, ...]:
    """In order of their names; whole numbers by value, so that label "10" has id 10."""
    found = sorted(set(labels), key=lambda name: (len(name) if name.isdigit() else 99, name))
    if len(found) < 2:
        raise XLNetError(
            f"The only labels in the examples are {found}, so there is nothing to learn. "
            "Give examples of at least two, or name the --label-column."
        )
    return tuple(found)


def check_labels(items: Iterable[Item], config: ModelConfig, origin: str) -> None:
    """Refuse an item whose answer the head cannot give."""
    known = set(config.labels)
    for item in items:
        if not isinstance(item, Labelled | Tagged):
            return
        labels, place = labels_of(item), f"{origin} {item.line}"
        if unknown := [label for label in labels if label not in known]:
            raise XLNetError(
                f"{place}: the label {unknown[0]!r:.60} is not among those that are trained: "
                f"{', '.join(config.labels):.200}. Spell it as they are, drop it, or list every "
                "label with --label-names, in the order of their numbers from 0."
            )
        if isinstance(item, Labelled) and len(labels) != 1 and config.problem != MULTI_LABEL:
            raise XLNetError(f"{place}: {len(labels)} labels, but the model gives one. Keep one.")
