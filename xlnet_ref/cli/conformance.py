"""`check-port`, `trace` and `compare`: checking another implementation against the spec."""

import argparse
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.config import REGRESSION, ModelConfig
from ..checkpoint.contents import Checkpoint
from ..checkpoint.load import load_checkpoint
from ..conformance import files
from ..conformance.cases import CASE, case_folder, listed_cases
from ..conformance.compare import errors
from ..conformance.process import started
from ..conformance.trace import INPUT, trace
from ..conformance.verdict import EXAMPLES, TOLERANCE, Verdict, check_port
from ..errors import XLNetError, warn
from ..explain.scene import check_targets, make_scene, text_inputs
from ..files.atomic import check_folder
from ..model import Model
from ..text.formatting import to_json
from .common import MISMATCH, Commands, add_command, at_least


def register(commands: Commands) -> None:
    add = add_command(
        commands,
        "check-port",
        "Test an XLNet in any language, which answers requests on its standard input. Exits with "
        "1 if it fails.",
        "xlnet-ref check-port -- node examples/port.mjs",
        _check_port,
    ).add_argument
    add("command", nargs="+", metavar="COMMAND", help="after --, the program and its arguments")
    add("--tolerance", type=at_least(0, float), default=TOLERANCE, help="default: %(default)s")
    add(
        "--examples",
        type=at_least(0),
        default=EXAMPLES,
        help="cases to draw (default: %(default)s)",
    )
    add("--seed", type=at_least(0), default=0, help="of those cases")
    add(
        "--timeout",
        type=at_least(0.1, float),
        default=30,
        help="seconds for an answer (default: 30)",
    )
    add("--save", type=Path, metavar="DIR", help="a new folder for the counterexample")
    add("--json", action="store_true", help="print the verdict as JSON")

    add = add_command(
        commands,
        "trace",
        "Write every intermediate value and gradient of one pass, to check a port against.",
        'xlnet-ref trace MODEL "New York is a city" --targets 2 1 --out trace.npz',
        _trace,
    ).add_argument
    add("model", metavar="MODEL", help="a checkpoint folder, a hub id, or a golden case")
    add("text", nargs="?", metavar="TEXT", help="one text; or give arrays with --input")
    add("--out", type=Path, required=True, metavar="FILE", help="a .npz or .safetensors file")
    add("--pair", metavar="TEXT", help="a second text, in another segment")
    add("--label", help="for a classifier: the text's label, which gives a loss and gradients")
    add(
        "--targets",
        nargs="+",
        default=[],
        metavar="TOKEN",
        help="tokens of the text to predict, in order: pieces, or positions from 1",
    )
    add(
        "--input",
        type=Path,
        metavar="FILE",
        help="the array call's keywords, a trace or a golden case",
    )
    add(
        "--earlier",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="like --input: a segment to run first, for its memory; may be repeated",
    )
    add("--dtype", choices=["float32", "float64"], default="float64", help="default: float64")
    add("--revision", help="a branch, tag or commit, when MODEL is a hub id")

    add = add_command(
        commands,
        "compare",
        "Name the first tensor at which a port departs from a trace. Exits with 1 if one does.",
        "xlnet-ref compare trace.npz port.npz",
        _compare,
    ).add_argument
    add("trace", type=Path, metavar="TRACE", help="a file from `xlnet-ref trace`")
    add("dump", type=Path, metavar="DUMP", help="any of the same tensors, from the port")
    add("--tolerance", type=at_least(0, float), default=1e-4, help="default: 1e-4")
    add("--all", action="store_true", help="list the error of every tensor")


def _check_port(args: argparse.Namespace) -> int:
    if args.save:
        check_folder(args.save, overwrite=False, own=lambda _: [])
    with started(args.command, args.timeout) as port:
        options = {name: vars(args)[name] for name in ("tolerance", "examples", "seed")}
        verdict = check_port(port.load, **options)
    print(to_json(_as_json(verdict)) if args.json else verdict)
    if verdict.counterexample and args.save:
        verdict.counterexample.save(args.save)
        print(f"Saved the counterexample in {args.save}.", file=sys.stderr)
    elif verdict.counterexample and not args.json:
        print("To save the counterexample, pass --save DIR.", file=sys.stderr)
    return 0 if verdict.ok else MISMATCH


