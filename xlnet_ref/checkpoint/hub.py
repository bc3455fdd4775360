"""A model id on the Hugging Face Hub, as a local folder."""

import errno
import os
import re
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ..errors import XLNetError, import_extra, warn
from ..text.tokenizer import loading
from . import adapter, generation
from .config_file import require_known_type
from .folder import AUTHORS_CONFIG, CONFIG
from .sentence import MODULES, PROMPTS

_TIMEOUT = 10  # seconds
_MANIFEST = "manifest.json"
# Without any of these that the repository has, the model would load and answer wrongly.
_ESSENTIAL = (
    *(name for name in loading.FILES if name != loading.NAMES),
    MODULES,
    "sentence_*_config.json",
    PROMPTS,
    generation.FILE,
    adapter.SETTINGS,
)
_SMALL = (CONFIG, AUTHORS_CONFIG, *_ESSENTIAL, loading.NAMES)
_WEIGHTS_BY_PREFERENCE = (
    r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?",
    r"pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?",
    r"[^/]+\.(index|data-\d+-of-\d+)|checkpoint",
    r"model\.pth?",
)


def is_hub_id(source: str) -> bool:
    return re.fullmatch(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", source, re.ASCII) is not None


def download(model_id: str, revision: str | None) -> Path:
    """A checkpoint's folder."""

    def wanted(files: list[str], config: dict[str, Any]) -> list[str]:
        require_known_type(config, f"The config of {model_id}")  # before gigabytes of weights
        steps = {name.split("/")[0] + "/" for name in files if re.match(r"\d+_\w+/", name)}
        small, weights = [], []
        for folder in ["", *sorted(steps if MODULES in files else ())]:
            names = [name.removeprefix(folder) for name in files if name.startswith(folder)]
            small += [folder + name for name in names if any(fnmatch(name, p) for p in _SMALL)]
            weights += [folder + name for name in _weights(names)]
        if not weights:
            raise XLNetError(f"{model_id} on the hub {_without_weights(files)}")
        return small + weights

    return _snapshot(model_id, revision, wanted, _has_weights)


def download_tokenizer(model_id: str) -> Path:
    """A folder with a checkpoint's tokenizer, and its config to tell how that is read."""
    return _snapshot(model_id, None, lambda *_: [CONFIG, *loading.FILES], lambda _: True)


def download_bundle(model_id: str, revision: str | None) -> Path:
    """An exported bundle's folder."""

    def wanted(files: list[str], _: object) -> list[str]:
        if _MANIFEST not in files:
            raise XLNetError(
                f"{model_id} on the hub has no {_MANIFEST}, so it is not a bundle. "
                f"If it is a checkpoint, make one with `xlnet-onnx export {model_id} FOLDER`."
            )
        return [_MANIFEST, "*.onnx", "weights.bin", *_ESSENTIAL, "[0-9]_*/*"]

    # Loading checks every file that the manifest lists.
    return _snapshot(model_id, revision, wanted, lambda folder: (folder / _MANIFEST).exists())


def _snapshot(
    model_id: str,
    revision: str | None,
    wanted: Callable[[list[str], dict[str, Any]], list[str]],
    is_whole: Callable[[Path], bool],
) -> Path:
    """`wanted` gets the model's files and the hub's summary of its config, and gives patterns."""
    hub = import_extra(
        "huggingface_hub", "hub", f"There is no folder {model_id}, and loading it as a hub id"
    )
    try:
        # One request first, without the library's long retries, so that a failure is quick.
        info = hub.HfApi().model_info(model_id, revision=revision, timeout=_TIMEOUT)
        patterns = wanted([file.rfilename for file in info.siblings or ()], info.config or {})
        hub.snapshot_download(model_id, revision=info.sha or revision, allow_patterns=patterns)
        # This transfers nothing. It makes the cache name that commit, now that the copy is whole.
        return Path(hub.snapshot_download(model_id, revision=revision, allow_patterns=patterns))
    except XLNetError:
        raise
    except Exception as error:  # their common base differs between the library's HTTP clients
        reason, cached = _reason(hub, error), _cached(hub, model_id, revision)
        if cached is None or not is_whole(cached):
            raise XLNetError(
                f"There is no folder {model_id}, and {reason} No whole copy is in the cache."
            ) from error
        if not hub.constants.HF_HUB_OFFLINE:
            warn(f"The cached copy of {model_id} is used, because {reason}")
        return cached


def _weights(names: list[str]) -> list[str]:
    """A repository often has the same weights in several formats. One is enough."""
    choices = (
        [name for name in names if re.fullmatch(pattern, name)]
        for pattern in _WEIGHTS_BY_PREFERENCE
    )
    return next(filter(None, choices), []) + [x for x in adapter.WEIGHTS if x in names][:1]


def _without_weights(files: list[str]) -> str:
    if _MANIFEST in files and "model.onnx" in files:
        return "is an ONNX export, not a checkpoint. Run it with xlnet-onnx."
    for name, flag in (("tf_model.h5", "from_tf"), ("flax_model.msgpack", "from_flax")):
        if name in files:
            return (
                f"has its weights only as {name}, which cannot be read here. Load it in "
                f"transformers 4 with {flag}=True, and save it with `save_pretrained`."
            )
    return "has no model.safetensors, pytorch_model.bin or TensorFlow checkpoint. Check the name."


def _has_weights(folder: Path) -> bool:
    return any(_weights(os.listdir(place)) for place in (folder, *folder.glob("0_*/")))


def _cached(hub: Any, model_id: str, revision: str | None) -> Path | None:
    """Another program may have left part of a copy. The library notes what the whole one has."""
    options = {"allow_patterns": [*_ESSENTIAL, f"[0-9]_*/{CONFIG}"], "local_files_only": True}
    try:
        return Path(hub.snapshot_download(model_id, revision=revision, **options))
    except (OSError, ValueError):
        return None


def _reason(hub: Any, error: BaseException) -> str:
    causes = [error]  # the library wraps a refusal in "check your connection"
    while causes[-1].__cause__ and len(causes) < 10:
        causes.append(causes[-1].__cause__)
    for cause in causes:
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(cause, hub.errors.GatedRepoError):
            return "the hub's model is gated. Ask for access on its page, then run `hf auth login`."
        if isinstance(cause, hub.errors.RevisionNotFoundError):
            return "the hub's model of that name has no such revision. Check the revision."
        if isinstance(cause, hub.errors.RepositoryNotFoundError | hub.errors.HFValidationError):
            return (
                "the hub has no such model. Check the name; for a private one, run `hf auth login`."
            )
        if status in (401, 403):
            return f"access to it on the hub is forbidden ({status}). Check your token and proxy."
        if os.strerror(errno.ENOSPC) in str(cause) or os.strerror(errno.EDQUOT) in str(cause):
            return (
                f"the disk that holds the hub's cache is full ({hub.constants.HF_HUB_CACHE}). "
                "Free some space, or set HF_HUB_CACHE to another place."
            )
    detail = str(causes[0]).strip().partition("\n")[0][:200] or type(error).__name__
    return (
        f"it could not be fetched from the hub ({detail}). "
        "Check the name and the network, or download the model and name its folder."
    )
