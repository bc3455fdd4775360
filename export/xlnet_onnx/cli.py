"""The `xlnet-onnx` program."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.config_file import parse_config
from xlnet_ref.cli import tasks
from xlnet_ref.cli.common import (
    MISMATCH,
    USAGE_ERROR,
    Commands,
    HubOptions,
    LabelOptions,
    LoadOptions,
    Parser,
    add_command,
    add_flags,
    at_least,
    from_flags,
    new_program,
    run_program,
)
from xlnet_ref.files.reading import read_json
from xlnet_ref.tasks.task import TASKS, tasks_of
from xlnet_ref.text import readers
from xlnet_ref.text.formatting import to_json
from xlnet_ref.text.readers import ReadOptions

from .ray_data import add_ray_options
from .running.backend import OnnxBackend, Settings
from .running.bundle import PRECISIONS, find_bundle
from .running.devices import TARGETS, DeviceOptions, list_devices
from .running.opening import open_bundle, open_unchecked

if TYPE_CHECKING:
    from .checking.report import Report

PROGRAM = "xlnet-onnx"
FEW_TEXTS = 8


def main(argv: Sequence[str] | None = None) -> int:
    parser, commands = new_program(
        PROGRAM,
        "Export XLNet to ONNX, check it, run it, serve it and train it.",
        f"{PROGRAM} export run bundle",
    )
    # A task answers sooner without the other commands' flags and imports.
    named = {*TASKS} & {*(sys.argv[1:2] if argv is None else argv[:1])}
    if not named:
        _register_export(commands)
        _register_verify(commands)
        _register_serving_and_training(commands)
        _register_devices(commands)
        _register_demo(commands)
    for command in tasks.register(commands, PROGRAM, _load, _add_engine_options, named):
        add_ray_options(command)
    try:
        return run_program(parser, argv)
    except ModuleNotFoundError as error:  # an install that has only what running a bundle needs
        advice = "Install xlnet-ref again, with its dependencies."
        print(f"error: this command needs {error.name}. {advice}", file=sys.stderr)
        return USAGE_ERROR


def _add_device_options(parser: Parser) -> None:
    add_flags(parser, DeviceOptions)
    parser.set_defaults(device="cpu")  # a bulk job's journal records it


def _add_engine_options(parser: Parser) -> None:
    _add_device_options(parser)
    add_flags(parser, HubOptions, LabelOptions)
    parser.group(DeviceOptions.title).add_argument(
        "--pack-weights",
        action=argparse.BooleanOptionalAction,
        help="start later and run faster (default: unless a few texts are given as arguments)",
    )


def _load(args: argparse.Namespace) -> OnnxBackend:
    # Packing is most of the time to a first answer. It pays off over many calls, as in `generate`.
    is_brief = 0 < len(getattr(args, "texts", ())) <= FEW_TEXTS and "max_new_tokens" not in args
    packs = not is_brief if args.pack_weights is None else args.pack_weights
    settings = Settings(args.device, args.threads, packs, args.label_names, args.problem_type)
    is_here = not vars(args).get("runner")  # or else Ray's workers check and run the graphs
    opening = open_bundle if is_here else open_unchecked
    return opening(find_bundle(args.model, args.revision), settings)


def _register_export(commands: Commands) -> None:
    parser = add_command(
        commands,
        "export",
        "write a checkpoint as a bundle, and check it against the spec",
        f"{PROGRAM} export run bundle --precision int8 --input dev.tsv",
        _export,
    )
    parser.add_argument("model", metavar="MODEL", help="a checkpoint folder or a hub id")
    parser.add_argument("folder", metavar="DIR", help="the bundle to write")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    parser.add_argument("--target", choices=TARGETS, default="cpu")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing bundle")
    parser.add_argument(
        "--inputs-embeds",
        action="store_true",
        help="add a graph that takes vectors in place of ids",
    )
    parser.add_argument(
        "--standalone",
        action="store_true",
        help="write one model.onnx and a tokenizer.onnx, for onnxruntime alone in any language",
    )
    add_flags(parser, LoadOptions)
    _add_check_options(parser)


def _register_verify(commands: Commands) -> None:
    parser = add_command(
        commands,
        "verify",
        "check a bundle's hashes and answers; exit with 1 on a mismatch",
        f"{PROGRAM} verify bundle --against run --input dev.tsv",
        _verify,
    )
    parser.add_argument("folder", metavar="BUNDLE", help="a folder or a hub id")
    parser.add_argument("--against", metavar="MODEL", help="also run it beside its checkpoint")
    add = parser.add_argument_group("against what a pipeline wrote for --input").add_argument
    add("--expect", metavar="FILE", help="its results, as one line of JSON for each input")
    add("--aggregation", metavar="NAME", help="how it grouped entities (default simple)")
    add("--max-length", type=int, metavar="N", help="where it cut texts")
    _add_device_options(parser)
    add_flags(parser, HubOptions)
    _add_check_options(parser)


def _register_serving_and_training(commands: Commands) -> None:
    from xlnet_ref.cli import training

    from .serving import command as serving
    from .training import runs

    serving.register(commands, _load, _add_engine_options)
    training.register(commands, PROGRAM, DeviceOptions, runs.trainer_for)


def _register_devices(commands: Commands) -> None:
    summary = "list the devices that this machine can use, and what the others need"
    parser = add_command(commands, "devices", summary, f"{PROGRAM} devices", _devices)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each")


def _register_demo(commands: Commands) -> None:
    parser = add_command(
        commands,
        "demo",
        "pretrain, fine-tune, export, verify and run a tiny model, with no download",
        f"{PROGRAM} demo --out demo",
        _demo,
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the files in this new folder")
    parser.add_argument("--steps", type=at_least(1), metavar="N", help="of pretraining")


def _add_check_options(parser: Parser) -> None:
    parser.add_argument(
        "--input", dest="texts", metavar="FILE", help="your own texts to check on; - is stdin"
    )
    parser.add_argument("--tolerance", type=at_least(0, float), help="default: by precision")
    parser.add_argument("--json", action="store_true", help="print the measurements as JSON")
    add_flags(parser, ReadOptions)


def _export(args: argparse.Namespace) -> None:
    from .building.exporter import export

    report = export(
        args.model,
        args.folder,
        args.precision,
        args.target,
        texts=partial(_texts, args) if args.texts else None,
        tolerance=args.tolerance,
        overwrite=args.overwrite,
        inputs_embeds=args.inputs_embeds,
        standalone=args.standalone,
        **from_flags(LoadOptions, args).given(),
    )
    fed = f"\nIts input: {report.preprocessing}." if report.preprocessing else ""
    _print(report, args, f"Wrote {args.folder}.{fed}")


def _texts(args: argparse.Namespace, config: ModelConfig) -> Iterable[str | tuple[str, str]]:
    """The rows of --input, as the model's task takes them."""
    task, reading = tasks_of(config)[0], from_flags(ReadOptions, args)
    is_plain = reading.format == "text" or reading.text_column or args.texts.endswith(".txt")
    if task.name == "answer" and not is_plain:
        return ((x.question, x.context) for x in readers.read_questions(args.texts, reading))
    return readers.read_texts(args.texts, reading, conll=task.input.reads_words)


