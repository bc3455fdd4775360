"""The masks for an order and a set of targets, in the spec's form and in transformers'."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..errors import XLNetError
from ..spec.arrays import Array, Ints, Mask
from ..spec.losses import IGNORED
from ..spec.masks import ranks, visible_in_order
from ..spec.objectives import slots
from . import checks
from .checks import check_window


@dataclass(frozen=True, eq=False)
class PermutationMasks:
    perm_mask: Array  # [batch, length, length], 1 where position i may not see position j
    target_mapping: Array  # [batch, targets, length], one-hot; targets run from left to right
    content_visible: Mask  # [batch, length, length]
    query_visible: Mask  # [batch, length, length]; only the targets' rows are ever computed
    # [batch, targets]: the position that each row of the output predicts; -1 in an unused slot
    target_positions: Ints

    def labels(self, input_ids: ArrayLike) -> Ints:
        """The targets' tokens, in the order of the output's rows, and -100 in unused slots."""
        batch, _, length = self.target_mapping.shape
        token_BT = checks.integers(
            "input_ids", input_ids, ("batch" if batch == 1 else batch, length)
        )
        label_BP = np.take_along_axis(token_BT, self.target_positions, axis=1)
        return np.where(self.target_positions < 0, IGNORED, label_BP)


def permutation_masks(order: ArrayLike, targets: ArrayLike | None = None) -> PermutationMasks:
    """Masks that predict `targets` in the given order.

    `order` lists every position once, the first to be predicted first: [length], or
    [batch, length]. `targets` lists positions or is a boolean mask over them, for all rows or for
    each; the default is every position. The other positions are context: they come before all
    targets wherever `order` has them, and see only each other.

    The model's output has the targets from left to right, however they were listed. The result's
    `target_positions` says which row is which, and its `labels(input_ids)` gives their labels.
    """
    order_BT = np.atleast_2d(checks.orders("order", order, ("length",), ("batch", "length")))
    length = order_BT.shape[1]
    check_window(length)
    is_target_BT = _target_flags(targets, order_BT)
    visible_BTT = visible_in_order(ranks(order_BT, is_target_BT), is_target_BT)
    target_BP, used_BP = slots(is_target_BT)
    one_hot_BPT = (target_BP[..., None] == np.arange(length)) & used_BP[..., None]
    return PermutationMasks(
        perm_mask=(~visible_BTT).astype(np.float32),
        target_mapping=one_hot_BPT.astype(np.float32),
        content_visible=visible_BTT | np.eye(length, dtype=bool),
        query_visible=visible_BTT,
        target_positions=np.where(used_BP, target_BP, -1),
    )


def _target_flags(targets: ArrayLike | None, order_BT: Ints) -> Mask:
    batch, length = order_BT.shape
    if targets is None:
        return np.ones((batch, length), bool)
    if isinstance(targets, set | frozenset):
        targets = sorted(targets)
    given = checks.numbers("targets", targets, ("targets",), (batch, "targets"))
    if given.dtype == bool:
        is_target = checks.flags("targets", given, (length,), (batch, length))
    else:
        listed = checks.indices("targets", given, length, given.shape)
        is_target = np.asarray((listed[..., None] == np.arange(length)).any(axis=-2))
        if is_target.sum() != listed.size:
            raise XLNetError("targets lists a position twice. For a mask, pass booleans.")
    if not is_target.any():
        raise XLNetError("targets marks no position. Mark at least one.")
    return np.broadcast_to(is_target, (batch, length))
