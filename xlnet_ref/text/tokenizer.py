"""One tokenizer for every vocabulary: special and added tokens, and character offsets."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..errors import XLNetError, warn
from ..spec.arrays import Mask
from .added import Finder, default_rules, is_text, with_added
from .description import Json, Origin, describe, is_berts, model_type, pieces_of, step
from .json_pieces import JsonPieces
from .library import LibraryPieces, from_bytes
from .settings import CONVENTIONS, Layout, TextSettings, bert_layout, roberta_layout, xlnet_layout
from .spiece import SentencePiece
from .splitter import SPACE, SPECIAL_PIECES, Normalizer, Piece, Splitter, stands_alone
from .template import describe_layout, read_layout
from .wordpiece import CONTINUES, WordPiece, joined

__all__ = ["SPACE", "SPECIAL_PIECES", "Span", "Token", "Tokenizer"]

Span = tuple[int, int]
ROLES = ("unk", "cls", "sep", "pad", "mask")
_LAYOUTS = {"<cls>": xlnet_layout, "<s>": roberta_layout}  # by the summary token; otherwise BERT's
_ENDS = {"cls": "<s>", "sep": "</s>"}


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


class Token(NamedTuple):
    id: int
    start: int
    end: int
    word: int  # counted from 0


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
        origin: Origin | None = None,
    ) -> None:
        """`model` is a SentencePiece file's content, or a tokenizer.json's.

        `added` gives tokens that are never split. `lower_case` and `keep_accents` are for
        SentencePiece.
        """
        self._model, self._added = model, dict(added or {})
        self._normalize = Normalizer(lower_case, keep_accents)
        self.manner, self.origin = manner or TextSettings(), origin or Origin()
        self.conventions = CONVENTIONS[self.manner.like]
        self.model_max_length = model_max_length
        self.added_ids = frozenset(self._added.values())
        self.is_sentencepiece = isinstance(model, bytes)
        self.marks_continuations = self.spells_bytes = False  # "##ing" or "Ġthe", and not "▁the"
        if isinstance(model, bytes):
            self._sentencepiece = SentencePiece(model, self._normalize, self.added_ids)
            pieces = self._sentencepiece.pieces
        else:
            pieces = pieces_of(model)
            self.marks_continuations = model_type(model) == "WordPiece"
            self.spells_bytes = bool(step(model, "ByteLevel"))
        self._pieces = with_added(pieces, self._added)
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
        self._splitter = self._new_splitter()
        self._verbatim, self._cleaned = self._finders()

    def _roles(self) -> dict[str, int]:
        """The files' own names, or else XLNet's, BERT's or RoBERTa's."""
        found: dict[str, int] = {}
        for role in ROLES:
            usual = [f"<{role}>", f"[{role.upper()}]"][:: -1 if self.marks_continuations else 1]
            ends = () if self.is_sentencepiece else [_ENDS.get(role)]
            for name in (self.origin.names.get(role), *usual, *ends):
                if name in self._ids:
                    found.setdefault(role, self._ids[str(name)])
        return found

    def _layout(self) -> Layout:
        origin = self.origin
        if origin.post_processor is None:
            usual = _LAYOUTS.get(self._pieces[self.cls_id], bert_layout)
            layout = usual(self.cls_id, self.sep_id)
        else:
            layout = read_layout(origin.post_processor)
        if not all(0 <= id_ < len(self) for id_ in (*layout.ids(()), *layout.between)):
            raise XLNetError("Its post_processor adds tokens that it lacks. Copy it again.")
        pad_left = self.is_sentencepiece and not layout.before
        # Padding never changes an answer here, but transformers puts a question on the other side.
        side = origin.padding_side or ("left" if pad_left else "right")
        cuts_left = origin.truncation_side == "left"
        return replace(
            layout, pad_left=pad_left, question_first=side == "right", cuts_left=cuts_left
        )

    def _new_splitter(self) -> Splitter:
        if isinstance(self._model, bytes):
            if self.conventions.follows_json:
                return JsonPieces(self.description, self.manner.special_tokens)
            return self._sentencepiece
        if is_berts(self._model):
            return WordPiece(self._model, folds=not self.added_ids <= self.special_ids)
        barred = () if self.manner.special_tokens else self.special_ids
        return LibraryPieces(self.description, self._pieces, barred)

    @property
    def eod_id(self) -> int:
        return self._ids.get("<eod>") or self.sep_id

    def __len__(self) -> int:
        return len(self._pieces)

    def __repr__(self) -> str:
        return f"Tokenizer({len(self)} tokens)"

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: getattr(self, name) for name in ("manner", "model_max_length", "origin")}
        return {"model": self._model, "added": self._added, **vars(self._normalize), **kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Tokenizer.__init__(self, **state)

    def encode(self, text: str, pair: str | None = None) -> list[int]:
        """The text, or the pair of texts, between the special tokens that the model expects."""
        return self.layout.ids(self.ids(text), None if pair is None else self.ids(pair))

    def ids(self, text: str) -> list[int]:
        """The tokens of the text alone. The manner says whether a literal "<sep>" is that token."""
        ids: list[int] = []
        for _, given, given_id in self._verbatim.parts(_checked(text)):
            if given_id is not None:
                ids.append(given_id)
                continue
            for _, part, id_ in self._cleaned.parts(self._splitter.clean(given)):
                ids += self._splitter.ids(part) if id_ is None else [id_]
        return ids

    def located(self, text: str) -> list[Token]:
        """`ids(text)` with offsets and word numbers. With `like` they are transformers' own."""
        tokens, word = [], -1
        for id_, start, end, begins_word in self._located(_checked(text)):
            word += begins_word or word < 0
            tokens.append(Token(id_, start, end, word))
        return tokens

    def spans(self, text: str) -> tuple[list[int], list[Span]]:
        """`ids(text)`, and where each token stands in `text`, without the space before it."""
        ids, spans = [], []
        for id_, start, end, _ in self._located(_checked(text)):
            while (
                not isinstance(self._splitter, SentencePiece)
                and start < end
                and text[start].isspace()
            ):
                start += 1
            ids.append(id_)
            spans.append((start, start if id_ in self.space_ids else end))
        return ids, spans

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
            return self._sentencepiece.decode(ids)
        return self.join(self._pieces[id_] for id_ in ids)

    def join(self, pieces: Iterable[str]) -> str:
        """Pieces as text, as transformers' `convert_tokens_to_string` gives it."""
        if self.marks_continuations:
            return joined(list(pieces))
        if self.spells_bytes:
            return from_bytes("".join(pieces))
        first, *rest = list(pieces) or [""]
        return first.replace(SPACE, "") + "".join(rest).replace(SPACE, " ")

    def piece(self, id: int) -> str:
        """One token as the vocabulary spells it: "▁the" and "ing", or "the" and "##ing"."""
        return self._pieces[self._checked_id(id)]

    def surface(self, id: int) -> str:
        """One token as it stands in a text: " the" begins a word, and "ing" continues one."""
        piece = self.piece(id)
        if self.spells_bytes:
            return piece if id in self.added_ids else from_bytes(piece)
        if not self.marks_continuations:
            return piece.replace(SPACE, " ")
        return piece.removeprefix(CONTINUES) if piece.startswith(CONTINUES) else f" {piece}"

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
            if not is_text(token) or token in special or not self._normalize(token).strip():
                raise XLNetError(
                    f"Cannot add the token {token!r}. Give text that is not blank "
                    "and is not one of the special tokens."
                )
            if token not in added:
                added[token] = self._ids.get(token, size)
                size += token not in self._ids
        return Tokenizer(**{**self.__getstate__(), "added": added})

    def with_manner(self, manner: TextSettings) -> "Tokenizer":
        """The same vocabulary, asked in another manner."""
        same = manner == self.manner
        return self if same else Tokenizer(**{**self.__getstate__(), "manner": manner})

    @cached_property
    def description(self) -> Json:
        """The content of this tokenizer's tokenizer.json."""
        body, origin, like = self._model, self.origin, self.conventions.follows_json
        if isinstance(body, bytes):
            body = describe(body, self._normalize, origin, like)
        listed = {token["content"]: token for token in body.get("added_tokens", [])}
        special = {self._pieces[id_] for id_ in self.special_ids}
        is_from_5 = like and origin.generation == 5
        if origin.description or is_from_5:
            special.discard("<eop>")  # it is matched as a piece, unless the files list it
        added = [
            {
                **default_rules(id_ in self.special_ids, token == "<mask>" and not is_from_5),
                **listed.get(token, {}),
                **origin.rules.get(token, {}),
                "id": id_,
                "content": token,
            }
            for id_, token in enumerate(self._pieces)
            if token in special or token in listed or token in self._added
        ]
        layout = describe_layout(self.layout, self._pieces, origin.post_processor or {})
        parts = dict.fromkeys(["normalizer", "pre_tokenizer", "decoder"])  # JavaScript wants each
        return {"version": "1.0", **parts, **body, "added_tokens": added, "post_processor": layout}

    def _finders(self) -> tuple[Finder, Finder]:
        """Of the tokens that are matched in the text as it was given, and in the cleaned text."""
        if isinstance(self._splitter, LibraryPieces):
            return Finder({}), Finder({})
        if isinstance(self._splitter, SentencePiece):
            tokens = [  # the authors know no rules for added tokens
                {**default_rules(id_ in self.special_ids), "id": id_, "content": self._pieces[id_]}
                for id_ in self.special_ids | self.added_ids
            ]
            if bounded := sorted(
                t for t, rules in self.origin.rules.items() if rules.get("single_word")
            ):
                warn(
                    f"The added tokens {bounded} ask for single_word, but also match inside "
                    'words here. like="transformers" follows that rule.'
                )
        else:
            tokens = self.description["added_tokens"]
        if not self.manner.special_tokens:
            tokens = [token for token in tokens if token["id"] not in self.special_ids]
        return (
            Finder({token["content"]: token for token in tokens if not token["normalized"]}),
            Finder(
                {
                    self._splitter.clean(token["content"]).strip(): token
                    for token in tokens
                    if token["normalized"]
                }
            ),
        )

    def _located(self, text: str) -> Iterator[Piece]:
        for shift, given, given_id in self._verbatim.parts(text):
            if given_id is not None:
                yield Piece(given_id, shift, shift + len(given), True)
                continue
            starts, ends = self._splitter.clean.origins(given)
            starts.append(len(given))
            for at, part, id_ in self._cleaned.parts(self._splitter.clean(given)):
                whole = None if id_ is None else [Piece(id_, 0, len(part), True)]
                for piece in whole or self._splitter.located(part):
                    start = starts[at + piece.start]
                    end = ends[at + piece.end - 1] if piece.end > piece.start else start
                    yield Piece(piece.id, shift + start, shift + end, piece.begins_word)

    def _checked_id(self, id_: int) -> int:
        if not isinstance(id_, int | np.integer) or not 0 <= id_ < len(self):
            raise XLNetError(f"{id_!r} is no token id. Give integers from 0 to {len(self) - 1}.")
        return operator.index(id_)


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise XLNetError(f"Expected text, but got {type(text).__name__}. Pass a str.")
    return text
