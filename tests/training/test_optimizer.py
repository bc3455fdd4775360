import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import generators
from xlnet_ref.training.optimizer import BLOCK, AdamW, layer_lr_scales, lr_schedule

# Each tensor's shape, whether it decays, and how many layers lie above it.
TENSORS = {
    "transformer.word_embedding.weight": ((BLOCK // 5, 7), True, 2),
    "transformer.mask_emb": ((1, 1, 4), True, 2),
    "transformer.layer.0.rel_attn.r_w_bias": ((2, 3), True, 1),
    "transformer.layer.0.ff.layer_1.bias": ((5,), False, 1),
    "transformer.layer.1.ff.layer_norm.weight": ((5,), False, 0),
    "end_logits.LayerNorm.weight": ((5,), False, 0),
    "logits_proj.weight": ((2, 5), True, 0),
}


@given(generators, st.sampled_from([0, 1.0, 1e6]), st.sampled_from([1.0, 0.5]))
def test_equals_the_textbook_formulas(rng, clip, layer_decay):
    tensors = {name: rng.normal(size=shape) for name, (shape, *_) in TENSORS.items()}
    plain = {name: (tensor.copy(), 0, 0) for name, tensor in tensors.items()}
    optimizer = AdamW(tensors, weight_decay=0.1, clip=clip, layer_decay=layer_decay, eps=1e-3)
    for t in range(1, 5):
        gradients = {name: rng.normal(size=w.shape[::-1]).T for name, w in tensors.items()}
        norm = np.sqrt(sum((g * g).sum() for g in gradients.values()))
        assert optimizer.step(gradients, 0.01) == pytest.approx(norm)
        for name, (w, m, v) in plain.items():
            _, decays, above = TENSORS[name]
            g = gradients[name] * (min(1, clip / norm) if clip else 1)
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            update = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-3) + 0.1 * decays * w
            plain[name] = w - 0.01 * layer_decay**above * update, m, v
            np.testing.assert_allclose(tensors[name], plain[name][0], rtol=0, atol=1e-13)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(bad):
    tensors = {"w": np.ones(2)}
    optimizer = AdamW(tensors)
    assert not np.isfinite(optimizer.step({"w": np.array([1, bad])}, 0.1))
    assert (tensors["w"].tolist(), optimizer.first["w"].tolist()) == ([1, 1], [0, 0])


def test_an_idle_moment_never_becomes_subnormal():
    optimizer = AdamW({"w": np.ones(1, np.float32)})
    for step in range(1100):
        optimizer.step({"w": np.full(1, step == 0, np.float32)}, 0.1)
        assert not 0 < optimizer.first["w"][0] < np.finfo(np.float32).tiny


def test_layers_are_counted_by_number():
    assert layer_lr_scales(["layer.9.q", "layer.11.q"], 0.5) == {"layer.9.q": 0.25, "layer.11.q": 1}


def test_schedules():
    assert [lr_schedule(n, 6, 1 / 3, "linear") for n in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert [lr_schedule(n, 3, 0, "cosine") for n in range(3)] == pytest.approx([1, 0.75, 0.25])
    assert lr_schedule(0, 1, 0.1, "linear") == 1
