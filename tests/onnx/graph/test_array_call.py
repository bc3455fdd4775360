"""onnxruntime equals NumPy, at shapes that export never saw."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import xlnet_onnx
import xlnet_ref
from tests.budgets import examples
from tests.models import HEADS, generators, random_checkpoint, random_inputs
from xlnet_onnx.running.encoder import BLOCK_ROWS
from xlnet_onnx.running.published import PublishedBackend
from xlnet_ref import XLNetError, strategies

FIELDS = ("logits", "start_logits", "end_logits", "cls_logits", "last_hidden_state")
SETTINGS = [
    {},
    {"ff_activation": "gelu_new", "clamp_len": 3, "mem_len": 5},
    {"ff_activation": "relu", "attn_type": "uni", "clamp_len": 1},
    {"attn_type": "uni", "same_length": True, "mem_len": 4},
    {"n_layer": 1, "n_head": 3, "d_head": 5},
]
batches, lengths = st.integers(1, 5), st.integers(1, 40)


def assert_same(found, expected, tolerance=2e-5):
    compared = [name for name in FIELDS if getattr(found, name) is not None]
    assert compared
    for name in compared:
        assert_allclose(getattr(found, name), getattr(expected, name), atol=tolerance, err_msg=name)


def both_ways(pair):
    """The engine, and one that runs the graphs that other programs use."""
    published = object.__new__(type(pair.engine))
    published._backend = PublishedBackend(pair.engine._backend.parts)
    return pair.engine, published


def assert_all_same(pair, inputs, tolerance=2e-5):
    expected = pair.model(**inputs)
    for engine in both_ways(pair):
        assert_same(engine(**inputs), expected, tolerance)


def random_masks(rng, batch, length):
    is_target = rng.random((batch, length)) < rng.choice([0.3, 1])
    is_target[0, rng.integers(length)] = True
    order = rng.permuted(np.tile(np.arange(length), (batch, 1)), axis=1)
    masks = xlnet_ref.permutation_masks(order, is_target)
    return {"perm_mask": masks.perm_mask, "target_mapping": masks.target_mapping}


@pytest.mark.parametrize("place", [1, 2, 3])
@given(data=st.data())
def test_engine_equals_numpy_with_every_setting(exported, place, data):
    """Each takes its second value, then its third, and so on."""
    chosen = {name: x[place % len(x)] for name, x in strategies.SETTINGS.items()}
    pair = exported("language", **chosen | {"bi_data": False, "reuse_len": None})
    inputs = data.draw(strategies.inputs(pair.model.config))
    for engine in both_ways(pair):
        assert_same(inputs.run(engine), inputs.run(pair.model))


@pytest.mark.parametrize("head", HEADS)
@given(rng=generators, batch=batches, length=lengths)
def test_engine_equals_numpy_at_any_shape(exported, head, rng, batch, length):
    assert_all_same(exported(head), random_inputs(rng, batch, length))


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("target", ["cpu", "portable"])
@given(rng=generators, batch=batches, lengths=st.lists(st.integers(1, 12), min_size=1, max_size=3))
def test_two_streams_and_memory_equal_numpy(exported, settings, target, rng, batch, lengths):
    pair = exported("language", target=target, **settings)
    assert_all_same(pair, random_inputs(rng, batch, lengths[0]))
    runs, mems = (pair.model, *both_ways(pair)), [None] * 3
    for length in lengths:
        inputs = random_inputs(rng, batch, length)
        if rng.random() < 0.7:
            inputs |= random_masks(rng, batch, length)
        outputs = [run(**inputs, mems=m, use_mems=True) for run, m in zip(runs, mems, strict=True)]
        mems = [output.mems for output in outputs]
        for found in outputs[1:]:
            assert_same(found, outputs[0])


@pytest.mark.parametrize("summary_type", ["last", "first", "mean"])
@given(rng=generators, batch=batches, length=lengths)
def test_every_summary_equals_numpy_with_and_without_memory(
    exported, summary_type, rng, batch, length
):
    pair = exported(summary_type=summary_type, summary_use_proj=summary_type != "first")
    first, second = random_inputs(rng, batch, length), random_inputs(rng, batch, 4)
    assert_all_same(pair, first)
    found, expected = (
        run(**second, mems=run(**first, use_mems=True).mems) for run in (pair.engine, pair.model)
    )
    assert_same(found, expected)


@pytest.mark.parametrize("settings", [{}, {"clamp_len": 3}, {"clamp_len": 600}])
@pytest.mark.parametrize("length", [512, 513, 700])
def test_inputs_longer_than_the_position_table(exported, settings, length):
    pair, inputs = exported("bare", **settings), random_inputs(np.random.default_rng(0), 1, length)
    assert_all_same(pair, inputs, 1e-4)


@pytest.mark.parametrize("settings", [{}, {"attn_type": "uni"}, {"model_type": "bert"}])
@examples(4)
@given(rng=generators, length=st.integers(BLOCK_ROWS + 1, 3 * BLOCK_ROWS + 9))
def test_rows_that_differ_at_lengths_past_one_block(exported, settings, rng, length):
    """Each text has its own padding and segments, and then its own order."""
    pair, inputs = exported("language", **settings), random_inputs(rng, 3, length)
    inputs["attention_mask"][:, 1:-1] = rng.random((3, length - 2)) < 0.8
    inputs["token_type_ids"] %= 2
    assert_all_same(pair, inputs)
    if pair.model.config.has_memory:
        assert_all_same(pair, inputs | {"perm_mask": rng.random((3, length, length)) < 0.5})
        assert_all_same(pair, inputs | random_masks(rng, 3, length))


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_row_is_as_exact_beside_one_that_is_far_larger(tmp_path, precision):
    checkpoint = random_checkpoint("bare", dtype="float32")
    checkpoint.tensors["word_embedding.weight"][30:] *= 300
    xlnet_ref.Model(checkpoint).save(tmp_path / "model")
    tolerance = 1 if precision == "int8" else None  # int8 does serve this model badly
    xlnet_onnx.export(tmp_path / "model", tmp_path / "bundle", precision, tolerance=tolerance)
    engine, ids = xlnet_onnx.load(tmp_path / "bundle"), np.arange(20, 40).reshape(2, 10)
    alone = [engine(row[None]).last_hidden_state[0] for row in ids]
    assert_allclose(engine(ids).last_hidden_state, alone, atol=2e-5)


@given(rng=generators, batch=batches, length=lengths)
def test_beam_head_follows_the_given_start_and_p_mask(exported, rng, batch, length):
    pair, start = exported("beam"), rng.integers(0, length, batch)
    p_mask = rng.integers(0, 2, (batch, length))
    p_mask[np.arange(batch), start] = 0
    inputs = {
        "input_ids": rng.integers(0, 40, (batch, length)),
        "p_mask": p_mask,
        "start_positions": start,
        "end_positions": start,
        "cls_index": rng.integers(0, length, batch),
    }
    found, expected = pair.engine(**inputs), pair.model(**inputs)
    assert_same(found, expected)
    assert found.loss == pytest.approx(expected.loss, abs=1e-5)


def test_choices_come_back_as_a_row_for_each_question(exported):
    pair, token_ids = exported("choice"), np.random.default_rng(0).integers(0, 40, (2, 3, 7))
    assert pair.engine(token_ids).logits.shape == (2, 3)
    assert_same(pair.engine(token_ids), pair.model(token_ids))


@pytest.mark.parametrize("build", [("fp32", "cpu"), ("int8", "cpu"), ("fp16", "cuda")])
@given(rng=generators, length=st.integers(1, 12), place=st.integers(0, 11))
def test_exported_graphs_do_not_leak(exported, build, rng, length, place):
    engine, order = exported("language", *build).engine, rng.permutation(length)
    masks = xlnet_ref.permutation_masks(order)
    keywords = {"perm_mask": masks.perm_mask, "target_mapping": masks.target_mapping}
    token_ids = rng.integers(0, 40, (1, length))
    for first_changed in (0, place % length):
        changed = token_ids.copy()
        changed[0, order[first_changed:]] += 1
        before, after = (engine(ids, **keywords).logits[0] for ids in (token_ids, changed))
        unaffected, affected = order[: first_changed + 1], order[first_changed + 1 :]
        assert_array_equal(before[unaffected], after[unaffected])
        assert (before[affected] != after[affected]).any(axis=1).all()


def test_a_classifier_returns_logits_alone(exported):
    output = exported().engine([[5, 4, 3]])
    assert [name for name, value in vars(output).items() if value is not None] == ["logits"]


GOOD = [[9, 10, 11]]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"input_ids": [[9, 100000]]}, "holds 100000, which is out of range"),
        ({"input_ids": [[-1, 3]]}, "holds -1"),
        ({"input_ids": [9, 10]}, r"must be \[batch, length\]"),
        ({"input_ids": [[9.5]]}, "must hold integers"),
        ({"input_ids": "some text"}, "must hold numbers"),
        ({"input_ids": [[1, 2], [3]]}, "rectangular"),
        ({"input_ids": np.zeros((0, 4), int)}, "is empty"),
        ({"input_ids": np.zeros((1, 4097), int)}, "4,096 that fit in one window"),
        ({"input_ids": np.zeros((64, 4096), int)}, "the limit is"),
        ({"input_ids": GOOD, "attention_mask": [[1, 1]]}, r"must be \[1, 3\]"),
        ({"input_ids": GOOD, "attention_mask": [[0, -1e9, 0]]}, "only 0 and 1"),
        ({"input_ids": GOOD, "target_mapping": [[[1, 1, 0]]]}, "must hold one 1"),
        ({"input_ids": GOOD, "mems": [np.zeros((1, 2, 16))]}, "of an earlier call"),
        ({"input_ids": GOOD, "p_mask": [[0, 0, 0]]}, "no use for p_mask"),
        ({"input_ids": GOOD, "labels": [[1, 2]]}, "labels has shape"),
        ({"input_ids": GOOD, "input_mask": [[0, 0, 0]]}, "no keyword 'input_mask'"),
    ],
)
def test_both_backends_give_the_same_error(exported, keywords, message):
    pair, messages = exported("language"), set()
    for run in (pair.model, pair.engine):
        with pytest.raises(XLNetError, match=message) as caught:
            run(**keywords)
        messages.add(str(caught.value))
    assert len(messages) == 1


@pytest.mark.parametrize("side", ["model", "engine"])
def test_memory_from_another_batch_or_model_is_refused(exported, side):
    pair = exported("language")
    run = getattr(pair, side)
    with pytest.raises(XLNetError, match="batch size 1, but the input has 2"):
        run(GOOD * 2, mems=run(GOOD, use_mems=True).mems)
    other_backend = pair.engine if side == "model" else pair.model
    for other in (getattr(exported("language", seed=1), side), other_backend):
        with pytest.raises(XLNetError, match="another model"):
            run(GOOD, mems=other(GOOD, use_mems=True).mems)


@pytest.mark.parametrize("order", [[0, 0, 1], [1, 2, 3], [0, -1, 1]])
def test_an_order_must_be_a_permutation(order):
    with pytest.raises(XLNetError, match="not a permutation"):
        xlnet_ref.permutation_masks(order)
