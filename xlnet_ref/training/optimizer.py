"""AdamW with gradient clipping, the learning rate schedule, and layer-wise decay."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ..errors import XLNetError
from ..options import check_float
from ..spec.arrays import Array

BLOCK = 2**16  # numbers at a time: a block of each of the five arrays stays in the cache
FLUSH_EVERY = 64  # steps


class AdamW:
    """Updates `tensors` in place, such as a model's own. To freeze one, leave it out.

    Names that end in ".bias" or "norm.weight" are not decayed. `clip` is the largest norm of the
    whole gradient, or 0 for none. `layer_decay` is each layer's rate over that of the next.

    `first` and `second` are Adam's moments without their factors of (1 - beta). Those move into
    the step size, with the bias correction, which saves two passes over every tensor.
    """

    def __init__(
        self,
        tensors: Mapping[str, Array],
        *,
        weight_decay: float = 0.01,
        clip: float = 1.0,
        layer_decay: float = 1.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        if not isinstance(tensors, Mapping) or not all(map(_is_trainable, tensors.values())):
            raise XLNetError("AdamW takes a dict of writable float arrays, such as model.tensors.")
        for name, value in (("weight_decay", weight_decay), ("clip", clip)):
            check_float(name, value, "[0, inf)")
        for beta in betas:
            check_float("betas", beta, "[0, 1)")
        check_float("eps", eps, "(0, inf)")
        check_float("layer_decay", layer_decay, "(0, 1]")
        self.tensors = tensors
        self.first = {name: np.zeros(t.shape, t.dtype) for name, t in tensors.items()}
        self.second = {name: np.zeros(t.shape, t.dtype) for name, t in tensors.items()}
        self.steps = 0
        self._weight_decay, self._clip, self._betas, self._eps = weight_decay, clip, betas, eps
        self._shares = layer_lr_scales(tensors, layer_decay)

    def step(self, gradients: Mapping[str, Array], rate: float) -> float:
        """Return the gradient's norm before clipping. If it is not finite, nothing changes."""
        rate = check_float("rate", rate, "[0, inf)")
        for name, tensor in self.tensors.items():
            if name not in gradients or np.shape(gradients[name]) != tensor.shape:
                raise XLNetError(f"{name} needs a gradient of shape {tensor.shape}. Give one.")
        gradients = {name: np.atleast_1d(gradients[name]) for name in self.tensors}
        norm = math.sqrt(sum(map(_sum_of_squares, gradients.values())))
        if math.isfinite(norm):
            self.steps += 1
            scale = self._clip / norm if 0 < self._clip < norm else 1.0
            for name in self.tensors:
                self._update(name, gradients[name], scale, rate * self._shares[name])
        return norm

    def _update(self, name: str, gradient: Array, scale: float, rate: float) -> None:
        beta1, beta2 = self._betas
        first_factor = (1 - beta1) / (1 - beta1**self.steps)
        root_factor = math.sqrt((1 - beta2) / (1 - beta2**self.steps))
        kept = 1 - rate * self._weight_decay if is_decayed(name) else 1.0
        arrays = np.atleast_1d(self.tensors[name], self.first[name], self.second[name])
        for block in _blocks(gradient):
            weight, first, second = (array[block] for array in arrays)
            work = np.multiply(gradient[block], scale, order="C")
            first *= beta1
            first += work
            np.square(work, out=work)
            second *= beta2
            second += work
            np.sqrt(second, out=work)
            work += self._eps / root_factor
            np.divide(first, work, out=work)
            work *= rate * first_factor / root_factor
            if kept != 1:
                weight *= kept
            weight -= work
            if self.steps % FLUSH_EVERY == 0:
                # A rare token's moments would decay into subnormal numbers, which are very slow.
                first[np.abs(first) < 1e-30] = 0
                second[second < 1e-30] = 0


def _is_trainable(tensor: object) -> bool:
    return isinstance(tensor, np.ndarray) and tensor.dtype.kind == "f" and tensor.flags.writeable


def _blocks(tensor: Array) -> Iterator[slice]:
    rows = max(1, BLOCK * len(tensor) // tensor.size)
    return (slice(start, start + rows) for start in range(0, len(tensor), rows))


def _sum_of_squares(tensor: Array) -> float:
    flat = tensor.ravel(order="K")
    return sum(float(flat[block] @ flat[block]) for block in _blocks(flat))


def is_decayed(name: str) -> bool:
    return not name.lower().endswith((".bias", "norm.weight"))


def layer_lr_scales(names: Iterable[str], decay: float) -> dict[str, float]:
    """Each tensor's share of the rate: 1 for the head and top layer, times `decay` per layer down.

    The embeddings count as one layer below the first.
    """
    found = {name: re.search(r"\blayer\.(\d+)\.", name) for name in names}
    top = max((int(match[1]) for match in found.values() if match), default=0)

    def depth(name: str) -> int:
        if match := found[name]:
            return int(match[1])
        return -1 if "embedding" in name or name.endswith("mask_emb") else top

    return {name: decay ** (top - depth(name)) for name in found}


def lr_schedule(step: int, steps: int, warmup: float, decay: str) -> float:
    """The learning rate as a share of its peak: linear warmup, then decay. Steps count from 0."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    done = (step - rising) / (steps - rising)
    return (1 + math.cos(math.pi * done)) / 2 if decay == "cosine" else 1 - done
