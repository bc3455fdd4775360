"""What a `Run` controls: dropout, what is kept for the backward, and the observer."""

import weakref
from dataclasses import replace
from importlib import import_module
from inspect import getmembers, isclass
from pkgutil import iter_modules

import numpy as np
import pytest

from tests.spec.examples import assert_close, final_states, fixed
from xlnet_ref import spec
from xlnet_ref.spec.answers import Passage
from xlnet_ref.spec.backbone import backbone
from xlnet_ref.spec.config import Config, Run
from xlnet_ref.spec.model import Parameters, head
from xlnet_ref.spec.ops import softmax

NO_DROPOUT = Config(dropout=0, dropatt=0, summary_last_dropout=0)
STATES, ENCODING, INNER, PROBABILITY, SUMMARY = (
    (2, 5, 6),
    (1, 9, 6),
    (2, 5, 7),
    (2, 2, 5, 5),
    (2, 6),
)


class RecordingGenerator:
    def __init__(self):
        self.shapes = []

    def random(self, shape, dtype):
        self.shapes.append(shape)
        return fixed().rng.random(shape, dtype)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        # Embeddings and sinusoids; the layer's three places; the final states; answerability.
        ("dropout", [STATES, ENCODING, STATES, INNER, STATES, STATES, SUMMARY]),
        ("dropatt", [PROBABILITY]),
        ("summary_last_dropout", [SUMMARY]),
    ],
)
def test_each_dropout_rate_acts_where_the_authors_put_it(rate, expected):
    r, config = fixed(layers=1), replace(NO_DROPOUT, **{rate: 0.5})
    p, text, run = r.backbone(), r.text(), Run(rng=RecordingGenerator())
    h, _, _ = backbone(p, config, text, None, run)
    passage = Passage(text.real_BT, r.positions(), None)
    for head_p in r.classifier(3), r.beam_head():
        head(Parameters(p, head_p), config, h, text.real_BT, passage, run)
    assert run.rng.shapes == expected


def test_dropout_is_off_without_a_generator():
    r = fixed()
    p, text = r.backbone(), r.text()
    assert_close(final_states(p, Config(), text), final_states(p, NO_DROPOUT, text), 0)


def test_inference_frees_each_layers_values_before_the_next():
    r, alive = fixed(layers=3), []

    def observer(name, value):
        if name.endswith("probability"):
            assert all(reference() is None for reference in alive)
            alive.append(weakref.ref(value))

    backbone(r.backbone(), Config(), r.text(), None, Run(observer=observer))
    assert len(alive) == 3


def test_a_backward_that_kept_nothing_raises():
    r = fixed()
    h, _, backward = backbone(r.backbone(), Config(), r.text(), None, Run())
    with pytest.raises(RuntimeError, match="differentiable=True"):
        backward(h)


def test_the_observer_sees_each_layers_values_and_gradients():
    r, seen = fixed(), {}
    p, text = r.backbone(), r.text()
    run = Run(differentiable=True, observer=lambda name, value: seen.update({name: value.copy()}))
    h, _, backward = backbone(p, Config(), text, None, run)
    dh = r.states()
    _, dembedded = backward(dh)
    terms = [seen[f"layer1/attention/{term}_score"] for term in ("content", "position", "segment")]
    assert_close(softmax(sum(terms), np.True_)[0], seen["layer1/attention/probability"])
    assert_close(seen["embedding"], p.embedding_VD[text.token_BT])
    assert_close(seen["layer1/feed_forward/output"], h)
    assert_close(seen["layer1/feed_forward/d_output"], dh)
    assert_close(seen["d_embedding"], dembedded)
    for block, names in [
        ("attention", ["query", "key", "value", "mixed", "update", "output"]),
        ("feed_forward", ["inner", "active", "update", "output"]),
    ]:
        for name in names:
            assert seen[f"layer0/{block}/d_{name}"].shape == seen[f"layer0/{block}/{name}"].shape


def test_nothing_in_the_spec_can_be_reassigned():
    modules = [import_module(f"{spec.__name__}.{m.name}") for m in iter_modules(spec.__path__)]
    classes = [c for m in modules for _, c in getmembers(m, isclass) if c.__module__ == m.__name__]
    assert Parameters in classes
    assert all(c.__dataclass_params__.frozen for c in classes)


def test_defaults_are_those_of_transformers_config():
    config = Config()
    assert (config.ff_activation, config.layer_norm_eps) == ("gelu", 1e-12)
    assert (config.attn_type, config.clamp_len) == ("bi", -1)
    assert not config.bi_data and not config.same_length
    assert (config.summary_type, config.summary_activation) == ("last", "tanh")
    assert config.dropout == config.dropatt == config.summary_last_dropout == 0.1
