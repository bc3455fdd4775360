"""Writing a tokenizer's files, and telling where others would read them differently."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from ...files.atomic import new_file
from ...files.reading import read_json
from .description import GENERIC_CLASSES, Json, is_berts, model_type, pieces_of, step
from .library import LibraryEngine
from .loading import (
    BERT_CLASSES,
    BERT_RULES,
    JSON,
    JSON_CLASSES,
    MALFORMED,
    MODEL,
    OUR_KEY,
    OUR_KEY_VERSION,
    SETTINGS,
    VOCABULARY,
)
from .settings import TextSettings
from .spiece import Normalizer
from .template import read_layout
from .tokenizer import Tokenizer


def save_tokenizer(tokenizer: Tokenizer, folder: str | Path) -> None:
    """Write into an existing folder, for this package and for transformers."""
    description, model = tokenizer.description, tokenizer._model
    contents = {JSON: json.dumps(description, ensure_ascii=False).encode()}
    if isinstance(model, bytes):
        contents[MODEL] = model
    elif is_berts(model):
        contents[VOCABULARY] = "".join(f"{piece}\n" for piece in pieces_of(model)).encode()
    settings = json.dumps(_settings(tokenizer), ensure_ascii=False, indent=2)
    for name, content in {**contents, SETTINGS: settings.encode() + b"\n"}.items():
        with new_file(Path(folder, name)) as temporary:
            temporary.write_bytes(content)


def _settings(tokenizer: Tokenizer) -> Json:
    description, metadata = tokenizer.description, tokenizer.metadata
    settings: Json = {
        f"{role}_token": tokenizer.piece(id_) for role, id_ in tokenizer.roles.items()
    }
    if is_berts(description):
        class_name, rules = metadata.tokenizer_class or "BertTokenizer", description["normalizer"]
        settings |= {ours: rules[theirs] for theirs, ours in BERT_RULES.items()}
    else:
        present = {tokenizer.piece(id_) for id_ in tokenizer.special_ids}
        ends = {"bos_token": "<s>", "eos_token": "</s>"}
        settings |= {role: name for role, name in ends.items() if name in present}
        if tokenizer.is_sentencepiece:
            # From version 5 on, transformers' XLNet class always drops accents and reads a unigram.
            is_usual = step(description, "StripAccents") and model_type(description) == "Unigram"
            usual = "XLNetTokenizer" if is_usual else GENERIC_CLASSES[0]
            class_name = (metadata.description and metadata.tokenizer_class) or usual
            clean = tokenizer._normalize
        else:
            is_named = metadata.tokenizer_class in JSON_CLASSES.values()
            class_name = str(metadata.tokenizer_class) if is_named else GENERIC_CLASSES[0]
            clean = Normalizer(
                bool(step(description, "Lowercase")), not step(description, "StripAccents")
            )
        settings |= {"do_lower_case": clean.lower_case, "keep_accents": clean.keep_accents}
        if by_bytes := step(description, "ByteLevel"):
            settings["add_prefix_space"] = by_bytes["add_prefix_space"]
    special = [token["content"] for token in description["added_tokens"] if token["special"]]
    settings["additional_special_tokens"] = [
        name for name in special if name not in settings.values()
    ]
    sends = tokenizer.manner.segment_ids and class_name != BERT_CLASSES["distilbert"]
    segments = ["token_type_ids"] if sends else []
    settings |= {
        "tokenizer_class": class_name,
        "padding_side": "right" if tokenizer.layout.question_first else "left",
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "added_tokens_decoder": {
            token["id"]: {name: value for name, value in token.items() if name != "id"}
            for token in description["added_tokens"]
        },
    }
    if tokenizer.layout.cuts_left:
        settings["truncation_side"] = "left"
    if tokenizer.model_max_length:
        settings["model_max_length"] = tokenizer.model_max_length
    if tokenizer.manner != TextSettings():
        settings[OUR_KEY] = {"version": OUR_KEY_VERSION, **asdict(tokenizer.manner)}
    return settings


AWKWARD_TEXTS = (
    "On March 28, 2015, it cost $1,299,000, or 3,5%.",
    "  Café  ``naïve''\tİstanbul ½ ﬁn.Next (end) ",
    "今天的天气很好。がぎ 한국어 हिन्दी 😀",
    "a<sep>b <unk> <mask> <eop> [SEP] [MASK] zero\u200bwidth\x01 !!!!!!!",
)


def json_fault(folder: Path, source: Tokenizer, texts: Iterable[str] = ()) -> str | None:
    """How the folder's tokenizer.json departs from the source's, or None if it does not.

    The source must have the settings that it was saved with. `texts` are tried beside our own.
    """
    written, expected = read_json(folder / JSON), source.description
    try:
        found, wanted = LibraryEngine(written, ()), LibraryEngine(expected, ())
        for text in (*AWKWARD_TEXTS, *texts):
            if (ids := found.ids(text)) != (right := wanted.ids(text)):
                at = next((n for n, id_ in enumerate(ids) if right[n : n + 1] != [id_]), len(ids))
                return (
                    f"{JSON} splits {text!r:.60} differently from the source: it gives "
                    f"{[source.piece(id_) for id_ in ids[at : at + 3]]} "
                    f"for {[source.piece(id_) for id_ in right[at : at + 3]]}."
                )
        if written["model"]["vocab"] != expected["model"]["vocab"]:
            return f"{JSON} has other pieces or scores than the source."
        if read_layout(written["post_processor"]) != read_layout(expected["post_processor"]):
            return f"{JSON} places the special tokens differently from the source."
    except MALFORMED as error:
        return f"{JSON} cannot be read ({error!s:.200})."
    return None
