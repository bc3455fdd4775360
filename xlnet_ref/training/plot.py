"""The picture of a run's loss."""

from pathlib import Path

from ..atomic import new_file
from ..errors import XLNetError, import_extra, warn
from .loop import Record


def plot_loss(log: list[Record], path: Path) -> None:
    try:
        figure = import_extra("matplotlib.figure", "plot", "The loss plot").Figure((6.4, 3.6))
    except XLNetError as error:
        warn(f"There is no {path.name}. {error}")
        return
    axes = figure.subplots()
    for key, label, style in (("loss", "training", "-"), ("held_out_loss", "held out", "o-")):
        if points := [(entry["step"], entry[key]) for entry in log if key in entry]:
            axes.plot(*zip(*points, strict=True), style, label=label, linewidth=1, markersize=4)
    axes.set(xlabel="step", ylabel="loss")
    axes.legend()
    figure.subplots_adjust(0.1, 0.14, 0.97, 0.96)
    with new_file(path) as temporary:
        figure.savefig(temporary, format="png")
