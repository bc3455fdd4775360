"""Any tokenizer.json, such as RoBERTa's or one that a user trained, through the tokenizers library.

From version 1 on, the library gives no offsets. So its tokens are laid over the text here.
"""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from itertools import accumulate

from ..errors import XLNetError, import_extra
from .description import Json, step
from .splitter import CLUSTER, SPACE, Piece, Rewriter, without_surrogates
from .template import trims

# A byte-level vocabulary spells each byte as a letter: its own, if that is visible.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {chr(256 + n): b for n, b in enumerate(_HIDDEN)}
# Its words, in a text where all letters but those of English endings are "a", and all digits "0".
_BYTE_WORD = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[a-z]+| ?0+| ?[^\sa-z0]+|\s+(?!\S)|\s+")
_PLAIN_WORD = re.compile(r"\w+|[^\w\s]+")
_BLANKS = re.compile(rb"\s*")
_UNMATCHED = "\U0010fffe"  # no text holds this, so a token that begins with it is never found


def compiled(description: Json) -> Callable[[str], list[int]]:
    """From a text to its ids, with no special tokens around them."""
    library = import_extra("tokenizers", "bert", "This tokenizer")
    plain = {"added_tokens": [], **description, "post_processor": None, "decoder": None}
    try:
        made = library.Tokenizer.from_str(json.dumps(plain))
        made = made.compile() if hasattr(made, "compile") else made  # from version 1 on
    except Exception as error:  # before version 1 it raises nothing narrower
        raise XLNetError(f"The tokenizers library refuses it ({error}). Copy it again.") from error

    def ids(text: str) -> list[int]:
        try:
            return list(made.encode(without_surrogates(text), add_special_tokens=False).ids)
        except Exception as error:  # as from a vocabulary with no token for unknown letters
            raise XLNetError(f"The tokenizer cannot split this text ({error}).") from error

    return ids


def from_bytes(pieces: str) -> str:
    spelled = (bytes([_BYTES[x]]) if x in _BYTES else x.encode() for x in pieces)
    return b"".join(spelled).decode(errors="replace")


