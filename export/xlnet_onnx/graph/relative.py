"""Relative position and segment scores. Their keys already carry the factor 1 / sqrt E."""

from dataclasses import dataclass

import numpy as np

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec import relative
from xlnet_ref.spec.arrays import Array
from xlnet_ref.spec.attention import ScoreTerms
from xlnet_ref.spec.config import Config

from .builder import Value
from .inference import Graph

REACH = 512  # position keys are computed at export up to this offset, and at run time beyond it
BASE, DIGITS = 32, 5  # of an offset: enough for any that float32 can count


@dataclass(frozen=True)
class Offsets:
    """The offsets of this run, from K - 1 down to 1 - T."""

    table_row_R: Value  # of those in the table
    far_DR: Value | None = None  # the sinusoids of those above it and below it, which may be none
    above: Value = ""  # how many of them are above


def reach(config: Config) -> int:
    return config.clamp_len if 0 < config.clamp_len < REACH else REACH


def offsets(g: Graph, config: ModelConfig, length: Value, key_count: Value) -> Offsets:
    def between(start: Value, stop: Value) -> Value:
        offset_R, most = g.Sub(start, g.arange(g.Sub(start, stop))), config.clamp_len
        return g.Max(g.Min(offset_R, most), -most) if most > 0 else offset_R

    start, stop = g.Sub(key_count, 1), g.Sub(0, length)
    if 0 < config.clamp_len <= REACH:
        return Offsets(g.Add(between(start, stop), reach(config)))
    # An `If` could choose between the table and the sinusoids, but it makes OpenVINO go wrong.
    top, bottom = g.Min(start, REACH), g.Max(stop, -REACH - 1)
    far_R = g.Concat(between(start, top), between(bottom, stop), axis=0)
    far_DR = sinusoids(g, far_R, config.d_model)
    return Offsets(g.Add(between(top, bottom), REACH), far_DR, g.Sub(start, top))


def sinusoids(g: Graph, offset_R: Value, width: int) -> Value:
    """As [D, R], with no Sin or Cos: a GPU's may be right to only 11 bits, and a large angle has
    few left for its fraction. Each digit of the offset turns the angle by a step from a table.
    """
    digits_R, sin, cos = g.Max(offset_R, g.Sub(0, offset_R)), "", ""
    for place in range(DIGITS):
        step = np.arange(BASE) * BASE**place
        higher_R = g.Div(digits_R, BASE)
        digit_R, digits_R = g.Sub(digits_R, g.Mul(higher_R, BASE)), higher_R
        sines, cosines = np.split(relative.sinusoids(step, width, np.dtype(np.float32)).T, 2)
        s = g.Gather(g.weight(f"/sinusoids/sin{place}", sines), digit_R, axis=1)
        c = g.Gather(g.weight(f"/sinusoids/cos{place}", cosines), digit_R, axis=1)
        if place:
            s, c = g.Add(g.Mul(sin, c), g.Mul(cos, s)), g.Sub(g.Mul(cos, c), g.Mul(sin, s))
        sin, cos = s, c
    sign_R = g.floats(g.Max(g.Min(offset_R, 1), -1))
    return g.Concat(g.Mul(sin, sign_R), cos, axis=0)


def projected(g: Graph, weight_DHE: Array, encoding_DR: Value) -> Value:
    """As [H, R, E]. With the weight on the left, onnxruntime leaves it on disk until needed."""
    scale = g.score_scale
    weight_HED = g.weight(
        "position.weight", lambda: (weight_DHE.transpose(1, 2, 0) * scale).astype(g.options.dtype)
    )
    return g.Transpose(g.MatMul(weight_HED, g.narrowed(encoding_DR)), perm=[0, 2, 1])


def position_keys(g: Graph, config: Config, weight_DHE: Array, wanted: Offsets) -> Value:
    """r = R(offset) W, as [H, E, R]."""
    width, weight_HDE = len(weight_DHE), weight_DHE.swapaxes(0, 1) * g.score_scale

    def table() -> Array:
        offset_R = np.arange(-reach(config), reach(config) + 1)
        keys_HRE = relative.sinusoids(offset_R, width, weight_DHE.dtype) @ weight_HDE
        return keys_HRE if g.options.precision == "fp32" else keys_HRE.astype(np.float16)

    keys_HRE = g.Gather(g.weight("position.table", table), wanted.table_row_R, axis=1)
    if g.options.precision == "int8":
        keys_HRE = g.floats(keys_HRE)
    if wanted.far_DR:
        far_HRE, end = projected(g, weight_DHE, wanted.far_DR), [np.iinfo(np.int32).max]
        above_HRE = g.Slice(far_HRE, [0], wanted.above, [1])
        keys_HRE = g.Concat(above_HRE, keys_HRE, g.Slice(far_HRE, wanted.above, end, [1]), axis=1)
    return g.Transpose(keys_HRE, perm=[0, 2, 1])


def segment_scores(g: Graph, p: ScoreTerms, q_BHQE: Value, different_B1QK: Value) -> Value:
    """Softmax ignores a constant in a row, so only the difference of the two keys matters."""
    key_HE = (p.segment_key_2HE[1] - p.segment_key_2HE[0]) * g.score_scale
    key_HE1 = key_HE[..., None].astype(g.options.dtype)
    bias_H11 = np.vecdot(p.segment_bias_HE, key_HE)[:, None, None].astype(g.options.dtype)
    across_BHQ1 = g.MatMul(q_BHQE, g.weight("segment.key", key_HE1))
    across_BHQ1 = g.Add(across_BHQ1, g.weight("segment.bias", bias_H11))
    return g.Mul(across_BHQ1, different_B1QK, name="segment_score")
