"""The results as Markdown tables and a chart, and beside those that are on record."""

import json
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from .timing import Row, Timing

RECORD = Path(__file__).with_name("recorded.json")
FALL = 0.25  # of a ratio. On a shared host, less is often noise.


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


def error(difference: float) -> str:
    return f"{difference:.0e}".replace("e-0", "e-") if difference else "0"


def peer_table(rows: list[Row]) -> Iterator[str]:
    yield (
        "| Work | Ours, ms | Error | Best peer | Its ms | Its error | Ratio "
        "| Ratio to the others (their error) | Limit |"
    )
    yield "|---|--:|--:|---|--:|--:|--:|---|---|"
    for best, *others in by_work(rows):
        ratios = "; ".join(f"{x.peer} {x.ratio:.2f} ({error(x.their_difference)})" for x in others)
        yield (
            f"| {best.work} | {milliseconds(best.ours)} | {error(best.difference)} | {best.peer} "
            f"| {milliseconds(best.theirs)} | {error(best.their_difference)} | {best.ratio:.2f} "
            f"| {ratios} | {best.limit} |"
        )


def ratios_of(rows: list[Row]) -> dict[str, float]:
    return {f"{row.work}, against {row.peer}": round(row.ratio, 2) for row in rows}


def record(rows: list[Row], cpu: str) -> None:
    """Ratios that this run did not measure stay, if they are from such a CPU."""
    old = json.loads(RECORD.read_text())
    ratios = (old["ratios"] if old["cpu"] == cpu else {}) | ratios_of(rows)
    RECORD.write_text(json.dumps({"cpu": cpu, "ratios": ratios}, indent=2) + "\n")


def falls(rows: list[Row], cpu: str) -> Iterator[str]:
    old = json.loads(RECORD.read_text())
    known = {name: now for name, now in ratios_of(rows).items() if name in old["ratios"]}
    fallen = [name for name, now in known.items() if now < (1 - FALL) * old["ratios"][name]]
    yield f"{len(fallen)} of {len(known)} ratios are over {FALL:.0%} below the recorded ones."
    if old["cpu"] != cpu:
        yield f"Those are from another CPU, which may explain a fall: {old['cpu']}. This is {cpu}."
    for name in fallen:
        yield f"FELL: {name}: {known[name]:.2f}, from {old['ratios'][name]:.2f}"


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
