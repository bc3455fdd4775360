import json
import math
from statistics import pvariance

import numpy as np
import pytest

from tests.tasks.helpers import TAGS, TEXTS, model
from xlnet_ref import XLNetError, XLNetWarning

SENTENCES = [text for text in TEXTS if text]


@pytest.fixture
def write(tmp_path):
    def write(rows):
        path = tmp_path / "dev.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.mark.parametrize(
    ("labels", "spelled"),
    [
        (("bad", "good"), ("bad", "good")),
        (("bad", "good"), ("BAD", "GOOD")),
        (("bad", "good"), (0, 1)),
        (("LABEL_0", "LABEL_1"), ("0", 1.0)),
        (("1", "0"), (1, 0)),
    ],
)
def test_gold_labels_match_by_name_or_number(write, labels, spelled):
    classifier = model("sequence", labels=labels)
    gold = [labels.index(result.label) for result in classifier.classify(SENTENCES)]
    gold[0] = 1 - gold[0]
    rows = [{"text": text, "label": spelled[n]} for text, n in zip(SENTENCES, gold, strict=True)]
    measures = classifier.evaluate(write(rows))
    assert (measures["accuracy"], measures["count"]) == (0.75, 4)


@pytest.mark.parametrize(("labels", "gold"), [(("a", "b"), "c"), (("a", "b"), 2), (("1", "2"), 0)])
def test_an_unknown_label_names_its_line(write, labels, gold):
    path = write([{"text": "x", "label": labels[0]}, {"text": "y", "label": gold}])
    with pytest.raises(XLNetError, match=r"dev\.jsonl, line 2: the label"):
        model("sequence", labels=labels).evaluate(path)


def test_multiple_labels(write):
    classifier = model("sequence", labels=TAGS, problem_type="multi_label_classification")
    gold = [set(result.labels) for result in classifier.classify(SENTENCES)]
    gold[1] ^= {"O"}
    path = write({"text": t, "labels": sorted(g)} for t, g in zip(SENTENCES, gold, strict=True))
    assert classifier.evaluate(path)["accuracy"] == 0.75


def test_regression(write):
    regressor = model("sequence", labels=("stars",))
    values = [result.score + 2 for result in regressor.classify(SENTENCES)]
    path = write({"text": t, "score": v} for t, v in zip(SENTENCES, values, strict=True))
    expected = {"pearson": 1, "spearman": 1, "mse": 4, "count": 4}
    expected["r2"] = 1 - 4 / pvariance(values)
    assert regressor.evaluate(path) == pytest.approx(expected)


def test_tags(write):
    tagger, sentences = model("token", labels=TAGS), [text.split() for text in SENTENCES[:2]]
    gold = [[TAGS.index(word.label) for word in result.words] for result in tagger.tag(sentences)]
    gold[0][0] = (gold[0][0] + 1) % len(TAGS)
    path = write({"tokens": w, "ner_tags": g} for w, g in zip(sentences, gold, strict=True))
    assert tagger.evaluate(path)["accuracy"] == pytest.approx(6 / 7)


def test_choices(write):
    chooser = model("choice")
    rows = [{"context": text, "question": "It", "options": ["is", "was"]} for text in SENTENCES]
    with pytest.raises(XLNetError, match="line 1: no answer"):
        chooser.evaluate(write(rows))
    gold = [result.index for result in chooser.choose(rows)]
    gold[2] = 1 - gold[2]
    path = write(row | {"answer": "AB"[n]} for row, n in zip(rows, gold, strict=True))
    assert chooser.evaluate(path) == {"accuracy": 0.75, "count": 4}


@pytest.mark.parametrize("head", ["span", "beam"])
def test_answers(write, head):
    rows = [{"question": "What?", "context": text + " Zebra."} for text in SENTENCES]
    gold = [result.answer for result in model(head).answer(rows)]
    gold[0] = rows[0]["context"] if len(gold[0]) < 20 else ""
    path = write(row | {"answer": answer} for row, answer in zip(rows, gold, strict=True))
    assert model(head).evaluate(path)["exact_match"] == 0.75


def test_perplexity_is_per_token(tmp_path):
    lm, path = model("language"), tmp_path / "corpus.txt"
    path.write_text("\n".join(TEXTS), encoding="utf-8")
    log_p = np.concatenate([result.log_probabilities for result in lm.score(SENTENCES)])
    expected = {"perplexity": math.exp(-log_p.mean()), "loss": -log_p.mean()}
    assert lm.evaluate(path) == pytest.approx(expected | {"tokens": len(log_p), "count": 4})


@pytest.mark.parametrize("head", ["sequence", "language", "token", "span", "choice", "bare"])
def test_an_empty_file_has_no_measures(write, head):
    with pytest.raises(XLNetError):
        model(head).evaluate(write([]))


def test_options_reach_the_task_or_are_refused(write):
    path = write({"question": "What?", "context": text, "answer": ""} for text in SENTENCES)
    for threshold in (0, 1):
        measures = model("span").evaluate(path, no_answer_threshold=threshold)
        assert measures["exact_match"] == 1 - threshold
    with pytest.raises(XLNetError, match="aggregation has no effect"):
        model("span").evaluate(path, aggregation="max")


@pytest.mark.parametrize("labels", [("LABEL_0", "LABEL_1"), ("0", "1"), ("NOUN", "VERB")])
def test_an_unknown_scheme_has_no_entity_f1(write, labels):
    path = write([{"tokens": ["a", "class"], "ner_tags": [0, 1]}])
    with pytest.warns(XLNetWarning, match=r"no entity F1|only numbered"):
        assert list(model("token", labels=labels).evaluate(path)) == ["accuracy", "count"]


@pytest.mark.parametrize("aggregation", [None, "max"])
def test_entities_are_measured_as_the_task_gives_them(write, aggregation):
    tagger, words = model("token", labels=TAGS), TEXTS[4].split()
    (result,) = tagger.tag([words], aggregation=aggregation)
    path = write([{"tokens": words, "tags": [word.label for word in result.words]}])
    assert tagger.evaluate(path, aggregation=aggregation)["f1"] == 1
    assert tagger.evaluate(path, aggregation="simple")["f1"] < 1