class LibraryPieces:
    clean = Rewriter("(?!)", str)  # the library cleans the text, and finds the added tokens

    def __init__(self, description: Json, pieces: list[str], barred: Collection[int]) -> None:
        """The tokens `barred` are never found in a text."""
        model, added = dict(description["model"]), description["added_tokens"]
        if isinstance(vocabulary := model["vocab"], list):
            model["vocab"] = [
                [_UNMATCHED * (n in barred) + x, s] for n, (x, s) in enumerate(vocabulary)
            ]
        else:  # there, a special token's brackets are split off before any piece is looked up
            added = [x for x in added if x["id"] not in barred or x["content"] not in vocabulary]
        added = [x | {"content": _UNMATCHED * (x["id"] in barred) + x["content"]} for x in added]
        self._ids = compiled({**description, "model": model, "added_tokens": added})
        self._pieces, self._added = pieces, {x["id"] for x in added if x["id"] not in barred}
        unknown = model.get("unk_token")
        self._unk_id = pieces.index(unknown) if unknown in pieces else model.get("unk_id")
        self._prefix = model.get("continuing_subword_prefix") or ""
        self._suffix = model.get("end_of_word_suffix") or ""
        self._by_bytes = bool(step(description, "ByteLevel"))
        self._by_kind = any(step(description, x) for x in ("Whitespace", "BertPreTokenizer"))
        self._drops_blanks = self._by_kind or bool(step(description, "WhitespaceSplit"))
        self._holds_space = not (self._drops_blanks or trims(description["post_processor"]))
        # A vocabulary of bytes alone shows what the library's normalizer makes of a text.
        each_byte = {f"<0x{byte:02X}>": byte for byte in range(256)}
        speller = {"type": "BPE", "vocab": each_byte, "merges": [], "byte_fallback": True}
        normalizer = description.get("normalizer")
        self._spell = compiled({"version": "1.0", "normalizer": normalizer, "model": speller})
        quotes = "".join(f"{x}|" for x in ("``", "''") if self._fold(x) != x)
        self._folded = Rewriter(f"{quotes}{CLUSTER}|[^ ]" if normalizer else SPACE, self._fold)

    def ids(self, cleaned: str) -> list[int]:
        return self._ids(cleaned)

    def located(self, cleaned: str) -> Iterator[Piece]:
        ids, folded = self.ids(cleaned), self._folded(without_surrogates(cleaned))
        starts, ends = self._folded.origins(without_surrogates(cleaned))
        starts.append(len(cleaned))
        reached = [0, *accumulate(len(letter.encode()) for letter in folded)]
        found = (
            _BYTE_WORD.finditer(_kinds(folded)) if self._by_bytes else _PLAIN_WORD.finditer(folded)
        )
        words = {reached[word.start()] for word in found}
        done, follows_added = 0, False
        for id_, start, end, is_spaced, is_added in self._laid(ids, folded.encode()):
            if self._by_bytes or self._by_kind:
                begins = (done if self._by_bytes else start) in words
            else:
                begins = is_spaced or start > done
            first, last = bisect_right(reached, start) - 1, bisect_right(reached, end - 1) - 1
            if is_spaced and self._holds_space and folded[first - 1 : first] == " ":
                first -= 1
            elif start == end and not self._by_bytes:  # a lone "▁" points at the letter after it
                last = min(first, len(ends) - 1)
            stop = ends[last] if last >= first else starts[first]
            yield Piece(id_, starts[first], stop, begins or is_added or follows_added)
            done, follows_added = end, is_added

    def _laid(self, ids: list[int], text: bytes) -> Iterator[tuple[int, int, int, bool, bool]]:
        """Each token's id and place in the normalized text; if it is spaced; if it is added."""
        spelled, done = [self._spelling(id_) for id_ in ids], 0
        for n, (id_, own) in enumerate(zip(ids, spelled, strict=True)):
            letters = own.strip(b" ")
            start = done + (len(own) - len(own.lstrip(b" "))) * text.startswith(b" ", done)
            if self._drops_blanks or (letters and not text.startswith(letters, start)):
                blanks = next(_BLANKS.finditer(text, min(start, len(text)))).end()
                is_blank_unknown = id_ == self._unk_id and not text.startswith(letters, blanks)
                start = start if is_blank_unknown and not self._drops_blanks else blanks
            is_unknown = id_ == self._unk_id and not text.startswith(letters, start)
            if is_unknown:
                following = (
                    None if ids[n + 1 : n + 2] == [id_] else b"".join(spelled[n + 1 : n + 2])
                )
                done = self._unknown_end(text, start, following)
            else:  # the library may have dropped something before it
                start = max(start, text.find(letters, start, start + len(letters) + 64))
                done = start + len(letters)
            start, done = min(start, len(text)), min(done, len(text))
            yield id_, start, done, own.startswith(b" "), id_ in self._added and not is_unknown

    def _unknown_end(self, text: bytes, start: int, following: bytes | None) -> int:
        """It runs up to the next token. `following` is None if that is unknown too."""
        if following is None or self._prefix:
            word = _PLAIN_WORD.match(text[start : start + 4096].decode(errors="ignore"))
            return start + len(word[0].encode()) if word else start
        stops = [rb"\s" if self._drops_blanks else b" ", rb"\Z", re.escape(following or b" ")]
        found = re.compile(b"|".join(stops)).search(text, start + 1)
        return found.start() if found else start

    def _spelling(self, id_: int) -> bytes:
        piece = self._pieces[id_]
        if id_ in self._added:
            return self._folded(piece).encode()
        if self._by_bytes:
            return bytes(_BYTES.get(letter, 0) for letter in piece)
        if re.fullmatch("<0x[0-9A-F]{2}>", piece):
            return bytes.fromhex(piece[3:5])
        return (
            piece.removeprefix(self._prefix).removesuffix(self._suffix).replace(SPACE, " ").encode()
        )

    def _fold(self, cluster: str) -> str:
        folded = bytes(self._spell(cluster)).decode(errors="replace")
        folded = folded if self._by_bytes else folded.replace(SPACE, " ")
        return folded.strip(" ") or folded[:1]


def _kinds(text: str) -> str:
    kind = {"L": "a", "N": "0"}
    return "".join(x if "a" <= x <= "z" else kind.get(unicodedata.category(x)[0], x) for x in text)
