import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import small_tokenizer
from xlnet_ref import XLNetError
from xlnet_ref.text import layout, words
from xlnet_ref.text.tokenizer.settings import MIN_WINDOW

SEP, CLS, PAD = 4, 3, 5


def test_rows_are_closed_and_padded_on_the_left():
    tokenizer = small_tokenizer()
    batch = layout.batch(tokenizer, [layout.row(tokenizer, [10], [11]), layout.row(tokenizer, [])])
    assert batch.token_BT.tolist() == [[10, SEP, 11, SEP, CLS], [PAD, PAD, PAD, SEP, CLS]]
    assert batch.segment_id_BT.tolist() == [[0, 0, 1, 1, 2], [3, 3, 3, 0, 2]]
    assert batch.real_BT.tolist() == [[True] * 5, [False, False, False, True, True]]


@given(st.integers(0, 30), st.integers(0, 30), st.integers(4, 40))
def test_truncation_takes_from_the_longer_text(a, b, max_length):
    first, second = layout.cut(small_tokenizer(), [1] * a, [2] * b, max_length)
    while a + b + 3 > max_length:
        a, b = (a - 1, b) if a > b else (a, b - 1)
    assert (len(first), len(second)) == (a, b)


@given(st.integers(0, 90), st.none() | st.integers(0, 90), st.integers(MIN_WINDOW, 40))
def test_windows_hold_every_token_in_its_segment(a, b, window):
    tokenizer = small_tokenizer()
    first, second = list(range(100, 100 + a)), None if b is None else list(range(200, 200 + b))
    rows = list(layout.windows(tokenizer, first, second, window))
    whole = layout.row(tokenizer, first, second)
    assert all(len(row) <= window and row.ids[-2:] == [SEP, CLS] for row in rows)
    placed = {pair for row in rows for pair in zip(row.ids, row.segments, strict=True)}
    assert placed >= set(zip(whole.ids, whole.segments, strict=True))
    assert len(whole) > window or rows == [whole]


def test_a_short_text_is_repeated_beside_a_long_one():
    short, long = [10, 11], list(range(100, 160))
    tokenizer = small_tokenizer()
    assert all(row.ids[:3] == [*short, SEP] for row in layout.windows(tokenizer, short, long, 16))
    assert all(row.ids[-4:-2] == short for row in layout.windows(tokenizer, long, short, 16))


@pytest.mark.parametrize("stride", [None, 1, 7, 1000])
def test_answer_windows_cover_the_paragraph_and_locate_spans(stride):
    tokenizer, paragraph = small_tokenizer(), "The café is  bound to a name. " * 6 + "Zebra"
    windows = list(layout.answer_windows(tokenizer, "Who?", paragraph, 32, stride))
    assert {s for w in windows for s in w.spans} == set(tokenizer.spans(paragraph)[1])
    assert windows[0].locate(len(paragraph) - 5, len(paragraph)) is None
    first, last = windows[0].locate(4, 8)
    assert paragraph[windows[0].spans[first][0] : windows[0].spans[last][1]] == "café"
    for window in windows:
        ruled_out = [id_ for id_, ok in zip(window.row.ids, window.allowed, strict=True) if not ok]
        assert len(window.row) <= 32 and ruled_out == [SEP, *tokenizer.ids("Who?"), SEP]


def test_a_question_that_fills_the_window_is_refused():
    with pytest.raises(XLNetError, match="larger window"):
        list(layout.answer_windows(small_tokenizer(), "why " * 30, "Because it is.", 16))


def test_a_label_never_sits_on_a_lone_space():
    tokenizer = small_tokenizer()
    ids, firsts = words.align_words(tokenizer, ["The", "(", "\t", "", "."])
    assert "▁" in map(tokenizer.piece, ids)
    pieces = [None if n is None else tokenizer.piece(ids[n]) for n in firsts]
    assert pieces == ["▁The", "(", None, None, "."]
