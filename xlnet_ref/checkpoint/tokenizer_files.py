"""A tokenizer's files: reading and writing them, and where others would read them differently."""

import io
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

from ..atomic import new_file
from ..errors import XLNetError, spelled, warn
from ..text.added import default_rules
from ..text.description import (
    GENERIC_CLASSES,
    Json,
    Origin,
    describe_wordpiece,
    model_type,
    step,
    to_sentencepiece,
)
from ..text.settings import TRANSFORMERS, TextSettings
from ..text.tokenizer import ROLES, Tokenizer
from .families import HeadKind
from .model_files import damaged, read_bytes, read_json

MODEL, JSON, VOCABULARY = "spiece.model", "tokenizer.json", "vocab.txt"
SETTINGS, ADDED, NAMES = "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"
FILES = (MODEL, JSON, VOCABULARY, SETTINGS, ADDED, NAMES)
MANNER, MANNER_VERSION = "xlnet_ref_manner", 1  # our key in the settings
_BERT_CLASSES = {"bert": "BertTokenizer", "distilbert": "DistilBertTokenizer"}
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RuntimeError)
_NO_LIMIT = 10**9  # transformers writes 1e30


def find_tokenizer(
    folder: str | Path,
    *,
    like: str | None = None,
    segment_ids: bool | None = None,
    special_tokens: bool | None = None,
) -> Tokenizer | None:
    """The folder's tokenizer, or None if it has no vocabulary.

    What the keywords leave open comes from the manner that it was saved with, if any.
    """
    given = {"like": like, "segment_ids": segment_ids, "special_tokens": special_tokens}
    given = {name: value for name, value in given.items() if value is not None}
    TextSettings(**given)  # type: ignore[arg-type]  # a bad value is no fault of the files
    for name in (MODEL, JSON, VOCABULARY):
        if os.path.lexists(Path(folder, name)):
            return _load(Path(folder, name), given)
    return None


def load_tokenizer(path: str | Path) -> Tokenizer:
    """Load from a folder, a SentencePiece model, a tokenizer.json or a vocab.txt."""
    tokenizer = _load(Path(path), {}) if os.path.isfile(path) else find_tokenizer(path)
    if tokenizer is None:
        raise XLNetError(
            f"There is no tokenizer at {path}. "
            f"Name a {MODEL}, a {JSON}, a {VOCABULARY} or a folder that has one."
        )
    return tokenizer


def save_tokenizer(tokenizer: Tokenizer, folder: str | Path) -> None:
    """Write into an existing folder, for this package and for transformers."""
    description, model = tokenizer.description, tokenizer._model
    contents = {JSON: json.dumps(description, ensure_ascii=False).encode()}
    if isinstance(model, bytes):
        contents[MODEL] = model
    else:
        contents[VOCABULARY] = "".join(f"{p}\n" for p in tokenizer._vocabulary.pieces).encode()
    settings = json.dumps(_settings(tokenizer), ensure_ascii=False, indent=2)
    for name, content in {**contents, SETTINGS: settings.encode() + b"\n"}.items():
        with new_file(Path(folder, name)) as temporary:
            temporary.write_bytes(content)


def _settings(tokenizer: Tokenizer) -> Json:
    description, origin = tokenizer.description, tokenizer.origin
    settings: Json = {
        f"{role}_token": tokenizer.piece(getattr(tokenizer, f"{role}_id")) for role in ROLES
    }
    if rules := step(description, "BertNormalizer"):
        class_name = origin.tokenizer_class or "BertTokenizer"
        settings |= {ours: rules[theirs] for theirs, ours in _BERT_RULES.items()}
    else:
        # From version 5 on, transformers' XLNet class always drops accents and reads a unigram.
        is_usual = step(description, "StripAccents") and model_type(description) == "Unigram"
        class_name = (origin.description and origin.tokenizer_class) or (
            "XLNetTokenizer" if is_usual else GENERIC_CLASSES[0]
        )
        present = {tokenizer.piece(id_) for id_ in tokenizer.special_ids}
        ends = {"bos_token": "<s>", "eos_token": "</s>"}
        settings |= {role: name for role, name in ends.items() if name in present}
        settings |= {
            "do_lower_case": tokenizer._normalize.lower_case,
            "keep_accents": tokenizer._normalize.keep_accents,
        }
    special = [token["content"] for token in description["added_tokens"] if token["special"]]
    settings["additional_special_tokens"] = [
        name for name in special if name not in settings.values()
    ]
    sends = tokenizer.manner.segment_ids and class_name != _BERT_CLASSES["distilbert"]
    settings |= {
        "tokenizer_class": class_name,
        "padding_side": "left" if tokenizer.layout.pad_left else "right",
        "model_input_names": ["input_ids", *["token_type_ids"] * sends, "attention_mask"],
        "added_tokens_decoder": {
            token["id"]: {name: value for name, value in token.items() if name != "id"}
            for token in description["added_tokens"]
        },
    }
    if tokenizer.model_max_length:
        settings["model_max_length"] = tokenizer.model_max_length
    if tokenizer.manner != TextSettings():
        settings[MANNER] = {"version": MANNER_VERSION, **asdict(tokenizer.manner)}
    return settings


