import numpy as np
import pytest

from xlnet_ref.conformance.cases import GOLDEN
from xlnet_ref.spec.config import Config
from xlnet_ref.spec.masks import ranks, stream_masks, visible_in_order, within_reach

CLS, SEP = 3, 4


def drawn(mask):
    assert mask.dtype == bool
    return " ".join("".join(str(int(cell)) for cell in row) for row in mask)


def test_masks_of_the_papers_example_order():
    every = np.ones((1, 4), bool)
    order = visible_in_order(ranks(np.array([[3, 2, 4, 1]]) - 1, every), every)
    content, query = stream_masks(Config(), order, every, np.arange(4)[None], every)
    assert drawn(query[0]) == "0111 0010 0000 0110"
    assert drawn(content[0]) == "1111 0110 0010 0111"


def test_context_sees_only_context_and_separators_see_themselves():
    ranked, is_target = np.array([[[0, 1, 1, 0, 1]], [[0, 1, 0, 0, 1]]], bool)
    rank = ranks(np.array([[4, 0, 2, 3, 1]]), ranked)
    assert drawn(visible_in_order(rank, is_target)[0]) == "10010 10111 10111 10010 10010"


def test_context_comes_before_even_the_first_rank():
    rank = ranks(np.array([[1, 0]]), np.array([[False, True]]))
    assert drawn(visible_in_order(rank, np.zeros((1, 2), bool))[0]) == "10 11"


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (Config(), "11111 11111 11111"),
        (Config(same_length=True), "11111 11111 11111"),
        (Config(attn_type="uni"), "11100 11110 11111"),
        (Config(attn_type="uni", same_length=True), "11100 01110 00111"),
    ],
)
def test_reach_of_causal_attention_and_same_length(config, expected):
    assert drawn(within_reach(config, 3, 2)) == expected


def test_memory_is_visible_in_any_order_unless_it_is_padding():
    nothing, real = np.zeros((1, 2, 2), bool), np.array([[0, 1, 1, 1]], bool)
    used = np.array([[True, False]])
    content, query = stream_masks(Config(), nothing, real, np.array([[1, 0]]), used)
    assert drawn(content[0]) == "0110 0101"
    assert drawn(query[0]) == "0100 0000"


def test_masks_equal_the_authors_local_perm():
    with np.load(GOLDEN / "cases/authors/local_perm.npz") as calls:
        for call in range(24):
            tokens, index = calls[f"c{call}/inputs"], calls[f"c{call}/index"]
            special = np.isin(tokens, [CLS, SEP])
            is_target = calls[f"c{call}/is_masked"] & ~special
            rank = ranks(np.argsort(index)[None], (is_target | special)[None])
            visible = visible_in_order(rank, is_target[None])[0]
            np.testing.assert_array_equal(is_target, calls[f"c{call}/target_mask"])
            np.testing.assert_array_equal(~visible, calls[f"c{call}/perm_mask"])
