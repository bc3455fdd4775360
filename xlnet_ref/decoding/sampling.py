"""Drawing the next token: greedy, or with temperature, top-k and top-p."""

from __future__ import annotations  # or they would import np.random, which is slow

from dataclasses import dataclass

import numpy as np

from ..options import Options, number, whole
from ..spec.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Sampling(Options):
    """It is greedy, unless one of these asks for sampling. They apply in this order."""

    temperature: float | None = number(
        None, "1 when sampling, unless given; 0 is greedy", metavar="T"
    )
    top_k: int | None = whole(None, "sample from only the likeliest so many tokens")
    top_p: float | None = number(None, "sample from the fewest tokens that reach P", "(0, 1]", "P")
    seed: int | None = whole(None, "sample repeatably", 0)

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
            likeliest_K = np.argsort(-p_K)
            enough = np.searchsorted(np.cumsum(p_K[likeliest_K]), top_p * p_K.sum())
            p_K[likeliest_K[enough + 1 :]] = 0
        return int(rng.choice(token_K, p=p_K / p_K.sum()))


GREEDY = Sampling()


def penalized(logits_V: Array, seen: list[int], penalty: float) -> Array:
    """The repetition penalty of CTRL and transformers: it shrinks a seen token's logit."""
    if penalty == 1:
        return logits_V
    logits_V, seen_N = logits_V.copy(), logits_V[seen]
    logits_V[seen] = np.where(seen_N > 0, seen_N / penalty, seen_N * penalty)
    return logits_V
