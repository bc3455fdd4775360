"""Finding the first tensor at which another implementation departs from a reference."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Array


@dataclass(frozen=True)
class Departure:
    """How far one tensor is from its reference, and where."""

    name: str
    error: float  # max|a - b| / max(1, max|reference|); infinite for a wrong shape or a NaN
    detail: str

    def __str__(self) -> str:
        size = f" by {self.error:.1e}" if math.isfinite(self.error) else ""
        return f"{self.name} departs{size}: {self.detail}"


def first_departure(
    reference: Mapping[str, Array], other: Mapping[str, Array], *, tolerance: float
) -> Departure | None:
    """The first tensor, in the order of `reference`, whose error exceeds the tolerance.

    Only names on both sides count. Where a reference is a masked array, its masked entries do not.
    """
    if not 0 <= tolerance < math.inf:
        raise XLNetError(
            f"The tolerance is {tolerance}. Give a finite number from 0 up, like 1e-4."
        )
    return next((found for found in errors(reference, other) if found.error > tolerance), None)


def errors(reference: Mapping[str, Array], other: Mapping[str, Array]) -> Iterator[Departure]:
    """The error of every tensor that both sides hold, however small."""
    shared = [name for name in reference if name in other]
    if not shared:
        raise XLNetError(
            "The two sides share no tensor name, so nothing can be compared. "
            f"Use the reference's names, such as {', '.join(list(reference)[:3])}."
        )
    for name in shared:
        yield measure(name, reference[name], other[name])


def measure(name: str, reference: Array, other: Array) -> Departure:
    if np.shape(reference) != np.shape(other):
        shapes = f"its shape is {list(np.shape(other))}, expected {list(np.shape(reference))}"
        return Departure(name, math.inf, shapes)
    counted = ~np.ma.getmaskarray(reference)
    if not counted.any():
        return Departure(name, 0.0, "it has no entry that counts")
    expected = np.where(counted, np.asarray(reference, np.float64), 0.0)
    found = np.where(counted, np.asarray(other, np.float64), 0.0)
    finite = np.isfinite(expected) & np.isfinite(found)
    with np.errstate(invalid="ignore"):
        # Equal infinities agree. A NaN equals nothing, so it always departs.
        gap = np.where(finite, np.abs(found - expected), np.where(found == expected, 0, np.inf))
    scale = np.abs(expected, where=finite, out=np.ones_like(expected)).max(initial=1.0)
    if np.asarray(reference).dtype.kind in "iu":
        scale = 1.0  # a token id that is off by one is no small error
    worst = np.unravel_index(gap.argmax(), gap.shape)
    place = f"at {[int(index) for index in worst]} " if worst else ""
    digits = 8 if gap[worst] / scale > 1e-6 else 15
    detail = f"{place}it is {found[worst]:.{digits}g}, expected {expected[worst]:.{digits}g}"
    return Departure(name, float(gap[worst] / scale), detail)
