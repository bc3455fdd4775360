"""A sentence, its memory and its targets as a person types them, and what a model makes of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..call.permutation import permutation_masks
from ..checkpoint.config import ModelConfig
from ..checkpoint.contents import Checkpoint
from ..conformance.trace import TERMS, Arrays, trace
from ..errors import XLNetError, option_name
from ..spec.arrays import Array, Ints, Mask
from ..spec.config import Config
from ..spec.losses import log_softmax
from ..spec.masks import stream_masks
from ..spec.relative import look_up_offsets, offsets
from ..text import layout
from ..text.tokenizer.pieces import SPACE
from ..text.tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True)
class Scene:
    tokens: tuple[str, ...]
    memory: tuple[str, ...]
    targets: tuple[int, ...]  # positions from 0, in the order of prediction

    @property
    def keys(self) -> tuple[str, ...]:
        return self.memory + self.tokens

    def keywords(self) -> dict[str, Any]:
        """`perm_mask` and `target_mapping` for the array call. Query rows run left to right."""
        if not self.targets:
            return {}
        context = [at for at in range(len(self.tokens)) if at not in self.targets]
        masks = permutation_masks([*context, *self.targets], self.targets)
        return {"perm_mask": masks.perm_mask, "target_mapping": masks.target_mapping}

    def masks(self) -> tuple[Mask, Mask]:
        """What the spec lets each stream see, as [T, K]. Only targets have query rows."""
        length = len(self.tokens)
        content_1TK, query_1TK = stream_masks(
            Config(),
            order_BTT=self.keywords().get("perm_mask", np.zeros((1, length, length))) == 0,
            real_BK=np.ones((1, len(self.keys)), bool),
            target_BP=np.arange(length)[None],
            used_BP=np.isin(np.arange(length), self.targets)[None],
        )
        return content_1TK[0], query_1TK[0]

    def factors(self) -> list[str]:
        """One conditional for each target: earlier targets, then the context, then memory."""
        context = [token for at, token in enumerate(self.tokens) if at not in self.targets]
        always = [" ".join(context), "memory" if self.memory else ""]
        factors = []
        for step, target in enumerate(self.targets):
            earlier = [self.tokens[at] for at in self.targets[:step]]
            given = ", ".join(filter(None, earlier + always))
            factors.append(f"p({self.tokens[target]}{' | ' if given else ''}{given})")
        return factors

    def offsets(self, config: Config) -> Ints:
        """The offset that the spec looks up for each row and key, as [T, K]."""
        length, remembered = len(self.tokens), len(self.memory)
        table_TR = np.tile(offsets(config, length, remembered)[0].astype(float), (length, 1))
        position_1T = remembered + np.arange(length)[None]
        found_11TK, _ = look_up_offsets(table_TR[None, None], position_1T, len(self.keys))
        return np.asarray(found_11TK[0, 0], np.int64)


def make_scene(
    tokens: Sequence[str],
    *,
    memory: Sequence[str] = (),
    order: Sequence[str] = (),
    targets: Sequence[str] = (),
) -> Scene:
    """Tokens are named by their text or by position, from 1.

    Without `order`, targets are predicted as listed. Without `targets`, all of `order` is.
    """
    if not tokens:
        raise XLNetError('The sentence is empty. Give one, such as "New York is a city".')
    tokens, memory, order, targets = ([*map(blanked, x)] for x in (tokens, memory, order, targets))
    ordered = _positions(tokens, order, option_name("order"))
    chosen = _positions(tokens, targets, option_name("targets"))
    if ordered and len(ordered) != len(tokens):
        raise XLNetError(
            f"{option_name('order')} lists {len(ordered)} of the {len(tokens)} tokens. List them "
            f"all, or list only the targets, in their order, with {option_name('targets')}. "
            f"{_numbered(tokens)}"
        )
    if ordered:
        chosen = [at for at in ordered if at in chosen or not chosen]
    return Scene(tuple(tokens), tuple(memory), tuple(chosen))


def blanked(token: str) -> str:
    """A control character would act on the terminal, and is not allowed in an SVG file."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", token)


def check_targets(config: ModelConfig, scene: Scene) -> None:
    if scene.targets and config.model_type != "xlnet":
        raise XLNetError(
            f"{config.family.title} has no factorization order and no query stream. "
            "Leave out the targets, or use an XLNet."
        )
    if scene.targets and config.kind.is_trained:
        raise XLNetError("This model predicts no tokens. Leave out the targets and the order.")


def _positions(tokens: Sequence[str], names: Sequence[str], option: str) -> list[int]:
    split = [part for name in names for part in ([name] if name in tokens else name.split(","))]
    positions = [_position(tokens, name.strip(), option) for name in split if name.strip()]
    for at in positions:
        if positions.count(at) > 1:
            raise XLNetError(f"{option} names {tokens[at]!r} twice. {_numbered(tokens)}")
    return positions


