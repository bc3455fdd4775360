"""The options that `pretrain` and `finetune` share."""

import argparse
import json
import math
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..errors import XLNetError
from ..training.loop import Schedule
from ..training.run_folder import Output, Record
from ..training.start import SIZES, Origin
from .common import Parser, at_least


def between(low: float, high: float, *, ends: str) -> Callable[[str], float]:
    """An argument type. `ends` is interval notation: "(]" allows `high` but not `low`."""

    def number(text: str) -> float:
        value = float(text)
        if not (
            low < value < high or (value, ends[0]) == (low, "[") or (value, ends[1]) == (high, "]")
        ):
            raise argparse.ArgumentTypeError(
                f"must be in {ends[0]}{low}, {high}{ends[1]}, not {text}"
            )
        return value

    return number


def add_training_options(parser: Parser) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="where to write the model")
    add("--resume", action="store_true", help="go on with the run in DIR, or else start it")
    add("--overwrite", action="store_true", help="replace the model in DIR")
    add("--checkpoint-every", type=at_least(1), metavar="N", help="steps (default: each minute)")
    add("--seed", type=at_least(0), metavar="N", help="default: 0")
    add("--quiet", action="store_true", help="show no progress")
    add("--json", action="store_true", help="print the result as one JSON object")

    group = parser.add_argument_group("the model")
    add = group.add_mutually_exclusive_group().add_argument
    add("--size", choices=SIZES, help="start from random weights (default: tiny)")
    add("--config", type=Path, metavar="FILE", help="likewise, in the shape of this config.json")
    add("--from", dest="source", metavar="MODEL", help="start from a checkpoint folder or hub id")
    add = group.add_argument
    add("--tokenizer", type=Path, metavar="PATH", help="default: MODEL's, or learn a vocabulary")
    add("--vocab-size", type=at_least(32), metavar="N", help="of a vocabulary that is learned")
    add("--dropout", type=between(0, 1, ends="[)"), metavar="P", help="default: the config's")

    add = parser.add_argument_group("the optimizer").add_argument
    add("--steps", type=at_least(1), metavar="N", help="the number of updates")
    add("--batch-size", type=at_least(1), metavar="N", help="rows that go through at once")
    add("--accumulate", type=at_least(1), default=1, metavar="N", help="batches in one update")
    rate = between(0, math.inf, ends="()")
    add("--learning-rate", type=rate, metavar="RATE", help="at its peak (default: by size)")
    add("--warmup", type=between(0, 1, ends="[]"), metavar="SHARE", help="default: 0.1")
    add("--decay", choices=("linear", "cosine"), help="of the rate (default: linear)")
    add("--weight-decay", type=at_least(0, float), metavar="X", help="default: 0.01")
    add("--clip", type=at_least(0, float), metavar="NORM", help="default: 1; 0 for none")
    share = between(0, 1, ends="(]")
    add("--layer-decay", type=share, metavar="X", help="each layer's rate over that of the next")


def origin_of(args: argparse.Namespace) -> Origin:
    return Origin(**{field.name: getattr(args, field.name) for field in fields(Origin)})


def chosen_schedule(args: argparse.Namespace) -> dict[str, Any]:
    values = {field.name: getattr(args, field.name) for field in fields(Schedule)}
    return {name: value for name, value in values.items() if value is not None}


def checked_output(args: argparse.Namespace, *inputs: str | Path | None) -> Output:
    if args.resume and args.overwrite:
        raise XLNetError("--resume keeps a run and --overwrite replaces it. Give only one.")
    output = Output(args.out, args.resume, args.overwrite, args.checkpoint_every, args.quiet)
    output.check([*inputs, args.source, args.config, args.tokenizer])
    return output


def print_result(result: Record, args: argparse.Namespace) -> None:
    if args.json:
        print(json.dumps(result))
        return
    for name, value in result.items():
        print(f"{name}: {value:.4f}" if isinstance(value, float) else f"{name}: {value}")
