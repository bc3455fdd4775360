"""Reading a tokenizer from its files, as transformers would."""

import io
import os
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import XLNetError
from ...files.known_keys import DESCRIPTION, TOKENIZER
from ...files.reading import damaged, read_bytes, read_json
from .description import (
    GENERIC_CLASSES,
    Json,
    TokenizerMetadata,
    default_rules,
    describe,
    describe_bytes,
    describe_fairseq,
    describe_wordpiece,
    is_berts,
    is_xlnets,
    model_type,
    step,
    to_sentencepiece,
)
from .pieces import SPECIAL_PIECES
from .settings import AUTHORS, TRANSFORMERS, TextSettings
from .spiece import Normalizer
from .tokenizer import ROLES, Tokenizer

MODEL, JSON, VOCABULARY = "spiece.model", "tokenizer.json", "vocab.txt"
BYTES, MERGES, FAIRSEQ = "vocab.json", "merges.txt", "sentencepiece.bpe.model"
SETTINGS, ADDED, NAMES = "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"
_VOCABULARIES = (MODEL, JSON, VOCABULARY, BYTES, FAIRSEQ)  # in the order of preference
FILES = (*_VOCABULARIES, MERGES, SETTINGS, ADDED, NAMES)
OUR_KEY, OUR_KEY_VERSION = "xlnet_ref_manner", 2  # our key in the settings
BERT_CLASSES = {"bert": "BertTokenizer", "distilbert": "DistilBertTokenizer"}
JSON_CLASSES = {  # whose rules are in their tokenizer.json
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
    "albert": "AlbertTokenizer",
}
_OWN_IDS = "Make the ids with transformers, and use the array call on a folder without it."
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RuntimeError)
OUR_FORMAT = "xlnet_ref_format"  # in a config.json that we wrote
# In config.json, in place of transformers_version, as long as a model has no tokenizer.
TRAINED_BY = "xlnet_ref_transformers_version"
_NO_LIMIT = 10**9  # transformers writes 1e30


@dataclass(frozen=True)
class SavedBy:
    """Who saved a model, which tells how it was fed in training."""

    transformers: bool = False  # or else the authors' code, or ours
    generation: int | None = None  # the major version of transformers, if it is known

    @classmethod
    def of(cls, config: Json, settings: Json | None = None) -> "SavedBy":
        """From the model's config.json, and the tokenizer_config.json beside it."""
        version = config.get("transformers_version", config.get(TRAINED_BY))
        major = str(version).partition(".")[0]
        # Only transformers 5 writes the key "backend".
        if "backend" in (settings or {}) and (major.isdecimal() or OUR_FORMAT not in config):
            return cls(True, 5)
        return cls(True, 5 if int(major) >= 5 else 4) if major.isdecimal() else cls()


def find_tokenizer(
    path: str | Path, saved_by: SavedBy | None = None, **given: Any
) -> Tokenizer | None:
    """From a vocabulary's file or its folder. None if there is none.

    `saved_by` is for a model that lies elsewhere. `given` may override `like`, `segment_ids` and
    `special_tokens`.
    """
    given = {name: value for name, value in given.items() if value is not None}
    TextSettings(**given)  # a bad value is no fault of the files
    if os.path.isfile(path):
        return _load(Path(path), saved_by, given)
    found = (Path(path, name) for name in _VOCABULARIES)
    return next((_load(each, saved_by, given) for each in found if os.path.lexists(each)), None)


def stored_tokenizer(folder: Path, files: Container[str]) -> Tokenizer | None:
    """From a bundle, of which only these files are read."""
    found = (folder / name for name in _VOCABULARIES if name in files)
    return next((_load(each, SavedBy(), {}, files) for each in found), None)


def load_tokenizer(path: str | Path, saved_by: SavedBy | None = None, **given: Any) -> Tokenizer:
    if (tokenizer := find_tokenizer(path, saved_by, **given)) is None:
        raise XLNetError(
            f"There is no tokenizer at {path}. "
            f"Name a {MODEL}, a {JSON}, a {VOCABULARY} or a folder that has one."
        )
    return tokenizer


