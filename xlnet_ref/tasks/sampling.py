"""From logits to the next token."""

from dataclasses import dataclass

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Array
from . import inputs


@dataclass(frozen=True)
class Sampling:
    """Without a temperature it is greedy, unless another option asks for sampling."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.temperature is not None:
            inputs.number("temperature", self.temperature, 0)
        if self.top_k is not None:
            inputs.whole("top_k", self.top_k, 1)
        if self.top_p is not None and inputs.number("top_p", self.top_p, 0, 1) == 0:
            raise XLNetError("top_p is 0, which leaves no token. Give a number above 0, up to 1.")
        if self.seed is not None:
            inputs.whole("seed", self.seed, 0)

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
