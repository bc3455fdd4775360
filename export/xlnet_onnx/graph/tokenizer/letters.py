"""From bytes to normalized code points. The tables come from trying the engine's own normalizer.

The sequence holds both texts, each between two `BORDER`s. An added token stands in it as
`FIRST_ADDED` + its id, which no table changes.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np

from xlnet_ref.text.tokenizer.pieces import SPACE
from xlnet_ref.text.tokenizer.unigram import WHITE_SPACE, AddedToken, UnigramRules

from ..builder import Value
from .sequences import SequenceGraph

BORDER, FIRST_ADDED = 0x110000, 0x110001
BLANK, MARKER = ord(" "), ord(SPACE)
_INERT = "\U000f0000"  # no normalizer changes it, or joins it to its neighbours
_PAIR = 2**24  # a pair's key is first * this + second
_MOST_MARKS = 3  # that compose with one letter
_HANGUL = range(0xAC00, 0xD7A4)


def code_points(g: SequenceGraph, texts: Sequence[Value]) -> Value:
    """Each byte that is no part of a valid character becomes U+FFFD."""
    border = [256]
    byte_N = g.Concat(border, *(x for text in texts for x in (g.ints(text), border)), axis=0)
    byte = np.arange(257)
    # By a character's first byte: its length, the bits that it brings, and its lowest value.
    length = np.select(
        [byte < 0x80, byte < 0xC2, byte < 0xE0, byte < 0xF0, byte < 0xF5], [1, 0, 2, 3, 4]
    )
    length_N = g.at(length, byte_N)
    value_N = g.at(np.where(length == 1, byte, byte & (0xFF >> (length + 1))), byte_N)
    # Any other byte in place of a continuation makes the value negative.
    next_N = g.at(np.where(byte >> 6 == 2, byte & 0x3F, -(2**30)), byte_N)
    for place in range(1, 4):
        next_N = g.following(next_N)
        value_N = g.Where(g.Greater(length_N, place), g.Add(g.Mul(value_N, 64), next_N), value_N)
    is_shortest_N = g.GreaterOrEqual(value_N, g.at([2**30, 0, 0x80, 0x800, 0x10000], length_N))
    is_scalar_N = g.And(g.Less(value_N, BORDER), g.Not(g.Equal(g.Div(value_N, 0x800), 0x1B)))
    is_valid_N = g.And(is_shortest_N, is_scalar_N)
    covered_N = reach_N = g.previous(g.Where(is_valid_N, g.Sub(length_N, 1), 0))
    for _ in range(2):
        reach_N = g.previous(g.Sub(reach_N, 1))
        covered_N = g.Where(g.Greater(reach_N, 0), 1, covered_N)
    point_N = g.Where(is_valid_N, value_N, g.Where(g.Equal(byte_N, 256), BORDER, 0xFFFD))
    return g.without(point_N, g.Greater(covered_N, 0))


def normalized(g: SequenceGraph, rules: UnigramRules, x_N: Value) -> Value:
    """As the pieces are spelled, with `MARKER` for a space."""
    normalize = rules.normalize
    x_N = _with_added(g, [token for token in rules.added if not token.is_normalized], x_N, "given")
    for quote in "`'":
        if normalize(f"a{quote * 2}a") == 'a"a':
            x_N = _doubled_quotes(g, ord(quote), x_N)
    x_N = _letters(g, rules, x_N)
    if rules.by_words or len(normalize("a  a")) == 3:
        is_blank_N = g.Equal(x_N, BLANK)
        x_N = g.without(x_N, g.And(is_blank_N, g.previous(is_blank_N)))
    x_N = _with_added(g, [token for token in rules.added if token.is_normalized], x_N, "normalized")
    return _with_markers(g, rules, x_N)


def _doubled_quotes(g: SequenceGraph, quote: int, x_N: Value) -> Value:
    is_quote_N = g.Equal(x_N, quote)
    count_N = g.running_count(is_quote_N)
    in_run_N = g.Sub(count_N, g.latest(count_N, g.Not(is_quote_N)))
    is_second_N = g.And(is_quote_N, g.Equal(g.Mod(in_run_N, 2), 0))
    return g.without(g.Where(is_second_N, ord('"'), x_N), g.following(is_second_N))


def _with_added(g: SequenceGraph, tokens: list[AddedToken], x_N: Value, scope: str) -> Value:
    """From left to right, the longest token that starts at each place."""
    ids = {token.text: token.id for token in tokens if token.text}
    if not ids:
        return x_N
    with g.within(scope):
        found_NL = g.substrings([*ids], x_N, 1)
        column_N1 = g.ArgMax(g.floats(g.Greater(found_NL, 0)), axis=1, select_last_index=1)
        found_N = g.Squeeze(g.GatherElements(found_NL, column_N1, axis=1), [1])
        jump_N = g.Add(g.places(x_N), g.at([1, *map(len, ids)], found_N))
        is_start_N = g.on_path(g.shape(0), g.Sub(jump_N, g.ints(g.Equal(jump_N, g.Shape(x_N)))))
        token_N = g.at([0, *(FIRST_ADDED + id_ for id_ in ids.values())], found_N)
        x_N = g.Compress(g.Where(g.Greater(found_N, 0), token_N, x_N), is_start_N)
        for side in "lstrip", "rstrip":
            if strips := [FIRST_ADDED + token.id for token in tokens if getattr(token, side)]:
                is_space_N = g.Greater(g.find([*map(ord, WHITE_SPACE)], x_N), 0)
                nearest = g.earliest if side == "lstrip" else g.latest
                is_beside_N = g.Greater(g.find(strips, nearest(x_N, g.Not(is_space_N))), 0)
                x_N = g.without(x_N, g.And(is_space_N, is_beside_N))
        return x_N


def _letters(g: SequenceGraph, rules: UnigramRules, x_N: Value) -> Value:
    """Each code point alone, then the marks in their canonical order, and then composition."""
    known = {*"".join([*rules.pieces, *(token.text for token in rules.added)]), " "}
    table = _tried(rules, _changeable())
    from_parts = _tried(rules, [parts for _, _, parts in _compositions()])
    pairs = {pair: x for pair, x, parts in _compositions() if from_parts[parts] == x}
    if all(known.isdisjoint(pair + composed) for pair, composed in pairs.items()):
        # Nothing that composes is in the vocabulary, and one unknown letter is as good as another.
        table = {x: y for x, y in table.items() if not (y and known.isdisjoint(x + y))}
        pairs = {}
    classes = {}
    if rules.normalize("x\u0301\u0323")[-2:] == "\u0323\u0301":
        classes = {ord(x): n for x in _changeable() if (n := unicodedata.combining(x))}
        table = {x: _decomposed(y) if pairs else y for x, y in table.items()}
    x_N = g.replaced({ord(x): [*map(ord, y)] for x, y in table.items() if x != y}, x_N)
    class_N = g.mapped(classes, x_N)
    if classes:
        key_N = g.Add(g.Mul(g.running_count(g.Equal(class_N, 0)), 256), class_N)
        _, order_N = g.node("TopK", 2, key_N, g.Shape(x_N), largest=0)
        x_N, class_N = g.Gather(x_N, order_N), g.Gather(class_N, order_N)
    composed = {ord(pair[0]) * _PAIR + ord(pair[1]): ord(x) for pair, x in pairs.items()}
    for _ in range(_MOST_MARKS if pairs else 0):
        x_N, class_N = _composed_once(g, composed, x_N, class_N)
    return x_N


def _composed_once(
    g: SequenceGraph, pairs: dict[int, int], x_N: Value, class_N: Value
) -> tuple[Value, Value]:
    """Each base letter takes the first mark that composes with it, and that no other blocks."""
    is_base_N = g.Equal(class_N, 0)
    base_N = g.previous(g.latest(g.places(x_N), is_base_N))
    composed_N = g.mapped(pairs, g.Add(g.Mul(g.Gather(x_N, base_N), _PAIR), x_N))
    is_free_N = g.Or(g.previous(is_base_N), g.Less(g.previous(class_N), class_N))
    composes_N = g.And(is_free_N, g.Greater(composed_N, 0))
    count_N = g.running_count(composes_N)
    is_taken_N = g.And(composes_N, g.Equal(g.Sub(count_N, g.Gather(count_N, base_N)), 1))
    # The others write the first border over itself.
    updates = g.Where(is_taken_N, base_N, 0), g.Where(is_taken_N, composed_N, BORDER)
    return g.without(g.ScatterElements(x_N, *updates), is_taken_N), g.without(class_N, is_taken_N)


def _with_markers(g: SequenceGraph, rules: UnigramRules, x_N: Value) -> Value:
    if rules.by_words or len(rules.normalize(" a")) == 1:
        x_N = g.without(x_N, g.And(g.Equal(x_N, BLANK), g.GreaterOrEqual(g.previous(x_N), BORDER)))
    if rules.by_words or len(rules.normalize("a ")) == 1:
        # SentencePiece also drops markers that were typed there.
        is_space_N = g.Greater(g.find([BLANK, MARKER][: 1 + rules.is_sentencepiece], x_N), 0)
        is_last_N = g.GreaterOrEqual(g.earliest(x_N, g.Not(is_space_N)), BORDER)
        x_N = g.without(x_N, g.And(is_space_N, is_last_N))
    if rules.by_words and not rules.is_sentencepiece:  # a word with its own marker gets no other
        x_N = g.without(x_N, g.And(g.Equal(x_N, BLANK), g.Equal(g.following(x_N), MARKER)))
    x_N = g.Where(g.Equal(x_N, BLANK), MARKER, x_N)
    if rules.prefix == "never":
        return x_N
    follows = g.GreaterOrEqual if rules.prefix == "always" else g.Equal
    starts_N = g.And(follows(g.previous(x_N), BORDER), g.Less(x_N, BORDER))
    if not rules.is_sentencepiece:
        starts_N = g.And(starts_N, g.Not(g.Equal(x_N, MARKER)))
    pair_N2 = g.Concat(
        g.Unsqueeze(g.Where(starts_N, MARKER, -1), [1]), g.Unsqueeze(x_N, [1]), axis=1
    )
    return g.Compress(pair_N2, g.Reshape(g.Greater(pair_N2, -1), [-1]))


def _tried(rules: UnigramRules, texts: Sequence[str]) -> dict[str, str]:
    """What the normalizer makes of each in the middle of a text, from one call."""
    found = rules.normalize(_INERT + _INERT.join(texts) + _INERT).split(_INERT)
    return dict(zip(texts, found[1:-1], strict=True))


def _decomposed(text: str) -> str:
    return "".join(x if ord(x) in _HANGUL else unicodedata.normalize("NFD", x) for x in text)


@cache
def _changeable() -> list[str]:
    """All but the ideographs and the unassigned, which normalizers leave as they are."""
    blocks = (
        (0, 0x3400),
        (0xA000, 0xD800),
        (0xF900, 0x20000),
        (0x2F800, 0x2FA20),
        (0xE0000, 0xE01F0),
    )
    letters = (chr(point) for block in blocks for point in range(*block))
    return [
        x
        for x in letters
        if unicodedata.category(x) not in ("Cn", "Lo") or not unicodedata.is_normalized("NFKD", x)
    ]


@cache
def _compositions() -> list[tuple[str, str, str]]:
    """Unicode's canonical pairs, each with the letter that it makes and all of its parts."""
    letters = [x for x in _changeable() if unicodedata.is_normalized("NFC", x)]
    found = ((x, unicodedata.normalize("NFD", x)) for x in letters)
    pairs = ((unicodedata.normalize("NFC", parts[:-1]) + parts[-1], x, parts) for x, parts in found)
    return [each for each in pairs if len(each[0]) == 2]
