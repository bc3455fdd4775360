"""From a checkpoint to a bundle that has been checked against the spec."""

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path

from xlnet_ref.atomic import check_folder, new_folder
from xlnet_ref.call.numpy_backend import NumpyBackend
from xlnet_ref.checkpoint.config_file import config_json
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.checkpoint.sentence import write_modules
from xlnet_ref.checkpoint.tokenizer_saving import default_differences, save_tokenizer
from xlnet_ref.errors import XLNetError, spelled, warn
from xlnet_ref.text.tokenizer import Tokenizer
from xlnet_ref.version import __version__

from ..checking.agreement import tolerance_for
from ..checking.probes import Text, checked_texts, english, random_batches, text_batches
from ..checking.verification import Report, answers_to_store, compare, source_sha256, spec_for
from ..graph.inference import Graph, Options, WeightsFile
from ..graph.model import build
from ..running.backend import OnnxBackend, Settings
from ..running.bundle import (
    PRECISIONS,
    WEIGHTS,
    Bundle,
    Manifest,
    bundle_files,
    describe_file,
    main_role,
    roles,
    write_manifest,
)
from ..running.devices import TARGETS
from .calibrate import calibrate

MOST_TEXTS = 1000  # `verify` reads any number
CALIBRATION_BATCHES = 16
POOR_AGREEMENT = 0.99


def export(
    source: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    precision: str = "fp32",
    target: str = "cpu",
    *,
    texts: Iterable[Text] | None = None,
    tolerance: float | None = None,
    revision: str | None = None,
    overwrite: bool = False,
    inputs_embeds: bool = False,
    tokenizer: str | os.PathLike[str] | Tokenizer | None = None,
    like: str | None = None,
    segment_ids: bool | None = None,
    special_tokens: bool | None = None,
    label_names: Sequence[str] | None = None,
    problem_type: str | None = None,
) -> Report:
    """Write a bundle. It appears only once it is whole and has been measured against the spec.

    precision: "fp32", "int8" or "fp16".
    target: "cpu", "webgpu", "cuda", or "portable" for standard operators only.
    texts: samples of what it will read. The first 1,000 join the check and int8's calibration.
    tolerance: the largest error against the spec. The default goes by the precision.
    revision: a branch, tag or commit, if `source` is a hub id.
    overwrite: replace the files of an earlier bundle.
    inputs_embeds: add embeds.onnx, which takes vectors in place of token ids.

    The other options are those of `xlnet_ref.load`, and the bundle keeps them.
    """
    _check_choice(precision, target)
    tolerance = tolerance_for(precision, tolerance)
    destination = Path(folder).expanduser()
    check_folder(destination, overwrite=overwrite, own=bundle_files, inputs=[source])
    sample = None if texts is None else list(islice(checked_texts(texts), MOST_TEXTS))
    load = functools.partial(
        load_checkpoint,
        source,
        revision=revision,
        tokenizer=tokenizer,
        like=like,
        segment_ids=segment_ids,
        special_tokens=special_tokens,
        label_names=label_names,
        problem_type=problem_type,
    )
    spec = spec_for(load())
    optional_segments = bool(spec.text and spec.text.conventions.optional_segments)
    options = Options(precision, **asdict(TARGETS[target]), optional_segments=optional_segments)
    if precision == "int8":
        typical = sample or (english(spec) if spec.text else None)
        own = islice(text_batches(spec, typical) if typical else (), CALIBRATION_BATCHES)
        options = replace(options, calibrations=calibrate(spec, chain(random_batches(spec), own)))

    with new_folder(destination, overwrite=overwrite, own=bundle_files) as partial:
        graphs = _write_graphs(spec, options, target, partial, inputs_embeds)
        if spec.text:
            save_tokenizer(spec.text, partial)
        if spec.modules:
            write_modules(spec.modules, partial)
        manifest = Manifest(
            producer=f"xlnet-ref {__version__}",
            precision=precision,
            target=target,
            graphs=graphs,
            files={
                path.relative_to(partial).as_posix(): describe_file(path)
                for path in sorted(partial.rglob("*"))
                if path.is_file()
            },
            labels=list(spec.config.labels) if spec.config.kind.has_classes else [],
            source_sha256=source_sha256(spec.tensors),
            weight_sample=list(spec.identity.sample),
            has_query_stream=spec.has_query_stream,
            measured={},
            config=config_json(spec.config),
            manner=asdict(spec.text.manner) if spec.text else {},
            renamed={"label_names": label_names, "problem_type": problem_type}
            | ({} if tokenizer is None else {"tokenizer": True}),
        )
        bundle = OnnxBackend(Bundle(str(partial), None, partial, manifest), Settings())
        report = compare(spec, bundle, sample, tolerance, load)
        _judge(report, precision)
        stored = answers_to_store(bundle, manifest)
        write_manifest(replace(manifest, measured=asdict(report), stored=stored), partial)
    if spec.text and (note := default_differences(spec.text, spec.config)):
        warn(note)
    return report


def _check_choice(precision: str, target: str) -> None:
    if precision not in PRECISIONS:
        raise XLNetError(f"precision is {precision!r}, but must be one of {', '.join(PRECISIONS)}.")
    if target not in TARGETS:
        raise XLNetError(f"target is {target!r}, but must be one of {', '.join(TARGETS)}.")
    if precision == "int8" and TARGETS[target].for_gpu:
        raise XLNetError(
            f"onnxruntime has no integer products on {target}. For that target, use fp16."
        )
    if precision == "fp16" and TARGETS[target].fused and not TARGETS[target].for_gpu:
        raise XLNetError(
            f"fp16 is for GPUs. Add {spelled('target')} webgpu or cuda, or use int8 on a CPU."
        )


def _write_graphs(
    spec: NumpyBackend, options: Options, target: str, folder: Path, inputs_embeds: bool
) -> dict[str, str]:
    wanted = roles(spec.config, options.precision, target) + ["embeds"] * inputs_embeds
    files = {role: f"{role}.onnx" for role in wanted} | {main_role(spec.config): "model.onnx"}
    # Anyone may run the published graphs on WebGPU, and a CPU runs them as fast without.
    published = replace(options, fused_attention=options.fused_attention and options.for_gpu)
    by_role = {"engine": options, "gpu": replace(options, for_gpu=True, fused_attention=False)}
    with (folder / WEIGHTS).open("wb") as file:
        weights = WeightsFile(file, WEIGHTS)
        for role, name in files.items():
            graph = Graph(by_role.get(role, published), weights)
            build(role, graph, spec.parameters, spec.config)
            (folder / name).write_bytes(graph.finish(role).SerializeToString())
    return files


def _judge(report: Report, precision: str) -> None:
    """float32 must match. Lower precisions trade agreement away, so they only warn."""
    if precision == "fp32" and report.problems:
        raise XLNetError(
            f"{report.problems[0]} No bundle was written. If this checkpoint's values are so large "
            f"that float32 rounding explains it, raise {spelled('tolerance')}; otherwise please "
            "report it."
        )
    poor, agreement = list(report.problems), report.label_agreement
    # Random tokens sit near the boundary between labels, so only real text says much.
    if report.text_rows and agreement is not None and agreement < POOR_AGREEMENT:
        poor.append(f"Only {agreement:.1%} of labels are the same.")
    if poor:
        warn(
            f"The {precision} bundle agrees poorly with float32. {' '.join(poor)} "
            "Evaluate it on your own data before you rely on it, or use precision fp32."
        )
