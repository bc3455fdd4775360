"""What a backend must do. The array call and every task are written against this alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..checkpoint.config import ModelConfig
from ..checkpoint.sentence import SentenceModules
from ..errors import XLNetError, option_name
from ..spec.answers import Passage
from ..spec.arrays import Array, Ints, Mask
from ..spec.backbone import Segment
from ..spec.heads import last_real
from ..spec.losses import log_softmax
from ..spec.memory import Memory
from ..spec.model import Logits, real_rows
from ..text.layout import BareIds, RowFormat
from ..text.tokenizer.settings import Layout
from ..text.tokenizer.tokenizer import Tokenizer
from .checks import check_size


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mems(Memory):
    """The spec's memory as users hold it, with its states as the backend keeps them.

    It is opaque: pass it to the next call.
    """

    owner: "Identity"

    __eq__, __hash__, __repr__ = object.__eq__, object.__hash__, object.__repr__

    @property
    def length(self) -> int:
        return int(self.real_BM.shape[1])


@dataclass(frozen=True)
class Identity:
    """Enough about a model to tell that a memory came from another."""

    kind: str  # backend, precision and sizes
    sample: tuple[float, ...] = field(repr=False)  # a few weights

    def matches(self, other: "Identity") -> bool:
        # Nearness rather than equality: in training, memory outlives the weights that made it.
        return self.kind == other.kind and bool(
            np.linalg.norm(np.subtract(self.sample, other.sample))
            <= np.linalg.norm(self.sample) / 2
        )


class Backend(ABC):
    config: ModelConfig  # with the pretraining settings off, unless the array call asks for them
    identity: Identity
    has_query_stream: bool
    maybe_tokenizer: Tokenizer | None
    modules: SentenceModules | None = None
    batch_tokens = 1536  # in one call, padding included
    batch_padding = 32  # tokens; another call costs about as much as computing these
    keeps_positions = False  # whether its memory can follow a `Segment`'s positions and its mask

    @abstractmethod
    def encode(self, segment: Segment, mems: Mems | None) -> tuple[Array, Mems]:
        """The final states of the rows `segment.read_BN`, and the keys `segment.keep` as memory."""

    @abstractmethod
    def head(self, h_BND: Array, real_BN: Mask, passage: Passage | None) -> Logits:
        """The head's logits for these states."""

    def token_logits(self, h_ND: Array) -> Array:
        """A language model's, as [N, V]."""
        logits_NV: Array = self.head(h_ND[None], np.ones((1, len(h_ND)), bool), None)[0][0]
        return logits_NV

    def best_tokens(self, h_ND: Array, allowed_V: Mask, count: int) -> tuple[Array, Ints]:
        """`most_likely`, of a language model's log-probabilities."""
        return most_likely(log_softmax(self.token_logits(h_ND)), allowed_V, count)

    def take(self, mems: Mems, row_N: Ints, key_NM: Ints | None = None) -> Mems:
        """The memory of these rows, in this order, and of these keys in each. Both may repeat."""
        key_NM = every_row(len(row_N), 0, mems.length) if key_NM is None else key_NM
        chosen = np.asarray(row_N)[:, None], key_NM
        return Mems(
            self.take_states(mems.states_LBMD, *chosen),
            mems.real_BM[chosen],
            None if mems.position_BM is None else mems.position_BM[chosen],
            None if mems.segment_id_BM is None else mems.segment_id_BM[chosen],
            owner=mems.owner,
        )

    def owned(self, memory: Memory) -> Mems:
        return Mems(**vars(memory), owner=self.identity)

    @property
    @abstractmethod
    def fingerprint(self) -> Any:
        """JSON that changes with the weights."""

    def take_states(self, states: tuple[Any, ...], row_N1: Ints, key_NM: Ints) -> tuple[Any, ...]:
        return tuple(np.asarray(state)[row_N1, key_NM] for state in states)

    def first_layers(self, count: int) -> "Backend":
        """A backend whose `encode` stops after this many layers. 0 gives the embeddings."""
        raise NotImplementedError

    def pooled(self, h_BTD: Array, real_BT: Mask) -> Array:
        """BERT's `pooler_output`, if `config.has_pooler`."""
        return self.head(h_BTD, real_BT, None)[0]

    def predict(
        self, segment: Segment, mems: Mems | None = None, passage: Passage | None = None
    ) -> tuple[Logits, Mems]:
        """`encode`, then `head`. A classifier ignores `read_BN`: it knows which rows it needs."""
        if self.config.kind.reads == "summary":
            segment = summary_rows_only(self.config, segment)
        h_BND, next_mems = self.encode(segment, mems)
        return self.head(h_BND, real_rows(segment), passage), next_mems

    @property
    def tokenizer(self) -> Tokenizer:
        if self.maybe_tokenizer is None:
            raise XLNetError(
                "This model has no tokenizer, so it takes only token ids. Name the one that it was "
                f"trained with as {option_name('tokenizer')}, when you load or export it."
            )
        return self.maybe_tokenizer

    @property
    def token_count(self) -> int:
        return len(self.maybe_tokenizer) if self.maybe_tokenizer else self.config.vocab_size

    @property
    def row_format(self) -> RowFormat:
        return self.maybe_tokenizer or BareIds(Layout((), (), (), pad_left=self.config.has_memory))

    def require_query_stream(self) -> None:
        if not self.has_query_stream:
            raise XLNetError(
                "The checkpoint has no tensor mask_emb, so it cannot predict targets. "
                "Use the pretrained language model that it was fine-tuned from."
            )


