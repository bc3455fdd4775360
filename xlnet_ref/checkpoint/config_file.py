"""A configuration, to and from the JSON of transformers and of the authors."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from ..errors import XLNetError, warn
from ..files.known_keys import CONFIG
from ..spec.config import Config
from .config import (
    MULTI_LABEL,
    OBJECTIVES,
    REGRESSION,
    SINGLE_LABEL,
    ModelConfig,
    Seq2Seq,
    numbered_labels,
)
from .families import FAMILIES, XLNET, Family

FORMAT_VERSION = 1  # of the keys that we add to transformers' config: `dropatt` and `objective`
SEQ2SEQ, SEQ2SEQ_VERSION = "xlnet_ref_seq2seq", 1
MAX_PARAMETERS = 2**32
MAX_LABELS = 2**20


Rule = tuple[Callable[[Any], bool], str]


def _integer(low: int, high: int, *, optional: bool = False) -> Rule:
    def check(value: Any) -> bool:
        return (optional and value is None) or (type(value) is int and low <= value <= high)

    return check, f"a whole number from {low} to {high}" + (", or null" if optional else "")


def _one_of(*options: Any) -> Rule:
    return lambda value: value in options, "one of " + ", ".join(map(repr, options))


_FRACTION: Rule = (lambda v: type(v) in (int, float) and 0 <= v < 1, "at least 0 and below 1")
_POSITIVE: Rule = (lambda v: type(v) in (int, float) and 0 < v < 1e6, "a positive number")
_FLAG: Rule = (lambda v: type(v) is bool, "true or false")
_NUMBER: Rule = (lambda v: type(v) in (int, float) and abs(v) < 1e30, "a finite number")
_TEXT: Rule = (lambda v: type(v) is str, "a string")
_BY_TYPE = {bool: _FLAG, int: _integer(-(2**31), 2**31), float: _NUMBER, str: _TEXT}
# Any other setting may be any value of its default's type.
_RULES: dict[str, Rule] = {
    "vocab_size": _integer(1, 2**22),
    "d_model": _integer(2, 2**14),
    "n_layer": _integer(1, 256),
    "n_head": _integer(1, 2**10),
    "d_head": _integer(1, 2**14),
    "d_embedding": _integer(1, 2**14),
    "d_inner": _integer(1, 2**17),
    "mem_len": _integer(0, 2**20, optional=True),
    "reuse_len": _integer(0, 2**20, optional=True),
    "max_positions": _integer(1, 2**20),
    "segment_count": _integer(1, 2**20),
    "frozen_token": _integer(0, 2**22, optional=True),
    "start_n_top": _integer(1, 1000),
    "end_n_top": _integer(1, 1000),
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
}
_SEQ2SEQ_RULES = {
    "window": _integer(1, 4096),
    "longest_target": _integer(1, 4096),
    "segment_ids": _FLAG,
}
_TRANSLATED = {
    SEQ2SEQ,
    "architectures",
    "id2label",
    "label2id",
    "num_labels",
    "_num_labels",
    "n_token",
    "untie_r",
}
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
    model_type = require_known_type(values, origin)
    family = FAMILIES[model_type]
    values = _current_names(values, family, origin, authors)
    values |= _checked_overrides(overrides or {}, family, values)
    if "num_labels" in (overrides or {}) and "id2label" not in (overrides or {}):
        values.pop("id2label", None)
    _fill_in(values, family, authors)
    settings = {name: values[key] for name, key in family.keys.items() if key in values}
    for name, value in settings.items():
        is_valid, expected = _RULES.get(name) or _BY_TYPE[type(getattr(ModelConfig, name))]
        if not is_valid(value):
            key = family.keys[name]
            raise XLNetError(f"{origin}: {key} is {value!r:.60}, but must be {expected}.")
    for key, value in family.required.items():
        if values.get(key, value) != value:
            raise XLNetError(
                f"{origin}: {key} is {values[key]!r:.60}, but only a {family.title} with "
                f"{value!r} can be run. Use another checkpoint."
            )
    translated = {*family.keys.values(), *_TRANSLATED, *_STALE}
    config = ModelConfig(
        **{**family.defaults, **settings},
        model_type=model_type,
        head=_head(values.get("architectures"), family, origin),
        labels=_labels(values, origin),
        extra={key: value for key, value in values.items() if key not in translated},
    )
    if config.kind.predicts_tokens and config.has_memory:  # transformers passes the key on
        config = replace(config, seq2seq=_seq2seq(values.get(SEQ2SEQ), origin))
    if "d_head" not in settings:
        config = replace(config, d_head=max(config.d_model // config.n_head, 1))
    _check_sizes(config, origin)
    return config


def check_keys(values: dict[str, Any], family: Family, origin: str) -> None:
    """Another family's keys are harmless: configs are often copied, and transformers reads none."""
    own = (key for each in FAMILIES.values() for key in (*each.keys.values(), *each.required))
    keys = replace(CONFIG, harmless=" ".join([CONFIG.harmless, *own, *_TRANSLATED, *_STALE]))
    keys.check(values, origin, f"Use a {family.title} that was saved without it.")


