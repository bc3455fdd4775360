"""Checking a bundle: against its own hashes and stored answers, and against its checkpoint."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlnet_ref.call.numpy_backend import NumpyBackend
from xlnet_ref.checkpoint.contents import Checkpoint
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.checkpoint.names import shapes
from xlnet_ref.errors import XLNetError, option_name
from xlnet_ref.text.coverage import covered
from xlnet_ref.text.tokenizer.saving import AWKWARD_TEXTS, json_fault

from ..running.backend import OnnxBackend, Settings
from ..running.bundle import MANIFEST, changed_files, find_bundle
from ..running.devices import find_device
from ..running.opening import open_unchecked
from ..running.standalone import read_standalone
from ..running.stored_answers import changed_answers
from .agreement import measure_agreement, tolerance_for
from .expected import Dump, differences, read_dump
from .probes import Text, checked_texts
from .report import Report, preprocessing, source_sha256
from .standalone import verify_standalone

# Of the tolerance, for `text_error`. That is 0.06, between ALBERT, which int8 hurts, and the other
# models of docs/results.md.
TEXT_SHARE = 0.4


def check_alone(backend: OnnxBackend, tolerance: float | None = None) -> list[str]:
    """The problems. Hashes show that the files are whole, and answers that they run here too."""
    manifest = backend.bundle.manifest
    if names := changed_files(backend.bundle, [*manifest.files, MANIFEST]):
        return [f"{name} has changed since the export." for name in names]
    return changed_answers(backend, manifest, tolerance)


def spec_for(checkpoint: Checkpoint) -> NumpyBackend:
    config = checkpoint.config.for_tasks()
    return NumpyBackend.of(config, checkpoint.tensors, checkpoint.tokenizer, checkpoint.modules)


def compare(
    spec: NumpyBackend,
    bundle: OnnxBackend,
    texts: Iterable[Text] | None,
    tolerance: float,
    load_again: Callable[[], Checkpoint] | None = None,
) -> Report:
    """Given `load_again`, it may use up `spec`, which lowers the peak memory."""
    found = measure_agreement(spec, bundle, texts, spends_spec=load_again is not None)
    problems = []
    if found.error > tolerance:
        from .locate import locate_fault  # it needs onnx, which running a bundle does not

        graph = bundle.sessions.graphs[max(found.errors, key=found.errors.__getitem__)]
        spec = spec_for(load_again()) if load_again and not spec.tensors else spec
        fault = found.worst and locate_fault(spec, bundle, *found.worst, tolerance)
        where = f"First at fault: {fault}" if fault else "The fault is in the head or the memory"
        problems.append(
            f"{graph} differs from the spec by {found.error:.1e}, "
            f"over the tolerance of {tolerance:.1e}. {where}."
        )
    if (found.text_error or 0) > TEXT_SHARE * tolerance:
        problems.append(
            f"On text, the outputs differ from the spec's by {found.text_error:.1e} on average, "
            f"over the limit of {TEXT_SHARE * tolerance:.1e}."
        )
    bundle.sessions.close_graphs()
    return Report(
        problems,
        tolerance,
        error=found.error,
        errors={bundle.sessions.graphs[role]: error for role, error in found.errors.items()},
        label_agreement=found.label_agreement,
        batch_dependence=found.batch_dependence,
        text_rows=found.text_rows,
        text_error=found.text_error,
        preprocessing=preprocessing(bundle),
    )


def verify(
    folder: str | os.PathLike[str],
    against: str | os.PathLike[str] | None = None,
    *,
    texts: Iterable[Text] | None = None,
    tolerance: float | None = None,
    device: str = "cpu",
    threads: int | None = None,
    revision: str | None = None,
    expect: Dump | None = None,
    aggregation: str | None = None,
    max_length: int | None = None,
) -> Report:
    """Check the hashes and stored answers of a bundle or a standalone folder.

    against: its checkpoint. The bundle also runs beside the spec, on random tokens and `texts`.
    texts: strings or pairs; for a model that answers, (question, context).
    tolerance: for errors and scores. The default goes by the precision.
    device, threads: as for `load`.
    revision: on the hub; of `against` if that is given, and otherwise of the bundle.
    expect: what a transformers pipeline gave for `texts`, as a JSON Lines file or a list.
    aggregation, max_length: the pipeline's, if it grouped entities or cut texts.
    """
    options = {"aggregation": aggregation, "max_length": max_length}
    options = {name: value for name, value in options.items() if value is not None}
    if expect is None and (options or (texts is not None and against is None)):
        raise XLNetError(
            f"Texts need {option_name('against')} or {option_name('expect')}, and "
            f"{option_name('aggregation')} and {option_name('max_length')} need "
            f"{option_name('expect')}."
        )
    if expect is not None and texts is None:
        raise XLNetError(
            f"{option_name('expect')} needs the same inputs. Pass them as {option_name('texts')}."
        )
    if record := read_standalone(place := Path(folder).expanduser()):
        if expect is not None:
            raise XLNetError(f"{option_name('expect')} needs an ordinary bundle. Export one.")
        tolerance = tolerance_for("fp32", record.tolerance if tolerance is None else tolerance)
        found_on = find_device(device, threads)
        return verify_standalone(place, record, against, revision, texts, tolerance, found_on)
    bundle = find_bundle(folder, revision if against is None else None)
    if tolerance is None:  # at least what the export allowed
        allowed = bundle.manifest.measured.get("tolerance")
        tolerance = max(tolerance_for(bundle.manifest.precision, x) for x in (None, allowed))
    tolerance = tolerance_for(bundle.manifest.precision, tolerance)
    if expect is not None:
        texts = list(checked_texts(() if texts is None else texts))
        rows = read_dump(expect, len(texts))
    backend = open_unchecked(bundle, Settings(device, threads))
    with closing(backend.sessions):
        if against is None:
            report = Report(check_alone(backend, tolerance), tolerance)
        else:
            report = _against_source(backend, against, revision, texts, tolerance)
        if expect is None:
            return report
        found = list(differences(backend, list(texts or ()), rows, tolerance, options))
    if found:
        advice = (
            ""
            if bundle.manifest.manner.get("like")
            else " Use `xlnet-onnx export --like transformers`."
        )
        report.problems.append(f"{len(found):,} of {len(rows):,} rows differ.{advice}")
    return replace(report, expected_rows=len(rows), differences=found)


def _against_source(
    bundle: OnnxBackend,
    source: str | os.PathLike[str],
    revision: str | None,
    texts: Iterable[Text] | None,
    tolerance: float,
) -> Report:
    folder, manifest = bundle.bundle.folder, bundle.bundle.manifest
    given: dict[str, Any] = {
        name: manifest.renamed.get(name) for name in ("label_names", "problem_type")
    }
    if text := bundle.maybe_tokenizer:  # what the user chose at the export
        manner = text.manner
        given |= {"like": manner.like, "special_tokens": manner.special_tokens}
        given["segment_ids"] = manner.segment_ids if manner.segment_ids_fixed else None
    own = text if manifest.renamed.get("tokenizer") else None  # not from the source
    checkpoint = load_checkpoint(source, revision=revision, tokenizer=own, **given)
    spec = spec_for(checkpoint)
    if shapes(spec.config) != shapes(bundle.config):
        kinds = f"{bundle.config.summary}, but {source} is {spec.config.summary}"
        return Report([f"The bundle is {kinds}. Their tensors differ in shape."], tolerance)
    others = check_alone(bundle, tolerance)
    if source_sha256(checkpoint.tensors) != manifest.source_sha256:
        others.append(f"The bundle was exported from other weights than those in {source}.")
    if spec.config.labels != bundle.config.labels and spec.config.kind.has_classes:
        others.append(f"The bundle's labels are not those of {source}.")
    if (
        spec.maybe_tokenizer
        and bundle.maybe_tokenizer
        and preprocessing(spec) != preprocessing(bundle)
    ):
        others.append(
            f"The bundle is fed with {preprocessing(bundle)}, but {source} with "
            f"{preprocessing(spec)}. Export it again."
        )
    elif _sample_ids(spec) != _sample_ids(bundle):
        others.append(f"The bundle's tokenizer is not that of {source}.")
    elif spec.maybe_tokenizer and (fault := json_fault(folder, spec.maybe_tokenizer)):
        others.append(f"{fault} Export again before transformers or JavaScript reads it.")
    if texts is not None:
        texts = covered(spec.tokenizer, checked_texts(texts), "the texts to check on")
    try:
        report = compare(spec, bundle, texts, tolerance)
    except XLNetError as error:
        if not others:
            raise
        report = Report([str(error)], tolerance)
    report.problems.extend(others)
    return report


def _sample_ids(backend: NumpyBackend | OnnxBackend) -> tuple[int, list[int]] | None:
    text = backend.maybe_tokenizer
    return (len(text), text.encode(" ".join(AWKWARD_TEXTS))) if text else None
