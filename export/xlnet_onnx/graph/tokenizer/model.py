"""From normalized text to the best pieces, and to a row of the model's inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from xlnet_ref.text import layout
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer
from xlnet_ref.text.tokenizer.unigram import UnigramRules, unigram_rules

from ..builder import Value
from .letters import BORDER, FIRST_ADDED, MARKER, code_points, normalized
from .sequences import SequenceGraph

FIXED_POINT = 2**30  # sums of whole numbers are as exact as the library's of float32 in float64
LONG = 4096  # letters, after which the engine restarts SentencePiece's sums too


def tokenizer_graph(
    tokenizer: Tokenizer, outputs: Sequence[str], max_length: int | None
) -> onnx.ModelProto | None:
    """None if the tokenizer is of another kind. `outputs` are the model's inputs."""
    if (rules := unigram_rules(tokenizer)) is None or not tokenizer.layout.reads_pairs:
        return None
    g = SequenceGraph()
    texts = [g.input(name, np.uint8, [f"{name}_bytes"]) for name in ("text", "text_pair")]
    with g.within("text"):
        x_N = normalized(g, rules, code_points(g, texts))
    with g.within("pieces"):
        id_N = _best_pieces(g, rules, x_N)
    with g.within("row"):
        row = _row(g, tokenizer, id_N, g.Greater(g.Shape(texts[1]), 0), max_length)
    for name in outputs:
        g.output(name, g.Unsqueeze(row[name], [0]), np.int64, [1, "length"])
    return g.finish("tokenizer")


def _best_pieces(g: SequenceGraph, rules: UnigramRules, x_N: Value) -> Value:
    """Viterbi. A border or an added token passes as an unknown letter, and keeps its number."""
    ids, scores = zip(rules.unknown, *rules.pieces.values(), strict=True)
    dtype: Any = np.float32 if rules.is_sentencepiece else np.int64
    score_V = (
        np.array(scores) if rules.is_sentencepiece else np.rint(np.array(scores) * FIXED_POINT)
    )
    longest, piece_NL = max(map(len, rules.pieces)), g.substrings([*rules.pieces], x_N, -1)
    # Any letter may be the unknown piece, which comes first in the tables. No longer string may.
    is_absent_NL = g.And(g.Equal(piece_NL, 0), np.arange(longest) > 0)
    score_NL = g.Where(is_absent_NL, dtype(-(2**61)), g.Gather(g.table(score_V, dtype), piece_NL))
    is_text_N = g.Less(x_N, BORDER)
    is_late_N = g.And(g.Greater(g.places(x_N), LONG), g.Equal(g.following(x_N), MARKER))
    goes_on_N1 = g.Unsqueeze(g.cast(g.And(is_text_N, g.Not(is_late_N)), dtype), [1])

    def step(best_L: Value, score_L: Value, goes_on_1: Value) -> list[Value]:
        """`best` has the best sums up to each of the letters before this one, the nearest first."""
        sum_L = g.Add(best_L, score_L)
        best_1 = g.Mul(g.ReduceMax(sum_L), goes_on_1)
        return [g.Concat(best_1, g.Slice(best_L, [0], [longest - 1]), axis=0), sum_L]

    row = dtype, [longest]
    body = g.body(step, [row, row, (dtype, [1])], [row, row])
    start_L = np.zeros(longest, dtype)
    _, sum_NL = g.node("Scan", 2, start_L, score_NL, goes_on_N1, body=body, num_scan_inputs=2)
    is_best_NL = g.Equal(sum_NL, g.ReduceMax(sum_NL, axes=[1]))
    column_N1 = g.ArgMax(g.floats(is_best_NL), axis=1, select_last_index=1)  # a tie: the longest
    place_N = g.places(x_N)
    jump_N = g.Sub(g.Sub(place_N, g.Squeeze(column_N1, [1])), g.ints(g.Greater(place_N, 0)))
    is_end_N = g.on_path(g.Sub(g.Shape(x_N), 1), jump_N)
    piece_N = g.Squeeze(g.GatherElements(piece_NL, column_N1, axis=1), [1])
    added_N = g.Where(g.Equal(x_N, BORDER), BORDER, g.Sub(x_N, FIRST_ADDED))
    id_N = g.Compress(g.Where(is_text_N, g.at(ids, piece_N), added_N), is_end_N)
    is_unknown_N = g.Compress(g.And(is_text_N, g.Equal(piece_N, 0)), is_end_N)
    id_N = g.without(id_N, g.And(is_unknown_N, g.previous(is_unknown_N)))
    return g.replaced(rules.splits, id_N) if rules.splits else id_N


def _row(
    g: SequenceGraph, tokenizer: Tokenizer, id_N: Value, is_pair_1: Value, max_length: int | None
) -> dict[str, Value]:
    """As `layout.cut` and `layout.row`."""
    places, is_border_N = tokenizer.layout, g.Equal(id_N, BORDER)
    text_N = g.Where(is_border_N, 0, g.running_count(is_border_N))
    first, second = (g.Compress(id_N, g.Equal(text_N, number)) for number in (1, 2))
    if max_length:
        first, second = _cut(g, tokenizer, first, second, is_pair_1, max_length)
    before, between, after = (
        g.table(x, np.int64) for x in (places.before, places.between, places.after)
    )
    between = g.Slice(between, [0], g.Where(is_pair_1, len(places.between), 0))
    start = g.Concat(before, first, between, axis=0)
    token_T = g.Concat(start, second, after, axis=0)
    is_second_T = g.And(g.GreaterOrEqual(g.places(token_T), g.Shape(start)), is_pair_1)
    segment_T = g.Where(is_second_T, places.second_segment, 0)
    if places.last_segment is not None:
        segment_T = g.Concat(g.Slice(segment_T, [0], [-1]), [places.last_segment], axis=0)
    return {
        "input_ids": token_T,
        "attention_mask": g.Expand(1, g.Shape(token_T)),
        "token_type_ids": g.Mul(segment_T, int(tokenizer.manner.segment_ids)),
    }


def _cut(
    g: SequenceGraph, tokenizer: Tokenizer, first: Value, second: Value, is_pair_1: Value, most: int
) -> tuple[Value, Value]:
    def within(ids: Value, room_1: Value) -> Value:
        if tokenizer.layout.cuts_left:
            return g.Slice(ids, g.Max(g.Sub(g.Shape(ids), room_1), 0), g.Shape(ids))
        return g.Slice(ids, [0], room_1)

    free_1 = g.Where(is_pair_1, *(layout.room(tokenizer, most, pair=x) for x in (True, False)))
    is_longer_1 = g.ints(g.Greater(g.Shape(first), g.Shape(second)))
    half_1 = g.Div(g.Add(free_1, is_longer_1 if tokenizer.manner.as_transformers else 1), 2)
    first = within(first, g.Max(g.Sub(free_1, g.Shape(second)), half_1))
    return first, within(second, g.Sub(free_1, g.Shape(first)))
