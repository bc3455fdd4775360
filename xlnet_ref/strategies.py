"""Hypothesis strategies for XLNet: configs, models and inputs, for your own `@given`.

`check_port` and our own properties draw from these. Every number that is drawn stays below 100:
hypothesis mixes larger constants from the loaded modules into its draws, whatever the seed.
"""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, configuration
from hypothesis import strategies as st

from .call.permutation import permutation_masks
from .call.request import CallInputs
from .checkpoint.config import ModelConfig
from .checkpoint.config_file import parse_config
from .checkpoint.contents import Checkpoint
from .checkpoint.initial import large_tensors
from .errors import XLNetError
from .model import Model
from .spec.arrays import Ints, Mask

__all__ = ["configs", "inputs", "models"]

Value = TypeVar("Value")
Json = dict[str, Any]

VOCABULARY = 9
# The values of each setting that the forward pass reads. The usual one comes first.
SETTINGS: dict[str, list[Any]] = {
    "ff_activation": ["gelu", "gelu_new", "relu"],
    "layer_norm_eps": [1e-12, 0.1],
    "attn_type": ["bi", "uni"],
    "same_length": [False, True],
    "clamp_len": [-1, 1, 3, 0],
    "bi_data": [False, True],
    "mem_len": [None, 0, 2, 5],
    "reuse_len": [None, 2, 1, 0],
    "summary_type": ["last", "first", "mean"],
    "summary_activation": ["tanh", "linear", "gelu"],
    "summary_use_proj": [True, False],
}
USUAL = {name: values[0] for name, values in SETTINGS.items()}
# At a width of 2 a norm gives only 1 and -1, and most mistakes look alike.
_HEADS = [(1, 4), (2, 2), (2, 3), (3, 2), (2, 4), (3, 4)]


@st.composite
def configs(draw: st.DrawFn, /, **given: Any) -> Json:
    """The content of a small language model's config.json. A keyword is a value or a strategy."""
    heads, head_width = draw(st.sampled_from(_HEADS))
    config = {
        "model_type": "xlnet",
        "architectures": ["XLNetLMHeadModel"],
        "vocab_size": VOCABULARY,
        "n_layer": st.integers(1, 3),
        "d_model": heads * head_width,
        "n_head": heads,
        "d_head": head_width,
        "d_inner": st.integers(3, 7),
        "untie_r": True,
        "dropout": 0.0,
        "summary_last_dropout": 0.0,
        **{name: st.sampled_from(values) for name, values in SETTINGS.items()},
        **given,
    }
    return {name: draw(x) if isinstance(x, st.SearchStrategy) else x for name, x in config.items()}


@st.composite
def models(
    draw: st.DrawFn,
    config: Mapping[str, Any] | st.SearchStrategy[Json] | None = None,
    *,
    zeros: bool = True,
) -> Model:
    """The spec in float64, with random weights that are large enough for every term to show.

    With `zeros`, some tensors are zero. A failure then shrinks to the tensors that it needs.
    """
    given = configs() if config is None else config
    parsed = _parsed(draw(given) if isinstance(given, st.SearchStrategy) else given)
    tensors = large_tensors(parsed, np.random.default_rng(draw(_below(100, 2))))
    for name, value in tensors.items():
        if zeros and not draw(st.integers(0, 19)):
            value[...] = name.lower().endswith("norm.weight")  # a gain of 0 would hide all below it
    return Model(Checkpoint(parsed, tensors, None))


@dataclass(frozen=True)
class DrawnText:
    x: list[int]
    segment: list[int]
    z: list[int]  # the order; z[c:] are the targets
    c: int
    left: int  # pads before it; a batch's other pads come after it


@st.composite
def texts(
    draw: st.DrawFn,
    lengths: st.SearchStrategy[int],
    *,
    pads: int = 2,
    max_targets: int | None = None,
    vocabulary: int = VOCABULARY,
) -> DrawnText:
    """A text with at least one target. The simplest has one target, in order, and no padding."""
    length = draw(lengths)
    z = draw(st.permutations(range(length)))
    most = min(length, max_targets or length)
    targets = draw(st.integers(1, most) | st.just(most))
    x, segment = draw(_below(vocabulary, length)), draw(_below(3, length))
    return DrawnText(x, segment, z, length - targets, draw(st.integers(0, pads)))


@dataclass(frozen=True)
class DrawnBatch:
    texts: list[DrawnText]
    right: int  # pads after the longest row

    def rows(self, values: Callable[[DrawnText], Any], pad: int) -> Ints:
        """[B, T], from a list for each text."""
        length = max(text.left + len(text.x) for text in self.texts) + self.right
        filled_BT = np.full((len(self.texts), length), pad, np.int64)
        for row, text in zip(filled_BT, self.texts, strict=True):
            row[text.left : text.left + len(text.x)] = values(text)
        return filled_BT

    def arrays(self) -> tuple[Ints, Ints, Mask, Ints, Mask]:
        """Tokens, segment ids, which are real, the order, and which are targets."""
        place_BT = self.rows(lambda text: np.argsort(text.z), -1)
        return (
            self.rows(lambda text: text.x, 1),
            self.rows(lambda text: text.segment, 3),
            place_BT >= 0,
            np.argsort(place_BT, kind="stable"),
            place_BT >= np.array([[text.c] for text in self.texts]),
        )

    def keywords(self) -> dict[str, Any]:
        """For the array call, with the targets from left to right and their tokens as labels."""
        token_BT, segment_id_BT, real_BT, order_BT, is_target_BT = self.arrays()
        masks = permutation_masks(order_BT, is_target_BT)
        return {
            "input_ids": token_BT,
            "token_type_ids": segment_id_BT,
            "attention_mask": real_BT.astype(np.int64),
            "perm_mask": masks.perm_mask.astype(np.float64),
            "target_mapping": masks.target_mapping.astype(np.float64),
            "labels": masks.labels(token_BT),
        }


