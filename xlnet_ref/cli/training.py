"""The commands `pretrain` and `finetune` of both programs."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..evaluation.report import tables
from ..options import Options
from ..text.formatting import to_json
from ..training.finetuning import TRAINING_TASKS, FinetuneOptions, run_finetuning
from ..training.held_out import START
from ..training.numpy_trainer import NumpyTrainer
from ..training.pretraining import PretrainOptions, run_pretraining
from ..training.ranks import leads
from ..training.run_folder import Progress
from ..training.trainer import NewTrainer
from .common import Commands, add_command, add_flags, from_flags

NUMPY_THREADS = (
    "There is no --threads, because NumPy fixes its threads as it loads: set OPENBLAS_NUM_THREADS."
)


def register(
    commands: Commands,
    program: str = "xlnet-ref",
    device: type[Options] = Options,
    trainer_for: Callable[[Any], NewTrainer] | None = None,
) -> None:
    """`trainer_for` takes the options `device`. Without it, NumPy trains."""

    def trainer(args: argparse.Namespace) -> NewTrainer:
        return trainer_for(from_flags(device, args)) if trainer_for else NumpyTrainer

    def pretrain(args: argparse.Namespace) -> None:
        options = from_flags(PretrainOptions, args)
        _print(run_pretraining(trainer(args), args.corpus, options), args)

    def finetune(args: argparse.Namespace) -> None:
        options = from_flags(FinetuneOptions, args)
        _print(run_finetuning(trainer(args), args.task, args.file, options), args)

    summary = "Train a language model on plain text, or on ids."
    example = f"{program} pretrain corpus.txt --size tiny --out lm"
    pretraining = add_command(commands, "pretrain", summary, example, pretrain)
    add = pretraining.add_argument
    add("corpus", type=Path, nargs="+", metavar="CORPUS", help="text files, or folders of them")
    add("--no-memory", dest="mem_len", action="store_const", const=0, help="same as --mem-len 0")

    summary = "Train a model for a task, on labelled examples."
    example = f"{program} finetune classify train.tsv --from lm --eval dev.tsv --out classifier"
    finetuning = add_command(commands, "finetune", summary, example, finetune)
    add = finetuning.add_argument
    add("task", choices=TRAINING_TASKS, help="what the model is to do")
    add("file", metavar="FILE", help="the labelled examples: a file, or a folder of them")

    for parser, options in (pretraining, PretrainOptions), (finetuning, FinetuneOptions):
        parser.add_argument("--json", action="store_true", help="print the result as one object")
        add_flags(parser, device, options)
        if not trainer_for:
            parser.description = f"{parser.description}\n{NUMPY_THREADS}"


def _print(progress: Progress, args: argparse.Namespace) -> None:
    if not leads() or progress.result is None:
        return
    if args.json:
        print(to_json(progress.result))
        return
    for name, value in progress.result.items():
        if not isinstance(value, dict | list) and not name.startswith(START):
            shown = f"{value:.4f}" if isinstance(value, float) else value
            start = progress.result.get(START + name)
            print(f"{name}: {shown}" + ("" if start is None else f" (at the start: {start:.4f})"))
    for row in tables(progress.result):
        print(row)
