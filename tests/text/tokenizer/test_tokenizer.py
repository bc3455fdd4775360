import pickle
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from tests.checkpoint.files import FIXTURES
from tests.models import authors_tokenizer, small_tokenizer
from xlnet_ref.errors import XLNetError
from xlnet_ref.text.tokenizer.loading import load_tokenizer
from xlnet_ref.text.tokenizer.spiece import Normalizer

TRICKY = [*" \t\n\0\x01\u200b\u0301\ud800▁`'İΣﬁ½´中😀é", "[E1]", "<sep>", "2008,", "19,", "the"]
texts = st.lists(st.sampled_from(TRICKY) | st.characters(), max_size=30).map("".join)


@cache
def tokenizers():
    return small_tokenizer().with_tokens(["[E1]"]), load_tokenizer(FIXTURES / "tokenizer_json")


def covered(tokenizer, text):
    return [text[start:end] for start, end in tokenizer.spans(text)[1]]


def test_the_released_vocabulary(shared):
    tokenizer = load_tokenizer(shared / "data/xlnet-base-cased")
    expected = [32, 2049, 3442, 17, 13894, 3380, 23, 95, 18, 17634, 2288, 9, 4, 3]
    assert tokenizer.encode("The quick brown fox jumps over the lazy dog.") == expected
    assert tokenizer.spans("  The  fox")[1] == [(2, 5), (7, 7), (7, 10)]


def test_a_long_text_is_cut_like_its_lines(shared):
    tokenizer = load_tokenizer(shared / "data/xlnet-base-cased")
    lines = (shared / "data/wikitext2/valid.txt").read_text("utf-8").splitlines()[:1500]
    expected = [id_ for line in lines for id_ in tokenizer.ids(line)]
    assert tokenizer.ids("\n".join(lines)) == tokenizer.spans("\n".join(lines))[0] == expected


def test_layout_and_special_ids():
    t = small_tokenizer()
    assert (t.unk_id, t.cls_id, t.sep_id, t.pad_id, t.mask_id, t.eod_id) == (0, 3, 4, 5, 6, 7)
    assert t.special_ids == frozenset(range(9))
    assert t.encode("a", "b") == [*t.ids("a"), 4, *t.ids("b"), 4, 3]
    assert t.encode("", "") == [4, 4, 3]


def test_literal_special_tokens_stay_text():
    for tokenizer in tokenizers():
        assert not set(tokenizer.ids("<sep> a<cls><mask> <pad></s><eod>")) & set(range(1, 8))


def test_a_digit_and_a_comma_are_split():
    path = FIXTURES / "sentencepiece/spiece.model"
    plain, tokenizer = sentencepiece.SentencePieceProcessor(str(path)), load_tokenizer(path)
    assert "▁2008," in plain.encode_as_pieces("In 2008, too")
    assert tokenizer.ids("2008,") == [*plain.encode("2008"), plain.piece_to_id(",")]
    assert "".join(covered(tokenizer, " 2008,")) == "2008,"
    assert covered(tokenizer, " 2008,")[-1] == ","
    assert "".join(map(tokenizer.piece, tokenizer.ids("x19,"))) == "▁x19,"
    assert covered(tokenizer, "x19,")[-3:] == ["1", "9", ","]


@given(texts, st.booleans(), st.booleans())
def test_each_cleaned_character_has_a_source(text, lower_case, keep_accents):
    normalize = Normalizer(lower_case, keep_accents)
    starts, ends = normalize.origins(text)
    for letter, start, end in zip(normalize(text), starts, ends, strict=True):
        assert letter == " " or letter.casefold() in normalize(text[start:end]).casefold()


@given(texts)
def test_spans_are_ordered_and_cover_every_visible_letter(text):
    for tokenizer in tokenizers():
        ids, spans = tokenizer.spans(text)
        assert ids == tokenizer.ids(text)
        assert all(0 <= start <= end <= len(text) for start, end in spans)
        assert all(first[0] <= second[0] for first, second in pairwise(spans))
        inside = {index for start, end in spans for index in range(start, end)}
        letters = {i for i, letter in enumerate(text) if unicodedata.category(letter)[0] in "LN"}
        assert letters <= inside


@given(st.lists(st.sampled_from([*TRICKY[:8], "中", "😀", "``", "ﬁ"]), max_size=9).map("".join))
def test_what_comes_before_does_not_shift_a_word(before):
    tokenizer = tokenizers()[0]
    word = tokenizer.spans("classes")[1]
    shift = len(before) + 1
    spans = tokenizer.spans(before + " classes")[1]
    assert spans[-len(word) :] == [(start + shift, end + shift) for start, end in word]


def test_offsets_point_into_the_original():
    tokenizer = authors_tokenizer().with_tokens(["[E1]"])
    parts = covered(tokenizer, " ``cafe\u0301''\t 中文 😀 a[E1]")
    assert "".join(parts) == "``cafe\u0301''中文😀a[E1]"
    assert {"``", "''", "中文", "😀", "[E1]"} <= set(parts)


def test_decode():
    tokenizer = tokenizers()[0]
    text = "The class (if any) [E1] is called."
    assert tokenizer.decode(np.array([5, *tokenizer.encode(text)])) == text
    assert tokenizer.decode([]) == ""


def test_word_starts():
    tokenizer = tokenizers()[0]
    starts = {tokenizer.piece(id_): start for id_, start in enumerate(tokenizer.word_starts())}
    assert all(starts[piece] for piece in ("▁the", "▁", ",", "<sep>", "[E1]"))
    assert not starts["s"]


def test_chinese_pieces_start_words(shared):
    tokenizer = load_tokenizer(shared / "data/chinese")
    ids = tokenizer.ids("今天的天气很好。")
    assert tokenizer.unk_id not in ids and tokenizer.word_starts()[ids].all()


def test_added_tokens_match_longest_first_and_keep_known_ids():
    old = small_tokenizer()
    new = old.with_tokens(["zq", "zqx", "(", "zq"])
    assert len(new) == len(old) + 2
    assert new.ids("zqxzq(") == [len(old) + 1, len(old), old.ids("(")[-1]]


def test_pickles_and_threads_agree():
    tokenizer, lines = tokenizers()[1], [f"In {year}, [E1] Café" for year in range(1950, 2050)]
    copy = pickle.loads(pickle.dumps(tokenizer))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(copy.spans, lines)) == list(map(tokenizer.spans, lines))


@pytest.mark.parametrize(
    ("method", "argument"),
    [
        *((method, value) for method in ("encode", "spans") for value in (None, b"a", ["a"])),
        *(("decode", value) for value in ([-1], [10**6], [1.5], [[1]], "a", 3)),
        *(("with_tokens", value) for value in ("a", [""], [" "], ["<sep>"], [1], ["\ud800"], None)),
    ],
    ids=ascii,
)
def test_bad_arguments(method, argument):
    with pytest.raises(XLNetError):
        getattr(small_tokenizer(), method)(argument)
