"""One tokenizer for every vocabulary: special and added tokens, and character offsets."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ...errors import XLNetError
from ...spec.arrays import Mask
from .description import (
    Json,
    TokenizerMetadata,
    default_rules,
    describe,
    model_type,
    pieces_of,
    step,
)
from .library import LibraryEngine, joined
from .pieces import SPACE, SPECIAL_PIECES, Token, TokenizerEngine, stands_alone
from .settings import CONVENTIONS, Layout, TextSettings, bert_layout, roberta_layout, xlnet_layout
from .spiece import Normalizer, SentencePieceEngine, open_model
from .template import describe_layout, read_layout

Span = tuple[int, int]
ROLES = ("unk", "cls", "sep", "pad", "mask")
_LAYOUTS = {"<cls>": xlnet_layout, "<s>": roberta_layout}  # by the summary token; otherwise BERT's
_ENDS = {"cls": "<s>", "sep": "</s>"}
_CONTINUES = "##"
_SHORT = 4096  # characters


def _role(role: str) -> Any:
    """A tokenizer that a user trained may lack a special token, which only some work needs."""

    def token_id(self: "Tokenizer") -> int:
        if role not in self.roles:
            raise XLNetError(
                f"The vocabulary has no <{role}> or [{role.upper()}] token. Use the model's own "
                f"tokenizer, or name that token as {role}_token in its tokenizer_config.json."
            )
        return self.roles[role]

    return property(token_id)


class Tokenizer:
    """Text to token ids and back. It never changes once made, so threads can share one."""

    unk_id: int = _role("unk")
    cls_id: int = _role("cls")
    sep_id: int = _role("sep")
    mask_id: int = _role("mask")

    def __init__(
        self,
        model: bytes | Json,
        *,
        added: Mapping[str, int] | None = None,
        lower_case: bool = False,
        keep_accents: bool = False,
        manner: TextSettings | None = None,
        model_max_length: int | None = None,
        metadata: TokenizerMetadata | None = None,
    ) -> None:
        """`model` is a SentencePiece file's content, or a tokenizer.json's.

        `added` gives tokens that are never split. `lower_case` and `keep_accents` are for
        SentencePiece.
        """
        self._model, self._added = model, dict(added or {})
        # `manner` has the preprocessing settings, under the name that folders store them by.
        self.manner, self.metadata = manner or TextSettings(), metadata or TokenizerMetadata()
        self._normalize = Normalizer(lower_case, keep_accents, self.manner.as_typed)
        self.conventions = CONVENTIONS[self.manner.like]
        self.model_max_length = model_max_length
        self.added_ids = frozenset(self._added.values())
        self.is_sentencepiece = isinstance(model, bytes)
        self.marks_continuations = self.spells_bytes = False  # "##ing" or "Ġthe", and not "▁the"
        if isinstance(model, bytes):
            self._processor, pieces = open_model(model)
        else:
            pieces = pieces_of(model)
            self.marks_continuations = model_type(model) == "WordPiece"
            self.spells_bytes = bool(step(model, "ByteLevel"))
        self._pieces = _with_added(pieces, self._added)
        self._ids = {piece: id_ for id_, piece in enumerate(self._pieces)}
        self.roles = self._roles()
        self.pad_id = self.roles.get("pad", 0)  # any will do, as nothing sees it
        self.layout = self._layout()
        named = [] if self.marks_continuations else SPECIAL_PIECES
        self.special_ids = frozenset(
            [
                *self.roles.values(),
                *self.layout.ids(()),
                *(self._ids[x] for x in named if x in self._ids),
            ]
        )
        space = "Ġ" if self.spells_bytes else SPACE
        has_space = space in self._ids and not self.marks_continuations
        self.space_ids = frozenset([self._ids[space]] if has_space else [])
        self._engine = self._new_engine(pieces)
        # A task looks for unknown characters in a text just before it reads that text.
        self._recent_ids = lru_cache(8)(self._engine.ids)

    def _roles(self) -> dict[str, int]:
        """The files' own names, or else XLNet's, BERT's or RoBERTa's."""
        found: dict[str, int] = {}
        for role in ROLES:
            usual = [f"<{role}>", f"[{role.upper()}]"][:: -1 if self.marks_continuations else 1]
            ends = () if self.is_sentencepiece else [_ENDS.get(role)]
            for name in (self.metadata.names.get(role), *usual, *ends):
                if name in self._ids:
                    found.setdefault(role, self._ids[str(name)])
        return found

    def _layout(self) -> Layout:
        metadata = self.metadata
        if metadata.post_processor is None:
            usual = _LAYOUTS.get(self._pieces[self.cls_id], bert_layout)
            layout = usual(self.cls_id, self.sep_id)
        else:
            layout = read_layout(metadata.post_processor)
        if not all(0 <= id_ < len(self) for id_ in (*layout.ids(()), *layout.between)):
            raise XLNetError("Its post_processor adds tokens that it lacks. Copy it again.")
        pad_left = self.is_sentencepiece and not layout.before
        # Padding never changes an answer here, but transformers puts a question on the other side.
        side = metadata.padding_side or ("left" if pad_left else "right")
        pad_left = pad_left and not metadata.absolute_positions
        cuts_left = metadata.truncation_side == "left"
        return replace(
            layout, pad_left=pad_left, question_first=side == "right", cuts_left=cuts_left
        )

    def _new_engine(self, pieces: list[str]) -> TokenizerEngine:
        literal = self.special_ids if self.manner.special_tokens else frozenset()
        if self.is_sentencepiece and not self.manner.as_transformers:
            special, added = (
                {self._pieces[id_]: id_ for id_ in ids}
                for ids in (literal, self.added_ids - self.special_ids)
            )
            return SentencePieceEngine(self._processor, pieces, self._normalize, special, added)
        return LibraryEngine(self.description, self.special_ids - literal)

    @property
    def eod_id(self) -> int:
        return self._ids.get("<eod>") or self.sep_id

    def __len__(self) -> int:
        return len(self._pieces)

    def __repr__(self) -> str:
        return f"Tokenizer({len(self)} tokens)"

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: getattr(self, name) for name in ("manner", "model_max_length", "metadata")}
        kept |= {name: getattr(self._normalize, name) for name in ("lower_case", "keep_accents")}
        return {"model": self._model, "added": self._added, **kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Tokenizer.__init__(self, **state)

    def encode(self, text: str, pair: str | None = None) -> list[int]:
        """The text, or the pair of texts, between the special tokens that the model expects."""
        return self.layout.ids(*self.pair_ids(text, pair))

    def ids(self, text: str) -> list[int]:
        """The tokens of the text alone. A literal "<sep>" is text, unless `special_tokens`."""
        is_short = len(_checked(text)) <= _SHORT
        return [*self._recent_ids(text)] if is_short else self._engine.ids(text)

    def pair_ids(self, first: str, second: str | None) -> tuple[list[int], list[int] | None]:
        """To transformers, an empty second text is none."""
        if second is None or (self.manner.as_transformers and second == ""):
            return self.ids(first), None
        return self.ids(first), self.ids(second)

    def located(self, text: str) -> list[Token]:
        """`ids(text)` with offsets and word numbers, as the engine gives them."""
        return self._engine.located(_checked(text))

    def spans(self, text: str) -> tuple[list[int], list[Span]]:
        """`ids(text)`, and where each token stands in `text`, without the space before it."""
        ids, spans = [], []
        for id_, start, end, _ in self.located(text):
            while start < end and text[start].isspace():
                start += 1
            ids.append(id_)
            spans.append((start, start if id_ in self.space_ids else end))
        return ids, spans

    def unknown(self, text: str) -> list[str]:
        """The parts of a text that the vocabulary cannot spell, which the model reads as <unk>."""
        if (unk_id := self.roles.get("unk")) not in self.ids(text):
            return []
        tokens = zip(*self.spans(text), strict=True)
        return [text[start:end] for id_, (start, end) in tokens if id_ == unk_id]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of these tokens, leaving out the special ones."""
        if not np.iterable(ids):
            raise XLNetError(f"Give the token ids as a list, not as {ids!r}.")
        parts: list[str] = []
        run: list[int] = []
        for id_ in map(self._checked_id, ids):
            if id_ in self.special_ids:
                continue
            if id_ in self.added_ids:
                parts += [self._decoded(run), self._pieces[id_]]
                run = []
            else:
                run.append(id_)
        return " ".join(filter(None, [*parts, self._decoded(run)]))

    def _decoded(self, ids: list[int]) -> str:
        if self.is_sentencepiece:
            return str(self._processor.decode(ids))
        return self.join(self._pieces[id_] for id_ in ids)

    def join(self, pieces: Iterable[str]) -> str:
        """Pieces as text, as transformers' `convert_tokens_to_string` gives it."""
        if self.marks_continuations or self.spells_bytes:
            return joined(list(pieces), "ByteLevel" if self.spells_bytes else "WordPiece")
        first, *rest = list(pieces) or [""]
        return first.replace(SPACE, "") + "".join(rest).replace(SPACE, " ")

    def piece(self, id: int) -> str:
        """One token as the vocabulary spells it: "▁the" and "ing", or "the" and "##ing"."""
        return self._pieces[self._checked_id(id)]

    def surface(self, id: int) -> str:
        """One token as it stands in a text: " the" begins a word, and "ing" continues one."""
        piece = self.piece(id)
        if self.spells_bytes:
            return piece if id in self.added_ids else self.join([piece])
        if not self.marks_continuations:
            return piece.replace(SPACE, " ")
        return piece.removeprefix(_CONTINUES) if piece.startswith(_CONTINUES) else f" {piece}"

    def word_starts(self) -> Mask:
        """For each id, whether the token begins a word rather than continuing one."""
        firsts = (self.surface(id_)[:1] for id_ in range(len(self)))
        starts_V = np.array([first in ("", " ") or stands_alone(first) for first in firsts])
        starts_V[list(self.special_ids | self.added_ids)] = True
        return starts_V

    def with_tokens(self, tokens: Iterable[str]) -> "Tokenizer":
        """A tokenizer that never splits these tokens. Those that are new get the next ids."""
        if isinstance(tokens, str) or not np.iterable(tokens):
            raise XLNetError(f"Give the tokens to add as a list of strings, not as {tokens!r}.")
        added, size = dict(self._added), len(self)
        special = {*map(self.piece, self.special_ids), *SPECIAL_PIECES}
        for token in tokens:
            if not _is_text(token) or token in special or not self._normalize(token).strip():
                raise XLNetError(
                    f"Cannot add the token {token!r}. Give text that is not blank "
                    "and is not one of the special tokens."
                )
            if token not in added:
                added[token] = self._ids.get(token, size)
                size += token not in self._ids
        return Tokenizer(**{**self.__getstate__(), "added": added})

    def with_settings(
        self, manner: TextSettings, metadata: TokenizerMetadata | None = None
    ) -> "Tokenizer":
        """The same vocabulary with other settings."""
        changed: dict[str, Any] = {"manner": manner, "metadata": metadata or self.metadata}
        state = self.__getstate__()
        return self if state == state | changed else Tokenizer(**state | changed)

    def for_absolute_positions(self) -> "Tokenizer":
        """A BERT is padded on the right, even under an XLNet's vocabulary."""
        metadata = replace(self.metadata, absolute_positions=True)
        return self.with_settings(self.manner, metadata) if self.layout.pad_left else self

    @cached_property
    def description(self) -> Json:
        """The content of this tokenizer's tokenizer.json."""
        body, metadata, as_transformers = self._model, self.metadata, self.manner.as_transformers
        if isinstance(body, bytes):
            body = describe(body, self._normalize, metadata, as_transformers)
        listed = {token["content"]: token for token in body.get("added_tokens", [])}
        special = {self._pieces[id_] for id_ in self.special_ids}
        is_from_5 = as_transformers and metadata.generation == 5
        if metadata.description or is_from_5:
            special.discard("<eop>")  # it is matched as a piece, unless the files list it
        added = [
            {
                **default_rules(id_ in self.special_ids, token == "<mask>" and not is_from_5),
                **listed.get(token, {}),
                **metadata.rules.get(token, {}),
                "id": id_,
                "content": token,
            }
            for id_, token in enumerate(self._pieces)
            if token in special or token in listed or token in self._added
        ]
        adds_space = bool((step(body, "ByteLevel") or {}).get("add_prefix_space"))
        layout = describe_layout(
            self.layout, self._pieces, metadata.post_processor or {}, adds_space
        )
        parts = dict.fromkeys(["normalizer", "pre_tokenizer", "decoder"])  # JavaScript wants each
        return {"version": "1.0", **parts, **body, "added_tokens": added, "post_processor": layout}

    def _checked_id(self, id_: int) -> int:
        if not isinstance(id_, int | np.integer) or not 0 <= id_ < len(self):
            raise XLNetError(f"{id_!r} is no token id. Give integers from 0 to {len(self) - 1}.")
        return operator.index(id_)


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise XLNetError(f"Expected text, but got {type(text).__name__}. Pass a str.")
    return text


def _with_added(pieces: list[str], added: Mapping[str, int]) -> list[str]:
    pieces = list(pieces)
    for token, id_ in sorted(added.items(), key=operator.itemgetter(1)):
        if _is_text(token) and id_ == len(pieces):
            pieces.append(token)
        elif not 0 <= id_ < len(pieces) or pieces[id_] != token:
            raise XLNetError(
                f"The added token {token!r} has id {id_}, which does not fit a vocabulary of "
                f"{len(pieces)}. Use tokenizer files that were saved together."
            )
    return pieces


def _is_text(token: object) -> bool:
    return isinstance(token, str) and re.fullmatch("[^\ud800-\udfff]+", token) is not None
