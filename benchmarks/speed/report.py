"""The results as Markdown tables and a chart."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from .timing import Row, Timing


def milliseconds(timing: Timing) -> str:
    return f"{timing.median * 1e3:,.{1 if timing.median < 0.1 else 0}f} ({timing.spread:.0%})"


def progress_line(row: Row) -> str:
    return (
        f"{row.work}: {milliseconds(row.ours)} ms; {row.peer}: {milliseconds(row.theirs)} ms; "
        f"ratio {row.ratio:.2f}; difference {row.difference:.0e}"
    )


def by_work(rows: list[Row]) -> list[list[Row]]:
    """The rows of each kind of work, the best peer first."""
    works = dict.fromkeys(row.work for row in rows)
    return [
        sorted((row for row in rows if row.work == w), key=lambda row: row.ratio) for w in works
    ]


def peer_table(rows: list[Row]) -> Iterator[str]:
    yield "| Work | Ours, ms | Best peer | Its ms | Ratio | Ratio to the others | Limit |"
    yield "|---|--:|---|--:|--:|---|---|"
    for best, *others in by_work(rows):
        ratios = "; ".join(f"{row.peer} {row.ratio:.2f}" for row in others)
        yield (
            f"| {best.work} | {milliseconds(best.ours)} | {best.peer} "
            f"| {milliseconds(best.theirs)} | {best.ratio:.2f} | {ratios} | {best.limit} |"
        )


def cost_table(rows: list[Row]) -> Iterator[str]:
    """Work that no peer does, against simpler work of our own."""
    yield "| Work | ms | Against | Its ms | Times as long | Limit |\n|---|--:|---|--:|--:|---|"
    for row in rows:
        yield (
            f"| {row.work} | {milliseconds(row.ours)} | {row.peer} | {milliseconds(row.theirs)} "
            f"| {1 / row.ratio:.2f} | {row.limit} |"
        )


def draw(rows: list[Row], path: Path) -> None:
    rows = [best for best, *_ in by_work(rows)]
    figure = Figure(figsize=(8, 0.28 * len(rows) + 1.2), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(rows)), [row.ratio for row in rows], color="#0072b2")
    axes.bar_label(bars, [f"{row.ratio:.2f}, {row.peer}" for row in rows], padding=3, fontsize=8)
    axes.margins(x=0.2)
    axes.set_yticks(range(len(rows)), [row.work for row in rows], fontsize=8)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("the best peer's time over ours (right of the line, we are faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
