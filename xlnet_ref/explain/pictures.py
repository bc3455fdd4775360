"""What `explain` draws. Importing this needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from ..errors import XLNetError, option_name
from ..files.pictures import FAINT, INK, picture
from ..spec.arrays import Array, Ints
from .scene import Guesses, HeadTerms, Scene

HIDDEN = "#eef0f3"
# From Okabe and Ito's palette, whose colours stay distinct for colour-blind readers.
MEMORY, CONTEXT, TARGET, ITSELF = "#a9cfe8", "#0072b2", "#d55e00", "#1f2933"
LEGEND = {
    "memory": MEMORY,
    "context": CONTEXT,
    "earlier target": TARGET,
    "its own token": ITSELF,
    "hidden": HIDDEN,
}
MAX_CELLS = 2**15  # of one term, over all heads: any one head fits


def draw_masks(path: Path, scene: Scene) -> None:
    cell = 0.46 if len(scene.keys) <= 12 else 0.26
    width, height = max(len(scene.keys) * cell, 2.9), len(scene.tokens) * cell
    with picture(path) as figure:
        titles = [
            ("Content stream", "knows its own token; supplies the keys"),
            ("Query stream", "knows only its position; predicts the token"),
        ]
        for side, visible_TK in enumerate(scene.masks()):
            axes = figure.add_axes((side * (width + 0.5 + _room(scene.tokens)), 0, width, height))
            colours = np.where(visible_TK[..., None], _colours_by_role(scene), to_rgba(HIDDEN))
            if side == 1:
                _mark_query_rows(axes, colours, scene)
            _grid(axes, colours, scene.tokens, scene.keys, cell)
            _colour_labels(axes, scene)
            _heading(axes, *titles[side], above=_label_height(scene.keys, cell))
        centre = width + (0.5 + _room(scene.tokens)) / 2
        _legend(figure, scene, centre)
        top = height + _label_height(scene.keys, cell) + 0.8
        formula = _wrapped(scene.factors(), int(centre * 2 * 9))
        figure.text(centre, top, formula, size=15, ha="center", va="bottom", linespacing=1.5)


def _mark_query_rows(axes: Axes, colours: Array, scene: Scene) -> None:
    """Number the targets' rows in the order of prediction, and blank the others."""
    keys = len(scene.keys)
    for at in range(len(scene.tokens)):
        if at in scene.targets:
            step = f"step {scene.targets.index(at) + 1}"
            axes.text(keys + 0.15, at + 0.5, step, size=10, c=TARGET, va="center")
        else:
            colours[at] = to_rgba("white")
            note = "not a target, so no query row"
            axes.text(keys / 2, at + 0.5, note, size=9, c=FAINT, ha="center", va="center")


def _legend(figure: Figure, scene: Scene, centre: float) -> None:
    absent = {MEMORY: not scene.memory, CONTEXT: len(scene.targets) == len(scene.tokens)}
    handles = [
        Patch(color=fill, label=name) for name, fill in LEGEND.items() if not absent.get(fill)
    ]
    figure.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(centre, -0.06),
        ncols=len(handles),
        frameon=False,
        fontsize=10,
        handlelength=0.9,
        title="Each row may attend to its filled columns",
        title_fontsize=10,
    )


def _colours_by_role(scene: Scene) -> Array:
    roles = [TARGET if at in scene.targets else CONTEXT for at in range(len(scene.tokens))]
    key_K4 = [to_rgba(colour) for colour in [MEMORY] * len(scene.memory) + roles]
    colours = np.tile(key_K4, (len(scene.tokens), 1, 1))
    row_T = np.arange(len(scene.tokens))
    colours[row_T, len(scene.memory) + row_T] = to_rgba(ITSELF)
    return colours


def _colour_labels(axes: Axes, scene: Scene) -> None:
    columns = axes.get_xticklabels()
    for label in columns[: len(scene.memory)]:
        label.set(color=FAINT, style="italic")
    for at in scene.targets:
        for label in columns[len(scene.memory) + at], axes.get_yticklabels()[at]:
            label.set(color=TARGET, weight="bold")


def _wrapped(factors: Sequence[str], letters: int) -> str:
    lines = [factors[0]]
    for factor in factors[1:]:
        if len(lines[-1]) + len(factor) < letters:
            lines[-1] += f"  {factor}"
        else:
            lines.append(factor)
    return "\n".join(lines)


