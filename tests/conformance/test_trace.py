import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.models import HEADS, random_checkpoint
from xlnet_ref import Model, permutation_masks
from xlnet_ref.conformance import files
from xlnet_ref.conformance.compare import first_departure
from xlnet_ref.conformance.trace import trace

IDS = np.array([[5, 11, 12, 13, 14], [15, 16, 17, 18, 19]])
PADDED = {"input_ids": IDS, "attention_mask": IDS != 5, "token_type_ids": IDS % 2}
MASKS = permutation_masks([0, 1, 2, 4, 3], [3, 4])
ANSWER = {"start_positions": [1, 2], "end_positions": [3, 3]}
INPUTS = {
    "bare": PADDED,
    "language": PADDED
    | {"perm_mask": MASKS.perm_mask, "target_mapping": MASKS.target_mapping, "labels": IDS[:, 3:]},
    "sequence": PADDED | {"labels": [0, 1]},
    "token": PADDED | {"labels": np.where(IDS == 5, -100, IDS % 2)},
    "choice": {name: array[None] for name, array in PADDED.items()} | {"labels": [1]},
    "span": PADDED | ANSWER,
    "beam": PADDED | ANSWER | {"is_impossible": [0, 1]},
}
EARLIER = {"input_ids": IDS[:, :3], "attention_mask": IDS[:, :3] != 5}


@pytest.mark.parametrize("head", HEADS)
def test_results_are_those_of_the_array_call(head):
    checkpoint = random_checkpoint(head)
    values, out = trace(checkpoint, INPUTS[head]), Model(checkpoint)(**INPUTS[head])
    for name in "last_hidden_state", "logits", "start_logits", "end_logits", "cls_logits", "loss":
        assert (name in values) == (getattr(out, name) is not None)
        if name in values:
            assert_allclose(np.asarray(values[name]), getattr(out, name), atol=1e-12)
    assert values["layer1/feed_forward/output.h"].shape == (2, 5, 16)
    assert ("d_embedding.h" in values) == (head != "bare")


def test_traced_gradients_rebuild_the_gradients_of_the_weights():
    values = trace(random_checkpoint(), INPUTS["language"])
    for depth in range(2):
        d_update, active = (
            np.concatenate([values[f"layer{depth}/feed_forward/{name}.{s}"].data for s in "hg"], 1)
            for name in ("d_update", "active")
        )
        expected = values[f"gradient/transformer.layer.{depth}.ff.layer_2.weight"]
        assert_allclose(np.einsum("bqd,bqf->df", d_update, active), expected, atol=1e-12)


def test_probabilities_are_the_softmax_of_the_scores_that_count():
    values = trace(random_checkpoint(), INPUTS["language"], earlier=[EARLIER])
    exp = np.exp(values["layer1/attention/score.g"].filled(-np.inf))
    assert exp.shape == (2, 2, 2, 8)
    assert_allclose(exp / exp.sum(-1, keepdims=True), values["layer1/attention/probability.g"].data)


def test_no_entry_that_counts_depends_on_padding():
    checkpoint, other_ids = random_checkpoint(), np.where(IDS == 5, 30, IDS)
    first = trace(checkpoint, INPUTS["language"], earlier=[EARLIER])
    second = trace(
        checkpoint,
        INPUTS["language"] | {"input_ids": other_ids},
        earlier=[EARLIER | {"input_ids": other_ids[:, :3]}],
    )
    del second["input/input_ids"]
    assert first_departure(first, second, tolerance=1e-12) is None
    assert first["embedding.h"].count() == 9 * 16


@pytest.mark.parametrize(
    ("tensor", "first"),
    [
        ("mask_emb", "embedding.g"),
        ("layer.0.rel_attn.v", "layer0/attention/value"),
        ("layer.1.rel_attn.r_w_bias", "layer1/attention/content_score.h"),
        ("layer.1.rel_attn.r_r_bias", "layer1/attention/position_score.h"),
        ("layer.1.rel_attn.r_s_bias", "layer1/attention/segment_score.h"),
        ("layer.1.rel_attn.o", "layer1/attention/update.h"),
        ("layer.1.ff.layer_1.bias", "layer1/feed_forward/inner.h"),
    ],
)
@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_a_wrong_weight_is_found_where_it_is_first_used(tmp_path, tensor, first, suffix):
    checkpoint, path = random_checkpoint(), tmp_path / f"trace{suffix}"
    files.write_trace(path, trace(checkpoint, INPUTS["language"]))
    checkpoint.tensors[f"transformer.{tensor}"] *= 1.1
    faulty = trace(checkpoint, INPUTS["language"])
    assert first_departure(files.read_trace(path), faulty, tolerance=1e-9).name == first


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_a_file_keeps_order_values_and_what_is_ignored(tmp_path, suffix):
    values = trace(random_checkpoint(), INPUTS["language"], earlier=[EARLIER])
    files.write_trace(tmp_path / f"trace{suffix}", values)
    read = files.read_trace(tmp_path / f"trace{suffix}")
    assert list(read) == list(values)
    for name, value in values.items():
        assert_array_equal(read[name].data, np.asarray(value), strict=True)
        assert_array_equal(np.ma.getmaskarray(read[name]), np.ma.getmaskarray(value))


@pytest.mark.parametrize("head", ["language", "beam"])
def test_every_name_is_documented(head):
    page = (Path(__file__).parents[2] / "docs/conformance.md").read_text("utf-8")
    for name in trace(random_checkpoint(head), INPUTS[head], earlier=[EARLIER]):
        general = re.sub(r"^layer\d+", "layerN", name).replace("/d_", "/").removeprefix("d_")
        general = re.sub(r"^(input|gradient)/.*", r"\1/NAME", general)
        assert f"`{re.sub(r'[.][hg]$', '.S', general)}`" in page
