"""Finding the channels that int8 must leave in float32."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from xlnet_ref.call.numpy_backend import NumpyBackend
from xlnet_ref.spec.arrays import Array, Ints
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.config import Run
from xlnet_ref.spec.model import Model

from .graph.int8 import peak

OUTLIER = 4  # times the median channel
MOST = 32  # for each product, and at most an eighth of its channels


def find_outliers(spec: NumpyBackend, segments: Iterable[Segment]) -> dict[str, Ints]:
    """For each product's input: the channels whose activations or weights stand far out."""
    peaks: dict[str, Array] = {}

    def record(name: str, value: Array) -> None:
        if name.endswith(("embedding", "output", "mixed", "active")):
            rows = value.swapaxes(1, 2) if name.endswith("mixed") else value
            largest = peak(rows.reshape(rows.shape[0] * rows.shape[1], -1), axis=0)
            peaks[name] = np.maximum(largest, peaks.get(name, largest))

    watched = replace(spec, run=Run(observer=record))
    for segment in segments:
        watched.encode(segment, None)
    outliers = {}
    for product, source, weights in _products(spec.parameters):
        sizes = [peaks[source], *(peak(weight_IO, axis=1) for weight_IO in weights)]
        excess_I = np.max([size / np.median(size) for size in sizes], axis=0)
        largest = np.argsort(-excess_I)[: min(MOST, len(excess_I) // 8)]
        outliers[product] = np.sort(largest[excess_I[largest] > OUTLIER])
    return outliers


def _products(p: Model) -> Iterator[tuple[str, str, list[Array]]]:
    """Each input's name in the graph and in the spec, and the weights [I, O] that it meets."""
    source = "embedding"
    for depth, layer in enumerate(p.backbone.layers):
        attention, feed_forward = f"layer{depth}/attention", f"layer{depth}/feed_forward"
        a, f = layer.attention, layer.feed_forward
        q, k, v, o = (
            w.reshape(len(w), -1) for w in (a.query_DHE, a.key_DHE, a.value_DHE, a.output_DHE)
        )
        yield f"/{attention}/input", source, [q, k, v]
        yield f"/{attention}/mixed", f"{attention}/mixed", [o.T]
        yield f"/{feed_forward}/input", f"{attention}/output", [f.expand.weight_OI.T]
        yield f"/{feed_forward}/active", f"{feed_forward}/active", [f.contract.weight_OI.T]
        source = f"{feed_forward}/output"
    yield "/head/input", source, [p.backbone.embedding_VD.T]
