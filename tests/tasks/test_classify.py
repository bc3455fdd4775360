import numpy as np
import pytest

from tests.tasks.helpers import TEXTS, call, model, softmax

NLI = ("neutral", "ENTAILMENT", "contradiction")


@pytest.mark.parametrize("summary_type", ["last", "first", "mean"])
def test_scores_are_the_softmax_of_the_array_call(summary_type):
    classifier = model("sequence", labels=NLI, summary_type=summary_type)
    texts = [*((text,) for text in TEXTS), (TEXTS[0], TEXTS[2]), ("", "")]
    results = classifier.classify(text if len(text) == 2 else text[0] for text in texts)
    for text, result in zip(texts, results, strict=True):
        expected = softmax(call(classifier, *text).logits[0])
        assert result.scores == pytest.approx(dict(zip(NLI, expected, strict=True)), abs=1e-12)
        assert (result.label,) == result.labels == (NLI[expected.argmax()],)
        assert result.score == result.scores[result.label]


def test_multiple_labels_are_judged_one_by_one():
    classifier = model("sequence", labels=NLI, problem_type="multi_label_classification")
    expected = 1 / (1 + np.exp(-call(classifier, TEXTS[0]).logits[0]))
    (result,) = classifier.classify(TEXTS[0], threshold=expected.min() + 1e-6)
    assert list(result.scores.values()) == pytest.approx(expected)
    assert set(result.labels) == set(NLI) - {NLI[expected.argmin()]}


def test_regression_gives_the_raw_value():
    regressor = model("sequence", labels=("stars",))
    (result,) = regressor.classify([TEXTS[0]])
    assert result.score == pytest.approx(call(regressor, TEXTS[0]).logits.item())


def test_zero_shot_compares_entailment_logits():
    judge, labels = model("sequence", labels=NLI), ["code", "a song", "x"]
    rivals = judge.zero_shot(TEXTS, labels, template="It is {}!")
    apart = judge.zero_shot(TEXTS, labels, template="It is {}!", multi_label=True)
    for text, rival, alone in zip(TEXTS, rivals, apart, strict=True):
        logits = np.array([call(judge, text, f"It is {label}!").logits[0] for label in labels])
        assert [rival.scores[label] for label in labels] == pytest.approx(softmax(logits[:, 1]))
        assert list(alone.scores.values()) == pytest.approx(softmax(logits[:, 1:])[:, 0])


def test_zero_shot_can_be_told_the_entailment_class():
    (result,) = model("sequence").zero_shot("Hi", ["a"], template="{}", entailment="LABEL_1")
    assert result.score == pytest.approx(softmax(call(model("sequence"), "Hi", "a").logits[0])[1])


@pytest.mark.parametrize("head", ["bare", "sequence", "language"])
def test_embeddings_are_the_last_layers_states(head):
    encoder = model(head)
    found = (encoder.embed(TEXTS, pooling=pooling) for pooling in ("none", "cls", "mean"))
    for text, tokens, cls, mean in zip(TEXTS, *found, strict=True):
        states = call(encoder, text).last_hidden_state[0]
        np.testing.assert_allclose(tokens, states, atol=1e-12)
        np.testing.assert_allclose(cls, states[-1], atol=1e-12)
        np.testing.assert_allclose(mean, states.mean(axis=0), atol=1e-12)


def test_options_compete_in_one_softmax():
    chooser = model("choice")
    asked = [(TEXTS[0], "It is", ["a block", "no", ""]), ("", "Why?", ["this", "that"])]
    as_dict = dict(zip(("context", "question", "options"), asked[1], strict=True))
    for (context, question, options), got in zip(
        asked, chooser.choose([asked[0], as_dict]), strict=True
    ):
        rows = [chooser.tokenizer.encode(context, f"{question} {option}") for option in options]
        first = len(chooser.tokenizer.ids(context)) + 1
        types = [[0] * first + [1] * (len(row) - first - 1) + [2] for row in rows]
        logits = [
            chooser([[r]], token_type_ids=[[t]]).logits.item()
            for r, t in zip(rows, types, strict=True)
        ]
        assert got.scores == pytest.approx(softmax(np.array(logits)))
        assert (got.index, got.option) == (np.argmax(logits), options[np.argmax(logits)])
