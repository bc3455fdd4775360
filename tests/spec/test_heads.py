import numpy as np
import pytest
from hypothesis import given

from tests.spec.examples import assert_close, configs, randoms
from xlnet_ref.spec.answers import Passage, beam_head
from xlnet_ref.spec.config import Run
from xlnet_ref.spec.heads import summary_weights


@pytest.mark.parametrize(
    ("summary_type", "expected"),
    [
        ("last", [[0, 0, 0, 1], [0, 1, 0, 0]]),
        ("first", [[0, 0, 1, 0], [1, 0, 0, 0]]),
        ("mean", [[0, 0, 0.5, 0.5], [0.5, 0.5, 0, 0]]),
    ],
)
def test_a_summary_never_reads_padding(summary_type, expected):
    real = np.array([[0, 0, 1, 1], [1, 1, 0, 0]], bool)
    assert summary_weights(summary_type, real).tolist() == expected


@given(randoms(), configs())
def test_ends_follow_the_most_likely_allowed_start(r, config):
    p, h, allowed, cls = r.beam_head(), r.states(), r.real(), r.positions()
    (start, end, _), _ = beam_head(p, config, h, Passage(allowed, cls, None), Run())
    most_likely = np.where(allowed, start, -np.inf).argmax(axis=1)
    assert_close(end, beam_head(p, config, h, Passage(allowed, cls, most_likely), Run())[0][1])


@given(randoms(), configs())
def test_answerability_is_not_told_the_true_start(r, config):
    p, h, allowed, cls = r.beam_head(), r.states(), r.real(), r.positions()
    told, _ = beam_head(p, config, h, Passage(allowed, cls, r.positions()), Run())
    untold, _ = beam_head(p, config, h, Passage(allowed, cls, None), Run())
    assert_close(told[2], untold[2], 0)
