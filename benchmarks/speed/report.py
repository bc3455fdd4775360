"""The results as a Markdown table and a chart."""

from pathlib import Path

from matplotlib.figure import Figure

from .timing import Row, Timing

HEADER = (
    "| Work | Peer | Ours, ms | Peer, ms | Ratio | Share of peak | Difference |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)
COLOURS = {
    "transformers": "#0072b2",
    "torch export": "#56b4e9",
    "OpenVINO": "#009e73",
    "quantized torch export": "#e69f00",
}


def _milliseconds(timing: Timing) -> str:
    return f"{timing.median * 1e3:,.{1 if timing.median < 0.1 else 0}f} ({timing.spread:.0%})"


def table_line(row: Row) -> str:
    share = f"{row.peak_share:.0%}" if row.peak_share else ""
    times = f"{_milliseconds(row.ours)} | {_milliseconds(row.theirs)}"
    return (
        f"| {row.work} | {row.peer} | {times} | {row.ratio:.2f} | {share} | {row.difference:.0e} |"
    )


def draw(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(8, 0.28 * len(rows) + 1.2), layout="constrained")
    axes = figure.subplots()
    for peer, colour in COLOURS.items():
        ratios = {place: row.ratio for place, row in enumerate(rows) if row.peer == peer}
        if ratios:
            bars = axes.barh(list(ratios), list(ratios.values()), color=colour, label=peer)
            axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row.work for row in rows], fontsize=8)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("the peer's time over ours (right of the line, we are faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="peer", frameon=False)
    figure.savefig(path, dpi=110)
