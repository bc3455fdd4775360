"""Which head a fine-tuning run starts from, and what its labels are called.

A trained head is never thrown away while it knows any of the file's labels.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..call.numpy_backend import NumpyBackend
from ..checkpoint.config import (
    MULTI_LABEL,
    PROBLEMS,
    REGRESSION,
    SINGLE_LABEL,
    ModelConfig,
    numbered_labels,
)
from ..checkpoint.contents import Checkpoint
from ..errors import XLNetError, option_name, warn
from ..options import Options, choice_option, comma_separated, typed_option
from ..spec.arrays import Array, Ints
from ..tasks import classify, tag
from ..text.readers import Labelled, Question, Scored, Tagged
from .data.examples import Item, labels_of
from .initial_model import rng_for

MATCHING_EXAMPLES = 1000  # that a numbered head predicts, to learn what its labels are called


@dataclass(frozen=True, kw_only=True)
class HeadOptions(Options):
    head: str | None = choice_option(
        None, "for answer (default: the model's, or beam)", ("beam", "span")
    )
    label_names: Sequence[str] | None = typed_option(
        None,
        "exactly these labels, in the order of their numbers",
        list | tuple,
        "a list of names",
        type=comma_separated,
        metavar="A,B,...",
    )
    problem_type: str | None = choice_option(None, "what a classifier predicts", tuple(PROBLEMS))


@dataclass(frozen=True)
class HeadPlan:
    config: ModelConfig
    rows: Sequence[int | None] | None  # each output's in the start's head; None for a new head
    summary: str  # for the user

    @property
    def has_random_weights(self) -> bool:
        return self.rows is None or None in self.rows


def plan_head(
    start: Checkpoint,
    items: Sequence[Item],
    options: HeadOptions,
    resumed: Sequence[str] | None = None,
) -> HeadPlan:
    """`resumed` has the labels of a run that is under way, whose head is in its state."""
    wanted, old = _wanted(items, start.config, options), start.config
    if resumed and not options.label_names:
        return HeadPlan(replace(wanted, labels=tuple(resumed)), None, "")
    if old.head == wanted.head and not wanted.kind.has_classes:
        return HeadPlan(old, (), "Keeping the model's head.")
    if old.head == wanted.head and old.kind.classifies and old.problem == REGRESSION:
        plan = _regressor(old, wanted, is_listed=bool(options.label_names))
    elif old.head == wanted.head and wanted.problem_type != REGRESSION:
        plan = _classifier(start, wanted, items, is_listed=bool(options.label_names))
    else:
        plan = None
    if plan is None and wanted.kind.has_classes and wanted.problem_type != REGRESSION:
        _check_new_labels(wanted, items, is_listed=bool(options.label_names))
    return plan or HeadPlan(wanted, None, "Starting a new head.")


def _wanted(items: Sequence[Item], start: ModelConfig, options: HeadOptions) -> ModelConfig:
    """The config with the head that these items alone would get."""
    given, first = tuple(options.label_names or ()), items[0]
    found = _sorted(label for item in items for label in labels_of(item))
    if isinstance(first, Labelled):
        # A file may happen to give each text one of a multi-label model's labels.
        was_multi = start.kind.classifies and start.problem == MULTI_LABEL
        several = any(isinstance(item, Labelled) and item.multi for item in items)
        several |= was_multi and bool(_rows_by_name(start.labels, found))
        problem = PROBLEMS.get(options.problem_type or "", MULTI_LABEL if several else SINGLE_LABEL)
        return replace(start, head="sequence", problem_type=problem, labels=given or found)
    if isinstance(first, Scored):
        if given and len(given) != len(first.values):
            raise XLNetError(
                f"{option_name('label_names')} needs {len(first.values)} name(s): one for each "
                "target."
            )
        labels = given or first.names or ("score",)
        return replace(start, head="sequence", problem_type=REGRESSION, labels=labels)
    if isinstance(first, Tagged):
        return replace(start, head="token", problem_type=None, labels=given or found)
    head = "choice"
    if isinstance(first, Question):
        usual = "beam" if "beam" in start.family.heads else "span"
        head = options.head or (start.head if start.kind.finds_answers else usual)
    if head not in start.family.heads:
        raise XLNetError(
            f"A {start.family.title} has no {head} head. Leave out {option_name('head')}."
        )
    return replace(start, head=head, problem_type=None, labels=numbered_labels(2))


def _sorted(labels: Iterable[str]) -> tuple[str, ...]:
    """In order of their names; whole numbers by value, so that label "10" has id 10."""
    return tuple(sorted({*labels}, key=lambda name: (len(name) if name.isdigit() else 99, name)))


def _check_new_labels(config: ModelConfig, items: Sequence[Item], *, is_listed: bool) -> None:
    labels = config.labels
    if len(labels) < 2:
        raise XLNetError(
            f"The only labels in the examples are {[*labels]}, so there is nothing to learn. Give "
            f"examples of at least two, or name the {option_name('label_column')}."
        )
    is_sparse = len(labels) > max(len(items) // 2, 20) and config.problem_type == SINGLE_LABEL
    if is_sparse and not is_listed:
        raise XLNetError(
            f"{len(items):,} examples have {len(labels):,} different labels. Name the right "
            f"{option_name('label_column')}, use `finetune regress` for numbers, or, if these are "
            f"the classes, list them with {option_name('label_names')}."
        )
    if config.kind.tags_tokens and all(label.isdecimal() for label in labels):
        warn(
            "The tags are numbers, so the model will not group words into entities. To name them, "
            f"pass {option_name('label_names')}, such as O,B-PER,I-PER."
        )


def _regressor(old: ModelConfig, wanted: ModelConfig, *, is_listed: bool) -> HeadPlan | None:
    count, summary = len(old.labels), "Keeping the model's head."
    if wanted.problem_type != REGRESSION or len(wanted.labels) != count:
        return None
    if {*wanted.labels} == {*old.labels} and not is_listed:
        return HeadPlan(replace(wanted, labels=old.labels), range(count), summary)
    if len(rows := _rows_by_name(old.labels, wanted.labels)) == count:
        return HeadPlan(wanted, [rows[name] for name in wanted.labels], summary)
    is_unnamed = count == 1 or _are_numbered(old.labels) or _are_numbered(wanted.labels)
    return HeadPlan(wanted, range(count), summary) if is_unnamed else None


def _classifier(
    start: Checkpoint, wanted: ModelConfig, items: Sequence[Item], *, is_listed: bool
) -> HeadPlan | None:
    old, names = start.config.labels, wanted.labels
    rows = _rows_by_name(old, names)
    if {name for name in rows if name != "O" and not _is_number(name)} or {*names} == {*old}:
        labels = names if is_listed else (*old, *(name for name in names if name not in rows))
        rows = rows if is_listed else {name: row for row, name in enumerate(old)}
        summary = "Keeping the model's head"
        if new := [name for name in labels if name not in rows]:
            summary += f", with the new label(s) {_listed(new)}"
        if gone := [name for row, name in enumerate(old) if row not in rows.values()]:
            summary += f", without {_listed(gone)}"
        return HeadPlan(replace(wanted, labels=labels), [*map(rows.get, labels)], f"{summary}.")
    if len(names) != len(old):
        return None
    if is_listed and not _are_numbered(old):
        return None
    if not is_listed and _are_numbered(names):
        labels = names if _are_numbered(old) else old
    elif is_listed:
        labels = names
    elif _are_numbered(old) and not any(map(_is_number, names)):
        labels = tuple(names[n] for n in best_assignment(_agreement(start, wanted, items)))
    else:
        return None
    called = names if _are_numbered(names) else old
    pairs = [f"{a} is {b}" for a, b in zip(called, labels, strict=True) if a != b]
    summary = (
        f"Keeping the model's head: {_listed(pairs)}." if pairs else "Keeping the model's head."
    )
    return HeadPlan(replace(wanted, labels=labels), range(len(old)), summary)


def _rows_by_name(known: Sequence[str], names: Iterable[str]) -> dict[str, int]:
    """In any letter case, unless the known labels differ in nothing else."""
    folded = [label.casefold() for label in known]
    rows = {label: row for row, label in enumerate(known)}
    for name in (names := list(names)):
        if name not in rows and folded.count(name.casefold()) == 1:
            rows[name] = folded.index(name.casefold())
    return {name: rows[name] for name in names if name in rows}


def _is_number(label: str) -> bool:
    return re.fullmatch(r"(LABEL_|-)?\d+", label) is not None


def _are_numbered(labels: Sequence[str]) -> bool:
    """From 0 to n - 1, in order."""
    return [x.removeprefix("LABEL_") for x in labels] == [*map(str, range(len(labels)))]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20:,} more" if names[20:] else "")


def _agreement(start: Checkpoint, wanted: ModelConfig, items: Sequence[Item]) -> Array:
    """[outputs, names]: how often the head gives each output where the file has each name."""
    names, outputs = wanted.labels, tuple(f"B-{n}" for n in range(len(wanted.labels)))
    config = replace(start.config, labels=outputs, problem_type=wanted.problem_type)
    backend = NumpyBackend.of(config, start.tensors, start.tokenizer)
    room, sample = dict.fromkeys(names, max(MATCHING_EXAMPLES // len(names), 10)), []
    for index in rng_for(0, "labels").permutation(len(items)).tolist():
        if any(room[name] > 0 for name in labels_of(items[index])):  # so each name gets its turn
            sample.append(items[index])
            room |= {name: room[name] - 1 for name in labels_of(items[index])}
    count_CC, column = np.zeros((len(names), len(names))), {x: n for n, x in enumerate(names)}
    tagged = [item for item in sample if isinstance(item, Tagged)]
    taggings = tag.tag(backend, [x.words for x in tagged], tag.TagOptions(aggregation="first"))
    for item, tagging in zip(tagged, taggings, strict=True):
        for name, word in zip(item.tags, tagging.words, strict=True):
            if word.label[2:].isdecimal():
                count_CC[int(word.label[2:]), column[name]] += 1
    texts = [item for item in sample if isinstance(item, Labelled)]
    results = classify.classify(backend, [x.text for x in texts], classify.ClassifyOptions())
    for text, result in zip(texts, results, strict=True):
        # The scores decide only among equal counts.
        vote_C = [(x in result.labels) + result.scores[x] / (len(texts) + 1) for x in outputs]
        count_CC[:, [column[name] for name in text.labels]] += np.array(vote_C)[:, None]
    return count_CC


def best_assignment(gain_CC: Array) -> list[int]:
    """A column for each row, each column once, with the highest total: the Hungarian method."""
    size = len(gain_CC)
    cost_CC = np.pad(-gain_CC, ((0, 0), (0, 1)))  # each new row starts in the last column
    row_price, column_price = np.zeros(size), np.zeros(size + 1)
    row_of: Ints = np.full(size + 1, -1)
    for new_row in range(size):
        column, row_of[size] = size, new_row
        distance, came_from = np.full(size + 1, np.inf), np.full(size + 1, size)
        reached = np.zeros(size + 1, bool)
        while row_of[column] >= 0:  # Dijkstra's search for the cheapest path to a free column
            reached[column], row = True, row_of[column]
            through = cost_CC[row] - row_price[row] - column_price
            is_nearer = ~reached & (through < distance)
            distance[is_nearer], came_from[is_nearer] = through[is_nearer], column
            column = int(np.where(reached, np.inf, distance).argmin())
            step = distance[column]
            row_price[row_of[reached]] += step
            column_price[reached] -= step
            distance[~reached] -= step
        while column != size:
            row_of[column], column = row_of[came_from[column]], int(came_from[column])
    return [int(column) for column in np.argsort(row_of[:size])]


def respelled(items: Sequence[Item], labels: Sequence[str]) -> list[Item]:
    """The items with their labels as the head spells them, or names them if they are numbers."""
    found = {label for item in items for label in labels_of(item)}
    known = {name: labels[row] for name, row in _rows_by_name(labels, found).items()}
    if _are_numbered(labels) or not any(map(_is_number, labels)):
        forms = ("{}", "LABEL_{}")
        known = {x.format(n): name for n, name in enumerate(labels) for x in forms} | known

    def changed(item: Item) -> Item:
        names = tuple(known.get(label, label) for label in labels_of(item))
        if isinstance(item, Tagged):
            return replace(item, tags=names)
        return (
            replace(item, labels=tuple(dict.fromkeys(names)))
            if isinstance(item, Labelled)
            else item
        )

    return list(map(changed, items))
