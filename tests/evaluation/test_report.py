"""Each class's measures, the confusion matrix and the mistakes."""

import csv
import json

import numpy as np
import pytest
from seqeval.metrics import classification_report
from sklearn import metrics

from tests.tasks.helpers import TAGS, model
from tests.training.runs import THINGS
from xlnet_ref import XLNetError
from xlnet_ref.cli.main import main

TEXTS = [f"{a} {b}" for a in THINGS for b in THINGS]
NAMES = ("c", "a", "b", "never")


def columns(measures):
    return np.array([[*own.values()] for own in measures["per_class"].values()]).T


def test_classes_equal_scikit_learn_and_mistakes_come_surest_first(tmp_path):
    classifier, gold = model("sequence", labels=NAMES), [NAMES[n % 3] for n in range(64)]
    results = classifier.classify(TEXTS)
    found = [x.label for x in results]
    path = tmp_path / "errors.jsonl"
    measures = classifier.evaluate(list(zip(TEXTS, gold, strict=True)), per_class=True, errors=path)
    assert tuple(measures["per_class"]) == NAMES
    assert measures["confusion"] == metrics.confusion_matrix(gold, found, labels=NAMES).tolist()
    expected = metrics.precision_recall_fscore_support(gold, found, labels=NAMES, zero_division=0)
    np.testing.assert_allclose(columns(measures), expected)
    wrong = sorted((n for n in range(64) if gold[n] != found[n]), key=lambda n: -results[n].score)
    rows = [[*json.loads(line).values()][:4] for line in path.read_text().splitlines()]
    assert rows == [[n + 1, TEXTS[n], gold[n], found[n]] for n in wrong]


def test_multiple_labels_equal_scikit_learn():
    classifier = model("sequence", labels=NAMES, problem_type="multi_label_classification")
    gold = np.random.default_rng(0).random((64, 4)) < 0.4
    found = [[name in x.labels for name in NAMES] for x in classifier.classify(TEXTS)]
    rows = [{"text": t, "labels": np.array(NAMES)[g]} for t, g in zip(TEXTS, gold, strict=True)]
    measures = classifier.evaluate(rows, per_class=True)
    assert measures["confusion"] == metrics.multilabel_confusion_matrix(gold, found).tolist()
    expected = metrics.precision_recall_fscore_support(gold, found, zero_division=0)
    np.testing.assert_allclose(columns(measures), expected)


def test_entity_types_equal_seqeval(tmp_path):
    tagger, rng = model("token", labels=TAGS), np.random.default_rng(0)
    sentences = [rng.choice(THINGS, 6).tolist() for _ in range(30)]
    found = [[word.label for word in x.words] for x in tagger.tag(sentences)]
    gold = [[x if rng.random() < 0.7 else str(rng.choice(TAGS)) for x in tags] for tags in found]
    examples = list(zip(sentences, gold, strict=True))
    measures = tagger.evaluate(examples, per_class=True, errors=tmp_path / "e.csv")
    expected = classification_report(gold, found, output_dict=True, zero_division=0)
    np.testing.assert_allclose(
        columns(measures).T, [[*expected[x].values()] for x in ("LOC", "PER")]
    )
    assert measures["f1"] == pytest.approx(expected["micro avg"]["f1-score"])
    confusion = np.array(measures["confusion"])
    assert confusion.shape == (3, 3) and confusion[2, 2] == 0
    rows = list(csv.DictReader((tmp_path / "e.csv").read_text().splitlines()))
    assert len(rows) == confusion.sum() - confusion.trace()
    assert all(row["words"] in row["text"] and row["label"] != row["predicted"] for row in rows)


def test_the_command_prints_draws_and_writes_and_replaces_only_its_own(tmp_path, capsys):
    classifier, data = model("sequence", labels=("$a$", "=b")), tmp_path / "dev.csv"
    classifier.save(tmp_path / "model")
    data.write_text("text,label\n=SUM(é),$a$\n=SUM(é),=b\n", "utf-8")
    command = ["evaluate", str(tmp_path / "model"), str(data)]
    files = ["--confusion", str(tmp_path / "c.svg"), "--errors", str(tmp_path / "e.csv")]
    assert [main(command + files) for _ in range(2)] == [0, 0]
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["class", "precision", "recall", "f1", "count"] in lines
    assert lines[-2][0] == "$a$" and sorted(lines[-2][1:]) == ["0", "1"]
    assert "predicted" in (tmp_path / "c.svg").read_text()
    (row,) = csv.DictReader((tmp_path / "e.csv").read_text("utf-8-sig").splitlines())
    assert row["text"] == "'=SUM(é)" and {row["label"], row["predicted"]} == {"$a$", "'=b"}
    (mine := tmp_path / "mine.csv").write_text("text,label\n")
    assert [main([*command, "--errors", str(path)]) for path in (data, mine)] == [2, 2]
    assert mine.read_text() == "text,label\n"


@pytest.mark.parametrize(
    ("head", "example", "expected"),
    [
        ("span", ("what", "one name or two", "name or two"), ["id", "question", "context"]),
        ("choice", ("", "what", ["x", "x"], 1), ["line", "question", "context"]),
    ],
)
def test_questions_have_mistakes_but_no_classes(tmp_path, head, example, expected):
    options = {"max_answer_length": 1} if head == "span" else {}
    model(head).evaluate([example], errors=tmp_path / "e.jsonl", **options)
    assert [*json.loads((tmp_path / "e.jsonl").read_text())][:3] == expected
    with pytest.raises(XLNetError, match="does not apply"):
        model(head).evaluate([example], per_class=True)
