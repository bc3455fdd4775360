"""The two streams drawn across the layers, in the manner of the paper's figures 5 and 6."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba

from ..errors import XLNetError
from ..spec.arrays import Array
from .pictures import CONTEXT, FAINT, HIDDEN, INK, MAX_CELLS, MEMORY, TARGET, picture
from .scene import Scene
from .terms import Guesses

RISE = 0.95  # inches from one layer to the next
BESIDE = 0.2  # a position's h stands this far to the left of its place, and its g to the right


def draw_streams(path: Path, scene: Scene, attention_LQK: Array | None, guesses: Guesses) -> None:
    """With a model's attention, a line's strength is its weight. Without, two layers are shown."""
    length, targets, (content_TK, query_TK) = (
        len(scene.tokens),
        sorted(scene.targets),
        scene.masks(),
    )
    note = "lines show what each state may attend to"
    if attention_LQK is None:
        strength_LQK = np.tile(0.4 * np.vstack([content_TK, query_TK[targets]]), (2, 1, 1))
    else:
        strength_LQK = attention_LQK / attention_LQK.max()
        note = "a stronger line is more attention, over all heads"
    if strength_LQK.size > MAX_CELLS:
        raise XLNetError("That is too much for one picture. Give a shorter text.")
    layers, step = len(strength_LQK), max(0.72, 0.085 * max(map(len, scene.keys)))
    width, height = len(scene.keys) * step, (layers + 0.5) * RISE
    panels = [("Content stream h", list(range(length)), strength_LQK[:, :length])]
    panels += [("Query stream g", targets, strength_LQK[:, length:])] * bool(targets)
    lines = max(map(len, guesses.values()), default=bool(targets))
    with picture(path) as figure:
        for is_query, (title, rows, strength_LNK) in enumerate(panels):
            axes = figure.add_axes((is_query * (width + 0.5), 0, width, height))
            axes.set(xlim=(-0.5, len(scene.keys) - 0.5), ylim=(-0.25, layers + 0.25))
            axes.set_axis_off()
            axes.set_title(title, y=1, pad=14 * lines + 14, size=12.5, weight="bold")
            _stream(axes, scene, rows, strength_LNK, bool(is_query))
            if is_query:
                _predictions(axes, scene, guesses, layers)
            else:
                for depth in range(layers):
                    axes.text(-0.6, depth + 0.5, f"layer {depth}", c=FAINT, ha="right", va="center")
        centre = (len(panels) * (width + 0.5) - 0.5) / 2
        start = "h starts from the token" + ", and g from the learned vector w" * bool(targets)
        figure.text(centre, -0.6, f"{start}; {note}", size=10, c=FAINT, ha="center")


def _stream(axes: Axes, scene: Scene, rows: list[int], strength_LNK: Array, is_query: bool) -> None:
    """Every h is drawn in both panels, as it is h that both streams attend to."""
    layers, first, shift = len(strength_LNK), len(scene.memory), BESIDE * is_query
    colour = TARGET if is_query else CONTEXT
    edges = np.argwhere(strength_LNK > 0)
    strength = strength_LNK[tuple(edges.T)]
    ends = [[(key - shift, m), (first + rows[row] + shift, m + 1)] for m, row, key in edges]
    colours = [to_rgba(colour, 0.1 + 0.9 * each) for each in strength]
    axes.add_collection(LineCollection(ends, colors=colours, linewidths=0.4 + 2 * strength))
    for key, token in enumerate(scene.keys):
        is_target, remembered = key - first in scene.targets, key < first
        ink = TARGET if is_target else FAINT if remembered else INK
        axes.text(key - shift * (not is_target), -0.3, token, c=ink, ha="center", va="top")
        for depth in range(layers + (not remembered and not is_query)):
            fill = MEMORY if remembered else HIDDEN if is_query else CONTEXT
            _node(axes, key - shift, depth, "m" if remembered else "h", fill)
        if is_target and is_query:
            axes.plot([key + shift] * 2, [0, layers], c=TARGET, ls=":", lw=1.2)
            for depth in range(layers + 1):
                _node(axes, key + shift, depth, "g" if depth else "w", TARGET)


def _node(axes: Axes, x: float, y: int, letter: str, fill: str) -> None:
    axes.plot(x, y, "o", ms=18, c=fill, mec="white", zorder=3, clip_on=False)
    ink = "white" if fill in (CONTEXT, TARGET) else INK
    axes.text(x, y, letter, c=ink, size=10, ha="center", va="center_baseline", zorder=4)


def _predictions(axes: Axes, scene: Scene, guesses: Guesses, layers: int) -> None:
    for step, at in enumerate(scene.targets, 1):
        likeliest = [f"{piece[:8]} {p:.0%}" for piece, p in guesses.get(at, [])]
        x, label = len(scene.memory) + at + BESIDE, "\n".join([f"step {step}", *likeliest])
        axes.text(x, layers + 0.2, label, c=TARGET, size=7.5, ha="center", va="bottom")