def require_known_type(values: dict[str, Any], origin: str) -> str:
    """Configs of 2019 have no `model_type`, but only BERT's count their `num_hidden_layers`."""
    is_bert = "type_vocab_size" in values and "num_hidden_layers" in values
    model_type = values.get("model_type", "bert" if is_bert else "xlnet")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        titles = ", ".join(family.title for family in FAMILIES.values())
        raise XLNetError(f"{origin} is for {model_type!r:.60}. Give a checkpoint of {titles}.")
    return model_type


def _current_names(
    values: dict[str, Any], family: Family, origin: str, authors: bool
) -> dict[str, Any]:
    if values.get("xlnet_ref_format", FORMAT_VERSION) != FORMAT_VERSION:
        raise XLNetError(
            f"{origin} was written by a newer xlnet-ref. Upgrade xlnet-ref to read it."
        )
    values = dict(values)
    if "n_token" in values and values.get("vocab_size", -1) == -1:
        values["vocab_size"] = values["n_token"]
    if "_num_labels" in values:
        values.setdefault("num_labels", values["_num_labels"])
    if values.get("mem_len") == -1:
        values["mem_len"] = None
    activation = values.get(family.keys["ff_activation"], "gelu")
    if activation == "gelu_pytorch_tanh" or (authors and activation == "gelu"):
        values[family.keys["ff_activation"]] = "gelu_new"
    name = str(values.get("architectures"))
    if "ForMultiLabelSequenceClassification" in name:  # from simpletransformers or fast-bert
        values["architectures"] = [family.heads["sequence"].architecture]
        values["problem_type"] = MULTI_LABEL
    if "ForPreTraining" in name:
        values["architectures"] = [family.heads["language"].architecture]
    return values


def _fill_in(values: dict[str, Any], family: Family, authors: bool) -> None:
    """Settings whose default follows another setting."""
    if family is XLNET:
        values["summary_activation"] = values.get("summary_activation", "tanh") or "linear"
        if authors and values.get("summary_use_proj") is False:
            values["summary_activation"] = "linear"
        values.setdefault("dropatt", values.get("dropout", Config.dropout))
    elif "classifier_dropout" in family.keys.values() and values.get("classifier_dropout") is None:
        values["classifier_dropout"] = values.get("hidden_dropout_prob", Config.dropout)


def _checked_overrides(
    overrides: Mapping[str, Any], family: Family, values: dict[str, Any]
) -> dict[str, Any]:
    if not isinstance(overrides, Mapping):
        raise XLNetError('overrides must be a dict of config values, such as {"mem_len": 128}.')
    known = {*family.keys.values(), *_PASSED_ON, *_TRANSLATED, *values}
    listed = sorted(known - {"n_token", "_num_labels", SEQ2SEQ})
    for key in overrides:
        if key not in listed:
            close = difflib.get_close_matches(str(key), listed, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(listed)}."
            raise XLNetError(f"overrides has the unknown config key {key!r}. {hint}")
    return dict(overrides)


