"""The spec's guarantees, as a user of the array call meets them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xlnet_ref
from tests.models import generators, random_inputs, random_model
from tests.spec.differences import assert_is_gradient
from tests.spec.examples import assert_close


def two_stream_inputs(rng, batch=2, length=5):
    order = np.argsort(rng.random((batch, length)))
    masks = xlnet_ref.permutation_masks(order)
    streams = {"perm_mask": masks.perm_mask, "target_mapping": masks.target_mapping}
    return random_inputs(rng, batch, length) | streams, order


@given(generators, st.integers(1, 7), st.booleans())
def test_permutation_masks_hide_each_target_from_itself(rng, length, with_memory):
    model, (inputs, order) = random_model(), two_stream_inputs(rng, 1, length)
    if with_memory:
        inputs["mems"] = model(**random_inputs(rng, 1, 3), use_mems=True).mems
    before = model(**inputs).logits
    for rank, position in enumerate(order[0]):
        tokens = inputs["input_ids"].copy()
        tokens[0, order[0, rank:]] = (tokens[0, order[0, rank:]] + 1) % 40
        after = model(**inputs | {"input_ids": tokens}).logits
        np.testing.assert_array_equal(after[0, position], before[0, position])


@given(generators, st.sampled_from([(2,), (2, 2)]), st.booleans())
def test_head_mask_equals_zeroing_the_heads_output(rng, shape, two_streams):
    model, zeroed, kept = random_model(), random_model(), rng.integers(2, size=shape)
    inputs = two_stream_inputs(rng)[0] if two_streams else random_inputs(rng, 2, 5)
    inputs["labels"] = inputs["input_ids"]
    names = [f"transformer.layer.{depth}.rel_attn.o" for depth in range(2)]
    dropped = dict(zip(names, np.broadcast_to(kept == 0, (2, 2)), strict=True))
    for name, heads in dropped.items():
        zeroed.tensors[name][:, heads] = 0
    assert_close(model(**inputs, head_mask=kept).logits, zeroed(**inputs).logits)
    expected = zeroed.loss_and_gradients(**inputs).gradients
    for name, heads in dropped.items():
        expected[name][:, heads] = 0
    for name, gradient in model.loss_and_gradients(**inputs, head_mask=kept).gradients.items():
        assert_close(gradient, expected[name])


@pytest.mark.parametrize("head", ["language", "sequence", "token", "choice", "span", "beam"])
def test_every_named_gradient_matches_finite_differences_under_dropout(head):
    rng = np.random.default_rng(0)
    model, tokens = random_model(head, n_layer=1), rng.integers(40, size=(2, 5))
    span = {"start_positions": [1, 0], "end_positions": [3, 0]}
    inputs = {"input_ids": tokens, "token_type_ids": tokens % 3} | {
        "language": two_stream_inputs(rng)[0] | {"labels": tokens},
        "sequence": {"labels": [1, 0]},
        "token": {"labels": tokens % 2},
        "choice": {"input_ids": tokens[None], "token_type_ids": tokens[None] % 3, "labels": [1]},
        "span": span,
        "beam": span | {"is_impossible": [0, 1]},
    }[head]

    def step():
        return model.loss_and_gradients(**inputs, dropout_rng=np.random.default_rng(1))

    assert step().loss != model.loss_and_gradients(**inputs).loss
    for name, gradient in step().gradients.items():
        original = model.tensors[name].copy()

        def loss(value, name=name):
            model.tensors[name][...] = value
            return step().loss

        assert_is_gradient(loss, original, gradient, rng)
        model.tensors[name][...] = original


def test_permutation_masks_say_which_position_each_output_row_predicts():
    ids = np.array([[10, 11, 12, 13], [20, 21, 22, 23]])
    shared = xlnet_ref.permutation_masks([0, 2, 3, 1], targets=[3, 1])
    assert shared.target_positions.tolist() == [[1, 3]]
    assert shared.labels(ids).tolist() == [[11, 13], [21, 23]]
    uneven = xlnet_ref.permutation_masks(
        [[0, 1, 2, 3]] * 2, np.array([[0, 0, 1, 0], [1, 0, 0, 1]], bool)
    )
    assert uneven.target_positions.tolist() == [[2, -1], [0, 3]]
    assert uneven.labels(ids).tolist() == [[12, -100], [20, 23]]
    with pytest.raises(xlnet_ref.XLNetError, match="input_ids"):
        uneven.labels(ids[:, :3])
