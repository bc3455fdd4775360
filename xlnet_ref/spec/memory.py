"""Recurrence: what earlier segments fed to each layer stays available there as extra keys."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, Backward, Ints, Mask


@dataclass(frozen=True)
class Memory:
    states_LBMD: tuple[Array, ...]  # the content stream as each layer received it
    real_BM: Mask  # False on padding
    # Usually the keys stand in a row just before the next segment, and have segment id 0.
    # Those of a segment with positions of its own keep their positions and their ids.
    position_BM: Ints | None = None
    segment_id_BM: Ints | None = None


def empty_memory(layers: int, like_BTD: Array) -> Memory:
    nothing_B0D = like_BTD[:, :0]
    return Memory((nothing_B0D,) * layers, np.ones(nothing_B0D.shape[:2], bool))


@dataclass(frozen=True)
class Keys:
    """What is known of each key, apart from its state: memory first, then the segment."""

    real_BK: Mask
    segment_id_BK: Ints
    position_BK: Ints | None  # None if key k stands at position k

    def as_memory(self, states_LBMD: tuple[Array, ...], keep: slice) -> Memory:
        if self.position_BK is None:
            return Memory(states_LBMD, self.real_BK[:, keep])
        kept = self.real_BK[:, keep], self.position_BK[:, keep], self.segment_id_BK[:, keep]
        return Memory(states_LBMD, *kept)


def keys_after(
    memory: Memory, real_BT: Mask, segment_id_BT: Ints, position_BT: Ints | None
) -> Keys:
    zero_BM = np.zeros(memory.real_BM.shape, np.int64)
    segment_id_BM = zero_BM if memory.segment_id_BM is None else memory.segment_id_BM
    in_a_row_BM = zero_BM + np.arange(memory.real_BM.shape[1])
    position_BM = in_a_row_BM if memory.position_BM is None else memory.position_BM
    return Keys(
        real_BK=np.hstack([memory.real_BM, real_BT]),
        segment_id_BK=np.hstack([segment_id_BM, segment_id_BT]),
        position_BK=None if position_BT is None else np.hstack([position_BM, position_BT]),
    )


def prepend_memory(memory_BMD: Array, content_BTD: Array) -> tuple[Array, Backward[Array]]:
    """context = [stop_gradient(memory), content]: `memory | h` in `paper.layer`."""
    context_BKD = np.concatenate([memory_BMD, content_BTD], axis=1)
    return context_BKD, lambda dcontext_BKD: dcontext_BKD[:, memory_BMD.shape[1] :]


def kept_keys(memory_length: int, length: int, mem_len: int | None, reuse_len: int | None) -> slice:
    """Which of this segment's keys become the next segment's memory.

    The old memory gains the segment's first `reuse_len` tokens, and the last `mem_len` are kept.
    None or 0 sets no limit. Keys are counted from the start of memory, so this slice also stands
    for the renumbering `j - T` in `paper.remember`.
    """
    stop = memory_length + min(reuse_len or length, length)
    return slice(max(0, stop - (mem_len or stop)), stop)