def _as_json(verdict: Verdict) -> dict[str, Any]:
    record = {
        name: getattr(verdict, name) for name in ("status", "ok", "mistake", "passed", "skipped")
    }
    record |= {"failures": [*map(asdict, verdict.failures)], "counterexample": None}
    if found := verdict.counterexample:
        parts = {x: getattr(found, x) for x in ("config", "inputs", "tensors", "needs", "detail")}
        record["counterexample"] = parts | {"earlier": found.inputs.earlier, "text": repr(found)}
    return record


def _trace(args: argparse.Namespace) -> None:
    if args.text is None and args.input is None:
        _use_golden_case(args)
    if (args.text is None) == (args.input is None):
        raise XLNetError("Give either a TEXT or --input FILE, or name a golden case as the MODEL.")
    if args.input and (args.pair is not None or args.label is not None or args.targets):
        raise XLNetError("--pair, --label and --targets go with a TEXT. Put arrays in the file.")
    given = [*args.earlier, *filter(None, [args.input])]
    files.check_out(args.out, [args.model, *given])
    earlier = [segment for path in given for segment in files.read_segments(path)]
    inputs = earlier.pop() if args.input else None
    checkpoint = load_checkpoint(args.model, dtype=args.dtype, revision=args.revision)
    if inputs is None:
        checkpoint = replace(checkpoint, config=checkpoint.config.for_tasks())
        inputs = _text_inputs(args, checkpoint)
    values = trace(checkpoint, inputs, earlier=earlier)
    files.write_trace(args.out, values)
    passes = "forward and backward" if "loss" in values else "forward only, as there are no labels"
    print(f"Wrote {len(values)} tensors to {args.out}: {passes}.", file=sys.stderr)


def _use_golden_case(args: argparse.Namespace) -> None:
    """A case brings its own inputs. It is named by its folder, or as `check_port` names it."""
    if not Path(args.model).exists() and args.model in listed_cases():
        args.model = case_folder(args.model)
    if Path(args.model, CASE).is_file():
        args.input = Path(args.model, CASE)


def _text_inputs(args: argparse.Namespace, checkpoint: Checkpoint) -> dict[str, Any]:
    tokenizer = Model(checkpoint).tokenizer
    inputs = text_inputs(tokenizer, args.text, args.pair)
    token_1T = inputs["input_ids"]
    scene = make_scene([tokenizer.piece(id_) for id_ in token_1T[0]], targets=args.targets)
    check_targets(checkpoint.config, scene)
    inputs |= scene.keywords()
    if scene.targets and checkpoint.config.kind.predicts_tokens:
        inputs["labels"] = token_1T[:, sorted(scene.targets)]
    if args.label is not None:
        inputs["labels"] = _label(checkpoint.config, args.label)
    return inputs


def _label(config: ModelConfig, label: str) -> Any:
    if not config.kind.classifies:
        raise XLNetError("--label is for a classifier. Use --targets, or labels in --input FILE.")
    if config.problem == REGRESSION:
        try:
            return np.array([float(label)])
        except ValueError:
            raise XLNetError(f"--label is {label!r}, but this model needs a number.") from None
    if label not in config.labels:
        raise XLNetError(f"--label is {label!r}, but must be one of {', '.join(config.labels)}.")
    is_label_C = np.array(config.labels) == label
    one_class = config.problem.startswith("single")
    return np.flatnonzero(is_label_C)[:1] if one_class else is_label_C[None].astype(float)


def _compare(args: argparse.Namespace) -> int:
    reference, dump = files.read_trace(args.trace), files.read_dump(args.dump)
    if all(name.startswith(INPUT) or name not in reference for name in dump):
        raise XLNetError(
            f"{args.dump} holds none of the results in the trace, so nothing can be compared. "
            "Use the trace's names, such as layer0/attention/output.h or last_hidden_state."
        )
    if unknown := [name for name in dump if name not in reference]:
        warn(f"The trace lacks {len(unknown)} of the dump's names, such as {unknown[0]!r}.")
    found = list(errors(reference, dump))
    departed = [each for each in found if each.error > args.tolerance]
    if args.all:
        for each in found:
            print(f"{each.error:8.1e}  {'DEPARTS' if each in departed else 'ok':7}  {each.name}")
    if not departed:
        worst = max(found, key=lambda each: each.error)
        print(f"{len(found)} of the trace's {len(reference)} tensors were compared, and all agree.")
        print(f"The largest error is {worst.error:.1e}, in {worst.name}.")
        return 0
    print(departed[0])
    if agreed := found[: found.index(departed[0])]:
        print(f"Everything before it agrees: {len(agreed)} compared, up to {agreed[-1].name}.")
    return MISMATCH
