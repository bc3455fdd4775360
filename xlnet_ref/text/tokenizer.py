"""One tokenizer for every vocabulary: special and added tokens, and character offsets."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..errors import XLNetError, warn
from ..spec.arrays import Mask
from .added import Finder, default_rules, is_text, with_added
from .description import Json, Origin, describe, describe_layout
from .json_pieces import JsonPieces
from .settings import CONVENTIONS, TextSettings, bert_layout, xlnet_layout
from .spiece import SentencePiece
from .splitter import SPACE, SPECIAL_PIECES, Normalizer, Piece, Splitter, stands_alone
from .wordpiece import CONTINUES, WordPiece, joined

__all__ = ["SPACE", "SPECIAL_PIECES", "Span", "Token", "Tokenizer"]

Span = tuple[int, int]
ROLES = ("unk", "cls", "sep", "pad", "mask")


class Token(NamedTuple):
    id: int
    start: int
    end: int
    word: int  # counted from 0


class Tokenizer:
    """Text to token ids and back. It never changes once made, so threads can share one."""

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
        """`model` is a SentencePiece file's content, or a WordPiece tokenizer.json's.

        `added` gives tokens that are never split. `lower_case` and `keep_accents` are for
        SentencePiece.
        """
        self._model, self._added = model, dict(added or {})
        self._normalize = Normalizer(lower_case, keep_accents)
        self.manner, self.origin = manner or TextSettings(), origin or Origin()
        self.conventions = CONVENTIONS[self.manner.like]
        self.model_max_length = model_max_length
        self._added_ids = frozenset(self._added.values())
        self.marks_continuations = not isinstance(model, bytes)  # "##ing", where XLNet has "▁the"
        self._vocabulary: SentencePiece | WordPiece
        if isinstance(model, bytes):
            self._vocabulary = SentencePiece(model, self._normalize, self._added_ids)
            names = [f"<{role}>" for role in (*ROLES, "eod")]
            special = list(SPECIAL_PIECES)
        else:
            names = [self.origin.names.get(role, f"[{role.upper()}]") for role in (*ROLES, "sep")]
            special = names
            self._vocabulary = WordPiece(model, folds=not self._added.keys() <= set(special))
        self._pieces = with_added(self._vocabulary.pieces, self._added)
        self._ids = {piece: id_ for id_, piece in enumerate(self._pieces)}
        if missing := [name for name in names if name not in self._ids]:
            raise XLNetError(
                f"The vocabulary has no {missing[0]} token, so it is not XLNet's or BERT's. "
                "Use the tokenizer that came with the model."
            )
        self.unk_id, self.cls_id, self.sep_id, self.pad_id, self.mask_id, self.eod_id = (
            self._ids[name] for name in names
        )
        self.special_ids = frozenset(self._ids[name] for name in special if name in self._ids)
        has_space = SPACE in self._ids and not self.marks_continuations
        self.space_ids = frozenset([self._ids[SPACE]] if has_space else [])
        self.layout = (bert_layout if self.marks_continuations else xlnet_layout)(
            self.cls_id, self.sep_id
        )
        self._splitter: Splitter = self._vocabulary
        if self.conventions.follows_json and not self.marks_continuations:
            self._splitter = JsonPieces(self.description, self.manner.special_tokens)
        self._verbatim, self._cleaned = self._finders()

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
            while self.conventions.follows_json and start < end and text[start].isspace():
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
            if id_ in self._added_ids:
                parts += [self._vocabulary.decode(run), self._pieces[id_]]
                run = []
            else:
                run.append(id_)
        return " ".join(filter(None, [*parts, self._vocabulary.decode(run)]))

    def join(self, pieces: Iterable[str]) -> str:
        """Pieces as text, as transformers' `convert_tokens_to_string` gives it."""
        if self.marks_continuations:
            return joined(list(pieces))
        first, *rest = list(pieces) or [""]
        return first.replace(SPACE, "") + "".join(rest).replace(SPACE, " ")

    def piece(self, id: int) -> str:
        """One token as the vocabulary spells it: "▁the" and "ing", or "the" and "##ing"."""
        return self._pieces[self._checked_id(id)]

    def surface(self, id: int) -> str:
        """One token as it stands in a text: " the" begins a word, and "ing" continues one."""
        piece = self.piece(id)
        if not self.marks_continuations:
            return piece.replace(SPACE, " ")
        return piece.removeprefix(CONTINUES) if piece.startswith(CONTINUES) else f" {piece}"

    def word_starts(self) -> Mask:
        """For each id, whether the token begins a word rather than continuing one."""
        firsts = (self.surface(id_)[:1] for id_ in range(len(self)))
        starts_V = np.array([first in ("", " ") or stands_alone(first) for first in firsts])
        starts_V[list(self.special_ids | self._added_ids)] = True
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
        layout = describe_layout(self.layout, self._pieces)
        return {"version": "1.0", **body, "added_tokens": added, "post_processor": layout}

    def _finders(self) -> tuple[Finder, Finder]:
        """Of the tokens that are matched in the text as it was given, and in the cleaned text."""
        if self._splitter is self._vocabulary and not self.marks_continuations:
            tokens = [  # the authors know no rules for added tokens
                {**default_rules(id_ in self.special_ids), "id": id_, "content": self._pieces[id_]}
                for id_ in self.special_ids | self._added_ids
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
