"""A tokenizer as tokenizer.json describes it: from other files, and to a SentencePiece model."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import XLNetError
from .pieces import SPACE, SPECIAL_PIECES
from .spiece import Normalizer, ends_in_digit_and_comma

Json = dict[str, Any]
GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")  # these follow the JSON
_COMMA_PENALTY = 100  # comes close to the authors' rule, which a tokenizer.json cannot state


@dataclass(frozen=True)
class TokenizerMetadata:
    """What the files that a tokenizer came from tell transformers."""

    description: Json | None = None  # their tokenizer.json
    generation: int | None = None  # the major version of transformers that saved them
    tokenizer_class: str | None = None
    lists_segment_ids: bool | None = None  # among its inputs, if the files or its class say
    rules: Mapping[str, Json] = field(default_factory=dict)  # how each added token is matched
    names: Mapping[str, str] = field(default_factory=dict)  # the special tokens, by role
    post_processor: Json | None = None  # if it decides the layout; {} adds no token
    padding_side: str | None = None
    truncation_side: str | None = None
    absolute_positions: bool = False  # of the model, which padding on the left would shift

    @property
    def segment_ids(self) -> bool:
        """Whether that tokenizer sends token_type_ids. transformers 5 stopped doing so."""
        return self.generation != 5 if self.lists_segment_ids is None else self.lists_segment_ids


def steps(part: Json | None) -> list[Json]:
    """A normalizer or pre-tokenizer, which may be one step, several or none."""
    inner: Any = part.get("normalizers", part.get("pretokenizers", [part])) if part else []
    return list(inner)


def step(description: Json, kind: str) -> Json | None:
    found = steps(description.get("normalizer")) + steps(description.get("pre_tokenizer"))
    return next((each for each in found if each["type"] == kind), None)


def model_type(description: Json) -> str:
    """Early files do not name it."""
    model = description["model"]
    kind = "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"
    return str(model.get("type", kind))


def default_rules(special: bool, lstrip: bool = False) -> Json:
    """How an added token is matched, if its files do not say."""
    return {
        "single_word": False,
        "lstrip": lstrip,
        "rstrip": False,
        "normalized": not special,
        "special": special,
    }


def new_model() -> Any:
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto()


def to_sentencepiece(description: Json) -> bytes:
    given, model = description["model"], new_model()
    if "merges" in given and step(description, "Metaspace"):
        # SentencePiece merges by score, and numbers its pieces in that order.
        ordered = sorted(given["vocab"], key=given["vocab"].get)
        scored = [(piece, -float(id_)) for id_, piece in enumerate(ordered)]
        unk_id, model.trainer_spec.model_type = ordered.index(given["unk_token"]), "BPE"
    elif model_type(description) == "Unigram":
        scored, unk_id = given["vocab"], given["unk_id"]
    else:
        raise XLNetError("It is not XLNet's kind of tokenizer, nor BERT's. Use the model's own.")
    kinds = model.SentencePiece
    model.trainer_spec.byte_fallback = has_bytes = bool(given.get("byte_fallback"))
    for id_, (piece, score) in enumerate(scored):
        if id_ == unk_id:
            kind = kinds.UNKNOWN
        elif piece in SPECIAL_PIECES:
            kind = kinds.USER_DEFINED if piece == "<eop>" else kinds.CONTROL
        elif has_bytes and len(piece) == 6 and piece.startswith("<0x"):
            kind = kinds.BYTE
        else:  # the JSON has no kinds, but only a piece that was never learned scores 0
            kind = kinds.USER_DEFINED if score == 0 else kinds.NORMAL
        model.pieces.add(piece=piece, score=score, type=kind)
    model.trainer_spec.vocab_size = len(model.pieces)
    character_map = (step(description, "Precompiled") or {}).get("precompiled_charsmap")
    model.normalizer_spec.name = "nmt_nfkc" if character_map else "identity"
    model.normalizer_spec.precompiled_charsmap = base64.b64decode(character_map or "")
    if not _adds_space(description):
        model.normalizer_spec.add_dummy_prefix = False
    return bytes(model.SerializeToString())


def describe(
    model: bytes, clean: Normalizer, metadata: TokenizerMetadata, as_transformers: bool
) -> Json:
    """The source's description, or else one made from the SentencePiece model.

    Each generation of transformers makes another. For a model that one of them trained it is that
    one's, and otherwise the one that comes closest to the authors' rules.
    """
    generation = metadata.generation if as_transformers or metadata.description else None
    given = metadata.description or _converted(model, clean, generation)
    normalizers, by_words = steps(given["normalizer"]), bool(step(given, "WhitespaceSplit"))
    if generation == 5 and metadata.tokenizer_class not in GENERIC_CLASSES and not clean.as_typed:
        # Its XLNet class keeps the vocabulary and the character map, and always drops accents.
        normalizers, by_words = _normalizers(Normalizer(clean.lower_case)), True
        normalizers += filter(None, [step(given, "Precompiled")])
    is_first = (step(given, "Metaspace") or {}).get("prepend_scheme") == "first"
    scheme = "first" if is_first and not by_words else "always" if _adds_space(given) else "never"
    spaces = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": True}
    cutters = [{"type": "WhitespaceSplit"}, spaces] if by_words else [spaces]
    return {
        "added_tokens": given.get("added_tokens", []),
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": cutters},
        "decoder": spaces,
        "model": {"type": model_type(given), "byte_fallback": False, **given["model"]},
    }


def describe_wordpiece(vocabulary: Mapping[str, int], unknown: str, rules: Json) -> Json:
    """`rules` are BertNormalizer's. They default to leaving the text as it is."""
    return {
        "version": "1.0",
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": False,
            **rules,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": dict(vocabulary),
        },
    }


