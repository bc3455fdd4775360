"""What `explain` prints."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..spec.arrays import Array, Ints, Mask
from .scene import Guesses, HeadTerms, Scene

SEEN, HIDDEN = "x", "."


def masks_text(scene: Scene) -> str:
    content_TK, query_TK = (np.where(visible, SEEN, HIDDEN) for visible in scene.masks())
    targets = sorted(scene.targets)
    query_rows = [scene.tokens[at] for at in targets]
    return "\n\n".join(
        [
            " ".join(scene.factors()),
            f"Content stream: each row may see the columns marked {SEEN}, itself included.\n"
            + _table(scene.tokens, _keys(scene), content_TK),
            "Query stream: a row for each target, which never sees itself.\n"
            + _table(query_rows, _keys(scene), query_TK[targets]),
        ]
    )


def offsets_text(scene: Scene, offset_TK: Ints) -> str:
    caption = "Relative offsets i - j, from row i to column j. No order changes them.\n"
    return caption + _table(scene.tokens, _keys(scene), offset_TK.astype(str))


def attention_text(heads: Sequence[HeadTerms]) -> str:
    blocks = [f"probability = softmax({' + '.join(heads[0].terms_QK)}); terms are centred by row."]
    for head in heads:
        for name, value_QK in (head.terms_QK | {"probability": head.probability_QK}).items():
            cells = _numbers(value_QK, head.visible_QK)
            blocks.append(f"{head.title}: {name}\n" + _table(head.rows, head.keys, cells))
    return "\n\n".join(blocks)


def guesses_text(scene: Scene, guesses: Guesses) -> str:
    return "\n".join(
        f"Most likely for {factor}:  " + "  ".join(f"{piece} {p:.3f}" for piece, p in most_likely)
        for factor, most_likely in zip(scene.factors(), guesses.values(), strict=True)
    )


def streams_text(scene: Scene, attention_LQK: Array | None) -> str:
    """With a model's attention, each layer's weights. Without, what every layer does."""
    targets, (content_TK, query_TK) = sorted(scene.targets), scene.masks()
    rows = [*(f"h({x})" for x in scene.tokens), *(f"g({scene.tokens[at]})" for at in targets)]
    keys = [f"h({key})" for key in _keys(scene)]
    visible_QK = np.vstack([content_TK, query_TK[targets]])
    blocks = ["At the start, h is the token's embedding, and every g is the same learned vector."]
    if attention_LQK is None:
        updates = [
            f"{row} <- Attention(Q = {row}, KV = [{', '.join(np.compress(visible_K, keys))}])"
            for row, visible_K in zip(rows, visible_QK, strict=True)
        ]
        blocks.append(
            "Every layer then does this, with the states below it:\n" + "\n".join(updates)
        )
    else:
        for depth, attention_QK in enumerate(attention_LQK):
            caption = f"layer {depth}: how much each row takes from each column, over all heads\n"
            blocks.append(caption + _table(rows, keys, _numbers(attention_QK, visible_QK)))
    return "\n\n".join(blocks)


def _numbers(value_QK: Array, visible_QK: Mask) -> Any:
    return np.where(visible_QK, np.vectorize("{:z.2f}".format)(value_QK), HIDDEN)


def _keys(scene: Scene) -> list[str]:
    return [*(f"[{token}]" for token in scene.memory), *scene.tokens]


def _table(rows: Sequence[str], columns: Sequence[str], cells: Any) -> str:
    lines = [["", *columns], *([row, *line] for row, line in zip(rows, cells, strict=True))]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "".join(
            " " * (width + 2 - _width(cell)) + cell
            for cell, width in zip(line, widths, strict=True)
        )
        for line in lines
    )


def _width(text: str) -> int:
    """Columns in a terminal, where a Chinese character takes two."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