def batches(
    lengths: st.SearchStrategy[int] | None = None,
    *,
    rows: tuple[int, int] = (1, 3),
    pads: int = 2,
    **options: Any,
) -> st.SearchStrategy[DrawnBatch]:
    each = texts(st.integers(1, 7) if lengths is None else lengths, pads=pads, **options)
    some = st.lists(each, min_size=rows[0], max_size=rows[1])
    return st.builds(DrawnBatch, some, st.integers(0, pads))


@st.composite
def inputs(
    draw: st.DrawFn,
    config: Mapping[str, Any] | ModelConfig,
    *,
    targets: bool | None = None,
    segments: bool | None = None,
    padding: bool | None = None,
    memory: bool | None = None,
    labels: bool = False,
    max_length: int = 7,
) -> CallInputs:
    """Keywords for the array call. `inputs.run(model)` also runs `inputs.earlier` for its memory.

    `targets`, with their order, `segments`, `padding` and `memory` are drawn unless they are given.
    `labels` gives a language model's.
    """
    parsed = _parsed(config)
    predicts = parsed.kind.predicts_tokens
    if labels and not predicts:
        raise XLNetError("labels=True needs a language model's config. Add your head's yourself.")
    rows = 2 * draw(st.integers(1, 2)) if parsed.bi_data else draw(st.integers(1, 3))
    lengths = st.integers(1, max_length)

    def has(given: bool | None) -> bool:
        return draw(st.booleans()) if given is None else given

    def call(is_labelled: bool) -> dict[str, Any]:
        is_padded = has(padding)
        own = lengths if is_padded else st.just(draw(lengths))
        options: Any = {"rows": (rows, rows), "vocabulary": parsed.vocab_size}
        batch = draw(batches(own, pads=2 if is_padded else 0, **options))
        found = batch.keywords()
        if has(targets) and (predicts or not parsed.kind.is_trained):
            slots = draw(st.permutations(range(found["labels"].shape[1])))  # as any order will do
            found |= {name: found[name][:, slots] for name in ("target_mapping", "labels")}
            if draw(st.integers(0, 5)) == 5:  # then each target sees its own token
                found["perm_mask"] *= 1 - np.eye(len(found["perm_mask"][0]))
        else:
            del found["perm_mask"], found["target_mapping"]
            found["labels"] = batch.rows(lambda text: text.x[::-1], -100)
        kept = {"attention_mask": is_padded, "token_type_ids": has(segments), "labels": is_labelled}
        return {name: value for name, value in found.items() if kept.get(name, True)}

    count = draw(st.integers(1, 2)) if has(memory) else 0
    return CallInputs([*(call(False) for _ in range(count)), call(labels)])


def sample(strategy: st.SearchStrategy[Value], count: int, seed: int) -> list[Value]:
    """Independent examples, the same for the same seed. It leaves no .hypothesis folder behind.

    A run starts with the simplest example, and later varies those that it has. So each of ours is
    the second of a run of its own.
    """
    usual, found = hypothesis.settings.get_profile("default"), dict[int, Value]()
    brief = hypothesis.settings(
        usual,
        max_examples=2,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )

    def draw(number: int) -> None:
        def keep(value: Value) -> None:
            found[number] = value

        hypothesis.seed(seed * count + number)(brief(hypothesis.given(strategy)(keep)))()

    home = vars(configuration).get("__hypothesis_home_directory")
    with tempfile.TemporaryDirectory() as scratch:
        configuration.set_hypothesis_home_dir(scratch)
        try:
            for number in range(count):
                draw(number)
        finally:
            configuration.set_hypothesis_home_dir(home)
    return list(found.values())


@st.composite
def cases(
    draw: st.DrawFn, /, settings: Mapping[str, Any], **options: Any
) -> tuple[Json, Model, CallInputs]:
    """A config with these settings, a model of it with no zeros, and inputs with these options."""
    config = draw(configs(**settings))
    return config, draw(models(config, zeros=False)), draw(inputs(config, **options))


def _below(count: int, length: int) -> st.SearchStrategy[list[int]]:
    return st.lists(st.integers(0, count - 1), min_size=length, max_size=length)


def _parsed(config: Mapping[str, Any] | ModelConfig) -> ModelConfig:
    if not isinstance(config, Mapping | ModelConfig):
        raise XLNetError(f"config is {config!r:.60}. Pass one from configs(), or a model's config.")
    return config if isinstance(config, ModelConfig) else parse_config(dict(config))
