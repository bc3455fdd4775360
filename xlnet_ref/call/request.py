"""The array call's arguments, checked, and what it returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ..checkpoint.config import ModelConfig
from ..checkpoint.families import HEADS
from ..errors import XLNetError
from ..spec.answers import Passage
from ..spec.arrays import Array, Ints
from ..spec.backbone import Segment
from ..spec.heads import last_real
from ..spec.memory import kept_keys
from ..spec.model import Logits
from . import checks
from .backend import Backend, Mems, every_row, plain_segment
from .checks import check_size


class Keywords(TypedDict, total=False):
    """The keywords that both backends take. docs/python.md describes them."""

    attention_mask: ArrayLike | None
    token_type_ids: ArrayLike | None
    position_ids: ArrayLike | None
    perm_mask: ArrayLike | None
    target_mapping: ArrayLike | None
    mems: Mems | None
    use_mems: bool | None
    labels: ArrayLike | None
    start_positions: ArrayLike | None
    end_positions: ArrayLike | None
    cls_index: ArrayLike | None
    is_impossible: ArrayLike | None
    p_mask: ArrayLike | None


class CallInputs(dict[str, Any]):
    """The keywords of one call, and in `earlier` those of the calls that make its memory."""

    def __init__(self, calls: Sequence[Mapping[str, Any]]) -> None:
        super().__init__(calls[-1])
        self.earlier = [dict(call) for call in calls[:-1]]

    @property
    def calls(self) -> list[dict[str, Any]]:
        return [*self.earlier, dict(self)]

    def run(self, model: Callable[..., Any]) -> Any:
        """The last call's output, from any model that takes the array call."""
        memory: dict[str, Any] = {"use_mems": True} if self.earlier else {}
        for call in self.earlier:
            memory["mems"] = model(**call, **memory).mems
        return model(**self, **memory)

    def __repr__(self) -> str:
        return f"CallInputs({self.calls})"


_OF_A_HEAD = {name for kind in HEADS.values() for name in kind.keywords}
_RELATIVE = ("perm_mask", "target_mapping", "mems", "use_mems")
_CACHE = "XLNet's cache is its memory: pass use_mems=True, and then mems=output.mems."


@dataclass(frozen=True)
class Request:
    segment: Segment
    mems: Mems | None
    wants_mems: bool
    passage: Passage | None
    lead: tuple[int, ...]  # the axes before length: [batch], or [batch, choices]
    given: dict[str, Any]  # the keywords that are not None


def parse_request(
    backend: Backend, input_ids: ArrayLike | None, embedded: Array | None, keywords: Keywords
) -> Request:
    config = backend.config
    given = _given(backend, keywords)
    token_ids: Ints
    if embedded is not None and input_ids is None:
        token_ids = np.zeros(embedded.shape[:-1], np.int64)
    elif input_ids is not None and embedded is None:
        token_ids = checks.indices("input_ids", input_ids, config.vocab_size, *id_shapes(backend))
    else:
        raise XLNetError("Pass input_ids, or else inputs_embeds, but not both.")
    shape = token_ids.shape
    length = shape[-1]
    segment = plain_segment(token_ids.reshape(-1, length))
    batch = len(segment.token_BT)
    mems = _checked_mems(backend, given.get("mems"), batch)
    memory_length = mems.length if mems else 0
    check_size(config, batch, length, 0 if "target_mapping" not in given else 1, memory_length)

    changes: dict[str, Any] = {}
    if embedded is not None:
        changes["embedded_BTD"] = embedded.reshape(batch, length, -1)
    if "attention_mask" in given:
        real = checks.flags("attention_mask", given["attention_mask"], shape)
        changes["real_BT"] = real.reshape(batch, length)
    if "token_type_ids" in given:
        segment_ids = checks.integers("token_type_ids", given["token_type_ids"], shape)
        if config.segment_count:
            checks.indices("token_type_ids", segment_ids, config.segment_count, shape)
        changes["segment_id_BT"] = segment_ids.reshape(batch, length)
    if "position_ids" in given and config.max_positions:
        shapes = shape, (1, length), (length,)
        position = checks.indices(
            "position_ids", given["position_ids"], config.max_positions, *shapes
        )
        changes["position_BT"] = np.broadcast_to(position, shape).reshape(batch, length)
    if "perm_mask" in given:
        squares = (*shape, length), (1, length, length)
        hidden = checks.flags("perm_mask", given["perm_mask"], *squares).reshape(-1, length, length)
        changes["order_BTT"] = np.broadcast_to(~hidden, (batch, length, length))
    if "target_mapping" in given:
        changes |= _targets(backend, given["target_mapping"], batch, length)
    wants_mems = bool(given.get("use_mems")) or mems is not None
    if wants_mems:
        changes["keep"] = kept_keys(memory_length, length, config.mem_len, config.reuse_len)
    segment = replace(segment, **changes)
    _check_whole(backend, segment, memory_length)
    passage = _passage(backend, segment, given) if config.kind.finds_answers else None
    return Request(segment, mems, wants_mems, passage, shape[:-1], given)


