"""Preprocessing settings: how a model's input is made, and where its special tokens stand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...errors import XLNetError

AUTHORS, TRANSFORMERS = "authors", "transformers"
WINDOW, MIN_WINDOW = 512, 8


@dataclass(frozen=True)
class Conventions:
    """How answers are made, which `like` decides. docs/checkpoints.md compares the two."""

    cuts_long_texts: bool = False  # tag and zero_shot read only the tokenizer's `model_max_length`
    lone_logit_is_probability: bool = False  # unless the config says "regression"
    denial_by_name: bool = True  # zero_shot's "no" is the class "contradiction", not the far one
    aggregation: str | None = None  # tag's default
    pipeline_answers: bool = False  # see tasks/pipeline_spans.py
    pipeline_fillings: bool = False  # any token may fill a blank, and the text is decoded from ids
    optional_segments: bool = False  # an exported graph can do without token_type_ids


CONVENTIONS = {
    None: Conventions(),
    TRANSFORMERS: Conventions(
        cuts_long_texts=True,
        lone_logit_is_probability=True,
        denial_by_name=False,
        aggregation="simple",
        pipeline_answers=True,
        pipeline_fillings=True,
        optional_segments=True,
    ),
}


@dataclass(frozen=True)
class TextSettings:
    """A model is fed as it was trained. The checkpoint says how, and the user may override it."""

    like: str | None = None  # "transformers": answers are made as in its pipelines
    segment_ids: bool = True  # whether the model is told which text a token belongs to
    special_tokens: bool = False  # whether a literal "<sep>" in a text is that token
    rules: str = AUTHORS  # whose preprocessing the model was trained with
    segment_ids_fixed: bool = False  # by the user, so that training leaves `segment_ids` alone
    as_typed: bool = False  # a vocabulary that was learned here changes no quotes or letters
    # Of a model that was fine-tuned here.
    window: int | None = None  # tokens in one window
    max_length: int | None = None  # where its texts were cut
    pairs: bool = False  # whether every example was a pair of texts

    def __post_init__(self) -> None:
        if self.like not in (None, TRANSFORMERS):
            raise XLNetError(f'like is {self.like!r}. Give "{TRANSFORMERS}", or leave it out.')
        for name in ("segment_ids", "special_tokens"):
            if not isinstance(value := getattr(self, name), bool):
                raise XLNetError(f"{name} is {value!r}. Give True or False, or leave it out.")
        if self.rules not in (AUTHORS, TRANSFORMERS):
            raise ValueError(f"rules is {self.rules!r}")
        for length in self.window, self.max_length:
            if length is not None and not (type(length) is int and length >= MIN_WINDOW):
                raise ValueError(f"a length is {length!r}")

    @property
    def as_transformers(self) -> bool:
        """If so, ids and offsets come from tokenizer.json, given words are always joined by
        spaces, a cut pair's odd token goes to its longer text, and "" is no second text.
        """
        return self.rules == TRANSFORMERS

    def usual_window(self, longest: int) -> int:
        """transformers reads a text whole. `longest` is the most that the model can."""
        return min(self.window or (longest if self.as_transformers else WINDOW), longest)

    def with_segment_ids(self, segment_ids: bool) -> "TextSettings":
        """As the user has chosen."""
        return replace(self, segment_ids=segment_ids, segment_ids_fixed=True)


@dataclass(frozen=True)
class Layout:
    """Where the special tokens stand. The functions below give the usual ones."""

    before: tuple[int, ...]
    between: tuple[int, ...]
    after: tuple[int, ...]
    second_segment: int = 1
    last_segment: int | None = None  # the last token's segment id, if it has its own
    reads_pairs: bool = True
    pad_left: bool = False
    question_first: bool = True
    cuts_left: bool = False  # a text that is too long loses its start

    @property
    def summary(self) -> int:
        """Where the token that sums up a row stands."""
        return 0 if self.before else -1

    @property
    def pad_segment(self) -> int:
        return 0 if self.last_segment is None else self.last_segment + 1

    def ids(self, first: Sequence[int], second: Sequence[int] | None = None) -> list[int]:
        if second is not None and not self.reads_pairs:
            raise XLNetError(
                "The tokenizer's post_processor lays out a pair unlike a single text. Give single "
                "texts, or make the ids with transformers and use the array call."
            )
        rest = () if second is None else (*self.between, *second)
        return [*self.before, *first, *rest, *self.after]

    def segments(self, first: int, second: int | None = None) -> list[int]:
        """The segment ids that go with `ids`, for texts of these lengths."""
        if second is None:
            segments = [0] * (len(self.before) + first + len(self.after))
        else:
            segments = [0] * (len(self.before) + first + len(self.between))
            segments += [self.second_segment] * (second + len(self.after))
        if self.last_segment is not None:
            segments[-1] = self.last_segment
        return segments


def xlnet_layout(cls_id: int, sep_id: int) -> Layout:
    """A <sep> B <sep> <cls>"""
    return Layout((), (sep_id,), (sep_id, cls_id), last_segment=2)


def bert_layout(cls_id: int, sep_id: int) -> Layout:
    """[CLS] A [SEP] B [SEP]"""
    return Layout((cls_id,), (sep_id,), (sep_id,))


def roberta_layout(cls_id: int, sep_id: int) -> Layout:
    """<s> A </s> </s> B </s>"""
    return Layout((cls_id,), (sep_id, sep_id), (sep_id,), second_segment=0)
