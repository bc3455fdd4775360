"""A model's configuration, to and from the JSON of transformers and of the authors."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import XLNetError
from ..spec.config import Config

ARCHITECTURES = {
    "bare": "XLNetModel",
    "language": "XLNetLMHeadModel",
    "sequence": "XLNetForSequenceClassification",
    "token": "XLNetForTokenClassification",
    "choice": "XLNetForMultipleChoice",
    "span": "XLNetForQuestionAnsweringSimple",
    "beam": "XLNetForQuestionAnswering",
}
SINGLE_LABEL = "single_label_classification"
MULTI_LABEL = "multi_label_classification"
REGRESSION = "regression"
OBJECTIVES = ("plm", "mlm", "ar")

FORMAT_VERSION = 1  # of the keys that we add to transformers' config: `dropatt` and `objective`
MAX_PARAMETERS = 2**32
MAX_LABELS = 2**20


@dataclass(frozen=True)
class ModelConfig(Config):
    """The spec's settings, plus sizes and what the head means. Defaults are transformers'."""

    vocab_size: int = 32000
    d_model: int = 1024
    n_layer: int = 24
    n_head: int = 16
    d_head: int = 64
    d_inner: int = 4096
    mem_len: int | None = 512
    reuse_len: int | None = None
    initializer_range: float = 0.02
    summary_use_proj: bool = True
    start_n_top: int = 5
    end_n_top: int = 5
    problem_type: str | None = None
    objective: str = "plm"
    head: str = "bare"  # a key of ARCHITECTURES
    labels: tuple[str, ...] = ("LABEL_0", "LABEL_1")
    extra: Mapping[str, Any] = field(default_factory=dict)  # keys that we only pass on

    @property
    def problem(self) -> str:
        """What a sequence classifier's logits mean."""
        return self.problem_type or (REGRESSION if len(self.labels) == 1 else SINGLE_LABEL)

    def for_tasks(self) -> "ModelConfig":
        """Without the settings that belong to pretraining."""
        return replace(self, bi_data=False, reuse_len=None)


Rule = tuple[Callable[[Any], bool], str]


def _whole(low: int, high: int, *, optional: bool = False) -> Rule:
    def check(value: Any) -> bool:
        return (optional and value is None) or (type(value) is int and low <= value <= high)

    return check, f"a whole number from {low} to {high}" + (", or null" if optional else "")


def _one_of(*options: Any) -> Rule:
    return lambda value: value in options, "one of " + ", ".join(map(repr, options))


_FRACTION: Rule = (lambda v: type(v) in (int, float) and 0 <= v < 1, "at least 0 and below 1")
_POSITIVE: Rule = (lambda v: type(v) in (int, float) and 0 < v < 1e6, "a positive number")
_FLAG: Rule = (lambda v: type(v) is bool, "true or false")
_RULES: dict[str, Rule] = {
    "vocab_size": _whole(1, 2**22),
    "d_model": _whole(2, 2**14),
    "n_layer": _whole(1, 256),
    "n_head": _whole(1, 2**10),
    "d_head": _whole(1, 2**14),
    "d_inner": _whole(1, 2**17),
    "mem_len": _whole(0, 2**20, optional=True),
    "reuse_len": _whole(0, 2**20, optional=True),
    "clamp_len": _whole(-(2**31), 2**31),
    "start_n_top": _whole(1, 1000),
    "end_n_top": _whole(1, 1000),
    "ff_activation": _one_of("gelu", "gelu_new", "relu"),
    "attn_type": _one_of("bi", "uni"),
    "summary_type": _one_of("last", "first", "mean", "cls_index"),
    "summary_activation": _one_of("tanh", "linear", "relu", "gelu", "gelu_new"),
    "problem_type": _one_of(None, SINGLE_LABEL, MULTI_LABEL, REGRESSION),
    "objective": _one_of(*OBJECTIVES),
    "layer_norm_eps": _POSITIVE,
    "initializer_range": _POSITIVE,
    "dropout": _FRACTION,
    "dropatt": _FRACTION,
    "summary_last_dropout": _FRACTION,
    "same_length": _FLAG,
    "bi_data": _FLAG,
    "summary_use_proj": _FLAG,
}
_TRANSLATED = {"architectures", "id2label", "label2id", "num_labels", "n_token", "untie_r"}
_STALE = {"model_type", "xlnet_ref_format", "dtype", "torch_dtype", "transformers_version"}
_PASSED_ON = {"pad_token_id", "bos_token_id", "eos_token_id", "use_mems_eval", "use_mems_train"}


