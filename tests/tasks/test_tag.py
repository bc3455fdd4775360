from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tasks.helpers import TAGS, TEXTS, call, model, softmax
from xlnet_ref.tasks import metrics


def test_a_word_has_the_tag_of_its_first_token():
    tagger = model("token", labels=TAGS)
    for text, result in zip(TEXTS, tagger.tag(TEXTS), strict=True):
        expected, spans = softmax(call(tagger, text).logits[0]), tagger.tokenizer.spans(text)[1]
        for word in result.words:
            first = next(n for n, (a, b) in enumerate(spans) if b > max(a, word.start))
            assert word.label == TAGS[expected[first].argmax()]
            assert word.score == pytest.approx(expected[first].max())
        groups = metrics.entities([word.label for word in result.words])
        assert [(e.label, e.start, e.end) for e in result.entities] == [
            (kind, result.words[a].start, result.words[b - 1].end) for kind, a, b in groups
        ]


def test_punctuation_around_a_word_stands_alone():
    (result,) = model("token", labels=TAGS).tag('  "Ada\'s café", said @bob (x-y).')
    words = ['"', "Ada's", "café", '",', "said", "@bob", "(", "x-y", ")."]
    assert [word.text for word in result.words] == words


def test_given_words_each_get_one_tag():
    words = ["New York", "\x07", "is", "big."]
    (result,) = model("token", labels=TAGS).tag([words])
    assert [word.text for word in result.words] == words


@given(st.text(max_size=80))
def test_offsets_point_into_the_text_as_given(text):
    (result,) = model("token", labels=TAGS).tag([text], window=16)
    assert all(text[t.start : t.end] == t.text != "" for t in result.words + result.entities)
    assert all(a.end <= b.start for a, b in pairwise(result.words))