def for_model(tokenizer: Tokenizer, saved_by: SavedBy, **given: Any) -> Tokenizer:
    """One model's tokenizer, to feed another."""
    given = {name: value for name, value in given.items() if value is not None}
    TextSettings(**given)
    metadata = tokenizer.metadata
    metadata = replace(metadata, generation=saved_by.generation or metadata.generation)
    return tokenizer.with_settings(
        _decided_settings(tokenizer.manner, metadata, saved_by, given), metadata
    )


def _load(
    path: Path, saved_by: SavedBy | None, given: Json, stored: Container[str] | None = None
) -> Tokenizer:
    def beside(name: str) -> Json:
        # Files in the same folder as "other.model" belong to some other vocabulary.
        belongs = path.name in _VOCABULARIES and os.path.lexists(path.with_name(name))
        belongs &= stored is None or name in stored
        return read_json(path.with_name(name)) if belongs else {}

    settings, config = {**beside(NAMES), **beside(SETTINGS)}, beside("config.json")
    is_json = path.suffix.lower() == ".json" and path.name != BYTES
    description, old_added = read_json(path) if is_json else beside(JSON), beside(ADDED)
    content = b"" if is_json else read_bytes(path)
    try:
        name = _class_name(settings, config, path, description)
        own = SavedBy.of(config, settings)
        saved_by = saved_by or own
        # What we wrote was fed without its class, whichever that is.
        if own.transformers or (OUR_FORMAT not in config and stored is None):
            _require_known(name)
        if not description:
            description = _converted(path, content, settings, name)
        is_read_by_transformers = saved_by.transformers or "like" in given
        model, options = _model(path, content, description, settings, name, is_read_by_transformers)
        # Beside a SentencePiece model, settings that list the added tokens have the last word.
        is_spare = model is content and "added_tokens_decoder" in settings
        added, rules = _added(settings, {} if is_spare else description, old_added)
        generation = saved_by.generation or own.generation
        metadata = _metadata(settings, generation, description, rules, name, model)
        if settings.get("split_special_tokens"):
            given = {"special_tokens": False} | given
        limit = settings.get("model_max_length", settings.get("max_len"))
        tokenizer = Tokenizer(
            model,
            added=added,
            manner=_decided_settings(_saved_settings(settings), metadata, saved_by, given),
            model_max_length=int(limit) if limit and 0 < limit < _NO_LIMIT else None,
            metadata=metadata,
            **options,
        )
        TOKENIZER.warn_of_unknown(settings, path.with_name(SETTINGS))
        DESCRIPTION.warn_of_unknown(description, path.with_name(JSON))
        unsplit = [token for token in rules if token not in added and token not in SPECIAL_PIECES]
        unsplit = [token for token in unsplit if token in tokenizer._ids]
        unsplit = [token for token in unsplit if tokenizer._ids[token] not in tokenizer.special_ids]
        return tokenizer.with_tokens(unsplit) if unsplit else tokenizer
    except XLNetError as error:
        raise XLNetError(f"Cannot load the tokenizer {path}. {error}") from error
    except UnicodeDecodeError as error:
        raise XLNetError(f"{path} is not UTF-8. Save it as that, or copy it again.") from error
    except MALFORMED as error:
        raise damaged(path, f"in it or the tokenizer files beside it: {error!r}") from error


def _class_name(settings: Json, config: Json, path: Path, description: Json) -> str | None:
    """The class that transformers would read these files with. None stands for XLNet's."""
    name = settings.get("tokenizer_class") or config.get("tokenizer_class")
    family = config.get("model_type", "")
    if name not in GENERIC_CLASSES:
        name = name.removesuffix("Fast") if name else None
    if path.suffix.lower() == ".txt" or (description and model_type(description) == "WordPiece"):
        is_replaced = family == "distilbert" and name in (*GENERIC_CLASSES, "BertTokenizer")
        return (
            BERT_CLASSES.get(family, "BertTokenizer") if name is None or is_replaced else str(name)
        )
    by_file = {BYTES: "roberta", FAIRSEQ: "xlm-roberta"}.get(path.name, family)
    return name or JSON_CLASSES.get(str(by_file))


