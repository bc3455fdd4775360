"""What a Unigram tokenizer's engine does, as plain data from which it can be built again."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .description import model_type, new_model, steps
from .library import without_special
from .pieces import SPACE
from .spiece import SentencePieceEngine
from .tokenizer import Tokenizer

UNKNOWN_PENALTY = 10  # below the lowest score, in both engines
# The library's: Python's, but for four separators.
WHITE_SPACE = [chr(n) for n in range(0x3001) if chr(n).isspace() and not 28 <= n < 32]


@dataclass(frozen=True)
class AddedToken:
    text: str
    id: int
    is_normalized: bool  # whether it is sought in the normalized text, or in the text as given
    lstrip: bool = False
    rstrip: bool = False


@dataclass(frozen=True)
class UnigramRules:
    normalize: Callable[[str], str]
    pieces: Mapping[str, tuple[int, float]]  # those that a text can match, with id and score
    unknown: tuple[int, float]
    added: list[AddedToken]
    by_words: bool  # whether spaces at the ends are dropped, and runs of them count as one
    prefix: str  # which parts between added tokens start with a space: "always", "first", "never"
    is_sentencepiece: bool  # it adds scores in float32, and over the whole text
    splits: Mapping[int, list[int]] = field(default_factory=dict)  # pieces that are split again


def unigram_rules(tokenizer: Tokenizer) -> UnigramRules | None:
    """None for another kind of vocabulary, one that falls back to bytes, or other word rules."""
    if isinstance(engine := tokenizer._engine, SentencePieceEngine):
        return _of_sentencepiece(tokenizer, engine)
    return _of_library(tokenizer)


def _of_sentencepiece(tokenizer: Tokenizer, engine: SentencePieceEngine) -> UnigramRules | None:
    model, processor = new_model(), tokenizer._processor
    model.ParseFromString(tokenizer._model)
    trainer, spec, kinds = model.trainer_spec, model.normalizer_spec, model.SentencePiece
    if trainer.model_type != trainer.UNIGRAM or trainer.byte_fallback:
        return None
    keeps_marker = processor.normalize(f"a{SPACE * 2}a").count(SPACE * 2) > 0

    def normalize(text: str) -> str:
        parts = (
            tokenizer._normalize(text).split(SPACE)
            if keeps_marker
            else [tokenizer._normalize(text)]
        )
        return SPACE.join(processor.normalize(x).replace(SPACE, " ").lstrip(" ") for x in parts)

    pieces = {x.piece: (n, x.score) for n, x in enumerate(model.pieces) if x.type == kinds.NORMAL}
    unknown = trainer.unk_id, min(score for _, score in pieces.values()) - UNKNOWN_PENALTY
    for n, x in enumerate(model.pieces):
        if x.type == kinds.USER_DEFINED:
            pieces[x.piece] = n, 0.1 * (len(x.piece.encode()) - 1)
    special = tokenizer.special_ids if tokenizer.manner.special_tokens else ()
    added = [AddedToken(tokenizer.piece(n), n, False) for n in special]
    for n in tokenizer.added_ids - tokenizer.special_ids:
        added.append(AddedToken(normalize(tokenizer.piece(n)), n, True))
    prefix = "always" if spec.add_dummy_prefix else "never"
    return UnigramRules(normalize, pieces, unknown, added, True, prefix, True, engine.comma_splits)


def _of_library(tokenizer: Tokenizer) -> UnigramRules | None:
    from tokenizers import Tokenizer as Library

    barred = frozenset() if tokenizer.manner.special_tokens else tokenizer.special_ids
    description = without_special(tokenizer.description, barred)
    model, cutters = description["model"], steps(description["pre_tokenizer"])
    kinds, tokens = [each["type"] for each in cutters], description["added_tokens"]
    if (
        model_type(description) != "Unigram"
        or model.get("byte_fallback")
        or model.get("unk_id") is None
        or kinds not in (["Metaspace"], ["WhitespaceSplit", "Metaspace"])
        or any(token["single_word"] for token in tokens)
    ):
        return None
    bare = {
        "model": model | {"vocab": [["", 0]], "unk_id": 0},
        "normalizer": description["normalizer"],
    }
    normalizer, by_words = Library.from_str(json.dumps(bare)).normalizer, len(kinds) == 2
    blanks = dict.fromkeys(map(ord, WHITE_SPACE if by_words else ""), " ")

    def normalize(text: str) -> str:
        return str(normalizer.normalize_str(text) if normalizer else text).translate(blanks)

    spaces = cutters[-1]
    prefix = spaces.get(
        "prepend_scheme", "always" if spaces.get("add_prefix_space", 1) else "never"
    )
    pieces = {
        piece: (n, score)
        for n, (piece, score) in enumerate(model["vocab"])
        if (n not in barred or piece == "<eop>") and piece
        if SPACE not in piece[1:] or not (by_words or spaces.get("split", True))
    }
    unknown = model["unk_id"], min(score for _, score in model["vocab"]) - UNKNOWN_PENALTY
    added = [
        AddedToken(
            normalize(x["content"]) if x["normalized"] else x["content"],
            *(x[key] for key in ("id", "normalized", "lstrip", "rstrip")),
        )
        for x in tokens
        if x["id"] not in barred
    ]
    return UnigramRules(normalize, pieces, unknown, added, by_words, prefix, False)
