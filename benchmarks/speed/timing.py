"""Timing contenders in turn, so that a change in the machine's speed falls on all alike."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

PAUSE = 0.15  # seconds, for the previous contender's threads to stop spinning
BURST = 0.25  # seconds for which a quick contender repeats in each round


@dataclass(frozen=True)
class Timing:
    median: float  # seconds
    spread: float  # the interquartile range, as a share of the median

    @classmethod
    def of(cls, seconds: list[float]) -> "Timing":
        low, median, high = np.percentile(seconds, [25, 50, 75]).tolist()
        return cls(median, (high - low) / median)


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: Timing
    theirs: Timing
    difference: float  # the largest between our output and transformers'
    limit: str = ""  # what the machine allows
    their_difference: float = 0

    @property
    def ratio(self) -> float:
        return self.theirs.median / self.ours.median


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleave(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each contender's time in each round. The caller has already run each once, as a warm-up."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            time.sleep(PAUSE)
            burst = [seconds_for(work)]
            while sum(burst) < BURST:
                burst.append(seconds_for(work))
            samples[name].append(statistics.median(burst))
    return samples


def agree(work: str, ours: object, theirs: object, tolerance: float) -> float:
    """A wrong answer has no speed."""
    difference = float(np.abs(np.subtract(ours, theirs)).max())
    if not difference <= tolerance:
        sys.exit(f"{work}: the outputs differ by {difference:.2g}, more than {tolerance}.")
    return difference
