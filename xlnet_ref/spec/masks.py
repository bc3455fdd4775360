"""Attention masks. In each, `visible[b, i, j]` says that row i may attend to key j.

A factorization order never moves a token. It gives each position a rank, and ranks give masks.
A row of a mask stands for a set in `paper.Sees`, and `paper.masks` derives one from the other.
"""

import numpy as np

from .arrays import Ints, Mask
from .config import Config

CONTEXT = -1  # the rank shared by the tokens that are given rather than predicted


def ranks(order_BT: Ints, ranked_BT: Mask) -> Ints:
    """Each position's place in the order. Unranked positions are context, and come first."""
    return np.where(ranked_BT, np.argsort(order_BT), CONTEXT)


def visible_in_order(rank_BT: Ints, is_target_BT: Mask) -> Mask:
    """A position sees the lower ranks, and its own rank apart from targets.

    So context sees all context and nothing else, and a target never sees itself. Giving all
    context one rank is the `j < c` of `paper.masks`.
    """
    row_BT1, key_B1T = rank_BT[:, :, None], rank_BT[:, None, :]
    visible_BTT: Mask = (key_B1T < row_BT1) | ((key_B1T == row_BT1) & ~is_target_BT[:, None, :])
    return visible_BTT


def within_reach(config: Config, length: int, memory_length: int) -> Mask:
    """[T, K]: causal attention hides later keys, and `same_length` those more than M back."""
    key_K = np.arange(memory_length + length)
    offset_TK = key_K[memory_length:, None] - key_K
    if config.attn_type == "bi":
        return np.ones(offset_TK.shape, bool)
    if config.same_length:
        return (offset_TK >= 0) & (offset_TK <= memory_length)
    return offset_TK >= 0


def stream_masks(
    config: Config,
    order_BTT: Mask,
    real_BK: Mask,
    target_BP: Ints,
    used_BP: Mask,
    memory_BTM: Mask | None = None,
) -> tuple[Mask, Mask]:
    """The masks of the content stream, [B, T, K], and of the query stream, [B, P, K].

    The streams differ in one thing: a content row always sees its own token. A query row gets
    the order as it is given, so it is `visible_in_order` that hides a target from itself.
    """
    batch, length, _ = order_BTT.shape
    memory_length = real_BK.shape[1] - length
    if memory_BTM is None:  # memory precedes any order
        memory_BTM = np.ones((batch, length, memory_length), bool)
    visible_BTK = np.concatenate([memory_BTM, order_BTT], axis=2)
    visible_BTK &= real_BK[:, None, :] & within_reach(config, length, memory_length)
    itself_TK = np.eye(length, memory_length + length, k=memory_length, dtype=bool)
    query_BPK = visible_BTK[np.arange(batch)[:, None], target_BP] & used_BP[:, :, None]
    return visible_BTK | itself_TK, query_BPK
