"""A command for each task, and `evaluate`. Both programs have them."""

import argparse
from collections.abc import Callable, Collection
from dataclasses import fields, replace
from functools import partial
from typing import Any

from ..bulk import runner
from ..bulk.job import BulkJob
from ..call.backend import Backend
from ..errors import XLNetError
from ..tasks.task import TASKS, Task
from ..text.formatting import line, to_json
from ..text.readers import ReadOptions
from .common import Commands, Parser, add_command, add_flags, from_flags

Load = Callable[[argparse.Namespace], Backend]
# What may differ when a job is resumed: it changes no result, or its effect shows in the inputs.
_FREE = {
    *("run", "model", "texts", "input", "json", "threads", "pack_weights", "workers"),
    *(entry.name for kind in (runner.BulkOptions, ReadOptions) for entry in fields(kind)),
}


def register(
    commands: Commands,
    program: str,
    load: Load,
    add_model_options: Callable[[Parser], None],
    only: Collection[str] = (),
) -> list[Parser]:
    """`load` opens `args.model`, by the flags that `add_model_options` adds. Gives the parsers."""

    def command(name: str, summary: str, example: str, run: Any) -> Parser:
        aliases = [name.replace("_", "-")] if "_" in name else []
        example = f"{program} {name} MODEL {example}"
        parser = add_command(commands, name, summary, example, partial(run, load), aliases=aliases)
        parser.add_argument("model", metavar="MODEL")
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")
        return parser

    parsers = []
    for task in (TASKS[name] for name in only or TASKS):
        parser = command(task.name, task.summary, task.example, partial(_run, task))
        parser.add_argument("texts", nargs="*", default=[], metavar="TEXT")
        parser.add_argument("--input", metavar="FILE", help="read the inputs from it; - is stdin")
        add_flags(parser, task.input, task.option_class)
        add_model_options(parser)
        add_flags(parser, runner.BulkOptions, ReadOptions)
        parsers.append(parser)
    if not only:
        from ..evaluation.evaluate import EvaluateOptions  # which imports every task

        summary = "Evaluate a model on a file with answers."
        parser = command("evaluate", summary, "dev.tsv --json", _evaluate)
        parser.add_argument("file", metavar="FILE", help="examples with their answers; - is stdin")
        add_flags(parser, EvaluateOptions)
        add_model_options(parser)
        add_flags(parser, ReadOptions)
    return parsers


def _run(task: Task[..., Any], load: Load, args: argparse.Namespace) -> None:
    if bool(args.texts) == (args.input is not None):
        raise XLNetError("Give either TEXT after the model, or --input FILE (- is standard input).")
    options, output = from_flags(task.option_class, args), from_flags(runner.BulkOptions, args)
    given = from_flags(task.input, args), from_flags(ReadOptions, args)
    keep = [*dict.fromkeys(output.keep or ())]
    job = BulkJob(load(args), task, options, *given, keep, output.on_error == "mark")
    if elsewhere := vars(args).get("runner"):  # xlnet-onnx can hand a job to Ray
        elsewhere(job, args)
    elif hasattr(options, "stream") and not (args.input or args.json or output.given()):
        runner.stream(job, args.texts)
    else:
        flags = {name: x for name, x in vars(args).items() if x is not None and name not in _FREE}
        settings = {"--" + name.replace("_", "-"): value for name, value in flags.items()}
        runner.run(
            job, runner.Invocation(args.texts, args.input, args.model, args.json, settings), output
        )


def _evaluate(load: Load, args: argparse.Namespace) -> None:
    from ..evaluation.evaluate import EvaluateOptions, evaluate
    from ..evaluation.report import tables

    given = replace(from_flags(EvaluateOptions, args), progress=True)
    reading = from_flags(ReadOptions, args)
    metrics = evaluate(load(args), args.file, reading, given, given, targets=given.targets)
    if args.json:
        print(to_json(metrics))
        return
    for name, value in metrics.items():
        if not isinstance(value, dict | list):
            print(line([name, f"{value:.4f}" if isinstance(value, float) else value]))
    for row in tables(metrics):
        print(row)
