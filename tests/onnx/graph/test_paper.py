"""The exported graphs against paper.py, forward and backward."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.budgets import examples
from tests.models import generators, random_checkpoint
from tests.onnx.training.batches import gradients_of, trainers
from tests.spec.examples import assert_close, text_of
from tests.spec.on_paper import by_paper, log_p_of
from xlnet_ref import Model
from xlnet_ref.spec.masks import ranks
from xlnet_ref.spec.objectives import plm
from xlnet_ref.strategies import VOCABULARY, batches
from xlnet_ref.training.trainer import Batch

TOLERANCE = 2e-5  # float32


def assert_engine_is_paper(pair, batch, remembered, rng):
    earlier = rng.integers(VOCABULARY, size=(len(batch.texts), remembered))
    log_p, loss, _ = by_paper(pair.model, batch, earlier)
    keywords = batch.keywords()
    mems = pair.engine(earlier, use_mems=True).mems if remembered else None
    output = pair.engine(**keywords, mems=mems)
    assert_close(log_p_of(output.logits.astype(np.float64), keywords), log_p, TOLERANCE)
    assert_close(output.loss, loss, TOLERANCE)


@pytest.mark.parametrize("target", ["cpu", "portable"])
@examples(100)
@given(batch=batches(), remembered=st.integers(0, 4), rng=generators)
def test_the_graphs_equal_paper(exported, target, batch, remembered, rng):
    assert_engine_is_paper(exported("language", target=target), batch, remembered, rng)


@examples(5)
@given(batch=batches(), remembered=st.integers(1, 4), rng=generators)
def test_a_deep_models_graphs_equal_paper(exported, batch, remembered, rng):
    assert_engine_is_paper(exported("language", n_layer=12), batch, remembered, rng)


@examples(2)
@given(batch=batches(rows=(1, 1)), remembered=st.integers(513, 560), rng=generators)
def test_the_graphs_equal_paper_with_a_long_memory(exported, batch, remembered, rng):
    assert_engine_is_paper(exported("language"), batch, remembered, rng)


def assert_gradients_are_papers(layers, batch, remembered, rng):
    checkpoint = random_checkpoint(dtype="float32", n_layer=layers)
    earlier = rng.integers(VOCABULARY, size=(len(batch.texts), remembered))
    _, loss, gradients = by_paper(Model(checkpoint), batch, earlier)
    graph, memory = trainers(checkpoint)[0], None
    if remembered:  # a share of 0 adds no gradient
        memory = graph.run(Batch(text_of(earlier), earlier), None, 0.0, None).memory
    tokens, segment_ids, real, order, is_target = batch.arrays()
    shown = plm(text_of(tokens, segment_ids, real), ranks(order, is_target), is_target)
    assert_close(graph.run(Batch(*shown), memory, 1.0, None).loss, loss, TOLERANCE)
    for name, found in gradients_of(graph).items():
        assert_close(found, gradients[name], TOLERANCE * max(1, np.abs(gradients[name]).max()))


@examples(40)
@given(st.sampled_from([1, 2, 2, 12]), batches(), st.integers(0, 4), generators)
def test_the_training_graphs_gradients_equal_paper(layers, batch, remembered, rng):
    assert_gradients_are_papers(layers, batch, remembered, rng)


@examples(1)
@given(batches(st.integers(130, 140), rows=(1, 1)), st.integers(513, 530), generators)
def test_the_training_graphs_gradients_equal_paper_at_length(batch, remembered, rng):
    assert_gradients_are_papers(2, batch, remembered, rng)
