"""Checking a bundle against the checkpoint that it claims to come from."""

import hashlib
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from xlnet_ref.call.numpy_backend import NumpyBackend
from xlnet_ref.checkpoint.config import ARCHITECTURES, ModelConfig
from xlnet_ref.checkpoint.contents import Checkpoint
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.checkpoint.names import shapes
from xlnet_ref.errors import XLNetError

from ..engine import Engine, find_bundle
from ..running.backend import OnnxBackend
from .agreement import TOLERANCES, measure_agreement
from .locate import locate_fault
from .probes import TEXTS, Text
from .stored import check_alone


@dataclass(frozen=True)
class Report:
    """An error is max|bundle - spec| / max(1, max|spec|)."""

    problems: list[str]
    tolerance: float
    error: float | None = None  # None if the two could not be compared at all
    errors: dict[str, float] | None = None  # by graph
    label_agreement: float | None = None  # the share of equal labels, if the head has any
    batch_dependence: float | None = None  # between a text alone and padded in a batch
    text_rows: int = 0  # rows of the user's text; without any, the inputs were random tokens

    @property
    def ok(self) -> bool:
        return not self.problems


def source_sha256(checkpoint: Checkpoint) -> str:
    """Of the tensors as float32, so that it does not depend on the checkpoint's file format."""
    digest = hashlib.sha256()
    for name in sorted(checkpoint.tensors):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(checkpoint.tensors[name], "<f4").data)
    return digest.hexdigest()


def spec_for(checkpoint: Checkpoint) -> NumpyBackend:
    return NumpyBackend.of(checkpoint.config.for_tasks(), checkpoint.tensors, checkpoint.tokenizer)


def tolerance_for(precision: str, tolerance: float | None) -> float:
    if tolerance is None:
        return TOLERANCES[precision]
    if not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise XLNetError(f"tolerance is {tolerance!r}. Give a number from 0 up, such as 1e-4.")
    return tolerance


def compare(
    spec: NumpyBackend, bundle: OnnxBackend, texts: Iterable[Text] | None, tolerance: float
) -> Report:
    found = measure_agreement(spec, bundle, texts)
    problems = []
    if found.error > tolerance:
        graph = bundle.sessions.graphs[max(found.errors, key=found.errors.__getitem__)]
        fault = found.worst and locate_fault(spec, bundle, *found.worst, tolerance)
        where = f"First at fault: {fault}" if fault else "The fault is in the head or the memory"
        problems.append(
            f"{graph} differs from the spec by {found.error:.1e}, "
            f"over the tolerance of {tolerance:.1e}. {where}."
        )
    bundle.sessions.close()
    return Report(
        problems,
        tolerance,
        error=found.error,
        errors={bundle.sessions.graphs[role]: error for role, error in found.errors.items()},
        label_agreement=found.label_agreement,
        batch_dependence=found.batch_dependence,
        text_rows=found.text_rows,
    )


def verify(
    folder: str | os.PathLike[str],
    against: str | os.PathLike[str] | None = None,
    *,
    texts: Iterable[Text] | None = None,
    tolerance: float | None = None,
    device: str = "cpu",
    revision: str | None = None,
) -> Report:
    """Check a bundle's hashes and its stored answers.

    With `against`, its checkpoint, also run it beside the spec, on random tokens and on `texts`.
    `revision` is that of `against` if that is given, and otherwise of the bundle.
    """
    if texts is not None and against is None:
        raise XLNetError(
            "Texts need something to be compared with. Add --against MODEL or --expect FILE "
            "(`against` or `expect` in Python)."
        )
    found = find_bundle(folder, revision if against is None else None)
    tolerance = tolerance_for(found.manifest.precision, tolerance)
    engine = Engine(found, device)
    if against is None:
        return Report(check_alone(engine, tolerance), tolerance)
    checkpoint = load_checkpoint(against, revision=revision)
    spec, bundle = spec_for(checkpoint), engine._backend
    if shapes(spec.config) != shapes(bundle.config):
        kinds = f"{_kind(bundle.config)}, but {against} is {_kind(spec.config)}"
        return Report([f"The bundle is {kinds}, and their tensors differ in shape."], tolerance)
    others = check_alone(engine, tolerance)
    if source_sha256(checkpoint) != found.manifest.source_sha256:
        others.append(f"The bundle was exported from other weights than those in {against}.")
    if spec.config.labels != bundle.config.labels and spec.config.head in ("sequence", "token"):
        others.append(f"The bundle's labels are not those of {against}.")
    if _sample_ids(spec) != _sample_ids(bundle):
        others.append(f"The bundle's tokenizer is not that of {against}.")
    try:
        report = compare(spec, bundle, texts, tolerance)
    except XLNetError as error:
        if not others:
            raise
        report = Report([str(error)], tolerance)
    report.problems.extend(others)
    return report


def _kind(config: ModelConfig) -> str:
    return f"an {ARCHITECTURES[config.head]} of {config.n_layer} layers and width {config.d_model}"


def _sample_ids(backend: NumpyBackend | OnnxBackend) -> tuple[int, list[int]] | None:
    return (len(backend.text), backend.text.encode(" ".join(TEXTS))) if backend.text else None
