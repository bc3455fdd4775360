"""A picture's file, which replaces only one that we drew. Importing this needs matplotlib."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..errors import XLNetError, warn
from .atomic import check_file, guarded_file

INK, FAINT = "#1f2933", "#6b7683"
MARK = "xlnet-ref explain"  # in the metadata: only such a picture may be replaced
MAX_PIXELS = 40e6  # a larger PNG is drawn at a lower resolution
STYLE: dict[Any, Any] = {
    "font.size": 11,
    "text.color": INK,
    "text.parse_math": False,  # a sentence may hold dollar signs
    "svg.hashsalt": "xlnet-ref",  # the same picture gives the same file
}


def check_picture(path: Path) -> None:
    if path.suffix not in (".png", ".svg"):
        raise XLNetError(f"{path} must end in .png or .svg.")
    check_file(path, is_own=_is_our_picture)


@contextmanager
def picture(path: Path) -> Iterator[Figure]:
    """A figure one inch square, so that places are in inches. It is saved with all it holds."""
    check_picture(path)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(record=True) as noticed:
        warnings.simplefilter("always")
        figure = Figure(figsize=(1, 1))
        yield figure
        box = figure.get_tightbbox().padded(0.2)
        with guarded_file(path, is_own=_is_our_picture) as temporary:
            figure.savefig(
                temporary,
                format=path.suffix[1:],
                dpi=min(150, (MAX_PIXELS / (box.width * box.height)) ** 0.5),
                bbox_inches=box,
                metadata={"Creator": MARK, "Date": None}
                if path.suffix == ".svg"
                else {"Software": MARK},
            )
    if any("missing from" in str(warning.message) for warning in noticed):
        warn("The font lacks some letters. Set font.family in matplotlibrc to one that has them.")


def _is_our_picture(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2048)
    return any(form.format(MARK).encode() in start for form in ("Software\0{}", "<dc:title>{}<"))
