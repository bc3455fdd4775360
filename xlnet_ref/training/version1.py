"""Resuming a fine-tuning run whose state has format version 1.

Such a run trains each window of a long text alone, and joins all tagged words by spaces. Its
steps were counted over those examples, so it goes on as it began.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from ..checkpoint.config import MULTI_LABEL, REGRESSION, ModelConfig
from ..spec.losses import IGNORED
from ..text import layout
from ..text.readers import Choices, Tagged
from ..text.words import first_tokens, join_words
from .examples import Encoder, Example, Item


class WindowsApart(Encoder):
    def __call__(self, item: Item) -> Iterator[Example]:
        if isinstance(item, Choices) and not self.max_length:
            yield from self._options_side_by_side(item)
            return
        for example in super().__call__(item):
            if not example.is_long:
                yield example
            elif isinstance(item, Tagged):
                for row, tags in zip(example.documents[0], example.label, strict=True):
                    if max(tags) != IGNORED:
                        yield Example([[row]], [tags])
            else:
                yield from (Example([[row]], example.label) for row in example.documents[0])

    def aligned(self, words: Sequence[str]) -> tuple[list[int], list[int | None]]:
        text, spans = join_words(words, spaced=True)
        ids, token_spans = self.tokenizer.spans(text)
        return ids, first_tokens(token_spans, spans)

    def _options_side_by_side(self, item: Choices) -> Iterator[Example]:
        texts = self.tokenizer, item.context, item.question
        pairs = [layout.choice_pair(*texts, option) for option in item.options]
        context, longest = pairs[0][0], max(len(second) for _, second in pairs)
        room = layout.room(self.tokenizer, self.window, pair=True) - longest
        for part in layout.pieces(len(context), max(room, 1)):
            rows = [[layout.row(self.tokenizer, context[part], second)] for _, second in pairs]
            yield Example(rows, item.answer)


def as_hashed(example: Example, config: ModelConfig) -> Any:
    """An example in the form that version 1 hashed."""
    rows = [{"ids": row.ids, "segments": row.segments} for (row,) in example.documents]
    label = example.label
    if part := example.answer_window:
        return rows, {
            "start_positions": label[0] - len(part.row),
            "end_positions": label[1] - len(part.row),
            "is_impossible": label[0] == part.none,
            "p_mask": [1 - flag for flag in part.allowed],
        }
    if config.kind.tags_tokens or config.problem == REGRESSION:
        label = label[0]
    elif config.problem == MULTI_LABEL:
        label = list(map(bool, label))
    return rows, {"labels": label}