def _position(tokens: Sequence[str], name: str, option: str) -> int:
    if name.isdecimal():
        matches = [at for at in range(len(tokens)) if str(at + 1) == name]
    else:
        matches = [at for at, token in enumerate(tokens) if name in (token, token.lstrip(SPACE))]
    if len(matches) != 1:
        raise XLNetError(
            f"{option}: {name!r} names {len(matches) or 'no'} tokens. "
            f"Give a position, from 1. {_numbered(tokens)}"
        )
    return matches[0]


def _numbered(tokens: Sequence[str]) -> str:
    return "The tokens are: " + " ".join(f"{at}:{token}" for at, token in enumerate(tokens, 1))


def text_inputs(tokenizer: Tokenizer, text: str, pair: str | None) -> dict[str, Any]:
    """One row in the fine-tuning layout, `A <sep> B <sep> <cls>`, with segment ids 0, 1 and 2."""
    row = layout.row(tokenizer, tokenizer.ids(text), None if pair is None else tokenizer.ids(pair))
    return {"input_ids": np.array([row.ids]), "token_type_ids": np.array([row.segments])}


Guesses = dict[int, list[tuple[str, float]]]  # a target's position -> pieces and probabilities


@dataclass(frozen=True)
class HeadTerms:
    """One head. Each term is centred on its row's mean, since softmax ignores that."""

    title: str
    rows: tuple[str, ...]  # the content stream's, then the query stream's
    keys: tuple[str, ...]
    visible_QK: Mask
    terms_QK: dict[str, Array]  # BERT has the content term alone
    probability_QK: Array


class Reading:
    """One pass of a model over a scene."""

    def __init__(
        self, checkpoint: Checkpoint, scene: Scene, inputs: Arrays, earlier: Sequence[Arrays]
    ) -> None:
        self.config, self.scene = checkpoint.config, scene
        self._values = trace(checkpoint, {**inputs, **scene.keywords()}, earlier=earlier)

    def _stacked(self, name: str) -> Array:
        streams = [
            self._values[key][0] for key in (f"{name}.h", f"{name}.g") if key in self._values
        ]
        return np.concatenate([np.asarray(stream) for stream in streams], axis=-2)

    def heads(self, layer: int, head: int | None) -> list[HeadTerms]:
        """The terms of one head of a layer, or of each."""
        config, scene, scope = self.config, self.scene, f"layer{layer}/attention"
        for name, index, count in ("layer", layer, config.n_layer), ("head", head, config.n_head):
            if index is not None and index >= count:
                raise XLNetError(
                    f"The model has no {name} {index}. Pass --{name} 0 to {count - 1}."
                )
        visible_QK = self._stacked("visible").astype(bool)
        seen_Q1 = np.maximum(visible_QK.sum(axis=1, keepdims=True), 1)
        terms_HQK = {}
        for term in TERMS:
            if f"{scope}/{term}_score.h" in self._values:
                score_HQK = self._stacked(f"{scope}/{term}_score") * visible_QK
                terms_HQK[term] = score_HQK - score_HQK.sum(axis=-1, keepdims=True) / seen_Q1
        probability_HQK = self._stacked(f"{scope}/probability")
        return [
            HeadTerms(
                title=f"layer {layer}, head {index}",
                rows=(*scene.tokens, *(f"query {scene.tokens[i]}" for i in sorted(scene.targets))),
                keys=scene.keys,
                visible_QK=visible_QK,
                terms_QK={term: score_HQK[index] for term, score_HQK in terms_HQK.items()},
                probability_QK=probability_HQK[index],
            )
            for index in (range(config.n_head) if head is None else [head])
        ]

    def mean_attention(self) -> Array:
        """Each layer's attention, as the mean over its heads: [L, Q, K]."""
        names = [f"layer{depth}/attention/probability" for depth in range(self.config.n_layer)]
        return np.stack([self._stacked(name).mean(axis=0) for name in names])

    def guesses(self, tokenizer: Tokenizer, count: int) -> Guesses:
        """Each target's most likely pieces, in the order of prediction."""
        if not self.scene.targets or "logits" not in self._values:
            return {}
        probability_PV = np.exp(log_softmax(np.asarray(self._values["logits"][0])))
        found = {}
        for at in self.scene.targets:
            # A model's vocabulary may have spare rows that no piece stands for.
            probability_V = probability_PV[sorted(self.scene.targets).index(at), : len(tokenizer)]
            best = np.argsort(-probability_V, kind="stable")[:count]
            found[at] = [(blanked(tokenizer.piece(int(i))), float(probability_V[i])) for i in best]
        return found
