"""A tokenizer's files, as the authors and each generation of transformers write them."""

import json
import os
from pathlib import Path
from typing import Any

from ..atomic import new_file
from ..errors import XLNetError, warn
from ..text.manner import Manner
from ..text.tokenizer import SPECIAL_PIECES, Tokenizer
from . import tokenizer_json
from .model_files import damaged, read_bytes, read_json

MODEL, JSON = "spiece.model", "tokenizer.json"
SETTINGS, ADDED = "tokenizer_config.json", "added_tokens.json"
FILES = (MODEL, JSON, SETTINGS, ADDED)


def find_tokenizer(
    folder: str | Path,
    *,
    like: str | None = None,
    segment_ids: bool | None = None,
    special_tokens: bool | None = None,
) -> Tokenizer | None:
    """The folder's tokenizer, or None if it has no vocabulary."""
    for name in (MODEL, JSON):
        if os.path.lexists(Path(folder, name)):
            manner = Manner(like, segment_ids is not False, bool(special_tokens))
            return _load(Path(folder, name)).with_manner(manner)
    return None


def load_tokenizer(path: str | Path) -> Tokenizer:
    """Load from a folder, a SentencePiece model or a tokenizer.json."""
    tokenizer = _load(Path(path)) if os.path.isfile(path) else find_tokenizer(path)
    if tokenizer is None:
        raise XLNetError(
            f"There is no tokenizer at {path}. Name a {MODEL}, a {JSON} or a folder that has one."
        )
    return tokenizer


def save_tokenizer(tokenizer: Tokenizer, folder: str | Path) -> None:
    """Write into an existing folder, for this package and for transformers."""
    keep_accents = tokenizer._normalize.keep_accents
    roles = ("unk", "bos", "eos", "cls", "sep", "pad", "mask")
    present = {tokenizer.piece(id_) for id_ in tokenizer.special_ids}
    settings = {
        # transformers' XLNet class always drops accents; its generic class follows the JSON.
        "tokenizer_class": "PreTrainedTokenizerFast" if keep_accents else "XLNetTokenizer",
        "do_lower_case": tokenizer._normalize.lower_case,
        "keep_accents": keep_accents,
        "padding_side": "left",
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        "added_tokens_decoder": tokenizer_json.added_tokens(tokenizer),
        **{
            f"{role}_token": name
            for role, name in zip(roles, SPECIAL_PIECES, strict=False)
            if name in present
        },
    }
    contents = {
        MODEL: tokenizer._model,
        JSON: json.dumps(tokenizer_json.to_json(tokenizer), ensure_ascii=False).encode(),
        SETTINGS: json.dumps(settings, ensure_ascii=False, indent=2).encode() + b"\n",
    }
    for name, content in contents.items():
        with new_file(Path(folder, name)) as temporary:
            temporary.write_bytes(content)


def _load(path: Path) -> Tokenizer:
    def beside(name: str) -> dict[str, Any]:
        # Files in the same folder as "other.model" belong to some other vocabulary.
        belongs = path.name in (MODEL, JSON) and os.path.lexists(path.with_name(name))
        return read_json(path.with_name(name)) if belongs else {}

    settings, old_added = beside(SETTINGS), beside(ADDED)
    if path.suffix.lower() == ".json":
        model, content = None, read_json(path)
    else:  # the large JSON is read only when the settings do not list the added tokens
        model, content = (
            read_bytes(path),
            {} if "added_tokens_decoder" in settings else beside(JSON),
        )
    try:
        steps = tokenizer_json.normalizer_steps(content)
        return Tokenizer(
            tokenizer_json.to_sentencepiece(content) if model is None else model,
            added=_added(settings, content, old_added),
            lower_case=_flag(settings, "do_lower_case") or "Lowercase" in steps,
            keep_accents="StripAccents" not in steps
            if content
            else _flag(settings, "keep_accents"),
        )
    except XLNetError as error:
        raise XLNetError(f"Cannot load the tokenizer {path}. {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise damaged(path, f"in it or the tokenizer files beside it: {error!r}") from error


def _flag(settings: dict[str, Any], name: str) -> bool:
    value = settings.get(name)
    if value not in (None, True, False):
        raise XLNetError(f"{name} in {SETTINGS} is {value!r}. Set it to true or false.")
    return bool(value)


def _added(
    settings: dict[str, Any], content: dict[str, Any], old_added: dict[str, Any]
) -> dict[str, int]:
    listed = settings.get("added_tokens_decoder", {})
    tokens = [
        *({"content": token, "id": id_} for token, id_ in old_added.items()),
        *content.get("added_tokens", []),
        *({**token, "id": int(id_)} for id_, token in listed.items()),
    ]
    added: dict[str, int] = {}
    for token in tokens:
        text, id_ = token["content"], token["id"]
        if type(id_) is not int or added.setdefault(text, id_) != id_:
            raise ValueError(f"the added token {text!r} has id {id_!r}")
    if bounded := sorted({token["content"] for token in tokens if token.get("single_word")}):
        warn(f"The added tokens {bounded} ask for single_word, but also match inside words here.")
    return added
