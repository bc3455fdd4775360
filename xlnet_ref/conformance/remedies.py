"""Naming a mistake in the plain forward pass, by changing the checkpoint.

If a port fails the plain case, and passes it after a change that undoes one mistake, then that is
the mistake it makes. And if a change to a tensor changes nothing, the port does not use it.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from .cases import PLAIN, Array, case_folder, read_case, read_checkpoint
from .port import HEAD_WIDTH, WIDTH, Edit, Port, WrongAnswerError, changing

QUERY = (".q", "r_w_bias", "r_r_bias", "r_s_bias")  # every score is linear in these together


def _sinusoid_weights(change: Callable[[Array, Array], Array]) -> Edit:
    """`change` is given the rows of W_kR that meet the sines, and those that meet the cosines."""
    return changing("rel_attn.r", lambda r: change(*np.split(r, 2)).reshape(r.shape))


def _turned(steps: int) -> Edit:
    """R(offset + steps) is R(offset) with each pair of sine and cosine turned by an angle."""
    angle = steps * 10000 ** (-np.arange(0, WIDTH, 2) / WIDTH)[:, None, None]
    cos, sin = np.cos(angle), np.sin(angle)
    return _sinusoid_weights(lambda s, c: np.stack([s * cos + c * sin, c * cos - s * sin]))


def _swapped(tensors: dict[str, Array], first: str, second: str) -> Edit:
    def edit(name: str, value: Array) -> Array:
        layer, _, own = name.rpartition(".")
        other = {first: second, second: first}.get(own, own)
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
            changing("seg_embed", lambda keys: keys[::-1]),
        ),
        *(
            (f"The {kind} {first} and {second} are swapped.", _swapped(tensors, first, second))
            for kind, names in (("biases", QUERY[1:]), ("projections", "qkvro"))
            for first, second in combinations(names, 2)
        ),
        (
            "Scores are scaled by the root of d_model. It must be d_head.",
            changing(QUERY, lambda query: query * (WIDTH / HEAD_WIDTH) ** 0.5),
        ),
        (
            "Scores are not scaled. Divide them by the root of d_head.",
            changing(QUERY, lambda query: query / HEAD_WIDTH**0.5),
        ),
    ]


def diagnose(port: Port) -> str | None:
    case = read_case(case_folder(PLAIN))
    tensors = read_checkpoint(case_folder(PLAIN))[1]
    for mistake, edit in _remedies(tensors):
        try:
            port.expect_outputs(port.model(edit=edit), case)
        except WrongAnswerError:
            continue
        return mistake

    def logits(name: str) -> Array:
        model = port.model(edit=changing(name, lambda value: 2 * value))
        return np.asarray(model(**case.segments[0][0]).logits)

    usual = logits("mask_emb")  # which only targets use
    used = [name for name in tensors if not name.endswith("mask_emb")]
    if unused := [name for name in used if np.array_equal(logits(name), usual)]:
        others = f", nor are {len(unused) - 1} more" if len(unused) > 1 else ""
        return f"The tensor {unused[0]} is never used{others}."
    return None