def id_shapes(backend: Backend) -> list[checks.Axes]:
    choices = [("batch", "choices", "length")] if backend.config.kind.ranks_options else []
    return [("batch", "length"), *choices]


def _given(backend: Backend, keywords: Keywords) -> dict[str, Any]:
    config = backend.config
    given = {name: value for name, value in keywords.items() if value is not None}
    for name in given:
        if name in ("past_key_values", "use_cache"):
            advice = _CACHE if config.has_memory else f"{config.family.title} has no mems either."
            raise XLNetError(f"This call has no keyword {name!r}. {advice}")
        if name not in Keywords.__annotations__:
            known = ", ".join(Keywords.__annotations__)
            raise XLNetError(f"This call has no keyword {name!r}. Both backends take {known}.")
        if name in _OF_A_HEAD and name not in config.kind.keywords:
            raise XLNetError(
                f"{config.architecture} has no use for {name}. "
                "Leave it out, or load a checkpoint with the head that you need."
            )
        if name == "position_ids" and config.has_memory:
            raise XLNetError("XLNet's positions are relative, so leave out position_ids.")
        if name in _RELATIVE and not config.has_memory and given[name] is not False:
            raise XLNetError(
                f"{config.family.title} has one stream and no memory, so leave out {name}."
            )
    return given


def _checked_mems(backend: Backend, mems: object, batch: int) -> Mems | None:
    if mems is None:
        return None
    if not isinstance(mems, Mems):
        raise XLNetError("mems must be the `.mems` of an earlier call, made with use_mems=True.")
    if not backend.identity.matches(mems.owner):
        raise XLNetError(
            "mems came from another model or backend. Start again with mems=None, use_mems=True."
        )
    if len(mems.real_BM) != batch:
        raise XLNetError(
            f"mems has batch size {len(mems.real_BM)}, but the input has {batch}. Each row "
            "continues its own text: keep the batch size, or start again with mems=None."
        )
    return mems


def _targets(backend: Backend, mapping: ArrayLike, batch: int, length: int) -> dict[str, Any]:
    backend.require_query_stream()
    shapes = (batch, "targets", length), (1, "targets", length)
    one_hot = checks.flags("target_mapping", mapping, *shapes)
    if one_hot.sum(axis=-1).max() > 1:
        raise XLNetError(
            "Each row of target_mapping must hold one 1, or none for an unused slot. "
            "xlnet_ref.permutation_masks builds it."
        )
    one_hot_BPT = np.broadcast_to(one_hot, (batch, *one_hot.shape[1:]))
    return {
        "target_BP": one_hot_BPT.argmax(axis=-1),
        "used_BP": one_hot_BPT.any(axis=-1),
        "read_BN": every_row(batch, length, length + one_hot.shape[1]),
    }


