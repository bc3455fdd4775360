"""Where a folder's tokenizer would be read differently by transformers or JavaScript."""

from collections.abc import Iterable
from pathlib import Path

from ..text.description import Json, Origin, model_type, to_sentencepiece
from ..text.manner import TRANSFORMERS, Manner
from ..text.tokenizer import Tokenizer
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


def default_differences(tokenizer: Tokenizer) -> str | None:
    """Where the default manner answers differently, if transformers saved this tokenizer."""
    origin, manner = tokenizer.origin, tokenizer.manner
    if manner.like or origin.generation is None:
        return None
    points = [
        "long texts and pairs are cut into other windows",
        "entities and answers may end elsewhere",
    ]
    if not manner.special_tokens:
        points.append(f"a literal {tokenizer.piece(tokenizer.sep_id)} stays text")
    if manner.segment_ids != origin.segment_ids and not tokenizer.marks_continuations:
        sent = "are sent, which its tokenizer did not do" if manner.segment_ids else "are not sent"
        points.insert(0, f"segment ids {sent}, and that moves every score")
    return (
        "transformers saved this model, and its pipelines can answer differently: "
        f"here {'; '.join(points)}. "
        f'For their answers, give --like {TRANSFORMERS} (in Python, like="{TRANSFORMERS}").'
    )


def _reader(description: Json, source: Tokenizer) -> Tokenizer:
    """A tokenizer that follows this description and nothing else."""
    is_wordpiece = model_type(description) == "WordPiece"
    listed = description["added_tokens"]
    return Tokenizer(
        description if is_wordpiece else to_sentencepiece(description),
        added={token["content"]: token["id"] for token in listed},
        manner=Manner(TRANSFORMERS, special_tokens=True),
        origin=Origin(description, names=source.origin.names),
    )
