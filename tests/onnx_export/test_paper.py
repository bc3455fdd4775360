"""The exported graphs against paper.py, with no part of the spec in between."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models import generators
from tests.spec.drawn import VOCABULARY, batches, examples
from tests.spec.examples import assert_close
from tests.spec.on_paper import by_paper, keywords_of, log_p_of

TOLERANCE = 2e-5  # float32


def assert_engine_is_paper(pair, batch, remembered, rng):
    earlier = rng.integers(VOCABULARY, size=(len(batch.texts), remembered))
    log_p, loss, _ = by_paper(pair.model, batch, earlier)
    keywords = keywords_of(batch)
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


@examples(3)
@given(batch=batches(rows=(1, 1)), remembered=st.integers(513, 560), rng=generators)
def test_the_graphs_equal_paper_with_a_long_memory(exported, batch, remembered, rng):
    assert_engine_is_paper(exported("language"), batch, remembered, rng)
