"""From logits to the next token."""

from collections.abc import Callable

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Array
from . import inputs


def sampler(
    temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
) -> Callable[[Array], int]:
    """Without a temperature it is greedy, unless another option asks for sampling."""
    if temperature is None:
        temperature = 0 if top_k is None and top_p is None and seed is None else 1
    heat = inputs.number("temperature", temperature, 0)
    if top_k is not None:
        inputs.whole("top_k", top_k, 1)
    if top_p is not None and inputs.number("top_p", top_p, 0, 1) == 0:
        raise XLNetError("top_p is 0, which leaves no token. Give a number above 0, up to 1.")
    rng = np.random.default_rng(None if seed is None else inputs.whole("seed", seed, 0))

    def sample(logits_V: Array) -> int:
        if heat == 0:
            return int(logits_V.argmax())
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

    return sample
