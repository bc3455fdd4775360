"""What `pretrain` and `finetune` share. `training/options.py` checks the values."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..tasks.records import to_json
from ..training.numpy_trainer import NumpyTrainer
from ..training.options import CHOICES
from ..training.ranks import leads
from ..training.run_folder import Progress
from ..training.trainer import NewTrainer
from .common import Parser

TrainerFor = Callable[[argparse.Namespace], NewTrainer]
AddOptions = Callable[[Parser], None]


def in_numpy(args: argparse.Namespace) -> NewTrainer:
    return NumpyTrainer


def add_training_options(parser: Parser) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="where to write the model")
    add("--resume", action="store_true", help="go on with the run in DIR, or else start it")
    add("--overwrite", action="store_true", help="replace the model in DIR")
    add("--checkpoint-every", type=int, metavar="N", help="steps (default: each minute)")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--quiet", action="store_true", help="show no progress")
    add("--json", action="store_true", help="print the result as one JSON object")

    group = parser.add_argument_group("the model")
    add = group.add_mutually_exclusive_group().add_argument
    add("--size", choices=CHOICES["size"], help="start from random weights (default: tiny)")
    add("--config", type=Path, metavar="FILE", help="likewise, in the shape of this config.json")
    add("--from", dest="source", metavar="MODEL", help="start from a checkpoint folder or hub id")
    add = group.add_argument
    add("--tokenizer", type=Path, metavar="PATH", help="default: MODEL's, or learn a vocabulary")
    add("--vocab-size", type=int, metavar="N", help="of a vocabulary that is learned")
    add("--dropout", type=float, metavar="P", help="default: the config's")

    add = parser.add_argument_group("the optimizer").add_argument
    add("--steps", type=int, metavar="N", help="the number of updates")
    add("--batch-size", type=int, metavar="N", help="rows that go through at once")
    add(
        "--accumulate",
        type=int,
        metavar="N",
        help="batches in an update (default: 1 for each rank)",
    )
    add("--learning-rate", type=float, metavar="RATE", help="at its peak (default: by size)")
    add("--warmup", type=float, metavar="SHARE", help="default: 0.1")
    add("--decay", choices=CHOICES["decay"], help="of the rate (default: linear)")
    add("--weight-decay", type=float, metavar="X", help="default: 0.01")
    add("--clip", type=float, metavar="NORM", help="default: 1; 0 for none")
    add("--layer-decay", type=float, metavar="X", help="each layer's rate over that of the next")


def keywords(args: argparse.Namespace, kind: type) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in kind.__annotations__}


def print_result(progress: Progress, args: argparse.Namespace) -> None:
    if not leads() or progress.result is None:
        return
    if args.json:
        print(to_json(progress.result))
        return
    for name, value in progress.result.items():
        print(f"{name}: {value:.4f}" if isinstance(value, float) else f"{name}: {value}")
