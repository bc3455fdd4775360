"""From a checkpoint to a bundle that has been checked against the spec."""

import functools
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path

from onnx import helper

from xlnet_ref.call.numpy_backend import NumpyBackend
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.config_file import config_json
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.checkpoint.sentence import write_modules
from xlnet_ref.errors import XLNetError, option_name, warn
from xlnet_ref.files.atomic import check_folder, new_folder
from xlnet_ref.text.coverage import Coverage
from xlnet_ref.text.tokenizer.saving import save_tokenizer
from xlnet_ref.text.tokenizer.tokenizer import Tokenizer
from xlnet_ref.version import __version__

from ..checking.agreement import tolerance_for
from ..checking.probes import (
    Text,
    checked_texts,
    english,
    ignores_segments,
    random_batches,
    text_batches,
)
from ..checking.report import Report, source_sha256
from ..checking.standalone import INPUTS, saved_length, tokenizer_fault
from ..checking.verification import compare, spec_for
from ..graph.inference import Graph, GraphOptions, WeightsFile
from ..graph.model import build
from ..running.backend import Settings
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
from ..running.opening import open_unchecked
from ..running.standalone import MODEL, TOKENIZER, Standalone, standalone_files
from ..running.stored_answers import answers_to_store
from .calibrate import calibrate
from .standalone import metadata, used_inputs, write_standalone, write_tokenizer_graph

MOST_TEXTS = 1000  # `verify` reads any number
CALIBRATION_BATCHES = 16
POOR_AGREEMENT = 0.99
ONE_FILE = 2**31 - 2**22  # bytes of weights: protobuf's limit, less room for the nodes


