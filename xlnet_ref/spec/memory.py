"""Recurrence: what earlier segments fed to each layer stays available there as extra keys."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, Backward, Mask


@dataclass(frozen=True)
class Memory:
    states_LBMD: tuple[Array, ...]  # the content stream as each layer received it
    real_BM: Mask  # False on padding


def empty_memory(layers: int, like_BTD: Array) -> Memory:
    nothing_B0D = like_BTD[:, :0]
    return Memory((nothing_B0D,) * layers, np.ones(nothing_B0D.shape[:2], bool))


def prepend_memory(memory_BMD: Array, content_BTD: Array) -> tuple[Array, Backward[Array]]:
    """context = [stop_gradient(memory), content]."""
    context_BKD = np.concatenate([memory_BMD, content_BTD], axis=1)
    return context_BKD, lambda dcontext_BKD: dcontext_BKD[:, memory_BMD.shape[1] :]


def kept_keys(memory_length: int, length: int, mem_len: int | None, reuse_len: int | None) -> slice:
    """Which of this segment's keys become the next segment's memory.

    The old memory gains the segment's first `reuse_len` tokens, and the last `mem_len` are kept.
    None or 0 sets no limit.
    """
    stop = memory_length + min(reuse_len or length, length)
    return slice(max(0, stop - (mem_len or stop)), stop)
