"""From a bundle to an engine that is ready to answer."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .running.backend import Settings
from .running.bundle import find_bundle
from .running.opening import open_bundle

if TYPE_CHECKING:
    from .engine import Engine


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
    """Check and open a bundle: a folder or a hub id.

    device: "cpu", "webgpu" or "cuda". A number chooses among GPUs, as in "cuda:1".
    threads: by default, one for each core.
    revision: a branch, tag or commit on the hub.
    pack_weights: without it, the first answer comes sooner and the others later.
    label_names: a name for each class or tag, in the order of their ids.
    problem_type: "single-label", "multi-label" or "regression", for a classifier.
    """
    settings = Settings(device, threads, pack_weights, label_names, problem_type)
    backend = open_bundle(find_bundle(folder, revision), settings)
    from .engine import Engine  # with every task, while the graphs are opening

    backend.sessions.wait()
    return Engine(backend)
