"""Where a folder's tokenizer would be read differently by transformers or JavaScript."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import spelled
from ..text.description import Json, Origin, model_type, to_sentencepiece
from ..text.settings import TRANSFORMERS, TextSettings
from ..text.tokenizer import Tokenizer
from .families import HeadKind
from .model_files import read_json
from .tokenizer_files import JSON, MALFORMED

AWKWARD_TEXTS = (
    "On March 28, 2015, it cost $1,299,000, or 3,5%.",
    "  Café  ``naïve''\tİstanbul ½ ﬁn.Next (end) ",
    "今天的天气很好。がぎ 한국어 हिन्दी 😀",
    "a<sep>b <unk> <mask> <eop> [SEP] [MASK] zero\u200bwidth\x01 !!!!!!!",
)


def json_fault(folder: Path, source: Tokenizer, texts: Iterable[str] = ()) -> str | None:
    """How the folder's tokenizer.json departs from the source's, or None if it does not.

    Give the source in the manner in which it was saved. `texts` are tried beside our own.
    """
    written, expected = read_json(folder / JSON), source.description
    try:
        found, wanted = _reader(written, source), _reader(expected, source)
        for text in (*AWKWARD_TEXTS, *texts):
            if (ids := found.ids(text)) != (right := wanted.ids(text)):
                at = next((n for n, id_ in enumerate(ids) if right[n : n + 1] != [id_]), len(ids))
                return (
                    f"{JSON} splits {text!r:.60} differently from the source: it gives "
                    f"{[found.piece(id_) for id_ in ids[at : at + 3]]} "
                    f"for {[wanted.piece(id_) for id_ in right[at : at + 3]]}."
                )
        if written["model"]["vocab"] != expected["model"]["vocab"]:
            return f"{JSON} has other pieces or scores than the source."
        if written["post_processor"] != expected["post_processor"]:
            return f"{JSON} places the special tokens differently from the source."
    except MALFORMED as error:
        return f"{JSON} cannot be read ({error!s:.200})."
    return None


def default_differences(tokenizer: Tokenizer, head: HeadKind) -> str | None:
    """A notice, if transformers saved this tokenizer and would answer a usual text otherwise."""
    origin, manner = tokenizer.origin, tokenizer.manner
    if manner.like or origin.generation is None:
        return None
    if manner.segment_ids != origin.segment_ids and not tokenizer.marks_continuations:
        differ = "Scores will"
    elif head.tags_tokens or (head.finds_answers and not head.follows_start):
        differ = "Spans may"
    else:
        return None
    return f"{differ} differ from transformers'. For its own, give {spelled('like', TRANSFORMERS)}."


def _reader(description: Json, source: Tokenizer) -> Tokenizer:
    """A tokenizer that follows this description and nothing else."""
    is_wordpiece = model_type(description) == "WordPiece"
    listed = description["added_tokens"]
    return Tokenizer(
        description if is_wordpiece else to_sentencepiece(description),
        added={token["content"]: token["id"] for token in listed},
        manner=TextSettings(TRANSFORMERS, special_tokens=True),
        origin=Origin(description, names=source.origin.names),
    )
