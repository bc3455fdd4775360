"""The vectorised attention against the paper's formulas, one loop at a time."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.spec.examples import assert_close, configs, randoms
from xlnet_ref.spec.attention import attention
from xlnet_ref.spec.backbone import mask_and_positions
from xlnet_ref.spec.config import Config, Run
from xlnet_ref.spec.memory import Keys
from xlnet_ref.spec.relative import look_up_offsets, offsets, sinusoids


def plain_sinusoid(offset, width):
    angles = [offset / 10000 ** (d / width) for d in range(0, width, 2)]
    return np.array([*map(math.sin, angles), *map(math.cos, angles)])


@given(st.integers(-100_000, 100_000), st.sampled_from([2, 6, 64]))
def test_sinusoids_follow_the_formula_in_both_types(offset, width):
    for dtype, tolerance in (np.float64, 1e-10), (np.float32, 1e-7):
        encoding = sinusoids(np.array(offset), width, np.dtype(dtype))
        assert encoding.dtype == dtype
        assert_close(encoding, plain_sinusoid(offset, width), tolerance)


def test_offsets_run_from_the_largest_down():
    assert offsets(Config(), 3, 1).tolist() == [[3, 2, 1, 0, -1, -2]]
    assert offsets(Config(clamp_len=0), 3, 1).tolist() == [[3, 2, 1, 0, -1, -2]]
    clamped = offsets(Config(clamp_len=1, bi_data=True), 3, 1)
    assert clamped.tolist() == [[1, 1, 1, 0, -1, -1], [-1, -1, -1, 0, 1, 1]]


@given(randoms())
def test_window_look_up_equals_a_loop_over_offsets(r):
    column = offsets(Config(), r.length, r.memory_length)[0].tolist().index
    keys, position = r.memory_length + r.length, r.memory_length + r.positions(4)
    by_offset = r.normal(r.batch, r.heads, 4, keys + r.length - 1)
    expected = np.empty((r.batch, r.heads, 4, keys))
    for b, h, row, j in np.ndindex(expected.shape):
        expected[b, h, row, j] = by_offset[b, h, row, column(position[b, row] - j)]
    assert_close(look_up_offsets(by_offset, position, keys)[0], expected, 0)


def may_see(config, segment, real_BK, b, row, j):
    length = segment.token_BT.shape[1]
    known = real_BK.shape[1] - length
    token = row if row < length else segment.target_BP[b, row - length]
    offset = known + token - j
    if row < length and offset == 0:
        return True
    if row >= length and not segment.used_BP[b, row - length]:
        return False
    if config.attn_type == "uni" and (offset < 0 or (config.same_length and offset > known)):
        return False
    return real_BK[b, j] and (j < known or segment.order_BTT[b, token, j - known])


def plain_attention(p, config, x_BQD, context_BKD, segment, real_BK):
    (batch, rows, width), keys = x_BQD.shape, real_BK.shape[1]
    length, terms = segment.token_BT.shape[1], p.terms
    known, y = keys - length, np.zeros_like(x_BQD)
    for b, row, h in np.ndindex(batch, rows, p.query_DHE.shape[1]):
        token = row if row < length else segment.target_BP[b, row - length]
        q, weights = x_BQD[b, row] @ p.query_DHE[:, h], {}
        for j in range(keys):
            if not may_see(config, segment, real_BK, b, row, j):
                continue
            offset = known + token - j
            if config.clamp_len > 0:
                offset = max(-config.clamp_len, min(offset, config.clamp_len))
            if config.bi_data and b >= batch // 2:
                offset = -offset
            key_id = 0 if j < known else segment.segment_id_BT[b, j - known]
            k = context_BKD[b, j] @ p.key_DHE[:, h]
            r = plain_sinusoid(offset, width) @ p.position_DHE[:, h]
            s = terms.segment_key_2HE[int(key_id != segment.segment_id_BT[b, token]), h]
            score = (q + terms.content_bias_HE[h]) @ k + (q + terms.position_bias_HE[h]) @ r
            score += (q + terms.segment_bias_HE[h]) @ s
            weights[j] = math.exp(score / math.sqrt(len(q)))
        for j, weight in weights.items():
            value = context_BKD[b, j] @ p.value_DHE[:, h]
            y[b, row] += p.output_DHE[:, h] @ value * weight / sum(weights.values())
    return y


@given(randoms(batch=st.sampled_from([2, 4])), configs() | configs(bi_data=True))
def test_attention_equals_plain_loops(r, config):
    p, (segment, _) = r.attention(), r.two_streams()
    real = np.concatenate([r.coins(r.batch, r.memory_length), segment.real_BT], axis=1)
    x, context = r.states(r.length + segment.target_BP.shape[1]), r.states(real.shape[1])
    keys = Keys(real, np.pad(segment.segment_id_BT, ((0, 0), (r.memory_length, 0))), None)
    y, _ = attention(
        p, config, x, context, mask_and_positions(config, segment, keys, x, Run()), Run()
    )
    assert_close(y, plain_attention(p, config, x, context, segment, real))
