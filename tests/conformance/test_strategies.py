"""The public strategies, as a user's own `@given` meets them."""

from dataclasses import fields

import numpy as np
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import xlnet_ref
from xlnet_ref import strategies
from xlnet_ref.spec.config import Config


@given(strategies.models(), st.data())
def test_every_drawn_input_runs_on_its_model(model, data):
    inputs = data.draw(strategies.inputs(model.config, labels=True))
    assert np.isfinite(inputs.run(model).loss) and np.isfinite(model(**inputs).logits).all()


@given(strategies.configs(architectures=["XLNetForSequenceClassification"], n_layer=1), st.data())
def test_a_config_serves_create_and_any_head(config, data):
    inputs = data.draw(strategies.inputs(config, memory=False))
    assert xlnet_ref.create(config)(**inputs).logits.shape == (len(inputs["input_ids"]), 2)


def test_every_setting_of_the_spec_is_drawn():
    others = {"n_head", "frozen_token", "positions_skip_padding"}  # a size, and two of BERT's
    rates = {"dropout", "dropatt", "summary_last_dropout"}  # the tests of gradients draw these
    assert {x.name for x in fields(Config)} - others - rates <= strategies.SETTINGS.keys()


def test_inputs_have_every_feature_and_the_same_seed_gives_the_same():
    drawn, again = (strategies.sample(strategies.inputs({}), 60, 0) for _ in range(2))
    assert len({repr(x["input_ids"]) for x in drawn}) > 55
    assert repr(drawn) == repr(again) and any(x.earlier for x in drawn)
    for name in "perm_mask", "target_mapping", "token_type_ids", "attention_mask":
        assert {name in inputs for inputs in drawn} == {True, False}
    assert not all(x["attention_mask"].all() for x in drawn if "attention_mask" in x)


def test_a_failure_shrinks_to_the_tensors_that_it_needs():
    name = "transformer.layer.0.rel_attn.r"
    quick = settings(max_examples=50, phases=[Phase.generate, Phase.shrink])
    model = find(strategies.models(), lambda x: x.tensors[name].any(), settings=quick)
    assert [x for x, value in model.tensors.items() if value.any() and "norm" not in x] == [name]
    assert (model.config.n_layer, model.config.d_model) == (1, 4)
