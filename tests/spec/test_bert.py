"""BERT and its relatives in NumPy, against the cases that golden/bert.py took from transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import xlnet_ref
from tests.models import random_model
from xlnet_ref import XLNetError
from xlnet_ref.checkpoint.initial import with_new_head
from xlnet_ref.checkpoint.load import load_checkpoint

GOLDEN = Path(__file__).parents[2] / "golden/bert_cases"
NAMES = ("bare", "masked", "classes", "number", "flags", "tags", "choices", "answers")
CASES = [
    f"{family}_{name}" for family in ("bert", "distilbert", "roberta", "albert") for name in NAMES
]


def part(case, prefix):
    with np.load(GOLDEN / case / "case.npz") as file:
        return {name.removeprefix(prefix): file[name] for name in file if name.startswith(prefix)}


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_match_transformers(case, tmp_path):
    xlnet_ref.load(GOLDEN / case, dtype="float64").save(tmp_path / "saved")
    model, inputs = xlnet_ref.load(tmp_path / "saved", dtype="float64"), part(case, "in/s0/")
    out = model(**inputs, output_attentions=True, output_hidden_states=True)
    found = vars(out) | {"hidden_states": np.concatenate(out.hidden_states, axis=1)}
    expected = part(case, "out/s0/")
    assert len(expected) >= 3 and ("pooler_output" in expected) == (out.pooler_output is not None)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-10, err_msg=name)
    if case.endswith("bare"):
        return
    step, gradients = model.loss_and_gradients(**inputs), part(case, "grad/")
    assert step.loss == pytest.approx(part(case, "loss")[""], abs=1e-10, rel=0)
    assert step.gradients.keys() == gradients.keys()
    for name, value in gradients.items():
        np.testing.assert_allclose(step.gradients[name], value, rtol=0, atol=1e-10, err_msg=name)


def test_gradients_hold_with_dropout():
    model = random_model("token", model_type="bert", n_layer=3)
    inputs = {"input_ids": [[3, 4, 5, 6]], "labels": [[0, 1, 1, 0]]}

    def step():
        return model.loss_and_gradients(**inputs, dropout_rng=np.random.default_rng(1))

    first, rng = step(), np.random.default_rng(0)
    assert first.loss != model(**inputs).loss
    direction = {name: rng.normal(size=tensor.shape) for name, tensor in model.tensors.items()}
    for name, change in direction.items():
        model.tensors[name][...] += 1e-8 * change
    slope = sum(np.vdot(first.gradients[name], change) for name, change in direction.items())
    assert (step().loss - first.loss) / 1e-8 == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize(
    ("model_type", "keywords", "message"),
    [
        ("bert", {"use_mems": True}, "no memory"),
        ("bert", {"perm_mask": np.zeros((1, 2, 2))}, "one stream"),
        ("bert", {"token_type_ids": [[0, 2]]}, "token_type_ids holds 2"),
        ("bert", {"position_ids": [[0, 512]]}, "position_ids holds 512"),
        ("bert", {"input_ids": [[1] * 513]}, "512 positions"),
        ("xlnet", {"position_ids": [[0, 1]]}, "relative"),
    ],
)
def test_arguments_that_do_not_apply_are_refused(model_type, keywords, message):
    with pytest.raises(XLNetError, match=message):
        random_model(model_type=model_type)(**{"input_ids": [[1, 2]]} | keywords)


def test_the_released_layout_loads_and_keeps_its_pooler_for_a_classifier(tmp_path):
    """bert-base-cased has TensorFlow's names for its norms, and both pretraining heads."""
    tensors = load_file(GOLDEN / "bert_masked/model.safetensors")
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in tensors.items()
    }
    pooler = {"bert.pooler.dense.weight": np.eye(12), "bert.pooler.dense.bias": np.ones(12)}
    judge = {
        "cls.seq_relationship.weight": np.ones((2, 12)),
        "cls.seq_relationship.bias": np.ones(2),
    }
    save_file(tensors | pooler | judge, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text((GOLDEN / "bert_masked/config.json").read_text())
    logits = xlnet_ref.load(tmp_path, "float64")(**part("bert_masked", "in/s0/")).logits
    np.testing.assert_allclose(logits, part("bert_masked", "out/s0/")["logits"], atol=1e-10)

    start = load_checkpoint(tmp_path, headless=True)
    wanted = random_model("sequence", model_type="bert", **vars_of(start.config)).config
    tuned, new = with_new_head(start, wanted, np.random.default_rng(0))
    assert new == ["classifier.weight", "classifier.bias"]
    np.testing.assert_array_equal(tuned.tensors["bert.pooler.dense.weight"], np.eye(12))


def vars_of(config):
    sizes = "vocab_size d_model n_head d_inner max_positions segment_count"
    return {name: getattr(config, name) for name in sizes.split()}


@pytest.mark.parametrize(
    "change",
    [{"position_embedding_type": "relative_key"}, {"is_decoder": True}, {"hidden_act": "silu"}],
)
def test_a_bert_that_computes_something_else_is_refused(change, tmp_path):
    source = GOLDEN / "bert_bare"
    (tmp_path / "model.safetensors").write_bytes((source / "model.safetensors").read_bytes())
    config = json.loads((source / "config.json").read_text()) | change
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(XLNetError, match=next(iter(change))):
        xlnet_ref.load(tmp_path)


def test_of_two_output_biases_the_decoders_counts(tmp_path):
    """As in transformers. The released ALBERT has two that differ."""
    tensors = load_file(GOLDEN / "albert_masked/model.safetensors")
    bias = tensors["predictions.bias"]
    both = {"predictions.bias": bias + 1, "predictions.decoder.bias": bias}
    save_file(tensors | both, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text((GOLDEN / "albert_masked/config.json").read_text())
    logits = xlnet_ref.load(tmp_path, "float64")(**part("albert_masked", "in/s0/")).logits
    np.testing.assert_allclose(logits, part("albert_masked", "out/s0/")["logits"], atol=1e-10)


def test_a_text_gets_the_same_alone_as_in_a_batch():
    model, ids = random_model("token", model_type="bert"), np.arange(3, 23).reshape(5, 4)
    np.testing.assert_allclose(model(ids[:1]).logits, model(ids).logits[:1], atol=1e-12)
