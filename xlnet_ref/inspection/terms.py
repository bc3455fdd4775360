"""What a model makes of a scene: its attention, by term and by layer, and its guesses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..checkpoint.contents import Checkpoint
from ..errors import XLNetError
from ..spec.arrays import Array, Mask
from ..spec.losses import log_softmax
from ..text.tokenizer import Tokenizer
from .scene import Scene, blanked
from .trace import TERMS, Arrays, trace

Guesses = dict[int, list[tuple[str, float]]]  # a target's position -> pieces and probabilities


@dataclass(frozen=True)
class HeadTerms:
    """One head. Each term is centred on its row's mean, since softmax ignores that."""

    title: str
    rows: tuple[str, ...]  # the content stream's, then the query stream's
    keys: tuple[str, ...]
    visible_QK: Mask
    terms_QK: dict[str, Array]  # BERT has the content term alone
    probability_QK: Array


class Reading:
    """One pass of a model over a scene."""

    def __init__(
        self, checkpoint: Checkpoint, scene: Scene, inputs: Arrays, earlier: Sequence[Arrays]
    ) -> None:
        self.config, self.scene = checkpoint.config, scene
        self._values = trace(checkpoint, {**inputs, **scene.keywords()}, earlier=earlier)

    def _stacked(self, name: str) -> Array:
        streams = [
            self._values[key][0] for key in (f"{name}.h", f"{name}.g") if key in self._values
        ]
        return np.concatenate([np.asarray(stream) for stream in streams], axis=-2)

    def heads(self, layer: int, head: int | None) -> list[HeadTerms]:
        """The terms of one head of a layer, or of each."""
        config, scene, scope = self.config, self.scene, f"layer{layer}/attention"
        for name, index, count in ("layer", layer, config.n_layer), ("head", head, config.n_head):
            if index is not None and index >= count:
                raise XLNetError(
                    f"The model has no {name} {index}. Give --{name} 0 to {count - 1}."
                )
        visible_QK = self._stacked("visible").astype(bool)
        seen_Q1 = np.maximum(visible_QK.sum(axis=1, keepdims=True), 1)
        terms_HQK = {}
        for term in TERMS:
            if f"{scope}/{term}_score.h" in self._values:
                score_HQK = self._stacked(f"{scope}/{term}_score") * visible_QK
                terms_HQK[term] = score_HQK - score_HQK.sum(axis=-1, keepdims=True) / seen_Q1
        probability_HQK = self._stacked(f"{scope}/probability")
        return [
            HeadTerms(
                title=f"layer {layer}, head {index}",
                rows=(*scene.tokens, *(f"query {scene.tokens[i]}" for i in sorted(scene.targets))),
                keys=scene.keys,
                visible_QK=visible_QK,
                terms_QK={term: score_HQK[index] for term, score_HQK in terms_HQK.items()},
                probability_QK=probability_HQK[index],
            )
            for index in (range(config.n_head) if head is None else [head])
        ]

    def mean_attention(self) -> Array:
        """Each layer's attention, as the mean over its heads: [L, Q, K]."""
        names = [f"layer{depth}/attention/probability" for depth in range(self.config.n_layer)]
        return np.stack([self._stacked(name).mean(axis=0) for name in names])

    def guesses(self, tokenizer: Tokenizer, count: int) -> Guesses:
        """Each target's likeliest pieces, in the order of prediction."""
        if not self.scene.targets or "logits" not in self._values:
            return {}
        probability_PV = np.exp(log_softmax(np.asarray(self._values["logits"][0])))
        found = {}
        for at in self.scene.targets:
            # A model's vocabulary may have spare rows that no piece stands for.
            probability_V = probability_PV[sorted(self.scene.targets).index(at), : len(tokenizer)]
            best = np.argsort(-probability_V, kind="stable")[:count]
            found[at] = [(blanked(tokenizer.piece(int(i))), float(probability_V[i])) for i in best]
        return found
