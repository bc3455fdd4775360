"""The usual metrics for each task. Shares run from 0 to 1; one with nothing to count is 0."""

import math
import operator
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence, Set, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import XLNetError
from ..text.words import chunks, is_unspaced

_Vector = NDArray[np.float64]
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def classification(gold: Sequence[Hashable], predicted: Sequence[Hashable]) -> dict[str, float]:
    """Accuracy, macro F1 over either side's classes, and Matthews correlation coefficient (MCC)."""
    scores = multi_label([[label] for label in gold], [[label] for label in predicted])
    return {
        "accuracy": scores["accuracy"],
        "f1": scores["macro_f1"],
        "matthews_correlation": _matthews(gold, predicted),
    }


def _matthews(gold: Sequence[Hashable], predicted: Sequence[Hashable]) -> float:
    """The correlation of the two sides' one-hot rows: 0 for a model that always says the same."""

    def covariance(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
        counts = Counter(b)
        return len(a) * sum(map(operator.eq, a, b)) - sum(counts[label] for label in a)

    spread = math.sqrt(covariance(gold, gold) * covariance(predicted, predicted))
    return _share(covariance(gold, predicted), spread)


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


def by_class(
    names: Sequence[str], pairs: Iterable[tuple[str, str]], rest: Sequence[str] = ()
) -> dict[str, Any]:
    """Each class's metrics, and the confusion matrix. Its rows are true, and `rest` comes last."""
    index = {name: number for number, name in enumerate([*names, *rest])}
    count_CC = np.zeros((len(index), len(index)), int)
    for (gold, predicted), count in Counter(pairs).items():
        count_CC[index[gold], index[predicted]] = count
    counts = zip(names, count_CC.diagonal(), count_CC.sum(1), count_CC.sum(0), strict=False)
    return {"per_class": _per_class(counts), "confusion": count_CC.tolist()}


def by_label(
    names: Sequence[str], pairs: Sequence[tuple[Collection[str], Collection[str]]]
) -> dict[str, Any]:
    """Each of multiple labels has a confusion matrix of its own: "no" first, then "yes"."""
    gold, predicted = (Counter(x for pair in pairs for x in set(pair[side])) for side in (0, 1))
    hits = Counter(x for want, got in pairs for x in set(want) & set(got))
    counts = [(name, hits[name], gold[name], predicted[name]) for name in names]
    confusion = [[[len(pairs) - g - p + h, p - h], [g - h, h]] for _, h, g, p in counts]
    return {"per_class": _per_class(counts), "confusion": confusion}


def _per_class(counts: Iterable[tuple[str, int, int, int]]) -> dict[str, dict[str, float]]:
    return {name: _found(*map(int, own)) | {"count": int(own[1])} for name, *own in counts}


def _found(hits: int, expected: int, proposed: int) -> dict[str, float]:
    return {
        "precision": _share(hits, proposed),
        "recall": _share(hits, expected),
        "f1": _share(2 * hits, expected + proposed),
    }


def regression(gold: Sequence[float], predicted: Sequence[float]) -> dict[str, float]:
    """Correlations run from -1 to 1, and are 0 where one side is constant."""
    _check_paired(gold, predicted)
    x, y = np.asarray(gold, np.float64), np.asarray(predicted, np.float64)
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise XLNetError("A target or a prediction is not finite. Check the file and the weights.")
    mse, variance = _share(float((x - y) @ (x - y)), len(x)), float(x.var()) if len(x) else 0
    return {
        "pearson": _pearson(x, y),
        "spearman": _pearson(_ranks(x), _ranks(y)),
        "mse": mse,
        "r2": 1 - mse / variance if variance and np.ptp(x) else float(len(x) > 0 and mse == 0),
    }


def entity_scores(
    gold_sets: Sequence[Set[Hashable]], predicted_sets: Sequence[Set[Hashable]]
) -> dict[str, float]:
    """Precision, recall and F1 over whole entities."""
    _check_paired(gold_sets, predicted_sets)
    hits = sum(len(g & p) for g, p in zip(gold_sets, predicted_sets, strict=True))
    return _found(hits, sum(map(len, gold_sets)), sum(map(len, predicted_sets)))


def accuracy(gold: Sequence[Hashable], predicted: Sequence[Hashable]) -> dict[str, float]:
    _check_paired(gold, predicted)
    return {"accuracy": _share(sum(map(operator.eq, gold, predicted)), len(gold))}


def squad(
    gold_answer_lists: Sequence[Iterable[str]], predicted_strings: Sequence[str]
) -> dict[str, float]:
    """SQuAD 2.0's metrics, each against the best gold answer. "" says that there is none."""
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


def _answer_words(answer: str) -> list[str]:
    """In Chinese and Japanese each character counts as a word, and their punctuation goes too."""
    if is_unspaced(answer):
        answer = "".join(c for c in answer if unicodedata.category(c)[0] != "P")
    return chunks(re.sub(r"\b(?:a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)))


def _word_f1(gold: list[str], predicted: list[str]) -> float:
    if not gold and not predicted:
        return 1.0
    return 2 * (Counter(gold) & Counter(predicted)).total() / (len(gold) + len(predicted))
