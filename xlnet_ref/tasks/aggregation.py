"""The four ways in which transformers' pipeline turns the tags of tokens into entities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..spec.arrays import Array
from ..text.tokenizer import Token, Tokenizer
from .schemes import Entity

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
        if token.start == token.end and not tokenizer.manner.like:
            continue  # a lone "▁" is never taught a tag here
        if groups and aggregation != "simple" and _continues(tokenizer, text, token):
            groups[-1].append(n)
        else:
            groups.append([n])
    for group in groups:
        own_NC = probability_TC[group]
        surest = own_NC.max(axis=1).argmax() if aggregation == "max" else 0
        yield Unit(group, own_NC.mean(axis=0) if aggregation == "average" else own_NC[surest])


def _continues(tokenizer: Tokenizer, text: str, token: Token) -> bool:
    """The pipeline's tests: a "##" makes a piece longer than its text, or no space is near."""
    if token.id == tokenizer.unk_id:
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