def most_likely(log_p_NV: Array, allowed_V: Mask, count: int) -> tuple[Array, Ints]:
    """Each row's `count` highest values and their tokens. One that is not allowed has -inf."""
    log_p_NV = np.where(allowed_V, log_p_NV, -np.inf)
    token_NK = np.sort(np.argpartition(log_p_NV, -count, axis=1)[:, -count:], axis=1)
    return np.take_along_axis(log_p_NV, token_NK, axis=1), token_NK


def every_row(batch: int, start: int, stop: int) -> Ints:
    return np.broadcast_to(np.arange(start, stop), (batch, stop - start))


def plain_segment(
    token_BT: Ints, real_BT: Mask | None = None, segment_id_BT: Ints | None = None
) -> Segment:
    """Every token sees every other and is read; there is no target, and no memory is kept."""
    batch, length = token_BT.shape
    return Segment(
        token_BT=token_BT,
        real_BT=np.ones((batch, length), bool) if real_BT is None else real_BT,
        segment_id_BT=np.zeros_like(token_BT) if segment_id_BT is None else segment_id_BT,
        order_BTT=np.broadcast_to(True, (batch, length, length)),
        target_BP=np.zeros((batch, 0), np.int64),
        used_BP=np.zeros((batch, 0), bool),
        read_BN=every_row(batch, 0, length),
        keep=slice(0, 0),
    )


def summary_rows_only(config: ModelConfig, segment: Segment) -> Segment:
    """Read only the row that a classifier's summary uses, which spares most of the last layer."""
    if config.summary_type == "mean":
        return replace(segment, read_BN=every_row(len(segment.real_BT), 0, len(segment.real_BT.T)))
    first = config.summary_type == "first"
    position_B = segment.real_BT.argmax(axis=1) if first else last_real(segment.real_BT)
    return replace(segment, read_BN=position_B[:, None])


def memory_bound(config: ModelConfig, window: int) -> int:
    return config.mem_len or window


def memory_length(mems: Mems | None) -> int:
    return mems.length if mems else 0


def with_memory_kept(segment: Segment, mems: Mems | None, count: int, bound: int) -> Segment:
    """Add the segment's first `count` tokens to the memory, and keep the last `bound` of that."""
    stop = memory_length(mems) + count
    return replace(segment, keep=slice(max(0, stop - bound), stop))


def size_checked(backend: Backend, segment: Segment, mems: Mems | None) -> Segment:
    batch, length = segment.token_BT.shape
    check_size(backend.config, batch, length, segment.target_BP.shape[1], memory_length(mems))
    return segment
