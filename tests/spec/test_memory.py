from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.models import random_model
from tests.spec.examples import assert_close, configs, final_states, randoms
from xlnet_ref.call.backend import plain_segment
from xlnet_ref.spec.backbone import backbone
from xlnet_ref.spec.config import Run
from xlnet_ref.spec.memory import kept_keys

limits = st.none() | st.integers(0, 8)


@given(limits, limits)
def test_memory_gains_the_reused_tokens_and_keeps_the_last(mem_len, reuse_len):
    for known, length in np.ndindex(5, 6):
        keys = list(range(known + length))
        expected = keys[:known] + keys[known:][: reuse_len or None]
        expected = expected[-mem_len:] if mem_len else expected
        assert keys[kept_keys(known, length, mem_len, reuse_len)] == expected


@given(randoms(), configs())
def test_memory_is_each_layers_input(r, config):
    p, text = r.backbone(), r.text(padded=True)
    _, memory, _ = backbone(p, config, text, None, Run())
    below = [replace(p, layers=p.layers[:depth]) for depth in range(1, r.layers)]
    inputs = [p.embedding_VD[text.token_BT], *(final_states(q, config, text) for q in below)]
    assert_close(memory.states_LBMD, inputs)
    assert memory.real_BM.tolist() == text.real_BT.tolist()
    assert all(state.base is None for state in memory.states_LBMD)  # a view would pin all keys


def test_a_memory_without_positions_stands_just_before_position_m():
    backend, ids = random_model("bare")._backend, np.arange(9, 17)[None]
    _, mems = backend.encode(replace(plain_segment(ids[:, :5]), keep=slice(0, 5)), None)
    rest = plain_segment(ids[:, 5:])
    placed = backend.encode(replace(rest, position_BT=np.array([[5, 6, 7]])), mems)[0]
    np.testing.assert_allclose(placed, backend.encode(rest, mems)[0], atol=1e-12)
