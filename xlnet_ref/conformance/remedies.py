"""Naming a mistake in the plain forward pass, from outside.

Each of these mistakes can be undone by a change to the checkpoint. If a port fails the plain case,
and passes it after one such change, then that is the mistake it makes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checkpoint.safetensors_file import read_tensors
from .cases import case_folder, read_case
from .port import PLAIN, Edit, Port, WrongAnswerError

Array = NDArray[Any]
WIDTH, HEAD_WIDTH = 12, 4  # of the plain case
QUERY = (".q", "r_w_bias", "r_r_bias", "r_s_bias")  # every score is linear in these together


def _changing(names: str | tuple[str, ...], change: Callable[[Array], Array]) -> Edit:
    return lambda name, value: change(value) if name.endswith(names) else value


def _sinusoid_weights(change: Callable[[Array, Array], Array]) -> Edit:
    """`change` is given the rows of W_kR that meet the sines, and those that meet the cosines."""
    return _changing("rel_attn.r", lambda r: change(*np.split(r, 2)).reshape(r.shape))


def _turned(steps: int) -> Edit:
    """R(offset + steps) is R(offset) with each pair of sine and cosine turned by an angle."""
    angle = steps * 10000 ** (-np.arange(0, WIDTH, 2) / WIDTH)[:, None, None]
    cos, sin = np.cos(angle), np.sin(angle)
    return _sinusoid_weights(lambda s, c: np.stack([s * cos + c * sin, c * cos - s * sin]))


def _swapped_biases(tensors: dict[str, Array]) -> Edit:
    def edit(name: str, value: Array) -> Array:
        layer, _, own = name.rpartition(".")
        other = {"r_w_bias": "r_r_bias", "r_r_bias": "r_w_bias"}.get(own, own)
        return tensors[f"{layer}.{other}"]

    return edit


def _remedies(tensors: dict[str, Array]) -> list[tuple[str, Edit]]:
    return [
        (
            "Offsets are reversed: j - i for i - j.",
            _sinusoid_weights(lambda s, c: np.stack([-s, c])),
        ),
        ("Offsets are off by one: i - j + 1 for i - j.", _turned(1)),
        ("Offsets are off by one: i - j - 1 for i - j.", _turned(-1)),
        (
            "Sines and cosines are interleaved. All the sines must come first.",
            _sinusoid_weights(lambda s, c: np.stack([s, c], axis=1)),
        ),
        ("The cosines come before the sines.", _sinusoid_weights(lambda s, c: np.stack([c, s]))),
        (
            "Same and different segments are swapped. seg_embed[0] is for the same segment.",
            _changing("seg_embed", lambda keys: keys[::-1]),
        ),
        ("The biases r_w_bias and r_r_bias are swapped.", _swapped_biases(tensors)),
        (
            "Scores are scaled by the root of d_model. It must be d_head.",
            _changing(QUERY, lambda query: query * (WIDTH / HEAD_WIDTH) ** 0.5),
        ),
        (
            "Scores are not scaled. Divide them by the root of d_head.",
            _changing(QUERY, lambda query: query / HEAD_WIDTH**0.5),
        ),
    ]


def diagnose(port: Port) -> str | None:
    case = read_case(case_folder(PLAIN))
    for mistake, edit in _remedies(read_tensors(case_folder(PLAIN) / "model.safetensors")[0]):
        try:
            port.expect_outputs(port.model(edit=edit), case)
        except WrongAnswerError:
            continue
        return mistake
    return None
