"""A bundle and its manifest.json: what it holds, its source, and how near the spec it measured."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from functools import partial, reduce
from pathlib import Path
from typing import Any, get_origin

import numpy as np

from xlnet_ref.checkpoint import hub
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.config_file import parse_config
from xlnet_ref.errors import XLNetError
from xlnet_ref.files.reading import opened

from .devices import TARGETS

MANIFEST = "manifest.json"
WEIGHTS = "weights.bin"
FORMAT_VERSION = 4
TOLERANCES = {"fp32": 1e-4, "int8": 1.5e-1, "fp16": 2e-2}  # of an error, by precision
PRECISIONS = tuple(TOLERANCES)
MAX_BYTES = 2**26
EXPORT_AGAIN = "Copy the bundle again, or make a new one with `xlnet-onnx export`."


@dataclass(frozen=True)
class Manifest:
    producer: str
    precision: str
    target: str
    graphs: dict[str, str]  # role -> file
    files: dict[str, dict[str, Any]]  # file -> "bytes", "sha256" and, from version 4 on, "crc32c"
    labels: list[str]
    source_sha256: str
    weight_sample: list[float]
    has_query_stream: bool
    measured: dict[str, Any]
    config: dict[str, Any]
    format_version: int = FORMAT_VERSION
    # From version 2 on. The defaults say what version 1 meant.
    manner: dict[str, Any] = field(default_factory=dict)  # the tokenizer's `TextSettings`
    renamed: dict[str, Any] = field(default_factory=dict)  # label_names, problem_type, tokenizer
    stored: dict[str, Any] = field(default_factory=dict)  # see stored_answers.py

    @property
    def fingerprint(self) -> str:
        """Changes with anything that decides the answers."""
        return digest([self.files, self.config, self.manner])[:16]

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of memory and position keys."""
        return np.dtype(np.float16 if self.precision == "fp16" else np.float32)

    def model_config(self) -> ModelConfig:
        return parse_config(self.config, origin=f"The config in {MANIFEST}").for_tasks()


@dataclass(frozen=True)
class Bundle:
    """A bundle on this computer, and the name that finds it on any other."""

    source: str
    revision: str | None
    folder: Path
    manifest: Manifest


def find_bundle(source: str | os.PathLike[str], revision: str | None = None) -> Bundle:
    folder = Path(source).expanduser().absolute()
    if not folder.exists() and isinstance(source, str) and hub.is_hub_id(source):
        folder = hub.download_bundle(source, revision)
        return Bundle(source, revision, folder, read_manifest(folder))
    manifest = read_manifest(folder)
    if revision is not None:
        raise XLNetError(f"{source} is on this computer, so it has no revision. Leave that out.")
    return Bundle(str(folder), None, folder, manifest)


