"""`loss=`: the user's own function in place of labels."""

import numpy as np
import pytest

from tests.models import HEADS, random_model
from xlnet_ref import XLNetError

IDS = np.array([[7, 8, 9, 4, 3], [5, 6, 6, 4, 3]])
MODELS = [(head, "xlnet") for head in HEADS] + [("bare", "bert"), ("language", "distilbert")]


def sines(*outputs):
    return sum(np.sin(x).sum() for x in outputs), *map(np.cos, outputs)


@pytest.mark.parametrize(("head", "model_type"), MODELS)
def test_the_gradient_is_the_slope_of_the_loss_of_the_array_call(head, model_type):
    model, rng = random_model(head, model_type=model_type), np.random.default_rng(0)
    ids = IDS[None] if head == "choice" else IDS
    step = model.loss_and_gradients(ids, loss=sines)
    direction = {name: rng.normal(size=tensor.shape) for name, tensor in model.tensors.items()}

    def moved(by):
        for name, change in direction.items():
            model.tensors[name][...] += by * change
        out = model(ids)
        return sines(
            *(getattr(out, n) for n in model.config.kind.outputs or ["last_hidden_state"])
        )[0]

    assert step.loss == pytest.approx(moved(0))
    slope = sum(np.vdot(step.gradients[name], change) for name, change in direction.items())
    assert (moved(1e-7) - moved(-2e-7)) / 2e-7 == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"loss": lambda x: 1.0}, r"return \(value, dlogits\)"),
        ({"loss": lambda x: (1.0, x[0])}, "gradient has shape"),
        ({"loss": lambda x: (np.nan, x)}, "NaN"),
        ({"loss": sines, "labels": [0, 1]}, "in place of labels"),
    ],
)
def test_mistakes(keywords, message):
    with pytest.raises(XLNetError, match=message):
        random_model("sequence").loss_and_gradients(IDS, **keywords)
