"""Recurrence. The graphs remember projected keys and values, so nothing is projected twice."""

from dataclasses import dataclass

from .builder import Value
from .inference import Graph


@dataclass(frozen=True)
class Kept:
    """The range of keys that becomes the next memory."""

    start: Value
    stop: Value


def prepend_memory(
    g: Graph, name: str, new_BHTE: Value, head_shape: tuple[int, ...], kept: Kept
) -> Value:
    """[memory, new]. This adds the input `memory.NAME` and the output `next.NAME` to the graph."""
    heads, head_width = head_shape
    dtype = g.options.dtype
    old_BHME = g.input(f"memory.{name}", dtype, ["batch", heads, "memory", head_width])
    both_BHKE = g.Concat(old_BHME, new_BHTE, axis=2)
    next_BHME = g.Slice(both_BHKE, kept.start, kept.stop, [2])
    g.output(f"next.{name}", next_BHME, dtype, ["batch", heads, "kept", head_width])
    return both_BHKE
