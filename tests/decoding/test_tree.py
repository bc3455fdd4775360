"""Beams that share a row of the cache, against a cache for each beam on paper.py."""

from copy import copy
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.decoding.test_plain_loops import Reader, prompts, thrice, words, writer, writers
from tests.models import random_model
from tests.tasks.helpers import spy
from xlnet_ref import XLNetError
from xlnet_ref.decoding import decoder
from xlnet_ref.decoding.decoder import Decoder, check_beams, held_keys, in_blocks
from xlnet_ref.text.layout import pad_left


@thrice
@given(writers, prompts, st.integers(1, 3), st.sampled_from([1, 32]), st.booleans(), st.data())
def test_any_tree_of_beams_gives_the_logits_of_each_alone(
    writer, prompts, reread, dead, shares, data
):
    lm, count = writer[0], 4 if shares else decoder.MAX_LANES + 1
    causal, bound = lm.config.objective == "ar", lm.config.mem_len or 512
    ours = Decoder(lm._backend, pad_left(prompts, -1), causal, count, reread=reread, bound=bound)
    readers = [Reader(*writer, prompt, 512, reread) for prompt in prompts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder, "DEAD_KEYS", dead)
        patch.setattr(decoder, "IDLE_ROWS", 1 / 8 if dead == 1 else 0.6)
        for _ in range(6):
            (found,) = ours.next_logits()
            np.testing.assert_allclose(found, [each.logits for each in readers], atol=1e-10)
            steps = st.tuples(st.integers(0, len(readers) - 1), words)
            chosen = data.draw(st.lists(steps, min_size=1, max_size=4))
            ours.advance(*np.array(chosen).T)
            readers = [readers[parent].after(token) for parent, token in chosen]


def grown(given, parents, steps, beams=4, texts=1, **settings):
    """After each step: the cache's rows, its keys, and whether it was copied."""
    backend, copies = copy(random_model(**settings)._backend), []
    take = backend.take
    backend.take = lambda *chosen: copies.append(1) or take(*chosen)
    tree = Decoder(backend, np.full((texts, given), 9), False, beams)
    for step in range(steps):
        tree.next_states()
        parent_B = np.array(parents(step))
        tree.advance(parent_B, parent_B + 9)
        yield *tree.mems.real_BM.shape, bool(copies and copies.pop())


@pytest.mark.parametrize(("given", "first_copy"), [(2, 11), (160, 15)])
def test_dead_branches_go_once_they_are_32_and_a_quarter_of_the_rest(given, first_copy):
    found = list(grown(given, lambda _: [0] * 4, first_copy + 2))
    assert found[:first_copy] == [(1, given + 4 * n, False) for n in range(first_copy)]
    live = given + first_copy
    assert found[first_copy:] == [(1, live, True), (1, live + 4, False)]


def test_finished_texts_leave_the_cache_an_eighth_at_a_time():
    found = grown(3, lambda step: range(15 - step), 5, texts=16)
    expected = [(16, False), (14, True), (14, False), (12, True), (12, False)]
    assert [(rows, copied) for rows, _, copied in found] == expected


@pytest.mark.parametrize(
    ("beams", "settings", "rows"),
    [(64, {}, 1), (65, {}, 3), (3, {"attn_type": "uni", "same_length": True}, 3)],
)
def test_beams_that_cannot_share_get_a_row_each(beams, settings, rows):
    found = list(grown(5, lambda step: [0, 1, 2] if step else [0] * 3, 2, beams, **settings))
    assert found == [(rows, 5, rows > 1), (rows, 6 if rows > 1 else 8, False)]
    backend = random_model(**settings)._backend
    assert held_keys(backend, beams, 100, 7) == 100 * (1 if rows == 1 else beams) + 7 * beams


def test_greedy_decoding_needs_no_positions_or_mask(monkeypatch):
    lm = random_model()
    seen = spy(lm, monkeypatch)
    lm.generate_many([[9, 10], [11]], max_new_tokens=3)
    assert [(x.position_BT, x.memory_BTM) for x, _ in seen] == [(None, None)] * 3


def test_the_limits_on_beams_and_on_logits():
    config = SimpleNamespace(n_layer=4, d_model=256, same_length=False, vocab_size=2**20 - 1)
    backend = SimpleNamespace(config=config, keeps_positions=True)
    check_beams(backend, 2, 2**20 - 6, 3), check_beams(backend, 1, 2**21, 3)
    with pytest.raises(XLNetError, match="2 beams of 1,048,574 tokens would hold 1,073,742,848 "):
        check_beams(backend, 2, 2**20 - 5, 3)
    assert [len(x) for x in in_blocks(backend, np.zeros((9, 1)))] == [4, 4, 1]
    config.vocab_size = 2**23
    assert [len(x) for x in in_blocks(backend, np.zeros((2, 1)))] == [1, 1]


def test_a_text_with_nothing_in_the_cache_can_be_the_last_one_left():
    lm, theta = writer("plm", None)
    ours = Decoder(lm._backend, pad_left([[1, 2, 3], []], -1), False, 2, reread=2)
    ours.next_states(), ours.advance(np.array([1]), np.array([4]))
    assert ours.mems is None
    expected = Reader(lm, theta, [], 512, 2).after(4).logits
    np.testing.assert_allclose(next(ours.next_logits())[0], expected, atol=1e-10)