def _load(path: Path, given: Json) -> Tokenizer:
    def beside(name: str) -> Json:
        # Files in the same folder as "other.model" belong to some other vocabulary.
        belongs = path.name in (MODEL, JSON, VOCABULARY) and os.path.lexists(path.with_name(name))
        return read_json(path.with_name(name)) if belongs else {}

    suffix, settings = path.suffix.lower(), {**beside(NAMES), **beside(SETTINGS)}
    description = read_json(path) if suffix == ".json" else beside(JSON)
    content = b"" if suffix == ".json" else read_bytes(path)
    old_added, config = beside(ADDED), beside("config.json")
    try:
        is_wordpiece = suffix == ".txt" or (
            suffix == ".json" and model_type(description) == "WordPiece"
        )
        # Beside a SentencePiece model, settings that list the added tokens have the last word.
        read = (
            {}
            if content and not is_wordpiece and "added_tokens_decoder" in settings
            else description
        )
        added, rules = _added(settings, read, old_added)
        origin = _origin(settings, config, description, rules, is_wordpiece)
        limit = settings.get("model_max_length", settings.get("max_len"))
        common: Json = {
            "added": added,
            "manner": _manner(settings, origin, given),
            "model_max_length": int(limit) if limit and 0 < limit < _NO_LIMIT else None,
            "origin": origin,
        }
        if is_wordpiece:
            return Tokenizer(_wordpiece(content, description, settings, origin), **common)
        return Tokenizer(
            to_sentencepiece(description) if suffix == ".json" else content,
            lower_case=bool(_flag(settings, "do_lower_case") or step(read, "Lowercase")),
            keep_accents=not step(read, "StripAccents")
            if read
            else bool(_flag(settings, "keep_accents")),
            **common,
        )
    except XLNetError as error:
        raise XLNetError(f"Cannot load the tokenizer {path}. {error}") from error
    except UnicodeDecodeError as error:
        raise XLNetError(f"{path} is not UTF-8. Save it as that, or copy it again.") from error
    except MALFORMED as error:
        raise damaged(path, f"in it or the tokenizer files beside it: {error!r}") from error


def _origin(
    settings: Json, config: Json, description: Json, rules: dict[str, Json], is_wordpiece: bool
) -> Origin:
    major = str(config.get("transformers_version")).partition(".")[0]
    generation = None if not major.isdigit() else 5 if int(major) >= 5 else 4
    if "backend" in settings:  # only transformers 5 writes that key
        generation = 5
    name = settings.get("tokenizer_class") or config.get("tokenizer_class")
    if name not in GENERIC_CLASSES:
        name = name.removesuffix("Fast") if name else None
    if is_wordpiece and (name is None or config.get("model_type") == "distilbert"):
        by_model = _BERT_CLASSES.get(config.get("model_type", ""), "BertTokenizer")
        name = by_model if name in (None, *GENERIC_CLASSES, "BertTokenizer") else name
    if "model_input_names" in settings:
        sends = "token_type_ids" in settings["model_input_names"]
    elif is_wordpiece and name not in GENERIC_CLASSES:
        sends = name != _BERT_CLASSES["distilbert"]
    else:
        sends = generation != 5
    names = {role: token for role in ROLES if (token := settings.get(f"{role}_token"))}
    spelled = {
        role: token if isinstance(token, str) else token["content"] for role, token in names.items()
    }
    kept = None if is_wordpiece else description or None
    return Origin(kept, generation, name, sends, rules, spelled)


def _manner(settings: Json, origin: Origin, given: Json) -> TextSettings:
    saved = dict(settings.get(MANNER, {}))
    if saved.pop("version", MANNER_VERSION) != MANNER_VERSION:
        raise XLNetError("A newer xlnet-ref saved it. Upgrade xlnet-ref.")
    manner = TextSettings(**saved)
    if given.get("like", manner.like) != manner.like:
        manner = TextSettings(given["like"], origin.segment_ids, special_tokens=True)
    return replace(manner, **given)


