"""The engine, as users hold it."""

import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from xlnet_ref.call.labels import has_labels, loss_for
from xlnet_ref.call.request import Keywords, parse_request
from xlnet_ref.call.results import Output, named_logits
from xlnet_ref.checkpoint import hub
from xlnet_ref.checkpoint.config import ModelConfig, with_labels
from xlnet_ref.errors import XLNetError
from xlnet_ref.spec.model import Logits, real_rows
from xlnet_ref.tasks.methods import Tasks

from .running.backend import OnnxBackend, open_backend
from .running.devices import find_device
from .running.manifest import Manifest, read_manifest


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


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    threads: int | None = None
    pack_weights: bool = True
    label_names: Sequence[str] | None = None
    problem_type: str | None = None


def load(
    folder: str | os.PathLike[str],
    device: str = "cpu",
    threads: int | None = None,
    *,
    revision: str | None = None,
    pack_weights: bool = True,
    label_names: Sequence[str] | None = None,
    problem_type: str | None = None,
) -> "Engine":
    """Open a bundle: a folder or a hub id.

    device: "cpu", "webgpu" or "cuda". A number chooses among GPUs, as in "cuda:1".
    threads: by default, one for each core.
    revision: a branch, tag or commit on the hub.
    pack_weights: without it, the first answer comes sooner and the others later.
    label_names: a name for each class or tag, in the order of their ids.
    problem_type: "single-label", "multi-label" or "regression", for a classifier.
    """
    settings = Settings(device, threads, pack_weights, label_names, problem_type)
    return Engine(find_bundle(folder, revision), settings)


def _unpickled(source: str, revision: str | None, fingerprint: str, *settings: Any) -> "Engine":
    bundle = find_bundle(source, revision)
    if bundle.manifest.fingerprint != fingerprint:
        raise XLNetError(
            f"{source} now holds another model than the engine that was pickled. "
            "Put the same bundle there, or load the new one."
        )
    return Engine(bundle, Settings(*settings))


class Engine(Tasks):
    """A model that runs on onnxruntime. `xlnet_onnx.load` makes one.

    Threads may share one. It pickles as its bundle's path or hub id.
    """

    _backend: OnnxBackend

    def __init__(self, bundle: Bundle, settings: Settings) -> None:
        self._bundle, self._settings = bundle, settings
        folder, manifest = bundle.folder, bundle.manifest
        device = find_device(settings.device, settings.threads)
        backend = open_backend(folder, manifest, device, packs_weights=settings.pack_weights)
        self._backend = backend
        backend.config = with_labels(backend.config, settings.label_names, settings.problem_type)
        # An export takes the manifest away first and brings the new one last.
        if read_manifest(folder).fingerprint != manifest.fingerprint:
            raise XLNetError(f"{folder} was replaced while it was opened. Open it again.")

    def __reduce__(self) -> tuple[Any, ...]:
        bundle = self._bundle
        identity = bundle.source, bundle.revision, bundle.manifest.fingerprint
        return _unpickled, (*identity, *astuple(self._settings))

    def __repr__(self) -> str:
        manifest = self._bundle.manifest
        like = f", like {manifest.manner['like']}" if manifest.manner.get("like") else ""
        running = f"{manifest.precision} on {self._settings.device}{like}"
        return f"<Engine {self._bundle.source}: {self.config.summary}, {running}>"

    @property
    def config(self) -> ModelConfig:
        return self._backend.config

    def __call__(self, input_ids: ArrayLike, **keywords: Unpack[Keywords]) -> Output:
        """One forward pass. The arguments are those of transformers; see docs/python.md."""
        backend = self._backend
        request = parse_request(backend, input_ids, None, keywords)
        loss = loss_for(self.config, request, np.dtype("float32")) if has_labels(request) else None
        h_BND = pooled_BD = None
        logits: Logits = ()
        if self.config.head in ("bare", "language"):
            h_BND, mems = backend.encode(request.segment, request.mems)
            real_BN = real_rows(request.segment)
            if self.config.kind.outputs:
                logits = backend.head(h_BND, real_BN, None)
            elif self.config.has_pooler:
                pooled_BD = backend.pooled(h_BND, real_BN)
        else:
            logits, mems = backend.predict(request.segment, request.mems, request.passage)
        return Output(
            last_hidden_state=h_BND,
            pooler_output=pooled_BD,
            loss=loss(*logits)[0] if loss else None,
            mems=mems if request.wants_mems else None,
            **named_logits(self.config, request, logits),
        )
