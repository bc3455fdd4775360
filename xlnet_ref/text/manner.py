"""How a model is asked: the user's choices, and where the model expects its special tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import XLNetError

TRANSFORMERS = "transformers"


@dataclass(frozen=True)
class Manner:
    """A model answers best when it is asked as it was trained."""

    like: str | None = None  # "transformers": as its tokenizer and pipelines do
    segment_ids: bool = True  # whether the model is told which text a token belongs to
    special_tokens: bool = False  # whether a literal "<sep>" in a text is that token

    def __post_init__(self) -> None:
        if self.like not in (None, TRANSFORMERS):
            raise XLNetError(f'like is {self.like!r}. Give "{TRANSFORMERS}", or leave it out.')
        for name in ("segment_ids", "special_tokens"):
            if not isinstance(value := getattr(self, name), bool):
                raise XLNetError(f"{name} is {value!r}. Give True or False, or leave it out.")


@dataclass(frozen=True)
class Form:
    """XLNet reads `A <sep> B <sep> <cls>`, and BERT `[CLS] A [SEP] B [SEP]`."""

    before: tuple[int, ...]
    between: tuple[int, ...]
    after: tuple[int, ...]
    summary: int  # where the token that sums up a row stands: 0 or -1
    last_segment: int | None  # the last token's segment id, if it has its own
    pad_segment: int
    pad_left: bool
    question_first: bool

    def ids(self, first: Sequence[int], second: Sequence[int] | None = None) -> list[int]:
        rest = () if second is None else (*self.between, *second)
        return [*self.before, *first, *rest, *self.after]

    def segments(self, first: int, second: int | None = None) -> list[int]:
        """The segment ids that go with `ids`, for texts of these lengths."""
        if second is None:
            segments = [0] * (len(self.before) + first + len(self.after))
        else:
            segments = [0] * (len(self.before) + first + len(self.between))
            segments += [1] * (second + len(self.after))
        if self.last_segment is not None:
            segments[-1] = self.last_segment
        return segments


def xlnet_form(cls_id: int, sep_id: int) -> Form:
    return Form(
        before=(),
        between=(sep_id,),
        after=(sep_id, cls_id),
        summary=-1,
        last_segment=2,
        pad_segment=3,
        pad_left=True,
        question_first=False,
    )


def bert_form(cls_id: int, sep_id: int) -> Form:
    return Form(
        before=(cls_id,),
        between=(sep_id,),
        after=(sep_id,),
        summary=0,
        last_segment=None,
        pad_segment=0,
        pad_left=False,
        question_first=True,
    )
