"""From tags to entities: by IOB, IOBES, BILOU or BMES, or as transformers' pipeline groups them."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..spec.arrays import Array
from ..text.tokenizer.pieces import Token
from ..text.tokenizer.tokenizer import Tokenizer

Entity = tuple[str, int, int]  # its type, its first word, and the word after its last

_PREFIXED = re.compile(r"([BIMELSU])(?:-(.+))?")
_AS_IOBES = {"M": "I", "L": "E", "U": "S"}


def is_known(tags: Iterable[str]) -> bool:
    return all(tag == "O" or _PREFIXED.fullmatch(tag) for tag in tags)


def are_numbered(tags: Iterable[str]) -> bool:
    return all(re.fullmatch(r"(LABEL_|-)?\d+", tag) for tag in tags)


def entities(tags: Sequence[str]) -> list[Entity]:
    """By conlleval's lenient rules: an I- that follows nothing of its type opens an entity.

    A tag without a prefix, such as a part of speech, is an entity of one word.
    """
    found: list[Entity] = []
    open_type = None
    for index, tag in enumerate(tags):
        prefix, type = _parts(tag)
        if prefix in "IE" and type == open_type:
            found[-1] = (type, found[-1][1], index + 1)
        elif prefix != "O":
            found.append((type, index, index + 1))
        open_type = type if prefix in "BI" else None
    return found


def spread(tag: str, count: int, labels: Collection[str]) -> list[str]:
    """Tags for `count` words that share one token, and so its tag."""
    prefix, rest = _parts(tag)[0], tag[1:]
    if count == 1 or not _PREFIXED.fullmatch(tag):
        return [tag] * count

    def named(usual: str, other: str) -> str:
        return other + rest if other + rest in labels else usual + rest

    first = "B" + rest if prefix in "BS" else named("I", "M")
    last = named("E", "L") if prefix in "ES" else named("I", "M")
    return [first, *[named("I", "M")] * (count - 2), last]


def _parts(tag: str) -> tuple[str, str]:
    if match := _PREFIXED.fullmatch(tag):
        return _AS_IOBES.get(match[1], match[1]), match[2] or "_"
    return ("O", "") if tag == "O" else ("S", tag)


AGGREGATIONS = ("simple", "first", "average", "max")


@dataclass(frozen=True)
class Unit:
    """Neighbouring tokens that get one tag."""

    tokens: list[int]
    probability_C: Array


def units(
    tokenizer: Tokenizer,
    text: str,
    tokens: Sequence[Token],
    probability_TC: Array,
    aggregation: str,
) -> Iterator[Unit]:
    """Each token if the aggregation is "simple", and otherwise each word."""
    groups: list[list[int]] = []
    for n, token in enumerate(tokens):
        if token.start == token.end and not tokenizer.manner.as_transformers:
            continue  # a lone "▁" is never taught a tag here
        if groups and aggregation != "simple" and _continues(tokenizer, text, token):
            groups[-1].append(n)
        else:
            groups.append([n])
    for group in groups:
        own_NC = probability_TC[group]
        most_confident = own_NC.max(axis=1).argmax() if aggregation == "max" else 0
        yield Unit(
            group, own_NC.mean(axis=0) if aggregation == "average" else own_NC[most_confident]
        )


def _continues(tokenizer: Tokenizer, text: str, token: Token) -> bool:
    """The pipeline's tests: a "##" makes a piece longer than its text, or no space is near."""
    if token.id == tokenizer.roles.get("unk"):
        return False
    if tokenizer.marks_continuations:
        return len(tokenizer.piece(token.id)) != token.end - token.start
    return token.start > 0 and " " not in text[token.start - 1 : token.start + 1]


def grouped(tags: Sequence[str]) -> list[Entity]:
    """The pipeline knows only B- and I-: it joins neighbours of one type, unless a B- is next."""
    found: list[Entity] = []
    previous = None
    for index, tag in enumerate(tags):
        type = tag[2:] if tag[:2] in ("B-", "I-") else tag
        if type == previous and not tag.startswith("B-"):
            found[-1] = (*found[-1][:2], index + 1)
        else:
            found.append((tag.split("-", 1)[-1], index, index + 1))
        previous = type
    return [entity for entity in found if entity[0] != "O"]
