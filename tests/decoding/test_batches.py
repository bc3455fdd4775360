"""How much work goes into one call: it changes no answer, but decides the speed and the memory."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.models import random_model
from tests.tasks.helpers import model, spy
from tests.tasks.test_seq2seq import writer
from xlnet_ref import XLNetError
from xlnet_ref.tasks import generate, score, seq2seq
from xlnet_ref.tasks.filler import Filler, reads_once


def backend(**settings):
    usual = {"mem_len": None, "same_length": False, "objective": "plm"}
    return SimpleNamespace(config=SimpleNamespace(**usual | settings), keeps_positions=True)


@pytest.mark.parametrize(
    ("lengths", "steps", "beams", "settings", "sizes"),
    [
        ([3] * 130, 5, 1, {}, [64, 64, 2]),
        ([3] * 30, 5, 5, {}, [12, 12, 6]),
        ([1000] * 9, 24, 1, {}, [8, 1]),
        ([1000] * 9, 25, 1, {}, [7, 2]),
        ([1000] * 9, 8, 3, {}, [8, 1]),
        ([1000] * 9, 9, 3, {}, [7, 2]),
        ([1000] * 9, 500, 1, {"mem_len": 1024}, [8, 1]),
        ([1000] * 9, 500, 1, {"mem_len": 1025}, [7, 2]),
        ([1024] * 9, 500, 1, {"mem_len": 5}, [8, 1]),
        ([1025] * 9, 500, 1, {"mem_len": 5}, [7, 2]),
        ([100, 68, 84], 3, 1, {}, [3]),
        ([100, 67, 84], 3, 1, {}, [2, 1]),
        ([2048, 2048, 2047, 2047], 1, 1, {}, [1, 1, 2]),
        ([5, 5, 4], 9, 1, {"same_length": True}, [2, 1]),
    ],
)
def test_prompts_share_a_batch_within_its_rows_keys_and_padding(
    lengths, steps, beams, settings, sizes
):
    rows = [SimpleNamespace(prompt=[0] * length) for length in lengths]
    batches = generate._batches(backend(**settings), rows, 2048, steps, beams)
    assert [len(batch) for batch in batches] == sizes


def test_fill_caches_its_context_for_two_blanks_or_more_if_that_fits():
    asked = [(1, 9, 1, 8), (1, 8176, 2, 8), (1, 8177, 2, 8), (2, 4072, 3, 8), (2, 4073, 3, 8)]
    assert [reads_once(backend(), *x) for x in asked] == [False, True, False, True, False]
    for other in {"objective": "mlm"}, {"same_length": True}:
        assert not reads_once(backend(**other), 1, 9, 2, 5)


def test_fill_reads_again_in_batches_and_keeps_at_least_five_beams(monkeypatch):
    lm = random_model(text=True, objective="mlm")
    seen, lm._backend.batch_tokens = spy(lm, monkeypatch), 17
    lm.fill([[30, None, None, 31]], top_k=1)
    assert [x.token_BT.shape for x, _ in seen] == [(1, 6), (4, 6), (1, 6)]


@pytest.mark.parametrize(("beams", "most", "sizes"), [(1, 35, [3, 3, 1]), (2, 99, [4, 3])])
def test_a_batch_of_sources_is_limited_by_its_states(monkeypatch, beams, most, sizes):
    own = writer()
    monkeypatch.setattr(seq2seq, "KEPT_TOKENS", 9)
    monkeypatch.setattr(seq2seq, "_BASE_STATES", 10 * own.config.n_layer * own.config.d_model)
    monkeypatch.setattr(seq2seq, "BATCH_TOKENS", most)
    seen, length = spy(own, monkeypatch), len(own.tokenizer.ids("a")) + 1
    own.seq2seq(["a"] * 7, num_beams=beams, max_new_tokens=10 - length)
    assert [len(x.token_BT) for x, past in seen if not past] == sizes


def test_a_source_is_read_in_the_window_that_is_given(monkeypatch):
    own, text = writer(), "a " * 30
    seen, length = spy(own, monkeypatch), len(own.tokenizer.ids(text)) + 1
    own.seq2seq([text], window=length - 3, max_new_tokens=1, num_beams=1)
    assert [x.token_BT.shape[1] for x, _ in seen] == [3, length - 3, 1]


def test_a_template_has_a_limit(monkeypatch):
    monkeypatch.setattr(seq2seq, "MAX_TARGET", 4)
    assert len(writer().seq2seq([("a", "<mask>" * 3)])[0].token_ids) == 4
    for count in 4, 5:
        with pytest.raises(XLNetError, match=f"has {count} tokens"):
            writer().seq2seq([("a", "<mask>" * count)])


@pytest.mark.parametrize(
    ("turns", "starts"),
    [([10, 11], [6, 6]), ([10, 12], [6, 8]), ([10, 8], [6, 6]), ([10, 7], [6, 3])],
)
def test_fills_window_moves_once_a_blank_is_within_a_quarter_of_its_edge(turns, starts):
    filler, found = Filler(random_model()._backend, [[9] * 30], [turns], 5, 8), []
    for _ in turns:
        filler.next_states(), filler.advance(np.array([0]), np.array([9]))
        found.append(filler._window.start)
    assert found == starts


@pytest.mark.parametrize(
    ("lengths", "calls"), [([8], [8]), ([9], [1, 2, 2, 2, 2]), ([9, 9], [9]), ([9, 8], [9])]
)
def test_score_reads_one_long_text_in_steps(monkeypatch, lengths, calls):
    lm = model("language")
    monkeypatch.setattr(score, "_STEP", 2)
    seen = spy(lm, monkeypatch)
    lm.score([[30] * length for length in lengths])
    assert [x.token_BT.shape[1] for x, _ in seen] == calls