def export(
    source: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    precision: str = "fp32",
    target: str = "cpu",
    *,
    texts: Iterable[Text] | Callable[[ModelConfig], Iterable[Text]] | None = None,
    tolerance: float | None = None,
    revision: str | None = None,
    overwrite: bool = False,
    inputs_embeds: bool = False,
    standalone: bool = False,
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
        For a model that answers, give (question, context) pairs. A function gets the config.
    tolerance: the largest error against the spec. The default goes by the precision.
    revision: a branch, tag or commit, if `source` is a hub id.
    overwrite: replace the files of an earlier bundle.
    inputs_embeds: add embeds.onnx, which takes vectors in place of token ids.
    standalone: write one model.onnx and a tokenizer.onnx, which need only onnxruntime.

    The other options are those of `xlnet_ref.load`, and the bundle keeps them.
    """
    if standalone and (inputs_embeds or target not in ("cpu", "portable")):
        raise XLNetError(
            f"{option_name('standalone')} writes one graph for every device. Leave out "
            f"{option_name('inputs_embeds' if inputs_embeds else 'target')}."
        )
    _check_choice(precision, target := "portable" if standalone else target)
    tolerance = tolerance_for(precision, tolerance)
    destination = Path(folder).expanduser()
    check_folder(destination, overwrite=overwrite, own=_own_files, inputs=[source])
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
    if standalone:  # at once, as far as the checkpoint shows it
        count = sum(tensor.size for tensor in spec.tensors.values())
        _check_fits(count * {"fp32": 4, "fp16": 2, "int8": 1}[precision])
    texts = texts(spec.config) if callable(texts) else texts
    sample = None if texts is None else list(islice(checked_texts(texts), MOST_TEXTS))
    if sample and spec.maybe_tokenizer:
        Coverage(spec.maybe_tokenizer).add(sample).require("the texts to check on")
    optional_segments = bool(
        spec.maybe_tokenizer and spec.maybe_tokenizer.conventions.optional_segments
    )
    options = GraphOptions(
        precision, **asdict(TARGETS[target]), optional_segments=optional_segments
    )
    if precision == "int8":
        typical = sample or (english(spec) if spec.maybe_tokenizer else None)
        own = islice(text_batches(spec, typical) if typical else (), CALIBRATION_BATCHES)
        options = replace(options, calibrations=calibrate(spec, chain(random_batches(spec), own)))

    with new_folder(destination, overwrite=overwrite, own=_own_files) as written:
        # A standalone model.onnx is checked as that of a bundle, which is then deleted.
        (partial := written / "bundle" if standalone else written).mkdir(exist_ok=True)
        graphs = _write_graphs(spec, options, target, partial, inputs_embeds)
        if standalone:
            _write_one_file(spec, options, partial / MODEL)
        if text := spec.maybe_tokenizer:
            save_tokenizer(text, partial)
            outputs, most = (
                (used_inputs(spec), saved_length(spec, text)) if standalone else ([*INPUTS], None)
            )
            write_tokenizer_graph(text, written, outputs, most)
            has_graph = standalone and (written / TOKENIZER).exists()
            if has_graph and (
                fault := tokenizer_fault(written / TOKENIZER, text, sample or (), most)
            ):
                raise XLNetError(
                    f"{fault} Nothing was written. docs/deploying.md lists the kinds of text that "
                    "differ. Leave such texts out, or use an ordinary bundle."
                )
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
            manner=asdict(spec.maybe_tokenizer.manner) if spec.maybe_tokenizer else {},
            renamed={"label_names": label_names, "problem_type": problem_type}
            | ({} if tokenizer is None else {"tokenizer": True}),
        )
        bundle = open_unchecked(Bundle(str(partial), None, partial, manifest), Settings())
        with closing(bundle.sessions):
            report = compare(spec, bundle, sample, tolerance, load)
            _judge(report, precision)
            stored = answers_to_store(bundle, manifest)
        write_manifest(replace(manifest, measured=asdict(report), stored=stored), partial)
        if standalone:
            (partial / MODEL).rename(written / MODEL)
            shutil.rmtree(partial)
            chosen = {"like": like, "segment_ids": segment_ids, "special_tokens": special_tokens}
            record = Standalone(precision, tolerance, {}, manifest.source_sha256, chosen)
            write_standalone(spec, written, record)
    return report


def _own_files(folder: Path) -> list[Path]:
    return bundle_files(folder) or standalone_files(folder)


def _check_fits(size: int) -> None:
    if size > ONE_FILE:
        raise XLNetError(
            f"The model takes {size / 1e9:.2f} GB, and one ONNX file holds 2 GB. Leave out "
            f"{option_name('standalone')} for an ordinary bundle, or use a lower precision."
        )


def _write_one_file(spec: NumpyBackend, options: GraphOptions, path: Path) -> None:
    ignores = "token_type_ids" not in used_inputs(spec)
    options = replace(options, standalone=True, optional_segments=False, ignores_segments=ignores)
    graph, role = Graph(spec.config, options, WeightsFile(None, "")), main_role(spec.config)
    build(role, graph, spec.parameters, spec.config)
    _check_fits(graph.bytes)
    model = graph.finish(role)
    helper.set_model_props(model, metadata(spec))
    path.write_bytes(model.SerializeToString())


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
            f"fp16 is for GPUs. Add {option_name('target')} webgpu or cuda, or use int8 on a CPU."
        )


def _write_graphs(
    spec: NumpyBackend, options: GraphOptions, target: str, folder: Path, inputs_embeds: bool
) -> dict[str, str]:
    wanted = roles(spec.config, options.precision, target) + (["embeds"] if inputs_embeds else [])
    wanted += ["best"] if spec.config.kind.predicts_tokens else []
    files = {role: f"{role}.onnx" for role in wanted} | {main_role(spec.config): "model.onnx"}
    # Fused attention is wrong on WebGPU, and on CUDA at lengths that only our engine avoids.
    published = replace(options, fused_attention=False)
    # Others feed these whatever segment ids their tokenizer gives.
    from_text = replace(published, ignores_segments=ignores_segments(spec))
    by_role = dict.fromkeys(["logits", "hidden", "embeds"], from_text)
    by_role |= {"engine": options, "gpu": replace(options, for_gpu=True, fused_attention=False)}
    with (folder / WEIGHTS).open("wb") as file:
        weights = WeightsFile(file, WEIGHTS)
        for role, name in files.items():
            graph = Graph(spec.config, by_role.get(role, published), weights)
            build(role, graph, spec.parameters, spec.config)
            (folder / name).write_bytes(graph.finish(role).SerializeToString())
        if not file.tell():  # every tensor fits in its graph, but an empty file cannot be mapped
            file.write(bytes(1))
    return files


def _judge(report: Report, precision: str) -> None:
    if report.problems:
        advice = (
            "If you changed the spec, change xlnet_onnx/graph to match. "
            "If this checkpoint's values are so large that float32 rounding explains it, raise "
            f"{option_name('tolerance')}; otherwise please report it."
            if precision == "fp32"
            else f"Use precision fp32, or accept it with a larger {option_name('tolerance')}."
        )
        raise XLNetError(f"{' '.join(report.problems)} No bundle was written. {advice}")
    if report.label_agreement is not None and report.label_agreement < POOR_AGREEMENT:
        warn(
            f"The {precision} bundle is within its tolerance, but only "
            f"{report.label_agreement:.1%} of your texts get the same answer as in float32. "
            "Evaluate it on your own data before you rely on it."
        )
