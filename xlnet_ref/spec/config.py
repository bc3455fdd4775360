"""The choices that the shapes of the parameters do not already make."""

from __future__ import annotations  # or they would import np.random, which is slow

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from .arrays import Array, Backward, Gradients


@dataclass(frozen=True)
class Config:
    """A model's settings, under the names that its config file gives them."""

    n_head: int = 16
    frozen_token: int | None = None  # BERT's padding: looking it up gives its row no gradient
    positions_skip_padding: bool = False  # RoBERTa's way to count them
    ff_activation: str = "gelu"
    layer_norm_eps: float = 1e-12
    attn_type: str = "bi"  # "uni" is causal attention
    same_length: bool = False  # with "uni": every token looks back equally far
    clamp_len: int = -1  # if positive, longer offsets count as this one
    bi_data: bool = False  # the second half of each batch is reversed text
    summary_type: str = "last"
    summary_activation: str = "tanh"
    dropout: float = 0.1
    dropatt: float = 0.1  # on attention probabilities
    summary_last_dropout: float = 0.1


@dataclass(frozen=True)
class Run:
    """One pass through the model. The default is inference."""

    rng: np.random.Generator | None = None  # draws the dropout masks; None turns dropout off
    differentiable: bool = False  # keep each layer's backward, and so all its intermediate values
    frozen: int = 0  # so many of the lowest layers do not learn
    observer: Callable[[str, Array], None] | None = None
    scope: str = ""

    def within(self, scope: str) -> Run:
        return replace(self, scope=f"{self.scope}{scope}/")

    def kept(self, backward: Backward[Gradients]) -> Backward[Gradients]:
        """A layer's backward, if this pass keeps them."""
        return backward if self.differentiable else _not_kept

    def show(self, **values: Array) -> None:
        """Offer intermediate values to whoever is tracing or drawing this pass."""
        if self.observer:
            for name, value in values.items():
                self.observer(self.scope + name, value)


def _not_kept(_: Array) -> NoReturn:
    raise RuntimeError("This pass kept nothing for a backward. Use Run(differentiable=True).")
