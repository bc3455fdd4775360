"""loss.png: a run's losses and held-out metrics."""

from pathlib import Path

from ..errors import XLNetError, import_extra, warn
from ..files.atomic import new_file
from .held_out import LOWER_IS_BETTER, PREFIX
from .loop import Record


def plot_loss(log: list[Record], path: Path, best: int | None = None) -> None:
    """The losses above, and below them the metrics that should rise."""
    try:
        plotting = import_extra("matplotlib.figure", "plot", "The loss plot")
    except XLNetError as error:
        warn(f"There is no {path.name}. {error}")
        return
    found = dict.fromkeys(k.removeprefix(PREFIX) for e in log for k in e if k.startswith(PREFIX))
    metrics = {PREFIX + name: name for name in found if name not in LOWER_IS_BETTER}
    panels = {"loss": {"loss": "training", PREFIX + "loss": "held out"}}
    panels |= {"held out": metrics} if metrics else {}
    figure = plotting.Figure((6.4, 0.8 + 2.8 * len(panels)), layout="constrained")
    rows = figure.subplots(len(panels), sharex=True, squeeze=False)
    for (axes,), (title, curves) in zip(rows, panels.items(), strict=True):
        for key, label in curves.items():
            if points := [(entry["step"], entry[key]) for entry in log if key in entry]:
                style = "-" if key == "loss" else "o-"
                axes.plot(*zip(*points, strict=True), style, label=label, linewidth=1, markersize=4)
        if best is not None:
            axes.axvline(best, color="grey", linestyle=":", label="kept")
        axes.set(ylabel=title)
        if axes.lines:
            axes.legend()
    axes.set(xlabel="step")
    with new_file(path) as temporary:
        figure.savefig(temporary, format="png")