def digest(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def describe_file(path: Path) -> dict[str, Any]:
    return {"bytes": path.stat().st_size} | {
        kind: checksum(path, kind) for kind in ("sha256", "crc32c")
    }


def checksum(path: Path, kind: str) -> str:
    with opened(path) as file:
        blocks = iter(partial(file.read, 2**20), b"")  # large enough for both to let threads run
        if kind == "sha256":
            hashed = hashlib.sha256()
            for block in blocks:
                hashed.update(block)
            return hashed.hexdigest()
        from google_crc32c import extend

        return f"{reduce(extend, blocks, 0):08x}"


def changed_files(bundle: Bundle, names: Iterable[str], *, quick: bool = False) -> list[str]:
    """Those that are not as the export wrote them. `quick` takes CRC-32C, if there is one."""
    manifest = bundle.manifest

    def is_whole(name: str) -> bool:
        if name == MANIFEST:
            fingerprint = manifest.stored.get("fingerprint")
            return manifest.format_version == 1 or fingerprint == manifest.fingerprint
        listed = manifest.files[name]
        kind = "crc32c" if quick and "crc32c" in listed else "sha256"
        return checksum(bundle.folder / name, kind) == listed.get(kind)

    return [name for name in sorted(names) if not is_whole(name)]


def check_files(bundle: Bundle, names: Iterable[str]) -> None:
    for name in changed_files(bundle, names, quick=True):
        raise XLNetError(f"{bundle.folder / name} has changed since the export. {EXPORT_AGAIN}")


def bundle_files(folder: Path) -> list[Path]:
    """What an export wrote there, if one did. The bundle may be damaged, or of any version."""
    try:
        values = _read_json(folder / MANIFEST)
    except XLNetError:
        return []
    listed = values.get("files")
    if not (str(values.get("producer")).startswith("xlnet-ref ") and isinstance(listed, dict)):
        return []
    paths = (folder / name for name in [MANIFEST, *listed] if _is_plain_name(name))
    return [path for path in paths if path.is_file()]


def write_manifest(manifest: Manifest, folder: Path) -> None:
    values = {"format_version": manifest.format_version, **asdict(manifest)}
    (folder / MANIFEST).write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    values = _read_json(path)
    version = values.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise XLNetError(
            f"{folder} is a bundle of format version {version}, from a newer xlnet-ref; this one "
            f"reads up to {FORMAT_VERSION}. Upgrade xlnet-ref, or export the model again."
        )
    _require(type(version) is int and version >= 1, path, "format_version")
    if version == 1:
        values |= {"manner": {}, "renamed": {}, "stored": {}}
    for entry in fields(Manifest):
        kind: Any = get_origin(entry.type) or entry.type
        _require(isinstance(values.get(entry.name), kind), path, entry.name)
    manifest = Manifest(**{entry.name: values[entry.name] for entry in fields(Manifest)})
    _require(manifest.precision in PRECISIONS, path, "precision")
    _require(manifest.target in TARGETS, path, "target")
    _require(all(type(x) is float for x in manifest.weight_sample), path, "weight_sample")
    listed = list(manifest.files)
    needed = roles(
        manifest.model_config(), manifest.precision, manifest.target, manifest.format_version
    )
    _require(set(needed) == set(manifest.graphs) - {"embeds", "best"}, path, "graphs")
    _require(all(name in listed for name in [*manifest.graphs.values(), WEIGHTS]), path, "graphs")
    for name, file in manifest.files.items():
        _require(isinstance(file, dict) and _is_plain_name(name), path, f"files ({name!r:.60})")
        _check_size(folder / name, file.get("bytes"))
    return manifest


def main_role(config: ModelConfig) -> str:
    """That of model.onnx."""
    return "hidden" if not config.kind.is_trained else "logits"


def roles(
    config: ModelConfig, precision: str, target: str, version: int = FORMAT_VERSION
) -> list[str]:
    """The graphs that such a bundle has."""
    suits_gpus = version > 2 and precision != "int8"
    needed = {
        main_role(config): True,
        "hidden": True,
        "recurrent": config.has_memory,
        "head": bool(config.kind.outputs) or config.has_pooler,
        "engine": version > 1,
        "gpu": suits_gpus and not TARGETS[target].suits_every_gpu,
        "positions": version > 1 and config.has_memory,
        "move": version > 1 and config.has_memory,
        "zeros": suits_gpus and config.has_memory,
    }
    return [role for role, is_needed in needed.items() if is_needed]


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        is_checkpoint = any(
            path.with_name(n).is_file() for n in ("config.json", "xlnet_config.json")
        )
        what = "a checkpoint, not a bundle" if is_checkpoint else f"no bundle: it has no {MANIFEST}"
        what = (
            "a standalone export, not a bundle"
            if path.with_name("examples.jsonl").exists()
            else what
        )
        raise XLNetError(f"{path.parent} is {what}. Make one with `xlnet-onnx export MODEL DIR`.")
    try:
        values = json.loads(path.read_bytes()) if path.stat().st_size <= MAX_BYTES else None
    except (ValueError, RecursionError, OSError) as error:
        raise XLNetError(f"{path} is not valid JSON: {error}. {EXPORT_AGAIN}") from error
    if not isinstance(values, dict):
        raise XLNetError(f"{path} is not a bundle's manifest. {EXPORT_AGAIN}")
    return values


def _is_plain_name(name: str) -> bool:
    """At most one folder deep, with no drive or `..`, so that it cannot lead out of the bundle."""
    return re.fullmatch(r"(\w[\w.-]{0,99}/)?\w[\w.-]{0,99}", name) is not None


def _require(condition: bool, path: Path, key: str) -> None:
    if not condition:
        raise XLNetError(f"{path} has a missing or invalid entry: {key}. {EXPORT_AGAIN}")


def _check_size(path: Path, expected: Any) -> None:
    if not path.is_file():
        raise XLNetError(f"{path} is missing from the bundle. {EXPORT_AGAIN}")
    if path.stat().st_size != expected:
        with opened(path):  # which names a Git LFS pointer as such
            raise XLNetError(
                f"{path} has {path.stat().st_size} bytes where the manifest says {expected!r:.30}, "
                f"so it is truncated or was changed. {EXPORT_AGAIN}"
            )
