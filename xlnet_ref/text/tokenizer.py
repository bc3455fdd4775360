"""SentencePiece with the authors' rules, added tokens and character offsets."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import XLNetError
from ..spec.arrays import Mask
from .manner import Manner, xlnet_form
from .normalize import Normalizer

SPECIAL_PIECES = ("<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>")
SPACE = "▁"
_STRETCH = 4096  # characters
_UNSPACED_SCRIPTS = re.compile("[\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")

Span = tuple[int, int]


class Tokenizer:
    """Text to token ids and back. It never changes once made, so threads can share one."""

    def __init__(
        self,
        model: bytes,
        *,
        added: Mapping[str, int] | None = None,
        lower_case: bool = False,
        keep_accents: bool = False,
        manner: Manner | None = None,
        model_max_length: int | None = None,
    ) -> None:
        """`model` is a SentencePiece file's content; `added` gives tokens that are never split."""
        self._model = model
        self.manner, self.model_max_length = manner or Manner(), model_max_length
        self._added = dict(added or {})
        self._normalize = Normalizer(lower_case, keep_accents)
        self._processor, pieces = _open(model)
        self._pieces = _with_added(pieces, self._added)
        self._added_ids = frozenset(self._added.values())
        special = {name: id_ for name in SPECIAL_PIECES if (id_ := self._find(name)) is not None}
        try:
            self.unk_id, self.cls_id, self.sep_id, self.pad_id, self.mask_id, self.eod_id = (
                special[name] for name in ("<unk>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>")
            )
        except KeyError as error:
            raise XLNetError(
                f"The vocabulary has no {error.args[0]} token, so it is not XLNet's. "
                "Use the tokenizer that came with the model."
            ) from None
        self.form = xlnet_form(self.cls_id, self.sep_id)
        self.special_ids = frozenset(special.values())
        self.space_ids = frozenset([] if (space := self._find(SPACE)) is None else [space])
        self._whole = {
            cleaned: id_
            for token, id_ in self._added.items()
            if id_ not in self.special_ids and (cleaned := self._normalize(token).strip())
        }
        longest_first = sorted(self._whole, key=len, reverse=True)
        self._whole_pattern = re.compile("|".join(map(re.escape, longest_first)))

    def __len__(self) -> int:
        return len(self._pieces)

    def __repr__(self) -> str:
        return f"Tokenizer({len(self)} tokens)"

    def __getstate__(self) -> dict[str, Any]:
        settings = {"manner": self.manner, "model_max_length": self.model_max_length}
        return {"model": self._model, "added": self._added, **vars(self._normalize), **settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Tokenizer.__init__(self, **state)

    def encode(self, text: str, pair: str | None = None) -> list[int]:
        """`text <sep> <cls>`, or `text <sep> pair <sep> <cls>`."""
        second = [] if pair is None else [*self.ids(pair), self.sep_id]
        return [*self.ids(text), self.sep_id, *second, self.cls_id]

    def ids(self, text: str) -> list[int]:
        """The tokens of the text alone. A literal "<sep>" in it is ordinary text."""
        ids: list[int] = []
        for _, part, added_id in self._parts(self._normalize(_checked(text))):
            ids += self._processor.encode_as_ids(part) if added_id is None else [added_id]
        splits = self._comma_splits
        if splits.keys().isdisjoint(ids):
            return ids
        return [small for id_ in ids for small in splits.get(id_, (id_,))]

    def spans(self, text: str) -> tuple[list[int], list[Span]]:
        """`ids(text)`, and where each token stands in `text`, without the space before it."""
        cleaned = self._normalize(_checked(text))
        starts, ends = self._normalize.origins(text)
        starts.append(len(text))
        ids, spans = [], []
        for id_, start, end in self._located(cleaned):
            ids.append(id_)
            spans.append((starts[start], ends[end - 1] if end > start else starts[start]))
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
                parts += [self._processor.decode(run), self._pieces[id_]]
                run = []
            else:
                run.append(id_)
        return " ".join(filter(None, [*parts, self._processor.decode(run)]))

    def piece(self, id: int) -> str:
        """One token as the vocabulary spells it, with "▁" for the space before it."""
        return self._pieces[self._checked_id(id)]

    def word_starts(self) -> Mask:
        """For each id, whether the token begins a word rather than continuing one."""
        starts_V = np.array([_begins_word(piece) for piece in self._pieces])
        starts_V[list(self.special_ids | self._added_ids)] = True
        return starts_V

    def with_tokens(self, tokens: Iterable[str]) -> "Tokenizer":
        """A tokenizer that never splits these tokens. Those that are new get the next ids."""
        if isinstance(tokens, str) or not np.iterable(tokens):
            raise XLNetError(f"Give the tokens to add as a list of strings, not as {tokens!r}.")
        added, size = dict(self._added), len(self)
        for token in tokens:
            if not _is_text(token) or token in SPECIAL_PIECES or not self._normalize(token).strip():
                raise XLNetError(
                    f"Cannot add the token {token!r}. Give text that is not blank "
                    "and is not one of the special tokens."
                )
            if token not in added:
                known = self._find(token)
                added[token] = size if known is None else known
                size += known is None
        return Tokenizer(**{**self.__getstate__(), "added": added})

    def with_manner(self, manner: Manner) -> "Tokenizer":
        return Tokenizer(**{**self.__getstate__(), "manner": manner})

    def _find(self, piece: str) -> int | None:
        id_: int = self._added.get(piece, self._processor.piece_to_id(piece))
        return id_ if self._pieces[id_] == piece else None

    def _checked_id(self, id_: int) -> int:
        if not isinstance(id_, int | np.integer) or not 0 <= id_ < len(self):
            raise XLNetError(f"{id_!r} is no token id. Give integers from 0 to {len(self) - 1}.")
        return operator.index(id_)

    def _parts(self, cleaned: str) -> Iterator[tuple[int, str, int | None]]:
        """Added tokens and the text between them: each one's start, text, and id if added."""
        done = 0
        for match in self._whole_pattern.finditer(cleaned) if self._whole else ():
            yield from _stretches(cleaned, done, match.start())
            yield match.start(), match[0], self._whole[match[0]]
            done = match.end()
        yield from _stretches(cleaned, done, len(cleaned))

    def _located(self, cleaned: str) -> Iterator[tuple[int, int, int]]:
        """Each token's id, start and end in the cleaned text."""
        # SentencePiece turns more characters into spaces than Python does.
        unusual = {letter for letter in set(cleaned) if not "!" <= letter <= "~"}
        blank = {letter for letter in unusual if not self._processor.normalize(letter).strip(SPACE)}
        for shift, part, added_id in self._parts(cleaned):
            if added_id is not None:
                yield added_id, shift, shift + len(part)
                continue
            found = self._processor.encode_as_offset_mapping(part)
            for id_, (start, end) in zip(found["ids"], found["offsets"], strict=True):
                while start < end and part[start] in blank:
                    start += 1
                if id_ in self._comma_splits:
                    *digits, comma = self._comma_splits[id_]
                    for digit in digits:
                        width = len(self._pieces[digit].lstrip(SPACE))
                        stop = max(start, min(start + width, end - 1))
                        yield digit, shift + start, shift + stop
                        start = stop
                    id_ = comma
                yield id_, shift + start, shift + end

    @cached_property
    def _comma_splits(self) -> dict[int, list[int]]:
        """The authors split a piece like "▁2008," again, so that a number has one spelling."""
        splits = {}
        for id_, piece in enumerate(self._pieces):
            if piece[-1] == "," and piece[-2:-1].isdigit() and id_ not in self._added_ids:
                small = self._processor.encode_as_pieces(piece[:-1].replace(SPACE, ""))
                if small and not piece.startswith(SPACE):
                    small[0] = small[0].removeprefix(SPACE)
                splits[id_] = [self._processor.piece_to_id(part) for part in [*small, ","] if part]
        return splits


def _stretches(cleaned: str, start: int, stop: int) -> Iterator[tuple[int, str, None]]:
    """Cut at spaces: SentencePiece sums scores in float32, which drifts over a long text."""
    while (space := cleaned.find(" ", start + _STRETCH, stop)) >= 0:
        yield start, cleaned[start:space], None
        start = space
    yield start, cleaned[start:stop], None


def _open(model: bytes) -> tuple[Any, list[str]]:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
        return processor, processor.id_to_piece(list(range(len(processor))))
    except (RuntimeError, ValueError, OSError, IndexError) as error:
        raise XLNetError(
            "The vocabulary is damaged or is not a SentencePiece model. Copy or download it again."
        ) from error


def _with_added(pieces: list[str], added: dict[str, int]) -> list[str]:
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


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise XLNetError(f"Expected text, but got {type(text).__name__}. Pass a str.")
    return text


def _begins_word(piece: str) -> bool:
    is_punctuation = unicodedata.category(piece[0])[0] in "PS"  # "▁" is a symbol too
    return is_punctuation or _UNSPACED_SCRIPTS.match(piece) is not None
