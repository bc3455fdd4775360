"""Integrated gradients, against differences of the array call's logits."""

from html.parser import HTMLParser

import numpy as np
import pytest

import xlnet_ref
from tests.models import random_model
from tests.tasks.helpers import LONG, bert, model
from tests.training.runs import REVIEWS
from xlnet_ref import XLNetError
from xlnet_ref.cli.main import main

LABELS = ("a", "b", "c")


def test_each_words_score_is_its_path_integral():
    classifier, words = model("sequence", labels=LABELS), ["The", "xylophone", "is", "bound"]
    tokenizer, table = classifier.tokenizer, classifier.tensors["transformer.word_embedding.weight"]
    owner = np.array([n for n, word in enumerate(words) for _ in tokenizer.ids(word)] + [-1, -1])
    text = table[tokenizer.encode(" ".join(words))]
    move = (text - table[tokenizer.pad_id]) * (owner >= 0)[:, None]
    line = text - ((np.arange(400) + 0.5) / 400)[:, None, None] * move

    def logit(embedded):
        types = [[0] * (len(owner) - 1) + [2]] * len(embedded)
        return classifier(inputs_embeds=embedded, token_type_ids=types).logits[:, 1]

    nudges = (1e-5 * move * (owner == n)[:, None] for n in range(4))
    expected = [np.mean(logit(line + x) - logit(line - x)) / 2e-5 for x in nudges]
    (found,) = classifier.attribute([" ".join(words)], label="b", steps=200)
    assert (found.words, found.label) == (tuple(words), "b")
    assert found.scores == pytest.approx(expected, abs=1e-4)
    assert found.change == pytest.approx(np.subtract(*logit(np.stack([text, text - move]))))
    (rough,) = classifier.attribute([" ".join(words)], label=1, steps=1)
    assert abs(found.delta) < 1e-6 < 1e-3 < abs(rough.delta)
    assert rough.delta == pytest.approx(sum(rough.scores) - found.change)


@pytest.mark.parametrize("make", [model, bert])
@pytest.mark.parametrize("text", ["", " \x07 ", "Café, 中文 <sep>!", ("One text.", "And another")])
def test_the_scores_sum_to_the_change_for_the_predicted_label(make, text):
    classifier = make("sequence", labels=LABELS)
    (found,) = classifier.attribute([text])
    assert found.label == classifier.classify([text])[0].label
    assert "".join(found.words) == "".join("".join(text).split())
    assert abs(found.delta) <= 0.02 * max(abs(found.change), 0.1)


def test_a_long_text_is_read_in_windows_and_what_passes_through_memory_is_in_delta():
    (apart,) = bert("sequence", labels=LABELS).attribute([LONG], window=32, steps=64)
    (remembering,) = model("sequence", labels=LABELS).attribute([LONG], window=32, steps=64)
    assert all(apart.scores) and all(remembering.scores)
    assert abs(apart.delta) < 1e-5 < 1e-3 < abs(remembering.delta)


def test_the_change_of_a_long_text_is_from_a_text_of_pads_with_its_own_memory():
    classifier, blank = (random_model("sequence", text=True, labels=("a",)) for _ in range(2))
    (found,) = classifier.attribute([LONG], window=32, steps=1)
    table = blank.tensors["transformer.word_embedding.weight"]
    ordinary = [n for n in range(len(table)) if n not in (3, 4)]  # <cls> and <sep>
    table[ordinary] = table[blank.tokenizer.pad_id]
    logits = [x.classify([LONG], window=32)[0].score for x in (classifier, blank)]
    assert found.change == pytest.approx(logits[0] - logits[1])


def test_a_trained_model_points_at_the_word_that_decides(tmp_path):
    options = {"source": model("language"), "steps": 60, "learning_rate": 0.01, "quiet": True}
    trained = xlnet_ref.finetune("classify", REVIEWS, out=tmp_path, **options).model
    (found,) = trained.attribute(["the name is true"])
    (against,) = trained.attribute(["the name is false"], label="true")
    assert np.argmax(np.subtract(found.scores, against.scores)) == 3


def test_the_users_text_stays_text_on_the_page_and_in_the_terminal(tmp_path, capsys, monkeypatch):
    model("sequence", labels=("<i>", "<u>")).save(tmp_path / "model")
    page, text = tmp_path / "words.html", 'x<script>alert(1)</script>y a"onclick="b c\x1b[2Jd'
    command = ["attribute", str(tmp_path / "model"), text, "--out", str(page)]
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert [main(command), main(command)] == [0, 0]
    printed = capsys.readouterr().out
    assert "\x1b[30;48;2;" in printed and "\x1b[2J" not in printed
    parser, tags, data = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), data.append
    parser.feed(page.read_text("utf-8"))
    assert tags == {"meta", "title", "style", "p", "h2", "small", "span"}
    assert text.replace("\x1b", "\ufffd") in "".join(data)
    page.write_text("mine")
    assert (main(command), page.read_text()) == (2, "mine")


def test_other_heads_and_unknown_labels_are_refused():
    with pytest.raises(XLNetError, match="explains a classifier"):
        model("language").attribute(["x"])
    with pytest.raises(XLNetError, match="one of a, b, c"):
        model("sequence", labels=LABELS).attribute(["x"], label="d")