def _require_known(name: str | None) -> None:
    known = (*GENERIC_CLASSES, *BERT_CLASSES.values(), *JSON_CLASSES.values(), "XLNetTokenizer")
    if name is not None and name not in known:
        raise XLNetError(
            f"It is a {name:.60} whose rules may not all be in its files. If {JSON} holds them, "
            f"set tokenizer_class in {SETTINGS} to {GENERIC_CLASSES[0]}. If not: {_OWN_IDS}"
        )


def _converted(path: Path, content: bytes, settings: Json, name: str | None) -> Json:
    """The tokenizer.json that transformers makes from older files, if we go by that."""
    if path.name == BYTES:
        merges = read_bytes(path.with_name(MERGES)).decode("utf-8-sig").splitlines()
        return describe_bytes(
            read_json(path), [x for x in merges if x and not x.startswith("#version")]
        )
    if path.name == FAIRSEQ:
        return describe_fairseq(content)
    if name == JSON_CLASSES["albert"]:
        clean = Normalizer(
            _flag(settings, "do_lower_case") is not False, bool(_flag(settings, "keep_accents"))
        )
        return describe(content, clean, TokenizerMetadata(), as_transformers=False)
    return {}


def _model(
    path: Path,
    content: bytes,
    description: Json,
    settings: Json,
    name: str | None,
    as_transformers: bool,
) -> tuple[bytes | Json, Json]:
    """What `Tokenizer` is made from, and its options."""
    is_wordpiece = (
        model_type(description) == "WordPiece" if description else path.suffix.lower() == ".txt"
    )
    if description and description["model"].get("dropout"):
        raise XLNetError(f"Its dropout makes the tokens random. Set that to null in {JSON}.")
    if is_wordpiece and (not description or is_berts(description) or name not in GENERIC_CLASSES):
        return _wordpiece(content, description, settings, name, as_transformers), {}
    is_sentencepiece = bool(content) and path.name not in (BYTES, FAIRSEQ, VOCABULARY)
    if (
        is_wordpiece
        or name in JSON_CLASSES.values()
        or not (is_sentencepiece or is_xlnets(description))
    ):
        parts = ("added_tokens", "normalizer", "pre_tokenizer", "decoder")
        model = {key: description[key] for key in parts if description.get(key)}
        model["model"] = {"type": model_type(description), **description["model"]}
        if (by_bytes := step(model, "ByteLevel")) and name == JSON_CLASSES["roberta"]:
            by_bytes["add_prefix_space"] = bool(_flag(settings, "add_prefix_space"))
        return model, {}
    read = {} if is_sentencepiece and "added_tokens_decoder" in settings else description
    return content or to_sentencepiece(description), {
        "lower_case": bool(_flag(settings, "do_lower_case") or step(read, "Lowercase")),
        "keep_accents": not step(read, "StripAccents")
        if read
        else bool(_flag(settings, "keep_accents")),
    }


def _metadata(
    settings: Json,
    generation: int | None,
    description: Json,
    rules: dict[str, Json],
    name: str | None,
    model: bytes | Json,
) -> TokenizerMetadata:
    sends = name != BERT_CLASSES["distilbert"] if name in BERT_CLASSES.values() else None
    if "model_input_names" in settings:
        sends = "token_type_ids" in settings["model_input_names"]
    names = {role: _content(token) for role in ROLES if (token := settings.get(f"{role}_token"))}
    is_generic = name in GENERIC_CLASSES and bool(description)
    processor = description.get("post_processor") or ({} if is_generic else None)
    sides: Json = {}
    for part, usual in (("padding", "right" if is_generic else None), ("truncation", None)):
        stated = (description.get(part) or {}).get("direction", "").lower()
        sides[f"{part}_side"] = side = settings.get(f"{part}_side") or stated or usual
        if side not in (None, "left", "right"):
            raise XLNetError(f'Its {part}_side is {side!r:.40}. Set that to "left" or "right".')
    kept = description if isinstance(model, bytes) and description else None
    return TokenizerMetadata(kept, generation, name, sends, rules, names, processor, **sides)