def _head(architectures: Any, family: Family, origin: str) -> str:
    if not architectures:
        return "bare"
    for head, names in family.heads.items():
        if isinstance(architectures, list | tuple) and architectures[0] == names.architecture:
            return head
    known = ", ".join(names.architecture for names in family.heads.values())
    raise XLNetError(
        f"{origin}: architectures is {architectures!r:.80}, but must be a list with one of {known}."
    )


def _seq2seq(saved: Any, origin: str) -> Seq2Seq | None:
    if saved is None:
        return None
    values = saved if isinstance(saved, dict) else {}
    if type(version := values.get("version")) is int and version > SEQ2SEQ_VERSION:
        raise XLNetError(
            f"{origin} was written by a newer xlnet-ref. Upgrade xlnet-ref to read it."
        )
    for name, (is_valid, expected) in _SEQ2SEQ_RULES.items():
        if not is_valid(values.get(name)):
            raise XLNetError(f"{origin}: {SEQ2SEQ} needs {name}, which must be {expected}.")
    return Seq2Seq(**{name: values[name] for name in _SEQ2SEQ_RULES})


def _labels(values: dict[str, Any], origin: str) -> tuple[str, ...]:
    names = values.get("id2label")
    if not names:
        count = values.get("num_labels", 2)
        is_valid, expected = _integer(1, MAX_LABELS)
        if not is_valid(count):
            raise XLNetError(f"{origin}: num_labels is {count!r:.60}, but must be {expected}.")
        return numbered_labels(count)
    by_id = {str(key): name for key, name in names.items()} if isinstance(names, dict) else {}
    first = 0 if "0" in by_id else 1
    ids = [str(first + index) for index in range(len(by_id))]
    if not by_id or set(by_id) != set(ids):
        raise XLNetError(f"{origin}: id2label must map 0, 1, 2, ... to label names, with no gap.")
    if first:
        warn(f"{origin} counts id2label from 1, so {by_id['1']!r:.40} names the first class.")
    return tuple(str(by_id[id_]) for id_ in ids)


def _check_sizes(config: ModelConfig, origin: str) -> None:
    if config.max_positions and config.d_model % config.n_head:
        raise XLNetError(f"{origin}: the width must be a multiple of the number of heads.")
    if (config.frozen_token or 0) >= config.vocab_size:
        raise XLNetError(f"{origin}: pad_token_id is outside the vocabulary. Correct it.")
    if config.positions_skip_padding and (
        config.frozen_token is None or (config.max_tokens or 0) < 1
    ):
        raise XLNetError(f"{origin}: positions count from pad_token_id, so it must be among them.")
    if config.d_model % 2 and not config.max_positions:
        raise XLNetError(f"{origin}: d_model must be even, as sinusoids come in pairs.")
    per_layer = 5 * config.n_head * config.d_head + 2 * config.d_inner
    rows = config.vocab_size + (config.max_positions or 0) + (config.segment_count or 0)
    count = config.d_model * (rows + len(config.labels) + config.n_layer * per_layer)
    if count > MAX_PARAMETERS:
        raise XLNetError(
            f"{origin} asks for {math.ceil(count / 1e9)} billion parameters; the limit is "
            f"{MAX_PARAMETERS:,}. Check vocab_size, d_model, d_inner and n_layer."
        )


def config_json(config: ModelConfig) -> dict[str, Any]:
    """What to write to config.json."""
    values = {
        **config.extra,
        **{key: getattr(config, name) for name, key in config.family.keys.items()},
        "architectures": [config.architecture],
        "model_type": config.model_type,
        "xlnet_ref_format": FORMAT_VERSION,
    }
    if config.family is XLNET:
        values["untie_r"] = True
        if config.dropatt == config.dropout:
            del values["dropatt"]  # so that it goes on following `dropout`
        if config.summary_activation == "linear":
            values["summary_activation"] = ""  # transformers' way to say none
    if config.seq2seq:
        values[SEQ2SEQ] = {"version": SEQ2SEQ_VERSION, **asdict(config.seq2seq)}
    if config.kind.outputs:
        values.pop("has_pooler", None)
    if config.kind.has_classes:
        values["id2label"] = {str(index): name for index, name in enumerate(config.labels)}
        values["label2id"] = {name: index for index, name in enumerate(config.labels)}
    return dict(sorted(values.items()))
