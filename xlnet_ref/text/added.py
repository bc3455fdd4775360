"""Tokens that are never split, and how they are found in a text."""

import operator
import re
from collections.abc import Iterator, Mapping

from ..errors import XLNetError
from .description import Json


class Finder:
    def __init__(self, tokens: Mapping[str, Json]) -> None:
        """`tokens` maps a spelling to its entry in tokenizer.json's `added_tokens`."""
        self._tokens = {spelling: token for spelling, token in tokens.items() if spelling}
        longest_first = sorted(self._tokens, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def parts(self, text: str) -> Iterator[tuple[int, str, int | None]]:
        """The tokens and the text between them: each one's start, its text, and a token's id."""
        done = 0
        for match in self._pattern.finditer(text) if self._tokens else ():
            token, (start, end) = self._tokens[match[0]], match.span()
            if token["single_word"] and re.search(
                r"\w", text[max(start - 1, 0) : start] + text[end : end + 1]
            ):
                continue
            while token["lstrip"] and start > done and text[start - 1].isspace():
                start -= 1
            while token["rstrip"] and text[end : end + 1].isspace():
                end += 1
            if start > done:
                yield done, text[done:start], None
            yield start, text[start:end], token["id"]
            done = end
        if done < len(text):
            yield done, text[done:], None


def default_rules(special: bool, lstrip: bool = False) -> Json:
    return {
        "single_word": False,
        "lstrip": lstrip,
        "rstrip": False,
        "normalized": not special,
        "special": special,
    }


def with_added(pieces: list[str], added: Mapping[str, int]) -> list[str]:
    pieces = list(pieces)
    for token, id_ in sorted(added.items(), key=operator.itemgetter(1)):
        if is_text(token) and id_ == len(pieces):
            pieces.append(token)
        elif not 0 <= id_ < len(pieces) or pieces[id_] != token:
            raise XLNetError(
                f"The added token {token!r} has id {id_}, which does not fit a vocabulary of "
                f"{len(pieces)}. Use tokenizer files that were saved together."
            )
    return pieces


def is_text(token: object) -> bool:
    return isinstance(token, str) and re.fullmatch("[^\ud800-\udfff]+", token) is not None
