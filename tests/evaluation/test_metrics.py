from itertools import chain

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from xlnet_ref.errors import XLNetError
from xlnet_ref.evaluation import metrics
from xlnet_ref.tasks import schemes

pytestmark = pytest.mark.filterwarnings("ignore")  # the references warn of empty classes

CLASSES = st.sampled_from("abcd")
TAGS = st.sampled_from(["O", *(f"{prefix}-{type}" for prefix in "BIES" for type in ("X", "Y-z"))])


def paired(values):
    pairs = st.lists(st.tuples(values, values), min_size=1, max_size=20)
    return pairs.map(lambda pairs: [list(side) for side in zip(*pairs, strict=True)])


@given(paired(CLASSES))
def test_classification_matches_scikit_learn(sides):
    reference = pytest.importorskip("sklearn.metrics")
    assert metrics.classification(*sides) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(*sides),
            "f1": reference.f1_score(*sides, average="macro"),
            "matthews_correlation": reference.matthews_corrcoef(*sides),
        }
    )


@given(paired(st.sets(CLASSES)))
def test_multi_label_matches_scikit_learn(sides):
    reference = pytest.importorskip("sklearn.metrics")
    classes = sorted(set().union(*sides[0], *sides[1]))
    assume(len(classes) > 1)  # scikit-learn reads one column as a binary problem
    flags = [[[int(label in row) for label in classes] for row in side] for side in sides]
    assert metrics.multi_label(*sides) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(*flags),
            "f1": reference.f1_score(*flags, average="micro"),
            "macro_f1": reference.f1_score(*flags, average="macro"),
        }
    )


@given(paired(st.integers(-8, 8).map(lambda n: n / 3)))
def test_correlation_matches_scipy(sides):
    stats, reference = pytest.importorskip("scipy.stats"), pytest.importorskip("sklearn.metrics")
    assume(all(len(set(side)) > 1 for side in sides))
    assert metrics.regression(*sides) == pytest.approx(
        {
            "pearson": stats.pearsonr(*sides).statistic,
            "spearman": stats.spearmanr(*sides).statistic,
            "mse": reference.mean_squared_error(*sides),
            "r2": reference.r2_score(*sides),
        }
    )


def test_correlation_is_never_nan():
    assert metrics.regression([1, 1], [0, 2]) == {"pearson": 0, "spearman": 0, "mse": 1, "r2": 0}
    assert metrics.regression([], []) == {"pearson": 0, "spearman": 0, "mse": 0, "r2": 0}
    assert metrics.regression([0, 1e-200], [1e-200, 0])["pearson"] == pytest.approx(-1)
    with pytest.raises(XLNetError, match="not finite"):
        metrics.regression([1, 2], [1, float("nan")])


@given(st.lists(paired(TAGS), min_size=1, max_size=4))
def test_entities_match_seqeval(sentences):
    reference = pytest.importorskip("seqeval.metrics.sequence_labeling")
    gold, predicted = map(list, zip(*sentences, strict=True))
    for tags in gold:
        expected = [(type, start, last + 1) for type, start, last in reference.get_entities(tags)]
        assert schemes.entities(tags) == expected
    sets = [[set(schemes.entities(tags)) for tags in side] for side in (gold, predicted)]
    tags = [list(chain(*side)) for side in (gold, predicted)]
    assert metrics.entity_scores(*sets) | metrics.accuracy(*tags) == pytest.approx(
        {
            name: getattr(reference, f"{name}_score")(gold, predicted)
            for name in ("precision", "recall", "f1", "accuracy")
        }
    )


def test_tags_without_a_prefix_are_single_words():
    assert schemes.entities(["NOUN", "NOUN", "O"]) == [("NOUN", 0, 1), ("NOUN", 1, 2)]


@pytest.mark.parametrize(
    ("gold", "predicted", "exact_match", "f1"),
    [
        (["The Normans"], "normans.", 1, 1),
        (["in France", "10th century"], "the 10th and 11th century", 0, 2 / 3),
        (["very very old"], "very", 0, 1 / 2),
        (["市立图书馆"], "图书馆", 0, 3 / 4),
        (["《红楼梦》"], "红楼梦。", 1, 1),
        ([], "", 1, 1),
        ([], "Rome", 0, 0),
        (["Rome", "the"], "", 0, 0),
    ],
)
def test_squad_on_worked_examples(gold, predicted, exact_match, f1):
    expected = {"exact_match": exact_match, "f1": f1}
    assert metrics.squad([gold], [predicted]) == pytest.approx(expected)


def test_unequal_lengths_are_refused():
    with pytest.raises(XLNetError, match="2 gold values with 1"):
        metrics.classification("ab", "a")
