"""Users' arrays, checked for type, shape and range; and sizes, before anything is allocated."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..checkpoint.config import ModelConfig
from ..errors import XLNetError
from ..spec.arrays import Array, Ints, Mask

Axes = tuple[int | str, ...]  # a size, or the name of an axis of any size


def numbers(name: str, value: ArrayLike, *shapes: Axes) -> NDArray[Any]:
    """`value` as a numeric array that has one of the shapes."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise XLNetError(f"{name} must be a rectangular array. Pad its rows alike.") from error
    if array.dtype.kind not in "biuf":
        raise XLNetError(
            f"{name} must hold numbers, not {type(value).__name__} of {array.dtype}. "
            "For text, use `tokenizer.encode` or a task such as `classify`."
        )
    if not any(_fits(array.shape, shape) for shape in shapes):
        expected = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
        raise XLNetError(f"{name} has shape {list(array.shape)}, but must be {expected}.")
    if array.size == 0:
        raise XLNetError(
            f"{name} is empty, with shape {list(array.shape)}. Pass at least one item."
        )
    return array


def _fits(shape: tuple[int, ...], axes: Axes) -> bool:
    return len(shape) == len(axes) and all(
        isinstance(axis, str) or axis == size for size, axis in zip(shape, axes, strict=True)
    )


def integers(name: str, value: ArrayLike, *shapes: Axes) -> Ints:
    array = numbers(name, value, *shapes)
    if array.dtype.kind not in "iu":
        raise XLNetError(f"{name} must hold integers, not {array.dtype}. Convert it to int64.")
    return array.astype(np.int64, copy=False)


def indices(
    name: str, value: ArrayLike, count: int, *shapes: Axes, ignored: int | None = None
) -> Ints:
    array = integers(name, value, *shapes)
    outside = array[((array < 0) | (array >= count)) & (array != ignored)]
    if outside.size:
        also = "" if ignored is None else f", or {ignored} to ignore"
        raise XLNetError(
            f"{name} holds {outside[0]}, which is out of range: use 0 to {count - 1}{also}."
        )
    return array


def orders(name: str, value: ArrayLike, *shapes: Axes) -> Ints:
    """Along its last axis, `value` lists every position once."""
    array = integers(name, value, *shapes)
    length = array.shape[-1]
    if (np.sort(array) != np.arange(length)).any():
        raise XLNetError(
            f"{name} is not a permutation: it must list each of 0 to {length - 1} exactly once."
        )
    return array


def flags(name: str, value: ArrayLike, *shapes: Axes) -> Mask:
    array = numbers(name, value, *shapes)
    is_one: Mask = array == 1
    if not (is_one | (array == 0)).all():
        raise XLNetError(f"{name} must hold only 0 and 1.")
    return is_one


def reals(name: str, value: ArrayLike, dtype: np.dtype[Any], *shapes: Axes) -> Array:
    array = numbers(name, value, *shapes)
    if not (np.abs(array) <= np.finfo(dtype).max).all():
        raise XLNetError(f"{name} holds NaN or infinity. Pass finite numbers.")
    return array.astype(dtype, copy=False)


MAX_WINDOW = 4096  # tokens in one call
MAX_ELEMENTS = 2**30  # in any one intermediate tensor


def check_window(length: int) -> None:
    if length > MAX_WINDOW:
        raise XLNetError(
            f"{length:,} tokens are more than the {MAX_WINDOW:,} that fit in one window. Pass the "
            "text in parts with `mems`, or use classify, embed, tag or score, which do that."
        )


def check_size(config: ModelConfig, batch: int, length: int, targets: int, memory: int) -> None:
    if length > (config.max_tokens or length):
        raise XLNetError(
            f"{length:,} tokens are more than this model's {config.max_tokens:,} "
            "positions. Cut the text, or use classify, embed or tag, which read it in windows."
        )
    check_window(length)
    per_row = max(config.n_head * (memory + 2 * length), config.d_inner)
    elements = batch * (length + targets) * per_row
    if config.kind.predicts_tokens:
        elements = max(elements, batch * (targets or length) * config.vocab_size)
    if elements > MAX_ELEMENTS:
        raise XLNetError(
            f"A batch of {batch:,} x {length:,} tokens with {memory:,} in memory needs a tensor of "
            f"{elements:,} numbers; the limit is {MAX_ELEMENTS:,}. "
            "Use a smaller batch, a shorter window or a smaller mem_len."
        )
