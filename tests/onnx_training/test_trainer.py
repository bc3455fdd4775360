"""The update, dropout's masks and the operators."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.models import generators, random_checkpoint
from tests.onnx_training.batches import gradients_of, random_batch, random_memory, trainers
from tests.onnx_training.test_gradients import BERT_CASES, CASES
from xlnet_onnx.training import device, optimizer
from xlnet_onnx.training.device import Device
from xlnet_onnx.training.dropout import STARTS, Noise
from xlnet_ref.training.optimizer import FLUSH_EVERY
from xlnet_ref.training.trainer import State, UpdateRule

HAS_CUDA = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
KERNELS = json.loads((Path(__file__).parents[1] / "onnx_export/cuda_kernels.json").read_text())
rules = st.builds(
    UpdateRule,
    weight_decay=st.sampled_from([0, 0.3]),
    clip=st.sampled_from([0, 1.0, 1e3]),
    layer_decay=st.sampled_from([1, 0.5]),
    eps=st.sampled_from([1e-8, 0.1]),
)


def offer(trainer, gradients):
    remaining = iter(gradients)
    trainer.reduce(lambda summed: np.copyto(summed, next(remaining)))


@settings(max_examples=settings().max_examples // 2)
@given(rng=generators, rule=rules, threads=st.integers(1, 3))
def test_the_update_is_numpys(monkeypatch, rng, rule, threads):
    monkeypatch.setattr(optimizer, "BLOCK", 250)
    checkpoint = random_checkpoint("sequence")
    graph, spec = trainers(checkpoint, rule, device=Device(threads=threads))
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
    adam = optimizer.AdamW(Device(threads=1), state, UpdateRule())
    adam.step(0.1)
    assert_allclose(adam.first["w"].read(), [0, -0.45], rtol=1e-6)
    assert_allclose(adam.second["w"].read(), [0, 0.4995], rtol=1e-6)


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
        mask = short[f"noise/{rate}"].read()
        assert mask.size > STARTS
        assert ((mask == 0).mean(), mask.mean()) == pytest.approx((rate, 1), abs=2e-3)
        assert_array_equal(long[f"noise/{rate}"].read()[: mask.size], mask)


def test_every_operator_is_standard_and_has_a_cuda_kernel(monkeypatch):
    models, start = [], device.start_session

    def recording(model, *arguments):
        models.append(onnx.load_from_string(model))
        return start(model, *arguments)

    monkeypatch.setattr(device, "start_session", recording)
    monkeypatch.setattr(optimizer, "FLUSH_EVERY", 1)
    rng = np.random.default_rng(0)
    for model_type, cases in (("xlnet", CASES), ("bert", BERT_CASES)):
        for case, kind in zip(cases, ["gelu", "gelu_new", "relu"] * 9, strict=False):
            head, model_settings, asked = CASES[case]
            options = {"model_type": model_type, "ff_activation": kind, **model_settings}
            checkpoint = random_checkpoint(head, **options)
            graph, _ = trainers(checkpoint, judge="next_sentence" in asked)
            batch = random_batch(rng, checkpoint.config, held=0, **asked)
            for _ in range(2):
                graph.run(batch, None, 0.5, rng)
            graph.update(0.1)
    for model in models:
        onnx.checker.check_model(model, full_check=True)
    nodes = {(node.domain, node.op_type) for model in models for node in model.graph.node}
    assert {("", "Gemm"), ("", "Sqrt"), ("", "Abs")} < nodes
    for domain, operator in nodes:
        assert domain == ""
        assert "float" in KERNELS["kernels"][operator]


@pytest.mark.skipif(not HAS_CUDA, reason="no CUDA")
def test_cuda_takes_the_cpus_steps():
    checkpoint, rng = random_checkpoint(), np.random.default_rng(0)
    both = [trainers(checkpoint, device=Device.checked(name, 1))[0] for name in ("cpu", "cuda")]
    for seed in range(3):
        batch = random_batch(rng, checkpoint.config, "plm", held=3, bi_data=True)
        memory = random_memory(rng, checkpoint.config, len(batch.label), 3)
        losses = [each.run(batch, memory, 1, np.random.default_rng(seed)).loss for each in both]
        norms = [each.update(1e-3) for each in both]
        assert (losses[1], norms[1]) == pytest.approx((losses[0], norms[0]), rel=1e-3)
