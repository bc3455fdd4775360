"""Each field's usual measures. Shares run from 0 to 1; one with nothing to count is 0."""

import re
import string
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence, Sized

import numpy as np
from numpy.typing import NDArray

from xlnet_ref.errors import XLNetError

_Vector = NDArray[np.float64]
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def classification(gold: Sequence[Hashable], predicted: Sequence[Hashable]) -> dict[str, float]:
    """Accuracy, and F1 averaged over the classes that occur on either side."""
    scores = multi_label([[label] for label in gold], [[label] for label in predicted])
    return {"accuracy": scores["accuracy"], "f1": scores["macro_f1"]}


def multi_label(
    gold_sets: Sequence[Collection[Hashable]], predicted_sets: Sequence[Collection[Hashable]]
) -> dict[str, float]:
    """The share of exactly right sets, F1 over all decisions, and F1 averaged over classes."""
    _check_paired(gold_sets, predicted_sets)
    pairs = [(set(g), set(p)) for g, p in zip(gold_sets, predicted_sets, strict=True)]
    hits = Counter(label for gold, predicted in pairs for label in gold & predicted)
    mentions = Counter(label for gold, predicted in pairs for label in (*gold, *predicted))
    by_class = sorted(2 * hits[label] / count for label, count in mentions.items())
    return {
        "accuracy": _share(sum(gold == predicted for gold, predicted in pairs), len(pairs)),
        "f1": _share(2 * hits.total(), mentions.total()),
        "macro_f1": _share(sum(by_class), len(by_class)),
    }


def correlation(gold: Sequence[float], predicted: Sequence[float]) -> dict[str, float]:
    """Correlations run from -1 to 1, and are 0 where one side is constant."""
    _check_paired(gold, predicted)
    x, y = np.asarray(gold, np.float64), np.asarray(predicted, np.float64)
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise XLNetError("A target or a prediction is not finite. Check the file and the weights.")
    return {
        "pearson": _pearson(x, y),
        "spearman": _pearson(_ranks(x), _ranks(y)),
        "mse": _share(float((x - y) @ (x - y)), len(x)),
    }


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(type, start, stop) of each entity, by conlleval's lenient rules for IOB and IOBES.

    An I- that follows nothing of its type opens an entity. A tag without such a prefix, as for
    a part of speech, is an entity of one word.
    """
    found: list[tuple[str, int, int]] = []
    open_type = None
    for index, tag in enumerate(tags):
        prefix, type = _parts(tag)
        if prefix in "IE" and type == open_type:
            found[-1] = (type, found[-1][1], index + 1)
        elif prefix != "O":
            found.append((type, index, index + 1))
        open_type = type if prefix in "BI" else None
    return found


def entity_scores(
    gold_tag_lists: Sequence[Sequence[str]], predicted_tag_lists: Sequence[Sequence[str]]
) -> dict[str, float]:
    """Precision, recall and F1 over whole entities; accuracy over tags."""
    _check_paired(gold_tag_lists, predicted_tag_lists)
    hits = expected = proposed = right_tags = all_tags = 0
    for gold, predicted in zip(gold_tag_lists, predicted_tag_lists, strict=True):
        _check_paired(gold, predicted)
        gold_entities, predicted_entities = set(entities(gold)), set(entities(predicted))
        hits += len(gold_entities & predicted_entities)
        expected += len(gold_entities)
        proposed += len(predicted_entities)
        right_tags += sum(g == p for g, p in zip(gold, predicted, strict=True))
        all_tags += len(gold)
    return {
        "precision": _share(hits, proposed),
        "recall": _share(hits, expected),
        "f1": _share(2 * hits, expected + proposed),
        "accuracy": _share(right_tags, all_tags),
    }


def squad(
    gold_answer_lists: Sequence[Iterable[str]], predicted_strings: Sequence[str]
) -> dict[str, float]:
    """SQuAD 2.0's measures, each against the best gold answer. "" says that there is none."""
    _check_paired(gold_answer_lists, predicted_strings)
    exact = overlap = 0.0
    for answers, prediction in zip(gold_answer_lists, predicted_strings, strict=True):
        golds = [words for answer in answers if (words := _answer_words(answer))] or [[]]
        predicted = _answer_words(prediction)
        exact += predicted in golds
        overlap += max(_word_f1(gold, predicted) for gold in golds)
    count = len(predicted_strings)
    return {"exact_match": _share(exact, count), "f1": _share(overlap, count)}


def _check_paired(gold: Sized, predicted: Sized) -> None:
    if len(gold) != len(predicted):
        raise XLNetError(
            f"Cannot compare {len(gold)} gold values with {len(predicted)} predictions. "
            "Give one prediction for each."
        )


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _pearson(x: _Vector, y: _Vector) -> float:
    if not len(x) or x.min() == x.max() or y.min() == y.max():
        return 0.0
    return float(np.clip(_unit(x) @ _unit(y), -1, 1))


def _unit(x: _Vector) -> _Vector:
    # Scaling by a power of two is exact, and keeps the squares from overflowing or vanishing.
    x = np.ldexp(x, -np.frexp(np.abs(x).max())[1])
    x = x - x.mean()
    return np.asarray(x / np.linalg.norm(x), np.float64)


def _ranks(x: _Vector) -> _Vector:
    """Equal values share the mean of their ranks."""
    _, group, sizes = np.unique(x, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(sizes) - (sizes - 1) / 2)[group], np.float64)


def _parts(tag: str) -> tuple[str, str]:
    if tag == "O":
        return "O", ""
    if re.fullmatch(r"[BIESLU]-.+|[BIES]", tag):
        return {"L": "E", "U": "S"}.get(tag[0], tag[0]), tag[2:] or "_"
    return "S", tag


def _answer_words(answer: str) -> list[str]:
    return re.sub(r"\b(?:a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split()


def _word_f1(gold: list[str], predicted: list[str]) -> float:
    if not gold and not predicted:
        return 1.0
    return 2 * (Counter(gold) & Counter(predicted)).total() / (len(gold) + len(predicted))
