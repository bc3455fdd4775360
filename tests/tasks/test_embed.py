import json
from dataclasses import replace

import numpy as np
import pytest

from tests.models import random_checkpoint
from tests.tasks.helpers import LONG, TEXTS, bert, call, model
from xlnet_ref import Model, XLNetError, load
from xlnet_ref.checkpoint.safetensors_file import write_tensors
from xlnet_ref.checkpoint.sentence import read_modules, write_modules

WEIGHT = np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32)
FLAGS = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}


def folder_with(path, *steps, **settings):
    """Each step is its class's name and its config."""
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config) in enumerate(steps, 1):
        modules.append({"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        (place := path / f"{number}_{kind}").mkdir()
        (place / "config.json").write_text(json.dumps(config))
        if kind == "Dense":
            write_tensors(place / "model.safetensors", {"linear.weight": WEIGHT})
    (path / "modules.json").write_text(json.dumps(modules))
    (path / "sentence_xlnet_config.json").write_text(json.dumps(settings))
    return path


def following(folder):
    return Model(replace(random_checkpoint("bare", text=True), modules=read_modules(folder)))


@pytest.mark.parametrize("layer", [0, 1, 2, -1, -2, -3])
def test_a_layer_is_counted_as_in_hidden_states(layer):
    states = call(model("bare"), TEXTS[0], output_hidden_states=True).hidden_states[layer][0]
    for pooling, expected in {"max": states.max(0), "mean": states.mean(0), "none": states}.items():
        found = model("bare").embed(TEXTS, pooling=pooling, layer=layer)[0]
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("embedder", [model("bare"), bert("bare")], ids=["xlnet", "bert"])
def test_the_maximum_of_a_long_text_is_over_all_windows(embedder):
    (states,) = embedder.embed([LONG], pooling="none", window=32)
    (found,) = embedder.embed([LONG], pooling="max", window=32)
    assert (found >= states.max(axis=0)).all() and (found == states.max(axis=0)).any()


def test_normalizing_keeps_the_direction():
    plain = model("bare").embed(TEXTS)
    expected = plain / np.linalg.norm(plain, axis=1, keepdims=True)
    np.testing.assert_allclose(model("bare").embed(TEXTS, normalize=True), expected)


def test_a_folders_steps_are_taken_unless_a_pooling_is_named(tmp_path):
    steps = ("Pooling", FLAGS), ("Dense", {}), ("Normalize", {})
    embedder = following(folder_with(tmp_path, *steps, max_seq_length=9, do_lower_case=True))
    (states,) = model("bare").embed([LONG.lower()], pooling="none", max_length=9)
    dense = np.tanh(WEIGHT @ np.concatenate([states[0], states.mean(axis=0)]))
    np.testing.assert_allclose(embedder.embed([LONG])[0], dense / np.linalg.norm(dense))
    np.testing.assert_allclose(embedder.embed([LONG], normalize=False)[0], dense)
    modules = replace(read_modules(tmp_path), prompt="Is A ")
    prompted = Model(replace(random_checkpoint("bare", text=True), modules=modules))
    assert (prompted.embed(["IT"]) == embedder.embed(["is a it"])).all()
    assert embedder.embed([]).shape == (0, 3)
    assert (embedder.embed([LONG], pooling="mean") == model("bare").embed([LONG])).all()
    embedder.save(tmp_path / "saved")
    assert (load(tmp_path / "saved", dtype="float64").embed(TEXTS) == embedder.embed(TEXTS)).all()


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([("Pooling", {"pooling_mode": "weightedmean"})], "weightedmean"),
        ([("CNN", {}), ("Pooling", {})], "CNN"),
        ([("Pooling", {}), ("LayerNorm", {})], "LayerNorm"),
        ([("Pooling", FLAGS), ("Dense", {"use_residual": True})], "residual"),
        ([("Pooling", FLAGS), ("Dense", {"activation_function": "torch.nn.Mish"})], "Mish"),
        ([("Pooling", {}), ("Dense", {})], "takes 32 numbers"),
    ],
)
def test_a_step_that_we_lack_is_refused_also_after_saving(tmp_path, steps, name):
    (copy := tmp_path / "copy").mkdir()
    write_modules(read_modules(folder_with(tmp_path, *steps)), copy)
    with pytest.raises(XLNetError, match=name):
        following(copy).embed(["a"])
    assert following(copy).embed(["a"], pooling="mean").shape == (1, 16)


@pytest.mark.parametrize("content", ["{", "{}", "[1]", '[{"path": "../x", "type": "Pooling"}]'])
def test_a_damaged_list_of_steps_is_named(tmp_path, content):
    (tmp_path / "modules.json").write_text(content)
    with pytest.raises(XLNetError, match=r"modules\.json is damaged"):
        read_modules(tmp_path)
