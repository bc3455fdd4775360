"""generation_config.json. In a config, and so in a bundle, its settings stand under one key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..files.known_keys import GENERATION
from ..files.reading import read_json

FILE, KEY = "generation_config.json", "xlnet_ref_generation"
END_OF_TEXT = 2  # </s>, where transformers stops unless the files name another token
_USUAL = {"do_sample": False, "temperature": 1, "top_k": 50, "top_p": 1, "repetition_penalty": 1}
_USUAL |= {"num_beams": 1, "length_penalty": 1, "early_stopping": False, "num_beam_groups": 1}
_USUAL |= {"no_repeat_ngram_size": 0, "min_new_tokens": 0}


def generation_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not transformers' defaults."""
    values = saved if isinstance(saved := config.get(KEY), dict) else config
    names = (*GENERATION.followed.split(), *GENERATION.unfollowed(values))
    found = {key: values[key] for key in names if values.get(key) not in (None, _USUAL.get(key))}
    return ({"length_penalty": 1.0} if "num_beams" in found else {}) | found


def is_whole(config: Mapping[str, Any]) -> bool:
    """An older bundle stored `num_beams` without the settings that go with it."""
    return not isinstance(saved := config.get(KEY), dict) or "length_penalty" in saved


def with_generation(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    config = {key: value for key, value in config.items() if key != KEY}
    if not (folder / FILE).exists():
        return config
    GENERATION.warn_of_unknown(saved := read_json(folder / FILE), folder / FILE)
    end = {"eos_token_id": config.get("eos_token_id", END_OF_TEXT)}
    settings = generation_settings(end | saved)
    return config if settings == generation_settings(end | config) else config | {KEY: settings}
