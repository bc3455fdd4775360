"""Finding the config and the weights in a model folder."""

import os
import re
from pathlib import Path

from ..errors import XLNetError
from ..files.reading import Stored, damaged, read_bytes, read_json
from .safetensors_file import open_safetensors

CONFIG, AUTHORS_CONFIG = "config.json", "xlnet_config.json"
SAFETENSORS = "model.safetensors"
WEIGHTS = (
    SAFETENSORS,
    f"{SAFETENSORS}.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".index")
_NOT_WEIGHTS = re.compile(
    r"optimizer|scheduler|scaler|rng_state|training|model_args|adapter_model|weights\.bin|\."
)


def find_config(folder: Path, *, tensorflow: bool) -> Path:
    """A folder may hold a release and its conversion. Each goes with its own config."""
    for name in (AUTHORS_CONFIG, CONFIG) if tensorflow else (CONFIG, AUTHORS_CONFIG):
        if os.path.lexists(folder / name):
            return folder / name
    raise XLNetError(
        f"{folder} has no {CONFIG} or {AUTHORS_CONFIG}. Copy the model's config into it."
    )


def has_model(folder: Path) -> bool:
    """Whether there are weights other than an adapter's."""
    return any(os.path.lexists(folder / name) for name in WEIGHTS) or bool(_own_weights(folder))


def _own_weights(folder: Path) -> list[Path]:
    """A training loop of one's own names the file as it likes."""
    files = (path for path in sorted(folder.iterdir()) if path.suffix in WEIGHT_SUFFIXES)
    return [path for path in files if path.is_file() and not _NOT_WEIGHTS.match(path.name)]


def find_weights(folder: Path) -> Path:
    for name in WEIGHTS:
        if os.path.lexists(folder / name):
            return folder / name
    indexes = sorted(folder.glob("*.index"))
    if len(indexes) > 1:
        return _latest(folder, indexes)
    if indexes:
        return indexes[0]
    own = _own_weights(folder)
    if len(own) == 1 and (folder / CONFIG).exists():
        return own[0]
    if len(own) > 1:
        raise XLNetError(f"{folder} has {len(own)} weights files. Name one, such as {own[-1]}.")
    if (folder / "model.onnx").exists():
        raise XLNetError(f"{folder} is an ONNX export, not a checkpoint. Run it with xlnet-onnx.")
    if inner := next(iter(sorted(folder.glob("*/*config.json"))), None):
        raise XLNetError(f"{folder} has no weights. Did you mean {inner.parent}?")
    raise XLNetError(
        f"{folder} has no weights. Name a folder with {SAFETENSORS}, pytorch_model.bin "
        "or a TensorFlow checkpoint (*.index)."
    )


def _latest(folder: Path, indexes: list[Path]) -> Path:
    """TensorFlow notes the newest one in a file called "checkpoint", often by a path elsewhere."""
    note = folder / "checkpoint"
    text = read_bytes(note).decode(errors="replace") if note.is_file() else ""
    if match := re.search(r'^model_checkpoint_path: "(.*)"', text, re.MULTILINE):
        named = folder / (re.split(r"[/\\]", match[1])[-1] + ".index")
        if named in indexes:
            return named
    raise XLNetError(
        f"{folder} has {len(indexes)} TensorFlow checkpoints. Name one, such as {indexes[-1]}."
    )


def open_weights(path: Path) -> dict[str, Stored]:
    """The tensors of a safetensors or torch file, or of all the shards that an index names."""
    if path.suffix != ".json":
        return _open_file(path)
    shard_of = read_json(path).get("weight_map")
    if not isinstance(shard_of, dict) or not all(type(name) is str for name in shard_of.values()):
        raise damaged(path, "no weight_map from tensors to file names")
    tensors: dict[str, Stored] = {}
    for shard in dict.fromkeys(shard_of.values()):
        for name, tensor in _open_file(_shard_path(path, shard)).items():
            if tensors.setdefault(name, tensor) is not tensor:
                raise damaged(path, f"{name} is in two shards")
    return tensors


def _open_file(path: Path) -> dict[str, Stored]:
    if path.suffix == ".safetensors":
        return open_safetensors(path)[0]
    from .torch_file import open_torch

    return open_torch(path)


def _shard_path(index: Path, name: str) -> Path:
    folder = Path(os.path.realpath(index.parent))
    # The hub's cache keeps the files elsewhere, and links to them from CACHE/REPO/snapshots/COMMIT.
    in_cache = folder.parent.name == "snapshots" and folder.parents[1].name.startswith("models--")
    homes = (folder.parents[2] if in_cache else folder, Path(os.path.realpath(index)).parent)
    if re.fullmatch(r"\w[\w.+ -]{0,200}", name):
        target = Path(os.path.realpath(folder / name))
        if any(target.is_relative_to(home) for home in homes):
            return index.with_name(name)
    raise XLNetError(
        f"{index} names the shard {name!r:.200}, which is outside its folder. "
        "Keep every shard beside the index, under a plain file name."
    )
