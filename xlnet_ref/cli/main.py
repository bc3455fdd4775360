"""The `xlnet-ref` program."""

import argparse
from collections.abc import Sequence

from ..model import Model, load
from . import conformance, convert, explain, finetune, pretrain, tasks
from .common import Parser, new_program, run_program

PROGRAM = "xlnet-ref"


def _add_model_options(parser: Parser) -> None:
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--revision", help="a branch, tag or commit, when MODEL is a hub id")


def _load(args: argparse.Namespace) -> Model:
    return load(args.model, dtype=args.dtype, revision=args.revision)


def main(argv: Sequence[str] | None = None) -> int:
    parser, commands = new_program(
        PROGRAM,
        "Train, run and inspect XLNet in NumPy.",
        f"{PROGRAM} finetune classify train.tsv --size tiny --out run",
    )
    for module in (pretrain, finetune, convert, explain, conformance):
        module.register(commands)
    tasks.register(commands, PROGRAM, _load, _add_model_options)
    return run_program(parser, argv)