def describe_bytes(vocabulary: Mapping[str, int], merges: list[str]) -> Json:
    """RoBERTa's vocab.json and merges.txt."""
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "pre_tokenizer": by_bytes,
        "decoder": by_bytes,
        "post_processor": {
            **by_bytes,
            "type": "RobertaProcessing",
            **{role: [name, vocabulary[name]] for role, name in (("cls", "<s>"), ("sep", "</s>"))},
        },
        "model": {"type": "BPE", "vocab": dict(vocabulary), "merges": merges},
    }


def describe_fairseq(model: bytes) -> Json:
    """XLM-RoBERTa's sentencepiece.bpe.model, whose special tokens have other ids in the model."""
    found = describe(model, Normalizer(keep_accents=True), TokenizerMetadata(generation=5), True)
    first, last = ([[name, 0.0] for name in x.split()] for x in ("<s> <pad> </s> <unk>", "<mask>"))
    found["model"] |= {"vocab": [*first, *found["model"]["vocab"][3:], *last], "unk_id": 3}
    return found | {"normalizer": step(found, "Precompiled"), "added_tokens": []}


def is_xlnets(description: Json) -> bool:
    """Whether it was made from a SentencePiece model, for the authors' rules."""
    cutters = {each["type"] for each in steps(description.get("pre_tokenizer"))}
    return (
        cutters - {"WhitespaceSplit"} == {"Metaspace"}
        and steps(description.get("normalizer"))[:2] == _normalizers(Normalizer())[:2]
        and {"<cls>", "<sep>", "<eod>"} <= {*pieces_of(description), *_added_in(description)}
    )


def is_berts(description: Json) -> bool:
    parts = steps(description.get("normalizer")) + steps(description.get("pre_tokenizer"))
    return model_type(description) == "WordPiece" and [each["type"] for each in parts] == [
        "BertNormalizer",
        "BertPreTokenizer",
    ]


