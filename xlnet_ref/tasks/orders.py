"""The option `order` of `fill` and `score`: the order in which tokens are predicted."""

from __future__ import annotations  # or they would import np.random, which is slow

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..call import checks
from ..errors import XLNetError
from ..options import option
from ..spec.arrays import Ints

LEFT_TO_RIGHT, RANDOM = "left-to-right", "random"

Order = str | Sequence[int] | Ints


def order_option(of: str) -> Any:
    def order(text: str) -> str | list[int]:
        return text if text in (LEFT_TO_RIGHT, RANDOM) else [int(n) for n in text.split(",")]

    meaning = f"{LEFT_TO_RIGHT}, {RANDOM}, or {of} such as 2,0,1, the first to be predicted first"
    return option(LEFT_TO_RIGHT, meaning, _checked_order, type=order)


def _checked_order(_: str, order: Order) -> str | list[int]:
    if isinstance(order, str):
        if order not in (LEFT_TO_RIGHT, RANDOM):
            raise XLNetError(
                f'order is {order!r:.40}. Use "{LEFT_TO_RIGHT}", "{RANDOM}" or a list of positions.'
            )
        return order
    positions: list[int] = checks.orders("order", order, ("length",)).tolist()
    return positions


def in_order(order: Order, rng: np.random.Generator, count: int, what: str) -> list[int]:
    """The numbers from 0 to count - 1."""
    if isinstance(order, str):
        return list(map(int, rng.permutation(count) if order == RANDOM else range(count)))
    if len(order) != count:
        raise XLNetError(
            f"order has {len(order)} positions, but there are {count} {what}. List each once."
        )
    return list(map(int, order))