_BERT_RULES = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "handle_chinese_chars": "tokenize_chinese_chars",
}


def _wordpiece(lines: bytes, description: Json, settings: Json, origin: Origin) -> Json:
    known = (*_BERT_CLASSES.values(), *GENERIC_CLASSES)
    rules = step(description, "BertNormalizer") or {}
    if origin.tokenizer_class not in known or (
        description and not (rules and step(description, "BertPreTokenizer"))
    ):
        raise XLNetError(
            f"It is a {origin.tokenizer_class} whose rules are not BERT's own. "
            "Make the ids with transformers, and use the array call on a folder without it."
        )
    if description:
        vocabulary = description["model"]["vocab"]
    else:
        pieces = io.TextIOWrapper(io.BytesIO(lines), "utf-8-sig")
        vocabulary = {line.rstrip(" \t\n"): id_ for id_, line in enumerate(pieces)}
    if not description or origin.tokenizer_class not in GENERIC_CLASSES:  # the settings win
        rules = rules | {
            theirs: value
            for theirs, ours in _BERT_RULES.items()
            if (value := _flag(settings, ours)) is not None
        }
    if "lowercase" not in rules:
        rules["lowercase"] = not any(piece.isalpha() and piece.istitle() for piece in vocabulary)
        if not rules["lowercase"]:
            warn(
                f"The vocabulary has capitals and no {SETTINGS} sets do_lower_case, so case is "
                "kept. transformers would lower it: set do_lower_case to choose."
            )
    return describe_wordpiece(vocabulary, origin.names.get("unk", "[UNK]"), rules)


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
    return added, rules


AWKWARD_TEXTS = (
    "On March 28, 2015, it cost $1,299,000, or 3,5%.",
    "  Café  ``naïve''\tİstanbul ½ ﬁn.Next (end) ",
    "今天的天气很好。がぎ 한국어 हिन्दी 😀",
    "a<sep>b <unk> <mask> <eop> [SEP] [MASK] zero\u200bwidth\x01 !!!!!!!",
)


def json_fault(folder: Path, source: Tokenizer, texts: Iterable[str] = ()) -> str | None:
    """How the folder's tokenizer.json departs from the source's, or None if it does not.

    Give the source in the manner in which it was saved. `texts` are tried beside our own.
    """
    written, expected = read_json(folder / JSON), source.description
    try:
        found, wanted = _reader(written, source), _reader(expected, source)
        for text in (*AWKWARD_TEXTS, *texts):
            if (ids := found.ids(text)) != (right := wanted.ids(text)):
                at = next((n for n, id_ in enumerate(ids) if right[n : n + 1] != [id_]), len(ids))
                return (
                    f"{JSON} splits {text!r:.60} differently from the source: it gives "
                    f"{[found.piece(id_) for id_ in ids[at : at + 3]]} "
                    f"for {[wanted.piece(id_) for id_ in right[at : at + 3]]}."
                )
        if written["model"]["vocab"] != expected["model"]["vocab"]:
            return f"{JSON} has other pieces or scores than the source."
        if written["post_processor"] != expected["post_processor"]:
            return f"{JSON} places the special tokens differently from the source."
    except MALFORMED as error:
        return f"{JSON} cannot be read ({error!s:.200})."
    return None


def default_differences(tokenizer: Tokenizer, head: HeadKind) -> str | None:
    """A notice, if transformers saved this tokenizer and would answer a usual text otherwise."""
    origin, manner = tokenizer.origin, tokenizer.manner
    if manner.like or origin.generation is None:
        return None
    if manner.segment_ids != origin.segment_ids and not tokenizer.marks_continuations:
        differ = "Scores will"
    elif head.tags_tokens or (head.finds_answers and not head.follows_start):
        differ = "Spans may"
    else:
        return None
    return f"{differ} differ from transformers'. For its own, give {spelled('like', TRANSFORMERS)}."


def _reader(description: Json, source: Tokenizer) -> Tokenizer:
    """A tokenizer that follows this description and nothing else."""
    is_wordpiece = model_type(description) == "WordPiece"
    listed = description["added_tokens"]
    return Tokenizer(
        description if is_wordpiece else to_sentencepiece(description),
        added={token["content"]: token["id"] for token in listed},
        manner=TextSettings(TRANSFORMERS, special_tokens=True),
        origin=Origin(description, names=source.origin.names),
    )
