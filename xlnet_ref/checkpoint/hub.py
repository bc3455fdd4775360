"""A model id on the Hugging Face Hub, as a local folder."""

import re
from pathlib import Path
from typing import Any

from ..errors import XLNetError, import_extra, warn
from . import tokenizer_files
from .config import require_known_type
from .folder import AUTHORS_CONFIG, CONFIG
from .model_files import read_json

_MORE = (
    "vocab.txt",
    "special_tokens_map.json",
    "modules.json",
    "sentence_*_config.json",
    "config_sentence_transformers.json",
    "[0-9]_*/*",
)
_TIMEOUT = 10  # seconds
_WEIGHTS_BY_PREFERENCE = (
    r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?",
    r"pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?",
    r"[^/]+\.(index|data-\d+-of-\d+)|checkpoint",
)


def is_hub_id(source: str) -> bool:
    return re.fullmatch(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", source, re.ASCII) is not None


def download(model_id: str, revision: str | None) -> Path:
    hub = import_extra(
        "huggingface_hub", "hub", f"There is no folder {model_id}, and loading it as a hub id"
    )
    try:
        # One request first, without the library's long retries, so that a failure is quick.
        info = hub.HfApi().model_info(model_id, revision=revision, timeout=_TIMEOUT)
        files = [file.rfilename for file in info.siblings or ()]
        if CONFIG in files:  # before gigabytes of another model's weights
            config = hub.hf_hub_download(model_id, CONFIG, revision=revision)
            require_known_type(read_json(Path(config)), f"The config of {model_id}")
        wanted = _wanted(files)
        return Path(hub.snapshot_download(model_id, revision=revision, allow_patterns=wanted))
    except XLNetError:
        raise
    except Exception as error:  # their common base differs between the library's HTTP clients
        if cached := _cached(hub, model_id, revision):
            if not hub.constants.HF_HUB_OFFLINE:
                warn(f"Cannot check {model_id} on the hub, so the cached copy is used.")
            return cached
        raise XLNetError(f"There is no folder {model_id}, and {_reason(hub, error)}") from error


def _wanted(files: list[str]) -> list[str]:
    """A repository often has the same weights in several formats. One is enough."""
    choices = (
        [name for name in files if re.fullmatch(pattern, name)]
        for pattern in _WEIGHTS_BY_PREFERENCE
    )
    return [
        CONFIG,
        AUTHORS_CONFIG,
        *tokenizer_files.FILES,
        *_MORE,
        *next(filter(None, choices), []),
    ]


def _cached(hub: Any, model_id: str, revision: str | None) -> Path | None:
    for name in (CONFIG, AUTHORS_CONFIG):
        try:
            path = hub.try_to_load_from_cache(model_id, name, revision=revision)
        except (ValueError, OSError):
            return None
        if isinstance(path, str):
            return Path(path).parent
    return None


def _reason(hub: Any, error: Exception) -> str:
    if isinstance(error, hub.errors.RevisionNotFoundError):
        return "the hub's model of that name has no such revision. Check the revision."
    if isinstance(error, hub.errors.RepositoryNotFoundError | hub.errors.HFValidationError):
        return "the hub has no such model. Check the name; for a private one, run `hf auth login`."
    detail = str(error).strip().partition("\n")[0][:200] or type(error).__name__
    return (
        f"it could not be fetched from the hub ({detail}). "
        "Check the name and the network, or download the model and name its folder."
    )
