"""The graph's losses, on rows of very different magnitude."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.devices import DEVICE
from tests.models import generators
from tests.spec.test_magnitudes import CLASSES, ROWS, far_apart
from xlnet_onnx.graph.training import ops
from xlnet_onnx.graph.training.tape import Tape
from xlnet_onnx.running.devices import find_device
from xlnet_onnx.running.program import in_written_order
from xlnet_ref.spec import losses

WEIGHT_C = np.linspace(0.5, 3, CLASSES, dtype=np.float32)
CLASS_N = np.array([0, 4, losses.IGNORED, 2, 2, 1], np.int32)
FLAG_NC = np.eye(ROWS, CLASSES, dtype=np.float32)
REST = {
    "cross_entropy": [CLASS_N],
    "weighted_cross_entropy": [CLASS_N, WEIGHT_C, np.array(0.2, np.float32)],
    "binary_cross_entropy": [FLAG_NC, WEIGHT_C],
    "squared_error": [FLAG_NC],
}


@pytest.mark.parametrize("name", REST)
@given(generators, st.sampled_from([CLASS_N, np.full_like(CLASS_N, losses.IGNORED)]))
def test_each_loss_equals_the_specs(name, rng, label):
    g, logits = Tape(), far_apart(rng, np.float32)
    rest = [label if x is CLASS_N else x for x in REST[name]]
    feeds = {f"x{n}": x for n, x in enumerate([np.array(1, np.float32), logits, *rest])}
    share, *inputs = (g.input(key, x.dtype, x.shape) for key, x in feeds.items())
    loss = getattr(ops, name)(g, *inputs)
    g.output("loss", loss, np.float32, [])
    g.output("gradient", g.gradients(loss, share)[inputs[0]], np.float32, logits.shape)
    found = in_written_order(find_device(DEVICE, 1), g.finish(name)).run(feeds, {})
    expected = getattr(losses, name)(logits.astype(np.float64), *rest)
    for key, value in zip(found, expected, strict=True):
        np.testing.assert_allclose(found[key], value, rtol=1e-5, atol=1e-6, err_msg=key)
