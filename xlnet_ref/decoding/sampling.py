"""Drawing the next token: greedy, or with temperature, top-k and top-p."""

from __future__ import annotations  # or they would import np.random, which is slow

from dataclasses import dataclass

import numpy as np

from ..options import Options, float_option, int_option
from ..spec.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Sampling(Options):
    """It is greedy, unless one of these asks for sampling. They apply in this order."""

    temperature: float | None = float_option(
        None, "1 when sampling, unless given; 0 is greedy", metavar="T"
    )
    top_k: int | None = int_option(None, "sample from the N most likely tokens")
    top_p: float | None = float_option(
        None, "nucleus sampling: the fewest tokens that reach P", "(0, 1]", "P"
    )
    seed: int | None = int_option(None, "sample repeatably", 0)

    def new_rng(self) -> np.random.Generator:
        """Each text gets its own, so that its tokens do not depend on its neighbours."""
        return np.random.default_rng(self.seed)

    def draw(self, logits_V: Array, rng: np.random.Generator) -> int:
        if self.temperature == 0 or self == GREEDY:
            return int(logits_V.argmax())
        heat, top_k, top_p = self.temperature or 1, self.top_k, self.top_p
        token_K = np.arange(len(logits_V))
        if top_k is not None and top_k < len(logits_V):
            token_K = np.sort(np.argpartition(-logits_V, top_k - 1)[:top_k])
        with np.errstate(over="ignore"):  # a tiny temperature sends the losers to -inf
            p_K = np.exp((logits_V[token_K] - logits_V.max()).astype(np.float64) / heat)
        if top_p is not None:  # the fewest tokens that together reach top_p
            ranked_K = np.argsort(-p_K)
            enough = np.searchsorted(np.cumsum(p_K[ranked_K]), top_p * p_K.sum())
            p_K[ranked_K[enough + 1 :]] = 0
        return int(rng.choice(token_K, p=p_K / p_K.sum()))


GREEDY = Sampling()
