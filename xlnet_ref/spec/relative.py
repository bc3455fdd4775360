"""Relative positional encoding: a score depends on how far apart two tokens are, never on where
they are. Likewise it depends on whether their segments differ, never on which they are.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .arrays import Array, Backward, Ints, Mask
from .config import Config


def sinusoids(offset: Ints, width: int, dtype: np.dtype[np.floating]) -> Array:
    """R(offset) = [sin(offset * f), cos(offset * f)], with f[d] = 10000^(-2d / width)."""
    frequency = 10000.0 ** (-np.arange(0, width, 2) / width)
    angle = offset[..., None] * frequency
    encoding: Array = np.concatenate([np.sin(angle), np.cos(angle)], axis=-1)
    return encoding.astype(dtype)


def offsets(config: Config, length: int, memory_length: int) -> Ints:
    """Every value that i - j can take, from the largest down, as [G, R].

    Reversed text gets negated offsets, so that a word's left neighbour is still at offset 1.
    """
    offset_R = np.arange(memory_length + length - 1, -length, -1)
    if config.clamp_len > 0:
        offset_R = offset_R.clip(-config.clamp_len, config.clamp_len)
    return np.stack([offset_R, -offset_R] if config.bi_data else [offset_R])


def position_scores(
    query_BHQE: Array,
    key_GHRE: Array,
    position_BQ: Ints,
    key_count: int,
    position_BK: Ints | None = None,
) -> tuple[Array, Backward[tuple[Array, Array]]]:
    """score[i, j] = query[i] . key[offset i - j], where positions count from memory's start."""
    # `paper.scores` projects R(i - j) anew for every i. But few offsets can occur, so project each
    # once, score each row against all of them, and then pick each key's (Transformer-XL, appendix
    # B). With `bi_data`, G splits the batch into its forward and its reversed half.
    query_GBHQE = query_BHQE.reshape(len(key_GHRE), -1, *query_BHQE.shape[1:])
    by_offset_GBHQR = query_GBHQE @ key_GHRE[:, None].mT
    by_offset_BHQR = by_offset_GBHQR.reshape(*query_BHQE.shape[:-1], -1)
    score_BHQK, look_up_backward = (
        look_up_offsets(by_offset_BHQR, position_BQ, key_count)
        if position_BK is None
        else pick_offsets(by_offset_BHQR, position_BQ[:, :, None] - position_BK[:, None, :])
    )

    def backward(dscore_BHQK: Array) -> tuple[Array, Array]:
        dby_offset_GBHQR = look_up_backward(dscore_BHQK).reshape(*query_GBHQE.shape[:-1], -1)
        dquery_BHQE = (dby_offset_GBHQR @ key_GHRE[:, None]).reshape(query_BHQE.shape)
        return dquery_BHQE, (dby_offset_GBHQR.mT @ query_GBHQE).sum(axis=1)

    return score_BHQK, backward


def pick_offsets(by_offset_BHQR: Array, offset_BQK: Ints) -> tuple[Array, Backward[Array]]:
    """y[i, j] = by_offset[i, the column of offset i - j]. The middle column holds offset 0."""
    shape = by_offset_BHQR.shape
    batch, head, row, _ = np.ogrid[: shape[0], : shape[1], : shape[2], :1]
    index = batch, head, row, shape[3] // 2 - offset_BQK[:, None]

    def backward(dy_BHQK: Array) -> Array:
        dby_offset_BHQR = np.zeros(shape, dy_BHQK.dtype)
        np.add.at(dby_offset_BHQR, index, dy_BHQK)
        return dby_offset_BHQR

    return by_offset_BHQR[index], backward


def look_up_offsets(
    by_offset_BHQR: Array, position_BQ: Ints, key_count: int
) -> tuple[Array, Backward[Array]]:
    """`pick_offsets` for keys that stand in a row, which needs no index for each of them.

    Column c holds offset K - 1 - c. So a row at position i finds its offsets i, i - 1, i - 2, ...
    side by side, in the window of K columns that starts at K - 1 - i. Picking that window is all
    that `r[i - j]` comes to, and is what other codes do by padding and reshaping (`rel_shift`).
    """
    shape = by_offset_BHQR.shape
    batch_B1, row_Q = np.ogrid[: shape[0], : shape[2]]
    window = batch_B1, slice(None), row_Q, key_count - 1 - position_BQ
    y_BQHK = sliding_window_view(by_offset_BHQR, key_count, axis=-1)[window]

    def backward(dy_BHQK: Array) -> Array:
        dby_offset_BHQR = np.zeros(shape, dy_BHQK.dtype)
        windows = sliding_window_view(dby_offset_BHQR, key_count, axis=-1, writeable=True)
        windows[window] = dy_BHQK.swapaxes(1, 2)
        return dby_offset_BHQR

    return y_BQHK.swapaxes(1, 2), backward


def segment_scores(
    query_BHQE: Array, key_2HE: Array, different_BQK: Mask
) -> tuple[Array, Backward[tuple[Array, Array]]]:
    """score[i, j] = query[i] . key[0] within a segment, and query[i] . key[1] across segments."""
    # `paper.scores` picks s[is_other] and then multiplies. With two keys, multiply and then pick.
    key_H2E = key_2HE.swapaxes(0, 1)
    both_BHQ2 = query_BHQE @ key_H2E.mT
    different_B1QK = different_BQK[:, None]
    score_BHQK = np.where(different_B1QK, both_BHQ2[..., 1:], both_BHQ2[..., :1])

    def backward(dscore_BHQK: Array) -> tuple[Array, Array]:
        dacross_BHQ = np.vecdot(dscore_BHQK, different_B1QK.astype(dscore_BHQK.dtype))
        dboth_BHQ2 = np.stack([dscore_BHQK.sum(axis=-1) - dacross_BHQ, dacross_BHQ], axis=-1)
        return dboth_BHQ2 @ key_H2E, (dboth_BHQ2.mT @ query_BHQE).sum(axis=0).swapaxes(0, 1)

    return score_BHQK, backward
