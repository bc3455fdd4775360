"""The engine, as users hold it."""

import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from xlnet_ref.call.labels import has_labels, loss_for
from xlnet_ref.call.request import Keywords, parse_request
from xlnet_ref.call.results import Output, named_logits
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.spec.model import Logits, real_rows
from xlnet_ref.tasks.methods import Tasks

from .running.backend import OnnxBackend, open_backend
from .running.manifest import read_manifest


def load(
    folder: str | os.PathLike[str], device: str = "cpu", threads: int | None = None
) -> "Engine":
    """Open a bundle. `device` is "cpu" or "cuda"; by default every core is used."""
    path = Path(folder).expanduser().absolute()
    return Engine(open_backend(path, read_manifest(path), device, threads))


class Engine(Tasks):
    """An XLNet that runs on onnxruntime. Threads may share one. It pickles as its folder's path."""

    _backend: OnnxBackend

    def __init__(self, backend: OnnxBackend) -> None:
        self._backend = backend

    def __reduce__(self) -> tuple[Any, ...]:
        sessions = self._backend.sessions
        return load, (str(sessions.folder), sessions.device, sessions.threads)

    @property
    def config(self) -> ModelConfig:
        return self._backend.config

    def __call__(self, input_ids: ArrayLike, **keywords: Unpack[Keywords]) -> Output:
        """One forward pass. The arguments are those of transformers."""
        backend = self._backend
        request = parse_request(backend, input_ids, None, keywords)
        loss = loss_for(self.config, request, np.dtype("float32")) if has_labels(request) else None
        h_BND = None
        logits: Logits = ()
        if self.config.head in ("bare", "language"):
            h_BND, mems = backend.encode(request.segment, request.mems)
            if self.config.head == "language":
                logits = backend.head(h_BND, real_rows(request.segment), None)
        else:
            logits, mems = backend.predict(request.segment, request.mems, request.passage)
        return Output(
            last_hidden_state=h_BND,
            loss=loss(*logits)[0] if loss else None,
            mems=mems if request.wants_mems else None,
            **named_logits(self.config, request, logits),
        )
