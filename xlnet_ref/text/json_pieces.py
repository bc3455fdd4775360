"""A SentencePiece vocabulary read as its tokenizer.json says, which is how transformers reads it.

The tokenizers library is not used here: from version 1 on it gives no character offsets.
"""

import base64
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache, partial, reduce
from itertools import pairwise

from ..errors import XLNetError
from .description import Json, new_model, steps
from .splitter import (
    CLUSTER,
    SPACE,
    SPECIAL_PIECES,
    Piece,
    Rewriter,
    without_marks,
    without_surrogates,
)

_LETTER = f"(?:[^\\s{SPACE}]|[\x1c-\x1f])"  # those four are spaces to Python alone
_UNKNOWN_PENALTY = 10.0
Cut = tuple[int, int, int]  # a piece's id, start and end in its word


class JsonPieces:
    def __init__(self, description: Json, special_tokens: bool) -> None:
        self.clean = _cleaner(steps(description["normalizer"]))
        cutters = {step["type"]: step for step in steps(description["pre_tokenizer"])}
        self._prefix = "" if cutters["Metaspace"].get("prepend_scheme") == "never" else SPACE
        self._words = re.compile(
            f"{SPACE}{_LETTER}*|{_LETTER}+"
            if "WhitespaceSplit" in cutters
            else f" (?! )[^ {SPACE}]*|{SPACE}[^ {SPACE}]*|[^ {SPACE}]+"
        )
        model = description["model"]
        if model["type"] == "BPE":
            self._ids: dict[str, int] = model["vocab"]
            pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"])
            self._ranks = {tuple(pair): rank for rank, pair in enumerate(pairs)}
            self._unk_id, edges = self._ids[model["unk_token"]], self._merged
        else:
            self._ids = {piece: id_ for id_, (piece, _) in enumerate(model["vocab"])}
            for name in () if special_tokens else SPECIAL_PIECES[:-1]:
                self._ids.pop(name, None)
            self._scores = [score for _, score in model["vocab"]]
            self._longest = max(map(len, self._ids))
            self._unknown_score = min(self._scores) - _UNKNOWN_PENALTY
            self._unk_id, edges = model["unk_id"], self._likeliest
        self._edges, self._bytes = edges, model.get("byte_fallback", False)
        self._cut_short = lru_cache(1 << 15)(self._cut)

    def ids(self, cleaned: str) -> list[int]:
        return [cut[0] for word in self._words.findall(cleaned) for cut in self._cuts(word)[1]]

    def located(self, cleaned: str) -> Iterator[Piece]:
        for word in self._words.finditer(cleaned):
            added, cuts = self._cuts(word[0])
            shift = word.start() - added  # a "▁" that was added points at the first letter
            for id_, start, end in cuts:
                yield Piece(id_, shift + max(start, added), shift + max(end, added + 1), start == 0)

    def _cuts(self, word: str) -> tuple[int, list[Cut]]:
        marked = SPACE + word[1:] if word[0] in (" ", SPACE) else self._prefix + word
        return len(marked) - len(word), (self._cut_short if len(word) < 40 else self._cut)(marked)

    def _cut(self, word: str) -> list[Cut]:
        cuts: list[Cut] = []
        for start, end in pairwise(self._edges(word)):
            part = word[start:end]
            if part in self._ids:
                cuts.append((self._ids[part], start, end))
            elif self._bytes:
                cuts += [(self._ids[f"<0x{byte:02X}>"], start, end) for byte in part.encode()]
            else:  # a run of unknown letters is one token
                follows = cuts and cuts[-1][0] == self._unk_id
                cuts.append((self._unk_id, cuts.pop()[1] if follows else start, end))
        return cuts

    def _likeliest(self, word: str) -> list[int]:
        """The edges of the pieces with the highest total score, by Viterbi's method."""
        best, came_from = [0.0] + [-math.inf] * len(word), [0] * (len(word) + 1)
        for start in range(len(word)):
            for end in range(start + 1, min(start + self._longest, len(word)) + 1):
                id_ = self._ids.get(word[start:end])
                if id_ is None and end > start + 1:
                    continue
                score = best[start] + (self._unknown_score if id_ is None else self._scores[id_])
                if score > best[end]:
                    best[end], came_from[end] = score, start
        edges = [len(word)]
        while edges[-1]:
            edges.append(came_from[edges[-1]])
        return edges[::-1]

    def _merged(self, word: str) -> list[int]:
        """The edges left by byte-pair encoding: the best-ranked pair is merged until none is."""
        edges = list(range(len(word) + 1))

        def rank(n: int) -> float:
            pair = word[edges[n] : edges[n + 1]], word[edges[n + 1] : edges[n + 2]]
            return self._ranks.get(pair, math.inf)

        ranks = [rank(n) for n in range(len(word) - 1)]
        while (lowest := min(ranks, default=math.inf)) < math.inf:
            n = ranks.index(lowest)
            del edges[n + 1], ranks[n]
            for near in range(max(n - 1, 0), min(n + 1, len(ranks))):
                ranks[near] = rank(near)
        return edges


def _cleaner(normalizers: list[Json]) -> Rewriter:
    changes = [without_surrogates, *map(_change, normalizers)]
    capitals = "|[A-Z]" if {"type": "Lowercase"} in normalizers else ""
    return Rewriter(
        f"``|''|{CLUSTER}|[^ -~]{capitals}",
        lambda cluster: reduce(lambda text, change: change(text), changes, cluster),
    )


def _change(step: Json) -> Callable[[str], str]:
    match step:
        case {"type": "NFC" | "NFD" | "NFKC" | "NFKD"}:
            return partial(unicodedata.normalize, step["type"])
        case {"type": "StripAccents"}:
            return partial(without_marks, categories=("Mn", "Mc", "Me"))
        case {"type": "Lowercase"}:
            return str.lower
        case {"type": "Replace", "pattern": {"String": "``" | "''" as quotes}}:
            return lambda text: text.replace(quotes, step["content"])
        case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}:
            return str  # runs of spaces are dealt with where the words are cut
        case {"type": "Precompiled"}:
            return _character_map(base64.b64decode(step["precompiled_charsmap"] or ""))
    raise XLNetError(
        f"tokenizer.json has a step that XLNet's tokenizers lack ({str(step)[:80]}). "
        "Leave out `like`, or make the ids with transformers and use the array call."
    )


def _character_map(table: bytes) -> Callable[[str], str]:
    import sentencepiece

    model = new_model()
    spec = model.normalizer_spec
    spec.precompiled_charsmap = table
    spec.add_dummy_prefix = spec.escape_whitespaces = spec.remove_extra_whitespaces = False
    change = sentencepiece.SentencePieceNormalizer(model_proto=model.SerializeToString()).normalize
    # The tokenizers library looks up a cluster whole only if it is shorter than six bytes.
    return lambda text: change(text) if len(text.encode()) < 6 else "".join(map(change, text))
