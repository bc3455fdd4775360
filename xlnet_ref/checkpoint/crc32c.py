"""The checksum in TensorFlow's files, fast enough in NumPy to check every weight.

A CRC is linear: feeding in a 32-bit word is `state = advance(state ^ word)`. So many words can be
taken side by side, with lookup tables for advancing 1, 2, 4, ... words at once.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

_POLYNOMIAL = 0x82F63B78
_LEVELS = 14
_LANES = 1 << _LEVELS
Words = NDArray[np.uint32]


def _advance_bits(state: Words, bits: int) -> Words:
    for _ in range(bits):
        state = (state >> 1) ^ ((state & 1) * np.uint32(_POLYNOMIAL))
    return state


@cache
def _tables(level: int) -> Words:
    """What each value of a state's low half, and of its high half, is 2**level words later."""
    if level:
        return _advance(_tables(level - 1), level - 1)
    half = np.arange(1 << 16, dtype=np.uint32)
    return _advance_bits(np.stack([half, half << 16]), 32)


def _advance(state: Words, level: int) -> Words:
    low, high = _tables(level)
    advanced: Words = low.take(state & 0xFFFF) ^ high.take(state >> 16)
    return advanced


def crc32c(data: bytes | memoryview) -> int:
    words = np.frombuffer(data, "<u4", count=len(data) // 4)
    state = np.array([0xFFFFFFFF], np.uint32)
    if len(words):
        first = (len(words) - 1) % _LANES + 1
        lanes = np.zeros(_LANES, np.uint32)  # zeros in front change nothing
        lanes[-first:] = words[:first]
        lanes[-first] ^= state[0]
        for row in words[first:].reshape(-1, _LANES):
            lanes = _advance(lanes, _LEVELS) ^ row
        for level in reversed(range(_LEVELS)):
            lanes = _advance(lanes[: 1 << level], level) ^ lanes[1 << level :]
        state = _advance(lanes, 0)
    for byte in data[words.nbytes :]:
        state = _advance_bits(state ^ np.uint32(byte), 8)
    return int(state[0]) ^ 0xFFFFFFFF


def masked_crc32c(data: bytes | memoryview) -> int:
    """The checksum as it is stored: rotated, plus a constant."""
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