def pieces_of(description: Json) -> list[str]:
    vocabulary = description["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary = [(piece, id_) for id_, (piece, _) in enumerate(vocabulary)]
    else:
        vocabulary = list(vocabulary.items())
    ids = [id_ for _, id_ in vocabulary]
    if not ids or not all(type(id_) is int and 0 <= id_ < 2 * len(ids) for id_ in ids):
        raise XLNetError("The vocabulary is empty or damaged. Copy or download it again.")
    pieces = [""] * (max(ids) + 1)  # a repeated line leaves a gap
    for piece, id_ in vocabulary:
        pieces[id_] = piece
    return pieces


def _added_in(description: Json) -> list[str]:
    return [token["content"] for token in description.get("added_tokens", [])]


def _adds_space(description: Json) -> bool:
    spaces = step(description, "Metaspace") or {}
    return spaces.get("prepend_scheme") != "never" and spaces.get("add_prefix_space") is not False


def _normalizers(clean: Normalizer) -> list[Json]:
    found: list[Json] = [
        {"type": "Replace", "pattern": {"String": quotes}, "content": '"'}
        for quotes in ("``", "''")
    ]
    if clean.as_typed:
        found = [{"type": "NFC"}]
    if not clean.keep_accents:
        found += [{"type": "NFKD"}, {"type": "StripAccents"}]
    if clean.lower_case:
        found.append({"type": "Lowercase"})
    return found


def _converted(content: bytes, clean: Normalizer, generation: int | None) -> Json:
    model = new_model()
    model.ParseFromString(content)
    spec, kinds = model.trainer_spec, model.SentencePiece
    if spec.model_type == spec.WORD:
        raise XLNetError(
            "A vocabulary of whole words cannot be saved. Use a unigram, BPE or character one."
        )
    is_bpe = spec.model_type == spec.BPE and generation != 5
    normalizers = _normalizers(clean)
    if character_map := model.normalizer_spec.precompiled_charsmap:
        if clean.keep_accents and generation is None and "nfkc" in model.normalizer_spec.name:
            normalizers.append({"type": "NFKC"})  # readers of the map leave kana uncomposed
        encoded = base64.b64encode(character_map).decode()
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": encoded})
    by_words = generation != 4 and model.normalizer_spec.add_dummy_prefix
    if not by_words:
        normalizers.append({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "})
    adds_space = model.normalizer_spec.add_dummy_prefix or generation is not None
    cutters = [{"type": "WhitespaceSplit"}] if by_words else []
    cutters.append({"type": "Metaspace", "prepend_scheme": "always" if adds_space else "never"})
    scored = [
        [
            each.piece,
            each.score - _COMMA_PENALTY * (generation != 5 and ends_in_digit_and_comma(each.piece)),
        ]
        for each in model.pieces
    ]
    unigram = {"type": "Unigram", "unk_id": spec.unk_id, "vocab": scored}
    return {
        "added_tokens": [
            {"id": id_, "content": each.piece, "normalized": False}
            for id_, each in enumerate(model.pieces)
            if each.type == kinds.USER_DEFINED
            and (generation == 4 or (is_bpe and len(each.piece) > 1))
        ],
        "normalizer": {"normalizers": normalizers},
        "pre_tokenizer": {"pretokenizers": cutters},
        "model": {
            **(_merges(model, generation) if is_bpe else unigram),
            "byte_fallback": spec.byte_fallback and generation is None,
        },
    }


def _merges(model: Any, generation: int | None) -> Json:
    ids = {each.piece: id_ for id_, each in enumerate(model.pieces)}
    learned = [
        each.piece
        for each in sorted(model.pieces, key=lambda each: -each.score)
        if each.type == each.NORMAL and (generation or not ends_in_digit_and_comma(each.piece))
    ]
    halves = ([piece[:cut], piece[cut:]] for piece in learned for cut in range(1, len(piece)))
    return {
        "type": "BPE",
        "unk_token": model.pieces[model.trainer_spec.unk_id].piece,
        "fuse_unk": True,
        "vocab": ids,
        "merges": [pair for pair in halves if pair[0] in ids and pair[1] in ids],
    }
