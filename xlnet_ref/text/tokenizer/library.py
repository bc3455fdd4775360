"""Any tokenizer.json, through the tokenizers library: the engine that transformers uses."""

import json
from collections.abc import Collection
from typing import Any

from ...errors import XLNetError
from .description import Json, pieces_of
from .pieces import Token, without_surrogates

_UNMATCHED = "\U0010fffe"  # no text holds this, so a token that begins with it is never found


class LibraryEngine:
    def __init__(self, description: Json, barred: Collection[int]) -> None:
        """The special tokens `barred` are ordinary text where a text spells them."""
        import tokenizers

        try:
            content = json.dumps(without_special(description, barred) | {"decoder": None})
            self._tokenizer = tokenizers.Tokenizer.from_str(content)
        except Exception as error:  # the library raises nothing narrower
            raise XLNetError(
                f"The tokenizers library refuses it ({error}). Copy it again."
            ) from error

    def ids(self, text: str) -> list[int]:
        ids: list[int] = self._encode(text).ids
        return ids

    def located(self, text: str) -> list[Token]:
        found = self._encode(text)
        tokens = zip(found.ids, found.offsets, found.word_ids, strict=True)
        return [Token(id_, start, end, word) for id_, (start, end), word in tokens]

    def _encode(self, text: str) -> Any:
        try:
            return self._tokenizer.encode(without_surrogates(text), add_special_tokens=False)
        except Exception as error:  # as from a vocabulary with no token for unknown letters
            raise XLNetError(f"The tokenizer cannot split this text ({error}).") from error


def without_special(description: Json, barred: Collection[int]) -> Json:
    """The description with these tokens renamed, so that they keep their ids but never match.

    The library's `encode_special_tokens` is not enough, as "<sep>" is a Unigram piece too.
    """
    model, pieces = dict(description["model"]), pieces_of(description)
    # "<eop>" is a piece to the authors too. An empty piece is a gap, which would shift added ids.
    names = [
        f"{_UNMATCHED}{id_}" if (id_ in barred and piece != "<eop>") or not piece else piece
        for id_, piece in enumerate(pieces)
    ]
    if isinstance(model["vocab"], list):
        model["vocab"] = [[name, x[1]] for name, x in zip(names, model["vocab"], strict=True)]
    else:
        if (unknown := model.get("unk_token")) in model["vocab"]:
            model["unk_token"] = names[model["vocab"][unknown]]
        model["vocab"] = {name: id_ for id_, name in enumerate(names)}
    if "merges" in model and (gone := {pieces[n] for n in barred if n < len(pieces)}):
        pairs = (x.split(" ") if isinstance(x, str) else x for x in model["merges"])
        model["merges"] = [pair for pair in pairs if gone.isdisjoint([*pair, "".join(pair)])]
    added = [
        token | {"content": f"{_UNMATCHED}{token['id']}"} if token["id"] in barred else token
        for token in description["added_tokens"]
        if token["id"] not in barred or token["id"] >= len(pieces)
    ]
    return description | {"model": model, "added_tokens": added}


def joined(pieces: list[str], decoder: str) -> str:
    """As one of the library's decoders joins them: "WordPiece" or "ByteLevel"."""
    from tokenizers import decoders

    return str(getattr(decoders, decoder)().decode(pieces))
