"""transformers' tokenizer.json, to and from a SentencePiece model."""

import base64
from typing import Any

from ..errors import XLNetError
from ..text.tokenizer import SPACE, SPECIAL_PIECES, Tokenizer


def _new_model() -> Any:
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto()


def normalizer_steps(content: dict[str, Any]) -> dict[str, Any]:
    normalizer = content.get("normalizer") or {"normalizers": []}
    return {step["type"]: step for step in normalizer.get("normalizers", [normalizer])}


def to_sentencepiece(content: dict[str, Any]) -> bytes:
    unigram = content["model"]
    if unigram.get("type", "Unigram") != "Unigram" or unigram.get("byte_fallback"):
        raise XLNetError("It is not XLNet's kind of tokenizer. Use the one of the model.")
    model = _new_model()
    kinds = model.SentencePiece
    for id_, (piece, score) in enumerate(unigram["vocab"]):
        if id_ == unigram["unk_id"]:
            kind = kinds.UNKNOWN
        elif piece in SPECIAL_PIECES and piece != "<eop>":
            kind = kinds.CONTROL
        else:  # the JSON has no kinds, but only a piece that was never learned scores 0
            kind = kinds.USER_DEFINED if score == 0 else kinds.NORMAL
        model.pieces.add(piece=piece, score=score, type=kind)
    model.trainer_spec.vocab_size = len(model.pieces)
    character_map = normalizer_steps(content).get("Precompiled", {}).get("precompiled_charsmap")
    model.normalizer_spec.name = "nmt_nfkc" if character_map else "identity"
    model.normalizer_spec.precompiled_charsmap = base64.b64decode(character_map or "")
    return bytes(model.SerializeToString())


def added_tokens(tokenizer: Tokenizer) -> dict[int, dict[str, Any]]:
    return {
        id_: {
            "content": tokenizer.piece(id_),
            "single_word": False,
            "lstrip": id_ == tokenizer.mask_id,
            "rstrip": False,
            "normalized": id_ not in tokenizer.special_ids,
            "special": id_ in tokenizer.special_ids,
        }
        for id_ in sorted(tokenizer.special_ids | tokenizer._added_ids)
    }


def to_json(tokenizer: Tokenizer) -> dict[str, Any]:
    model = _new_model()
    model.ParseFromString(tokenizer._model)
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise XLNetError("Only a unigram vocabulary can be saved. Use one of XLNet's kind.")
    steps: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": quotes}, "content": '"'}
        for quotes in ("``", "''")
    ]
    if not tokenizer._normalize.keep_accents:
        steps += [{"type": "NFKD"}, {"type": "StripAccents"}]
    if tokenizer._normalize.lower_case:
        steps.append({"type": "Lowercase"})
    if character_map := model.normalizer_spec.precompiled_charsmap:
        encoded = base64.b64encode(character_map).decode()
        steps.append({"type": "Precompiled", "precompiled_charsmap": encoded})
    spaces = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "always", "split": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": id_, **token} for id_, token in added_tokens(tokenizer).items()],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, spaces],
        },
        "post_processor": _layout(tokenizer),
        "decoder": spaces,
        "model": {
            "type": "Unigram",
            "unk_id": tokenizer.unk_id,
            "byte_fallback": model.trainer_spec.byte_fallback,
            "vocab": [[piece.piece, piece.score] for piece in model.pieces],
        },
    }


def _layout(tokenizer: Tokenizer) -> dict[str, Any]:
    def segment(name: str, number: int) -> list[dict[str, Any]]:
        return [
            {"Sequence": {"id": name, "type_id": number}},
            {"SpecialToken": {"id": "<sep>", "type_id": number}},
        ]

    closing = {"SpecialToken": {"id": "<cls>", "type_id": 2}}
    return {
        "type": "TemplateProcessing",
        "single": [*segment("A", 0), closing],
        "pair": [*segment("A", 0), *segment("B", 1), closing],
        "special_tokens": {
            name: {"id": name, "ids": [id_], "tokens": [name]}
            for name, id_ in (("<cls>", tokenizer.cls_id), ("<sep>", tokenizer.sep_id))
        },
    }