def _content(token: str | Json) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _saved_settings(settings: Json) -> TextSettings:
    saved = dict(settings.get(OUR_KEY, {}))
    version = saved.pop("version", OUR_KEY_VERSION)
    if version == 1:  # `like` decided the rules, and segment ids were left out only on request
        saved["rules"] = TRANSFORMERS if saved.get("like") else AUTHORS
        saved["segment_ids_fixed"] = bool(saved.get("like")) or saved.get("segment_ids") is False
    elif version != OUR_KEY_VERSION:
        raise XLNetError("A newer xlnet-ref saved it. Upgrade xlnet-ref.")
    return TextSettings(**saved)


def _decided_settings(
    manner: TextSettings, metadata: TokenizerMetadata, saved_by: SavedBy, given: Json
) -> TextSettings:
    theirs = TextSettings(None, metadata.segment_ids, rules=TRANSFORMERS, as_typed=manner.as_typed)
    if saved_by.transformers:  # it passes our settings on, but has not followed them
        manner = replace(theirs, like=manner.like, special_tokens=manner.special_tokens)
    if given.get("like", manner.like) != manner.like:
        manner = replace(theirs, like=given["like"], special_tokens=True, pairs=manner.pairs)
    if "segment_ids" in given:
        manner = manner.with_segment_ids(given["segment_ids"])
    return replace(manner, special_tokens=given.get("special_tokens", manner.special_tokens))


BERT_RULES = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}


def _wordpiece(
    lines: bytes, description: Json, settings: Json, name: str | None, as_transformers: bool
) -> Json:
    rules, model = step(description, "BertNormalizer") or {}, description.get("model", {})
    if description and not (
        is_berts(description) and model.get("continuing_subword_prefix") == "##"
    ):
        raise XLNetError(f"It is a {name} whose rules are not BERT's own. {_OWN_IDS}")
    if description:
        vocabulary = description["model"]["vocab"]
    else:
        pieces = io.TextIOWrapper(io.BytesIO(lines), "utf-8-sig")
        vocabulary = {line.rstrip(" \t\n"): id_ for id_, line in enumerate(pieces)}
    if not description or name not in GENERIC_CLASSES:  # the settings win
        rules = rules | {
            theirs: value
            for theirs, ours in BERT_RULES.items()
            if (value := _flag(settings, ours)) is not None
        }
    if "lowercase" not in rules:
        rules["lowercase"] = not any(piece.isalpha() and piece.istitle() for piece in vocabulary)
        if not rules["lowercase"] and as_transformers:
            raise XLNetError(
                "Its vocabulary has capitals, but by default transformers lowers the case. Set "
                f"do_lower_case in {SETTINGS} to true or false, as it was in training."
            )
    unknown = _content(settings.get("unk_token") or model.get("unk_token", "[UNK]"))
    found = describe_wordpiece(vocabulary, unknown, rules)
    found["model"] |= {key: model[key] for key in ["max_input_chars_per_word"] if key in model}
    return found


def _flag(settings: Json, name: str) -> bool | None:
    value = settings.get(name)
    if value not in (None, True, False):
        raise XLNetError(f"{name} in {SETTINGS} is {value!r}. Set it to true or false.")
    return None if value is None else bool(value)


def _added(
    settings: Json, description: Json, old_added: Json
) -> tuple[dict[str, int], dict[str, Json]]:
    """Each added token's id, and the rules by which it is matched."""
    listed = settings.get("added_tokens_decoder", {})
    tokens = [
        *({"content": token, "id": id_} for token, id_ in old_added.items()),
        *description.get("added_tokens", []),
        *({**token, "id": int(id_)} for id_, token in listed.items()),
    ]
    added: dict[str, int] = {}
    rules: dict[str, Json] = {}
    for token in tokens:
        text, id_ = token["content"], token["id"]
        if type(id_) is not int or added.setdefault(text, id_) != id_:
            raise ValueError(f"the added token {text!r} has id {id_!r}")
        rules[text] = {name: bool(token[name]) for name in default_rules(False) if name in token}
    for key in ("additional_special_tokens", "extra_special_tokens"):
        named = settings.get(key) or ()
        for token in named.values() if isinstance(named, dict) else named:
            rules.setdefault(_content(token), default_rules(special=True))
    return added, rules
