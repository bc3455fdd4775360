"""Calibration for int8: statistics of each matrix product's input, from a run of the spec."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from xlnet_ref.call.numpy_backend import NumpyBackend
from xlnet_ref.spec import bert
from xlnet_ref.spec.activations import ACTIVATIONS
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.backbone import Segment
from xlnet_ref.spec.config import Run
from xlnet_ref.spec.layer import Layer
from xlnet_ref.spec.model import LanguageHead, Parameters
from xlnet_ref.spec.ops import layer_norm, linear

from ..graph.inference import Calibration
from ..graph.int8 import TINY, peak

OUTLIER = 4  # times the median channel
MOST = 32  # for each product, and at most an eighth of its channels
FEWEST_LEVELS = 16  # on either side of zero, for rows unlike those that were seen


def calibrate(spec: NumpyBackend, segments: Iterable[Segment]) -> dict[str, Calibration]:
    """For each product's input, by its name in the graph."""
    seen: dict[str, list[Array]] = defaultdict(list)

    def record(name: str, value: Array) -> None:
        if name.endswith(("embedding", "output", "mixed", "active", "head")):
            rows = value.swapaxes(1, 2) if name.endswith("mixed") else value
            x_NI = rows.reshape(rows.shape[0] * rows.shape[1], -1)
            sums = np.full(x_NI.shape[1], len(x_NI)), x_NI.sum(axis=0), np.vecdot(x_NI.T, x_NI.T)
            seen[name].append(np.stack([x_NI.min(axis=0), x_NI.max(axis=0), *sums]))

    watched = replace(spec, run=Run(observer=record))
    for segment in segments:
        record("head", _head_input(spec, watched.encode(segment, None)[0]))
    return {
        product: _calibration(seen[source], weights)
        for product, source, weights in _products(spec.parameters)
    }


def _head_input(spec: NumpyBackend, h_BND: Array) -> Array:
    """The input of the output projection."""
    p, config = spec.parameters.head, spec.config
    if not isinstance(p, bert.MaskedHead):
        return h_BND
    active_BND = ACTIVATIONS[config.ff_activation](linear(p.dense, h_BND)[0])[0]
    return layer_norm(p.norm, active_BND, config.layer_norm_eps)[0]


def _calibration(batches: list[Array], weights: list[Array]) -> Calibration:
    lows, highs, counts, sums, squares = np.stack(batches, axis=1)
    low_I, high_I = np.minimum(lows.min(axis=0), 0), np.maximum(highs.max(axis=0), 0)
    mean_I, square_I = (total.sum(axis=0) / counts.sum(axis=0) for total in (sums, squares))

    sizes = [np.maximum(high_I, TINY - low_I), *(peak(weight_IO, axis=1) for weight_IO in weights)]
    excess_I = np.max([size / np.median(size) for size in sizes], axis=0)
    largest = np.argsort(-excess_I)[: min(MOST, len(excess_I) // 8)]
    outliers = np.sort(largest[excess_I[largest] > OUTLIER])

    low, high, variance = (
        float(np.delete(x, outliers).mean()) for x in (low_I, high_I, square_I - mean_I * mean_I)
    )
    zero = round(255 * -low / (high - low + TINY))
    return Calibration(
        outliers=outliers,
        mean_I=mean_I / np.sqrt(max(variance, TINY)),
        zero=min(max(zero, FEWEST_LEVELS), 255 - FEWEST_LEVELS),
    )


def _products(p: Parameters) -> Iterator[tuple[str, str, list[Array]]]:
    """Each input's name in the graph and in the spec, and the weights [I, O] that it meets."""
    source = "embedding"
    layers: Sequence[Layer | bert.BertLayer] = p.backbone.layers
    for depth, layer in enumerate(layers):
        attention, feed_forward = f"layer{depth}/attention", f"layer{depth}/feed_forward"
        a, f = layer.attention, layer.feed_forward
        if isinstance(a, bert.BertAttention):
            q = a.query.weight_OI.T
            k = a.key.weight_OI.T
            v = a.value.weight_OI.T
            o = a.output.weight_OI
        else:
            by_head = a.query_DHE, a.key_DHE, a.value_DHE, a.output_DHE
            q, k, v, o = (w.reshape(len(w), -1) for w in by_head)
        yield f"/{attention}/input", source, [q, k, v]
        yield f"/{attention}/mixed", f"{attention}/mixed", [o.T]
        yield f"/{feed_forward}/input", f"{attention}/output", [f.expand.weight_OI.T]
        yield f"/{feed_forward}/active", f"{feed_forward}/active", [f.contract.weight_OI.T]
        source = f"{feed_forward}/output"
    if isinstance(p.head, LanguageHead | bert.MaskedHead):
        yield "/head/input", "head", [p.backbone.embedding_VD.T]
