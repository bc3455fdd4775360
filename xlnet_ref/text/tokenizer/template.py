"""A layout, to and from the `post_processor` of a tokenizer.json."""

from dataclasses import replace

from ...errors import XLNetError
from .description import Json
from .settings import Layout, bert_layout, roberta_layout

Template = list[tuple[int, int]]  # each token's id and segment id
_TEXTS = {"A": -1, "B": -2}  # in place of an id


def read_layout(processor: Json) -> Layout:
    match [each for each in _steps(processor) if each["type"] != "ByteLevel"]:
        case []:
            return Layout((), (), ())
        case [{"type": "BertProcessing", "cls": [_, cls_id], "sep": [_, sep_id]}]:
            return bert_layout(cls_id, sep_id)
        case [{"type": "RobertaProcessing", "cls": [_, cls_id], "sep": [_, sep_id]}]:
            return roberta_layout(cls_id, sep_id)
        case [{"type": "TemplateProcessing"} as given]:
            single, pair = _expanded(given, "single"), _expanded(given, "pair")
            one, two = (tuple(id_ for id_, _ in template) for template in (single, pair))
            at, second = one.index(-1), two.index(-2)
            between = two[two.index(-1) + 1 : second]
            layout = Layout(
                one[:at], between, one[at + 1 :], pair[second][1], single[-1][1] or None
            )
            if single == _template(layout, -1):
                return replace(layout, reads_pairs=pair == _template(layout, -1, -2))
    raise XLNetError(
        f"Its post_processor cannot be followed ({processor!s:.80}). "
        "Make the ids with transformers, and use the array call on a folder without it."
    )


def describe_layout(places: Layout, pieces: list[str], source: Json, adds_space: bool) -> Json:
    """`adds_space` says that a byte-level vocabulary puts a space before each text."""

    def spelled(*texts: int) -> list[Json]:
        return [
            {"Sequence": {"id": "BA"[id_], "type_id": segment}}
            if id_ < 0
            else {"SpecialToken": {"id": pieces[id_], "type_id": segment}}
            for id_, segment in _template(places, *texts)
        ]

    if not places.reads_pairs:
        return source
    template = {
        "type": "TemplateProcessing",
        "single": spelled(-1),
        "pair": spelled(-1, -2),
        "special_tokens": {
            pieces[id_]: {"id": pieces[id_], "ids": [id_], "tokens": [pieces[id_]]}
            for id_ in sorted(places.ids([], []))
        },
    }
    trimming = {"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": True}
    trims = any(each.get("trim_offsets") for each in _steps(source))  # spaces out of offsets
    return {"type": "Sequence", "processors": [trimming, template]} if trims else template


def _steps(processor: Json) -> list[Json]:
    return list(processor.get("processors", [processor] if processor else []))


def _template(places: Layout, *texts: int) -> Template:
    ids = places.ids(*([text] for text in texts))
    return list(zip(ids, places.segments(*[1] * len(texts)), strict=True))


def _expanded(processor: Json, which: str) -> Template:
    found: Template = []
    for part in processor[which]:
        ((kind, item),) = part.items()
        is_text = kind == "Sequence"
        ids = [_TEXTS[item["id"]]] if is_text else processor["special_tokens"][item["id"]]["ids"]
        found += [(id_, item["type_id"]) for id_ in ids]
    return found
