"""The graph's loss, memory and every gradient, against the spec's in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.models import generators, random_checkpoint
from tests.onnx.training.batches import (
    BERT_CASES,
    CASES,
    gradients_of,
    random_batch,
    random_memory,
    trainers,
)
from xlnet_onnx.training import feeds
from xlnet_ref.strategies import SETTINGS

NOISE = feeds.uniform_noise(feeds.STARTS + 10_000)
rates = st.sampled_from([0.0, 0.1, 0.4])
# Each batch says whether it is `bi_data`.
drawn = {name: st.sampled_from(values) for name, values in SETTINGS.items() if name != "bi_data"}
shared_options = {
    "n_layer": st.integers(1, 3),
    **{name: drawn[name] for name in ("ff_activation", "layer_norm_eps")},
    **{"dropout": rates, "dropatt": rates, "summary_last_dropout": rates},
}
xlnet_options = shared_options | drawn | {"d_head": st.sampled_from([8, 5])}


class GraphNoise:
    """In place of the spec's generator, it gives the noise that the graph's masks come from."""

    def __init__(self, config, rng):
        self._starts = iter(feeds.draw_starts(config, rng))

    def random(self, shape, dtype):
        noise = NOISE[next(self._starts) :][: np.prod(shape)]
        if len(shape) == 4:  # attention, where the graph has the heads first
            return noise.reshape(shape[1], shape[0], *shape[2:]).swapaxes(0, 1)
        return noise.reshape(shape)


def check(rng, case, options, has_memory, bi_data):
    """Two batches of different sizes go through one graph, and their gradients add up."""
    head, model_settings, asked = CASES[case]
    checkpoint = random_checkpoint(head, seed=rng.integers(99), **model_settings, **options)
    config, judge = checkpoint.config, "next_sentence" in asked
    graph, spec = trainers(checkpoint, judge=judge)
    for share in (0.7, 0.3):
        held, seed = rng.integers(0, 6) if has_memory else None, rng.integers(99)
        batch = random_batch(rng, config, held=held, bi_data=bi_data, **asked)
        memory = random_memory(rng, config, len(batch.segment.token_BT), held) if held else None
        found = graph.run(batch, memory, share, np.random.default_rng(seed))
        expected = spec.run(batch, memory, share, GraphNoise(config, np.random.default_rng(seed)))
        assert found.loss == pytest.approx(expected.loss, rel=1e-4, abs=1e-4)
        if batch.label_is_gradient or case in ("regression", "multiple labels"):
            assert_allclose(found.logits_BC, expected.logits_BC, atol=1e-4)
        if has_memory:
            assert_array_equal(found.memory.real_BM, expected.memory.real_BM)
            assert_allclose(found.memory.states_LBMD, expected.memory.states_LBMD, atol=1e-4)
    found, expected = gradients_of(graph), gradients_of(spec)
    # A gradient that is zero in exact arithmetic keeps the rounding errors of the others.
    floor = 2e-6 * max(1, *(np.abs(gradient).max() for gradient in expected.values()))
    for name, gradient in expected.items():
        tolerance = floor + 1e-4 * np.abs(gradient).max()
        assert_allclose(found[name], gradient, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=settings().max_examples // 2)
@given(generators, st.fixed_dictionaries(xlnet_options), st.booleans(), st.booleans())
def test_xlnet(case, rng, options, has_memory, bi_data):
    check(rng, case, options, has_memory, bi_data)


@pytest.mark.parametrize("case", BERT_CASES)
@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "albert"])
@settings(max_examples=settings().max_examples // 5)
@given(generators, st.fixed_dictionaries(shared_options))
def test_bert(model_type, case, rng, options):
    check(rng, case, options | {"model_type": model_type}, has_memory=False, bi_data=False)
