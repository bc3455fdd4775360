"""The update, dropout's masks, and the passes of a held-out check."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.devices import DEVICE
from tests.models import generators, random_checkpoint
from tests.onnx.running.test_engine_graph import random_segment
from tests.onnx.training.batches import gradients_of, random_batch, trainers
from xlnet_onnx.running.devices import Device, find_device
from xlnet_onnx.training import optimizer
from xlnet_onnx.training.feeds import STARTS, Noise
from xlnet_ref.training.optimizer import FLUSH_EVERY
from xlnet_ref.training.trainer import State, UpdateRule

rules = st.builds(
    UpdateRule,
    weight_decay=st.sampled_from([0, 0.3]),
    clip=st.sampled_from([0, 1.0, 1e3]),
    layer_decay=st.sampled_from([1, 0.5]),
    eps=st.sampled_from([1e-8, 0.1]),
)


def offer(trainer, gradients):
    remaining = iter(gradients)
    trainer.reduce(lambda summed: np.copyto(summed.ravel(), np.ravel(next(remaining))))


@settings(max_examples=settings().max_examples // 2)
@given(rng=generators, rule=rules, threads=st.integers(1, 3))
def test_the_update_is_numpys(monkeypatch, rng, rule, threads):
    monkeypatch.setattr(optimizer, "BLOCK", 250)
    checkpoint = random_checkpoint("sequence")
    graph, spec = trainers(checkpoint, rule, device=find_device(DEVICE, threads))
    for rate in (0.1, 0.03, 0.05):
        gradients = [rng.normal(size=x.shape) for x in checkpoint.tensors.values()]
        offer(graph, gradients), offer(spec, gradients)
        assert graph.update(rate) == pytest.approx(spec.update(rate), rel=1e-6)
    found, expected = graph.state(), spec.state()
    assert found.steps == expected.steps == 3
    for group in ("weights", "first", "second"):
        for name, array in getattr(expected, group).items():
            tolerance = 1e-6 * np.abs(array).max()
            assert_allclose(getattr(found, group)[name], array, rtol=1e-5, atol=tolerance)


def test_a_gradient_that_is_not_finite_changes_nothing():
    checkpoint = random_checkpoint("token", dtype="float32")
    graph, _ = trainers(checkpoint)
    offer(graph, [np.inf] + [1] * len(checkpoint.tensors))
    assert graph.update(0.1) == np.inf
    assert graph.state().steps == 0
    for name, weight in graph.state().weights.items():
        assert_array_equal(weight, checkpoint.tensors[name])


def test_moments_never_become_subnormal():
    weights, moment = {"w": np.ones(2, np.float32)}, np.float32([1e-31, 0.5])
    state = State(weights, {"w": -moment}, {"w": moment}, FLUSH_EVERY - 1)
    adam = optimizer.DeviceAdamW(find_device(DEVICE, 1), state, UpdateRule())
    adam.step(0.1)
    assert_allclose(adam.first["w"], [0, -0.45], rtol=1e-6)
    assert_allclose(adam.second["w"], [0, 0.4995], rtol=1e-6)


@given(rng=generators, clamp_len=st.sampled_from([-1, 5]))
def test_a_decoders_positions_and_masks_are_followed(rng, clamp_len):
    graph, spec = trainers(random_checkpoint("language", clamp_len=clamp_len))
    ours = theirs = None
    for _ in range(3):
        segment = random_segment(rng, 2, theirs.real_BM.shape[1] if theirs else 0, True)
        (found, ours), (expected, theirs) = (
            graph.encode(segment, ours),
            spec.encode(segment, theirs),
        )
        assert_allclose(found, expected, atol=1e-4)


def test_measuring_adds_nothing_and_an_update_clears_the_sum():
    checkpoint = random_checkpoint("token")
    graph, spec = trainers(checkpoint)
    batch = random_batch(np.random.default_rng(0), checkpoint.config)
    assert graph.run(batch, None, 0, None).loss == pytest.approx(
        spec.run(batch, None, 0, None).loss
    )
    assert not any(gradient.any() for gradient in gradients_of(graph).values())
    graph.run(batch, None, 1, None)
    assert graph.update(0.1) > 0
    assert not any(gradient.any() for gradient in gradients_of(graph).values())


def test_masks_drop_their_share_and_do_not_depend_on_earlier_batches():
    config = random_checkpoint(dropout=0.1, dropatt=0.4, summary_last_dropout=0).config
    noise = Noise(config, Device())
    short, long = noise.covering(1, 4, 4), noise.covering(8, 50, 50)
    assert short.keys() == {"noise/0.1", "noise/0.4"}
    for rate in (0.1, 0.4):
        mask = np.asarray(short[f"noise/{rate}"])
        assert mask.size > STARTS
        assert ((mask == 0).mean(), mask.mean()) == pytest.approx((rate, 1), abs=2e-3)
        assert_array_equal(np.asarray(long[f"noise/{rate}"])[: mask.size], mask)


def test_the_noise_covers_the_sinusoids_of_a_long_memory():
    config = random_checkpoint(n_head=1).config
    (mask, *_) = Noise(config, Device()).covering(2, 1, 1000).values()
    assert mask.shape[0] >= STARTS + 2 * 1000 * config.d_model
