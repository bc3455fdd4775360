"""From the tags of words to entities: IOB, IOBES, BILOU and BMES."""

import re
from collections.abc import Collection, Iterable, Sequence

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

    def spelled(usual: str, other: str) -> str:
        return other + rest if other + rest in labels else usual + rest

    first = "B" + rest if prefix in "BS" else spelled("I", "M")
    last = spelled("E", "L") if prefix in "ES" else spelled("I", "M")
    return [first, *[spelled("I", "M")] * (count - 2), last]


def _parts(tag: str) -> tuple[str, str]:
    if match := _PREFIXED.fullmatch(tag):
        return _AS_IOBES.get(match[1], match[1]), match[2] or "_"
    return ("O", "") if tag == "O" else ("S", tag)