def _check_whole(backend: Backend, segment: Segment, memory_length: int) -> None:
    config = backend.config
    batch, length = segment.token_BT.shape
    check_size(config, batch, length, segment.target_BP.shape[1], memory_length)
    if config.bi_data and batch % 2:
        raise XLNetError(
            f"With bi_data, half of the batch is reversed text, but the batch size is {batch}. "
            'Use an even size, or load the model with overrides={"bi_data": False}.'
        )
    empty = np.flatnonzero(~segment.real_BT.any(axis=1))
    if empty.size and (config.kind.reads == "summary" or config.kind.finds_answers):
        raise XLNetError(
            f"Row {empty[0]} of attention_mask is all 0, so it has no text. 1 marks a real token."
        )


def _passage(backend: Backend, segment: Segment, given: dict[str, Any]) -> Passage:
    batch, length = segment.token_BT.shape
    is_beam = backend.config.kind.follows_start
    # transformers' simple head spreads its softmax over padding too, unless told otherwise.
    allowed_BT = segment.real_BT if is_beam else np.ones((batch, length), bool)
    if "p_mask" in given:
        allowed_BT = segment.real_BT & ~checks.flags("p_mask", given["p_mask"], (batch, length))
    if not allowed_BT.any(axis=1).all():
        raise XLNetError("p_mask rules out a whole row. 1 marks a token that cannot be an answer.")
    positions = {
        name: checks.indices(name, given[name], length, (batch,), (batch, 1)).reshape(batch)
        for name in ("cls_index", "start_positions")
        if name in given and is_beam
    }
    cls_B = positions.get("cls_index", last_real(segment.real_BT))
    return Passage(allowed_BT, cls_B, positions.get("start_positions"))


RULED_OUT = -1e30  # the logit of a position that cannot be in an answer, as in both other codes


@dataclass(frozen=True, kw_only=True, eq=False)
class Output(Mapping[Any, Any]):
    """Whatever was not asked for, or does not come from this head, is None.

    As in transformers, the rest can also be had by name, or by its place in `to_tuple()`.
    """

    last_hidden_state: Array | None = None
    pooler_output: Array | None = None
    logits: Array | None = None
    start_logits: Array | None = None
    end_logits: Array | None = None
    cls_logits: Array | None = None
    loss: float | None = None
    mems: Mems | None = None
    attentions: tuple[Any, ...] | None = None
    hidden_states: tuple[Array, ...] | None = None

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __iter__(self) -> Iterator[str]:
        names = ["loss", "logits", "start_logits", "end_logits", "cls_logits"]
        if self.logits is None and self.start_logits is None:  # there is no head
            names += ["last_hidden_state", "pooler_output"]
        names += ["mems", "hidden_states", "attentions"]
        return (name for name in names if getattr(self, name) is not None)

    def __len__(self) -> int:
        return len(self.to_tuple())

    def __getitem__(self, key: str | int | slice) -> Any:
        if not isinstance(key, str):
            return self.to_tuple()[key]
        if (value := vars(self).get(key)) is None:
            advice = _CACHE if key == "past_key_values" else f"It has {', '.join(self)}."
            raise KeyError(f"This output has no {key}. {advice}")
        return value

    def to_tuple(self) -> tuple[Any, ...]:
        """What is not None, in transformers' order for this head."""
        return tuple(self[name] for name in self)

    @property
    def past_key_values(self) -> NoReturn:
        raise AttributeError(f"This output has no past_key_values. {_CACHE}")


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingStep(Output):
    loss: float
    gradients: dict[str, Array]


def named_logits(config: ModelConfig, request: Request, logits: Logits) -> dict[str, Any]:
    """The head's logits under transformers' names."""
    if not config.kind.outputs:
        return {}
    if request.passage is None:
        by_choice = len(request.lead) == 2
        return {"logits": logits[0].reshape(request.lead) if by_choice else logits[0]}
    start, end, *none = logits if config.kind.follows_start else np.moveaxis(logits[0], -1, 0)
    return {
        "start_logits": np.where(request.passage.allowed_BT, start, RULED_OUT),
        "end_logits": np.where(request.passage.allowed_BT, end, RULED_OUT),
        "cls_logits": none[0] if none else None,
    }
