from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import random_checkpoint, small_tokenizer
from tests.tasks.helpers import TAGS, TEXTS, call, model, softmax, spy
from xlnet_ref import Model, XLNetWarning
from xlnet_ref.tasks import schemes
from xlnet_ref.text.words import align_words, join_words


def test_a_word_has_the_tag_of_its_first_token():
    tagger = model("token", labels=TAGS)
    for text, result in zip(TEXTS, tagger.tag(TEXTS), strict=True):
        expected, spans = softmax(call(tagger, text).logits[0]), tagger.tokenizer.spans(text)[1]
        for word in result.words:
            first = next(n for n, (a, b) in enumerate(spans) if b > max(a, word.start))
            assert word.label == TAGS[expected[first].argmax()]
            assert word.score == pytest.approx(expected[first].max())
        groups = schemes.entities([word.label for word in result.words])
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


@pytest.mark.parametrize("tags", ["B-X M-X E-X S-X", "B-X I-X L-X U-X", "B-X I-X E-X S-X"])
def test_bmes_bilou_and_iobes_mark_the_same_entities(tags):
    labels = tags.split()
    assert schemes.entities(labels) == [("X", 0, 3), ("X", 3, 4)]
    assert schemes.spread(labels[3], 3, labels) == labels[:3]
    assert schemes.spread(labels[0], 2, labels) == labels[:2]


def test_numbered_tags_are_listed_word_by_word():
    with pytest.warns(XLNetWarning, match="`label_names`"):
        (result,) = model("token").tag([TEXTS[0]])
    assert result.words and result.entities == result.words


def test_a_tag_without_a_prefix_is_an_entity_of_its_own():
    (result,) = model("token", labels=("NOUN", "L", "M")).tag([TEXTS[4]])
    assert result.entities == result.words


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("住 在 上 海 。", "住在上海。"),
        ("他 在 1 9 9 8 年 去 了 New York 的 公 园", "他在1998年去了New York的公园"),
        ("I saw a 上 海 map", "I saw a 上海 map"),
        ("서울 에 살다", "서울 에 살다"),
    ],
)
def test_words_are_joined_as_people_write_them(words, text):
    joined, spans = join_words(words.split())
    assert joined == text and [joined[a:b] for a, b in spans] == words.split()


def test_chinese_is_read_alike_in_training_as_words_and_as_text(monkeypatch):
    text, checkpoint = "朋友住在上海附近", random_checkpoint("token", labels=TAGS, vocab_size=402)
    tokenizer = small_tokenizer().with_tokens(["上海", "附近"])
    tagger = Model(replace(checkpoint, tokenizer=tokenizer))
    seen = spy(tagger, monkeypatch)
    (plain,), (listed,) = tagger.tag([text]), tagger.tag([list(text)])
    ids, taught = align_words(tokenizer, list(text))
    assert [segment.token_BT[0, :-2].tolist() for segment, _ in seen] == [ids, ids]
    assert [token is None for token in taught[4:]] == [False, True, False, True]
    assert [e.text for e in plain.entities] == [e.text.replace(" ", "") for e in listed.entities]