def draw_offsets(path: Path, scene: Scene, offset_TK: Ints) -> None:
    cell = 0.46 if len(scene.keys) <= 12 else 0.32
    with picture(path) as figure:
        axes = figure.add_axes((0, 0, len(scene.keys) * cell, len(scene.tokens) * cell))
        shade_TK = 0.5 + 0.3 * offset_TK / max(np.abs(offset_TK).max(), 1)
        _grid(axes, matplotlib.colormaps["RdBu"](shade_TK), scene.tokens, scene.keys, cell)
        for (row, key), offset in np.ndenumerate(offset_TK):
            axes.text(key + 0.5, row + 0.5, str(offset), size=10, ha="center", va="center")
        _colour_labels(axes, scene)
        subtitle = "row position minus column position, in any order"
        _heading(axes, "Relative offsets", subtitle, above=_label_height(scene.keys, cell))


def draw_attention(path: Path, heads: Sequence[HeadTerms]) -> None:
    rows, keys = heads[0].rows, heads[0].keys
    if len(heads) * len(rows) * len(keys) > MAX_CELLS:
        raise XLNetError(
            f"That is too much for one picture. Pick one {option_name('head')}, or a shorter text."
        )
    cell = 0.17
    width, height = max(len(keys) * cell, 1.4), len(rows) * cell
    above = _label_height(keys, cell)
    with picture(path) as figure:
        for index, head in enumerate(heads):
            bottom = -index * (height + above + 0.85)
            # One scale for the three terms, so that the strongest colours show which decides.
            reach = max(np.abs(term[head.visible_QK]).max() for term in head.terms_QK.values())
            peak = head.probability_QK.max()
            shades = [0.5 + head.terms_QK[term] / (2 * reach or 1) for term in head.terms_QK]
            panels = [matplotlib.colormaps["RdBu_r"](shade) for shade in shades]
            panels.append(matplotlib.colormaps["Purples"](head.probability_QK / (peak or 1)))
            titles = [*head.terms_QK, f"probability, to {peak:.2f}"]
            for column, (colours, title) in enumerate(zip(panels, titles, strict=True)):
                axes = figure.add_axes((column * (width + 0.25), bottom, width, height))
                colours[~head.visible_QK] = to_rgba("#b4bac2")
                _grid(axes, colours, rows if column == 0 else (), keys, cell)
                axes.set_title(title, y=1, pad=72 * (above + 0.05), size=11)
            heading = bottom + height + above + 0.36
            figure.text(0, heading, head.title, weight="bold", size=12)
            scale = f"blue {-reach:.2g} to red +{reach:.2g} about the row's mean; grey is hidden"
            right = max(len(panels) * (width + 0.25) - 0.25, 5.5)
            figure.text(right, heading, scale, size=9, c=FAINT, ha="right")


def _grid(
    axes: Axes, colours: ArrayLike, rows: Sequence[str], keys: Sequence[str], cell: float
) -> None:
    axes.pcolormesh(np.asarray(colours), edgecolors="white", linewidth=cell * 4)
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.set_xticks(np.arange(len(keys)) + 0.5, keys, rotation=0 if _fit(keys, cell) else 90)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
    axes.tick_params(length=0, labelsize=10.5 if cell > 0.2 else 8, labelcolor=INK)
    axes.spines[:].set_visible(False)


def _room(labels: Sequence[str]) -> float:
    """About how many inches the longest label takes."""
    return 0.095 * max(map(len, labels))


def _fit(labels: Sequence[str], cell: float) -> bool:
    return _room(labels) <= cell


def _label_height(keys: Sequence[str], cell: float) -> float:
    return 0.28 if _fit(keys, cell) else _room(keys) + 0.1


def _heading(axes: Axes, title: str, subtitle: str, *, above: float) -> None:
    axes.set_title(title, y=1, pad=72 * above + 22, size=12.5, weight="bold")
    offset = 0, 72 * above + 7
    axes.annotate(
        subtitle, (0.5, 1), offset, "axes fraction", "offset points", ha="center", size=10, c=FAINT
    )


RISE = 0.95  # inches from one layer to the next
BESIDE = 0.2  # a position's h stands this far to the left of its place, and its g to the right


def draw_streams(path: Path, scene: Scene, attention_LQK: Array | None, guesses: Guesses) -> None:
    """With a model's attention, a line's strength is its weight. Without, two layers are shown."""
    length = len(scene.tokens)
    targets = sorted(scene.targets)
    (content_TK, query_TK) = scene.masks()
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
    panels += [("Query stream g", targets, strength_LQK[:, length:])] if targets else []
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
        start = "h starts from the token" + (", and g from the learned vector w" if targets else "")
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
        most_likely = [f"{piece[:8]} {p:.0%}" for piece, p in guesses.get(at, [])]
        x, label = len(scene.memory) + at + BESIDE, "\n".join([f"step {step}", *most_likely])
        axes.text(x, layers + 0.2, label, c=TARGET, size=7.5, ha="center", va="bottom")
