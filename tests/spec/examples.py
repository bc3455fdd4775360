"""Random parameters and inputs for the spec's functions, with no checkpoint or public call."""

from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

from xlnet_ref.spec.answers import Answerability, BeamHead, EndHead
from xlnet_ref.spec.attention import Attention, MaskAndPositions, ScoreTerms
from xlnet_ref.spec.backbone import Backbone, Segment, backbone
from xlnet_ref.spec.config import Config, Run
from xlnet_ref.spec.heads import Classifier
from xlnet_ref.spec.layer import FeedForward, Layer
from xlnet_ref.spec.masks import ranks
from xlnet_ref.spec.memory import Memory
from xlnet_ref.spec.objectives import plm
from xlnet_ref.spec.ops import Linear, Norm
from xlnet_ref.strategies import SETTINGS


@dataclass
class Random:
    """Sizes, and arrays of those sizes. Weights are large, so that every term matters."""

    rng: np.random.Generator
    batch: int = 2
    length: int = 5
    memory_length: int = 3
    layers: int = 2
    width: int = 6
    heads: int = 2
    head_width: int = 4
    inner: int = 7
    vocabulary: int = 9

    def normal(self, *shape):
        return self.rng.normal(0, 0.5, shape)

    def coins(self, *shape):
        return self.rng.random(shape) < 0.6

    def states(self, length=None):
        return self.normal(self.batch, self.length if length is None else length, self.width)

    def linear(self, outputs, inputs=None):
        return Linear(self.normal(outputs, inputs or self.width), self.normal(outputs))

    def norm(self):
        return Norm(1 + self.normal(self.width), self.normal(self.width))

    def attention(self):
        head = self.heads, self.head_width
        terms = ScoreTerms(*self.normal(3, *head), self.normal(2, *head))
        return Attention(*self.normal(5, self.width, *head), terms)

    def feed_forward(self):
        return FeedForward(self.linear(self.inner), self.linear(self.width, self.inner))

    def layer(self):
        return Layer(self.attention(), self.norm(), self.feed_forward(), self.norm())

    def backbone(self):
        layers = tuple(self.layer() for _ in range(self.layers))
        embedding = self.normal(self.vocabulary, self.width)
        return Backbone(embedding, self.normal(1, 1, self.width), layers)

    def classifier(self, classes, projected=True):
        return Classifier(self.linear(self.width) if projected else None, self.linear(classes))

    def beam_head(self):
        end = EndHead(self.linear(self.width, 2 * self.width), self.norm(), self.linear(1))
        none = Answerability(self.linear(self.width, 2 * self.width), self.normal(1, self.width))
        return BeamHead(self.linear(1), end, none)

    def tokens(self, length=None):
        return self.rng.integers(self.vocabulary, size=(self.batch, length or self.length))

    def positions(self, *count):
        return self.rng.integers(self.length, size=(self.batch, *count))

    def real(self):
        """Padding on either side or both, and at least one real token in each row."""
        first, last = np.sort(self.positions(2)).T[:, :, None]
        return (np.arange(self.length) >= first) & (np.arange(self.length) <= last)

    def text(self, padded=False):
        real = self.real() if padded else None
        return text_of(self.tokens(), self.tokens() % 3, real)

    def order(self):
        return np.argsort(self.rng.random((self.batch, self.length)))

    def targets(self, text):
        """Ranks, and which real tokens are targets: at least one, and often a whole row."""
        chosen = self.rng.random(text.real_BT.shape) < self.rng.choice([0.5, 1], (self.batch, 1))
        chosen[0, text.real_BT[0].argmax()] = True
        is_target = chosen & text.real_BT
        return ranks(self.order(), is_target), is_target

    def two_streams(self, padded=True):
        text = self.text(padded)
        return plm(text, *self.targets(text))

    def memory(self):
        if not self.memory_length:
            return None
        states = tuple(self.states(self.memory_length) for _ in range(self.layers))
        return Memory(states, self.coins(self.batch, self.memory_length))

    def view(self, rows, directions=1):
        keys = self.memory_length + self.length
        return MaskAndPositions(
            visible_BQK=self.coins(self.batch, rows, keys),
            position_BQ=self.memory_length + self.positions(rows),
            different_segment_BQK=self.coins(self.batch, rows, keys),
            encoding_GRD=self.normal(directions, keys + self.length - 1, self.width),
        )


def fixed(**sizes):
    return Random(np.random.default_rng(0), **sizes)


def randoms(**sizes):
    """Fresh sizes and a fresh seed. A keyword replaces the strategy for that size."""
    drawn = {
        "batch": st.integers(1, 3),
        "length": st.integers(1, 7),
        "memory_length": st.integers(0, 4),
        "layers": st.integers(1, 3),
        "width": st.sampled_from([6, 8]),
        "heads": st.integers(1, 3),
        "head_width": st.integers(1, 4),
    }
    return st.builds(Random, st.integers(0, 2**32).map(np.random.default_rng), **drawn | sizes)


def configs(**settings):
    """Every setting is drawn, apart from `bi_data` and those given. ReLU's kink is left out."""
    drawn = {name: st.sampled_from(x) for name, x in SETTINGS.items() if hasattr(Config, name)} | {
        "ff_activation": st.sampled_from(["gelu", "gelu_new"]),
        "bi_data": st.just(False),
        "dropout": st.sampled_from([0.2, 0.0]),
        "dropatt": st.sampled_from([0.3, 0.0]),
    }
    return st.builds(Config, **drawn | {name: st.just(value) for name, value in settings.items()})


def text_of(token_BT, segment_id_BT=None, real_BT=None):
    """A segment with no order and no targets, which reads every token and keeps every key."""
    batch, length = token_BT.shape
    return Segment(
        token_BT=token_BT,
        real_BT=np.ones((batch, length), bool) if real_BT is None else real_BT,
        segment_id_BT=np.zeros_like(token_BT) if segment_id_BT is None else segment_id_BT,
        order_BTT=np.ones((batch, length, length), bool),
        target_BP=np.zeros((batch, 0), int),
        used_BP=np.zeros((batch, 0), bool),
        read_BN=np.tile(np.arange(length), (batch, 1)),
        keep=slice(None),
    )


def reading_all(segment):
    batch, length = segment.token_BT.shape
    rows = np.arange(length + segment.target_BP.shape[1])
    return replace(segment, read_BN=np.tile(rows, (batch, 1)))


def final_states(p, config, segment, memory=None):
    return backbone(p, config, segment, memory, Run())[0]


def assert_close(actual, expected, tolerance=1e-10):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)
