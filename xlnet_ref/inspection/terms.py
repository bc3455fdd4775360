"""A model's attention, split into its content, position and segment terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..checkpoint.contents import Checkpoint
from ..errors import XLNetError
from ..spec.arrays import Array, Mask
from .scene import Scene
from .trace import Arrays, trace

TERMS = ("content", "position", "segment")


@dataclass(frozen=True)
class HeadTerms:
    """One head. Each term is centred on its row's mean, since softmax ignores that."""

    title: str
    rows: tuple[str, ...]  # the content stream's, then the query stream's
    keys: tuple[str, ...]
    visible_QK: Mask
    terms_QK: dict[str, Array]
    probability_QK: Array


def head_terms(
    checkpoint: Checkpoint,
    scene: Scene,
    inputs: Arrays,
    earlier: Sequence[Arrays],
    *,
    layer: int,
    head: int | None,
) -> list[HeadTerms]:
    """The terms of one head of a layer, or of each."""
    config = checkpoint.config
    for name, index, count in ("layer", layer, config.n_layer), ("head", head, config.n_head):
        if index is not None and index >= count:
            raise XLNetError(f"The model has no {name} {index}. Give --{name} 0 to {count - 1}.")
    values = trace(checkpoint, {**inputs, **scene.keywords()}, earlier=earlier)

    def stacked(name: str) -> Array:
        streams = [values[key][0] for key in (f"{name}.h", f"{name}.g") if key in values]
        return np.concatenate([np.asarray(stream) for stream in streams], axis=-2)

    visible_QK = stacked("visible").astype(bool)
    seen_Q1 = np.maximum(visible_QK.sum(axis=1, keepdims=True), 1)
    terms_HQK = {}
    for term in TERMS:
        score_HQK = stacked(f"layer{layer}/attention/{term}_score") * visible_QK
        terms_HQK[term] = score_HQK - score_HQK.sum(axis=-1, keepdims=True) / seen_Q1
    probability_HQK = stacked(f"layer{layer}/attention/probability")
    return [
        HeadTerms(
            title=f"layer {layer}, head {index}",
            rows=(*scene.tokens, *(f"query {scene.tokens[at]}" for at in sorted(scene.targets))),
            keys=scene.keys[-visible_QK.shape[1] :],  # mem_len may have cut the memory
            visible_QK=visible_QK,
            terms_QK={term: terms_HQK[term][index] for term in TERMS},
            probability_QK=probability_HQK[index],
        )
        for index in (range(config.n_head) if head is None else [head])
    ]