def parse_config(
    values: Any,
    *,
    origin: str = "the config",
    authors: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> ModelConfig:
    """Check decoded JSON. `authors` marks an xlnet_config.json, whose `gelu` is the tanh form."""
    if not isinstance(values, dict):
        raise XLNetError(f"{origin} must hold one JSON object. Restore it from its source.")
    values = _current_names(values, origin, authors)
    values |= _checked_overrides(overrides or {}, values)
    if "num_labels" in (overrides or {}) and "id2label" not in (overrides or {}):
        values.pop("id2label", None)
    values["summary_activation"] = values.get("summary_activation", "tanh") or "linear"
    if authors and values.get("summary_use_proj") is False:
        values["summary_activation"] = "linear"
    values.setdefault("dropatt", values.get("dropout", Config.dropout))
    for key, (is_valid, expected) in _RULES.items():
        if key in values and not is_valid(values[key]):
            raise XLNetError(f"{origin}: {key} is {values[key]!r:.60}, but must be {expected}.")
    config = ModelConfig(
        **{key: value for key, value in values.items() if key in _RULES},
        head=_head(values.get("architectures"), origin),
        labels=_labels(values, origin),
        extra={k: v for k, v in values.items() if k not in {*_RULES, *_TRANSLATED, *_STALE}},
    )
    if "d_head" not in values:
        config = replace(config, d_head=max(config.d_model // config.n_head, 1))
    _check_sizes(config, origin)
    return config


def require_xlnet(values: dict[str, Any], origin: str) -> None:
    if values.get("model_type", "xlnet") != "xlnet":
        raise XLNetError(f"{origin} is for {values['model_type']!r:.60}. Give an XLNet checkpoint.")


def _current_names(values: dict[str, Any], origin: str, authors: bool) -> dict[str, Any]:
    require_xlnet(values, origin)
    if values.get("xlnet_ref_format", FORMAT_VERSION) != FORMAT_VERSION:
        raise XLNetError(
            f"{origin} was written by a newer xlnet-ref. Upgrade xlnet-ref to read it."
        )
    values = dict(values)
    if "n_token" in values and values.get("vocab_size", -1) == -1:
        values["vocab_size"] = values["n_token"]
    activation = values.get("ff_activation", "gelu")
    if activation == "gelu_pytorch_tanh" or (authors and activation == "gelu"):
        values["ff_activation"] = "gelu_new"
    return values


def _checked_overrides(overrides: Mapping[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(overrides, Mapping):
        raise XLNetError('overrides must be a dict of config values, such as {"mem_len": 128}.')
    known = sorted({*_RULES, *_PASSED_ON, *_TRANSLATED, *values} - {"n_token"})
    for key in overrides:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(known)}."
            raise XLNetError(f"overrides has the unknown config key {key!r}. {hint}")
    return dict(overrides)


def _head(architectures: Any, origin: str) -> str:
    if not architectures:
        return "bare"
    for head, name in ARCHITECTURES.items():
        if isinstance(architectures, list | tuple) and architectures[0] == name:
            return head
    raise XLNetError(
        f"{origin}: architectures is {architectures!r:.80}, "
        f"but must be a list with one of {', '.join(ARCHITECTURES.values())}."
    )


def numbered_labels(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{index}" for index in range(count))


def _labels(values: dict[str, Any], origin: str) -> tuple[str, ...]:
    names = values.get("id2label")
    if not names:
        count = values.get("num_labels", 2)
        is_valid, expected = _whole(1, MAX_LABELS)
        if not is_valid(count):
            raise XLNetError(f"{origin}: num_labels is {count!r:.60}, but must be {expected}.")
        return numbered_labels(count)
    by_id = {str(key): name for key, name in names.items()} if isinstance(names, dict) else {}
    if not by_id or set(by_id) != set(map(str, range(len(by_id)))):
        raise XLNetError(f"{origin}: id2label must map 0, 1, 2, ... to label names, with no gap.")
    return tuple(str(by_id[str(index)]) for index in range(len(by_id)))


def _check_sizes(config: ModelConfig, origin: str) -> None:
    if config.d_model % 2:
        raise XLNetError(f"{origin}: d_model must be even, as sinusoids come in pairs.")
    per_layer = 5 * config.n_head * config.d_head + 2 * config.d_inner
    count = config.d_model * (config.vocab_size + len(config.labels) + config.n_layer * per_layer)
    if count > MAX_PARAMETERS:
        raise XLNetError(
            f"{origin} asks for {math.ceil(count / 1e9)} billion parameters; the limit is "
            f"{MAX_PARAMETERS:,}. Check vocab_size, d_model, d_inner and n_layer."
        )


def config_json(config: ModelConfig) -> dict[str, Any]:
    """What to write to config.json."""
    values = {
        **config.extra,
        **{key: getattr(config, key) for key in _RULES},
        "architectures": [ARCHITECTURES[config.head]],
        "model_type": "xlnet",
        "untie_r": True,
        "xlnet_ref_format": FORMAT_VERSION,
    }
    if config.dropatt == config.dropout:
        del values["dropatt"]  # so that it goes on following `dropout`
    if config.summary_activation == "linear":
        values["summary_activation"] = ""  # transformers' way to say none
    if config.head in ("sequence", "token"):
        values["id2label"] = {str(index): name for index, name in enumerate(config.labels)}
        values["label2id"] = {name: index for index, name in enumerate(config.labels)}
    return dict(sorted(values.items()))