def _verify(args: argparse.Namespace) -> int:
    from .checking.verification import verify
    from .running.standalone import CONFIG, read_standalone

    texts = None
    if args.texts and read_standalone(folder := Path(args.folder).expanduser()):
        texts = _texts(args, parse_config(read_json(folder / CONFIG)))
    elif args.texts:
        bundle = find_bundle(args.folder, None if args.against else args.revision)
        texts = _texts(args, bundle.manifest.model_config())
    report = verify(
        args.folder,
        args.against,
        texts=texts,
        tolerance=args.tolerance,
        device=args.device,
        threads=args.threads,
        revision=args.revision,
        expect=args.expect,
        aggregation=args.aggregation,
        max_length=args.max_length,
    )
    sources = " and ".join(filter(None, [args.against, args.expect])) or "its manifest"
    rows = [f"row {x.row}: expected {x.expected}, found {x.found}" for x in report.differences]
    verdict = "\n".join(["MISMATCH", *report.problems, *rows])
    _print(report, args, f"{args.folder} matches {sources}." if report.ok else verdict)
    return 0 if report.ok else MISMATCH


def _print(report: "Report", args: argparse.Namespace, verdict: str) -> None:
    if args.json:
        print(to_json({"ok": report.ok, **asdict(report)}))
        return
    print(verdict)
    if report.text_error is not None:
        texts = f"{report.text_rows} rows of text" if report.text_rows else "sample English text"
        print(f"Mean error against the spec: {report.text_error:.1e}, on {texts}.")
        print(f"Largest error in a graph: {report.error:.1e} (tolerance {report.tolerance:.1e}).")
    elif report.error is not None:
        inputs = f"random tokens and {report.text_rows} rows of text"
        print(
            f"Largest error against the spec: {report.error:.1e} (tolerance {report.tolerance:.1e})"
            f", on {inputs if report.text_rows else 'random tokens'}."
        )
    if report.label_agreement is not None:
        print(f"Texts with the same answer: {report.label_agreement:.2%}.")


def _devices(args: argparse.Namespace) -> None:
    for each in list_devices():
        line = f"{each.device:<9} {'' if each.usable else 'cannot be used. '}{each.description}"
        print(to_json(asdict(each)) if args.json else line)


def _demo(args: argparse.Namespace) -> int:
    from .demo import run_demo

    return run_demo(main, args.out, args.steps)
