"""Words coloured by their attribution, for a terminal or as a page."""

import html
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..files.atomic import check_file, guarded_file
from ..tasks.attribute import Attribution
from ..text.words import join_words

FOR, AGAINST = (86, 180, 233), (230, 159, 0)  # Okabe and Ito's sky blue and orange
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_OPENING = """<!doctype html>
<meta charset="utf-8">
<meta name="generator" content="xlnet-ref attribute">
"""
_HEAD = """<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'">
<title>Which words drove the label</title>
<style>
body { font: 17px/1.7 system-ui, sans-serif; max-width: 46em; margin: 2em auto; padding: 0 1em }
h2 { font-size: 1em; margin: 1.5em 0 0 } small { font-weight: normal; color: #6b7683 }
p { margin: 0 } span { border-radius: 3px; padding: 2px 0 }
</style>
<p>Blue words speak for the label, and orange ones against it. Point at a word for its score.</p>
"""


def _words(result: Attribution) -> Iterator[tuple[str, str, float, list[int]]]:
    """Each word with the space before it, its score and its colour."""
    top, end = max(map(abs, result.scores), default=0) or 1, 0
    text, spans = join_words(result.words)
    for word, score, (start, stop) in zip(result.words, result.scores, spans, strict=True):
        colour = [
            round(255 - (255 - x) * abs(score) / top) for x in (FOR if score > 0 else AGAINST)
        ]
        yield text[end:start], _CONTROLS.sub("\ufffd", word), score, colour
        end = stop


def _figures(result: Attribution) -> str:
    return f"change {result.change:+.3f}, delta {result.delta:+.3f}"


def as_lines(result: Attribution, *, coloured: bool) -> str:
    """Without colour, each word has its score after it."""
    parts = [
        "{}\x1b[30;48;2;{};{};{}m{}\x1b[0m".format(gap, *colour, word)
        if coloured
        else f"{gap}{word}({score:+.2f})"
        for gap, word, score, colour in _words(result)
    ]
    return f"{_CONTROLS.sub(' ', result.label)}: {_figures(result)}\n{''.join(parts)}"


def check_page(path: Path, inputs: Iterable[str | None]) -> None:
    check_file(path, inputs=inputs, is_own=_is_our_page)


def write_page(path: Path, results: Iterable[Attribution]) -> None:
    with (
        guarded_file(path, is_own=_is_our_page) as temporary,
        temporary.open("w", encoding="utf-8") as file,
    ):
        file.write(_OPENING + _HEAD)
        for result in results:
            file.write(f"<h2>{html.escape(result.label)} <small>{_figures(result)}</small></h2>\n")
            file.write('<p dir="auto">')
            for gap, word, score, colour in _words(result):
                style = f"background: #{bytes(colour).hex()}"
                file.write(
                    f'{gap}<span style="{style}" title="{score:+.3f}">{html.escape(word)}</span>'
                )
            file.write("</p>\n")


def _is_our_page(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(_OPENING)) == _OPENING
