"""Texts whose tokens, order, targets and padding are drawn one by one, so that failures shrink."""

from dataclasses import dataclass

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

VOCABULARY = 9


def examples(count):
    """`count` seeded examples under the default profile, and in proportion under the others."""
    return settings(max_examples=max(count * settings().max_examples // 20, 1))


core = examples(200)


@dataclass(frozen=True)
class Text:
    x: list[int]
    segment: list[int]
    z: list[int]  # the order; z[c:] are the targets
    c: int
    left: int  # pads before it; a batch's other pads come after it


@st.composite
def texts(draw, lengths, *, pads=2, max_targets=None):
    """A text with at least one target. The simplest has one target, in order, and no padding."""
    length = draw(lengths)

    def each(count):
        return draw(st.lists(st.integers(0, count - 1), min_size=length, max_size=length))

    z = draw(st.permutations(range(length)))
    most = min(length, max_targets or length)
    targets = draw(st.integers(1, most) | st.just(most))
    return Text(each(VOCABULARY), each(3), z, length - targets, draw(st.integers(0, pads)))


@dataclass(frozen=True)
class Batch:
    texts: list[Text]
    right: int  # pads after the longest row

    @property
    def length(self):
        return max(text.left + len(text.x) for text in self.texts) + self.right

    def rows(self, values, pad):
        """[B, T], from a list for each text."""
        filled = np.full((len(self.texts), self.length), pad)
        for row, text in zip(filled, self.texts, strict=True):
            row[text.left : text.left + len(text.x)] = values(text)
        return filled

    def arrays(self):
        """Tokens, segment ids, which are real, the order, and which are targets."""
        place = self.rows(lambda text: np.argsort(text.z), -1)
        return (
            self.rows(lambda text: text.x, VOCABULARY - 1),
            self.rows(lambda text: text.segment, 3),
            place >= 0,
            np.argsort(place, kind="stable"),
            place >= np.array([[text.c] for text in self.texts]),
        )


def batches(lengths=None, *, rows=(1, 3), pads=2, max_targets=None):
    each = texts(
        st.integers(1, 7) if lengths is None else lengths, pads=pads, max_targets=max_targets
    )
    return st.builds(
        Batch, st.lists(each, min_size=rows[0], max_size=rows[1]), st.integers(0, pads)
    )
