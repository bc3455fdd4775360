"""The `xlnet-ref` program."""

import argparse
from collections.abc import Sequence

from ..methods import backend_of
from ..model import Model, load
from . import attribute, conformance, convert, explain, tasks, training
from .common import (
    LoadOptions,
    Parser,
    add_flags,
    from_flags,
    new_program,
    run_program,
)

PROGRAM = "xlnet-ref"


def _add_model_options(parser: Parser) -> None:
    parser.group("the model").add_argument(
        "--dtype", choices=["float32", "float64"], default="float32"
    )
    add_flags(parser, LoadOptions)


def _load(args: argparse.Namespace) -> Model:
    return load(args.model, dtype=args.dtype, **from_flags(LoadOptions, args).given())


def main(argv: Sequence[str] | None = None) -> int:
    parser, commands = new_program(
        PROGRAM,
        "Train, run and inspect XLNet in NumPy.",
        f"{PROGRAM} finetune classify train.tsv --size tiny --out run",
    )
    for module in (training, convert, explain, conformance):
        module.register(commands)
    tasks.register(commands, PROGRAM, lambda args: backend_of(_load(args)), _add_model_options)
    attribute.register(commands, _load, _add_model_options)
    return run_program(parser, argv)
