"""Texts with blanks, as `fill` and seq2seq's templates have them."""

import re

from ..text.tokenizer.tokenizer import Tokenizer

MASK = "<mask>"


def around_blanks(tokenizer: Tokenizer, text: str) -> list[str]:
    return re.split("|".join(map(re.escape, [MASK, tokenizer.piece(tokenizer.mask_id)])), text)


def with_blanks(tokenizer: Tokenizer, parts: list[str]) -> tuple[list[int], list[int]]:
    """The ids of these parts with a blank between each two, and the blanks' positions."""
    # The token that fills a blank brings its own space.
    takes_space = not tokenizer.conventions.pipeline_fillings or any(
        x["lstrip"] for x in tokenizer.description["added_tokens"] if x["id"] == tokenizer.mask_id
    )
    read = [part.rstrip() if takes_space else part for part in parts[:-1]] + parts[-1:]
    ids, places = tokenizer.ids(read[0]), []
    for part in read[1:]:
        places.append(len(ids))
        ids += [tokenizer.mask_id, *_continuing(tokenizer, part)]
    return ids, places


def _continuing(tokenizer: Tokenizer, text: str) -> list[int]:
    """The tokens of text that follows a blank, without the space put before a text's start."""
    if tokenizer.conventions.pipeline_fillings:
        return tokenizer.ids(text)
    ids, spans = tokenizer.spans(")" + text)  # a bracket merges with next to nothing
    lead = next((n + 1 for n, (_, end) in enumerate(spans) if end == 1), None)
    return tokenizer.ids(text) if lead is None else ids[lead:]
