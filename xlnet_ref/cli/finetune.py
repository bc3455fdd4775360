"""The `finetune` command of both programs."""

import argparse

from ..training.finetuning import READERS, run_finetuning
from ..training.options import CHOICES, FinetuneOptions
from . import training
from .common import Commands, add_command, add_label_options
from .reading import add_read_options


def register(
    commands: Commands,
    program: str = "xlnet-ref",
    trainer_for: training.TrainerFor = training.in_numpy,
    add_options: training.AddOptions | None = None,
) -> None:
    def run(args: argparse.Namespace) -> None:
        options = training.keywords(args, FinetuneOptions)
        training.print_result(
            run_finetuning(trainer_for(args), args.task, args.file, options), args
        )

    parser = add_command(
        commands,
        "finetune",
        "Train a model for a task, on labelled examples.",
        f"{program} finetune classify train.tsv --from lm --eval dev.tsv --out classifier",
        run,
    )
    add = parser.add_argument
    add("task", choices=READERS, help="what the model is to do")
    add("file", metavar="FILE", help="the labelled examples: a file, or a folder of them")
    add("--eval", metavar="FILE", help="held-out examples, to measure the model on")
    add("--epochs", type=int, metavar="N", help="default: 3 (a new tagger: 10); 200 steps at least")
    add("--head", choices=CHOICES["head"], help="for answer (default: MODEL's, or XLNet's beam)")
    add("--window", type=int, metavar="N", help="split longer examples (default: 512 tokens)")
    add("--max-length", type=int, metavar="N", help="instead, cut them off at N tokens")
    add_label_options(parser)
    if add_options:
        add_options(parser)
    training.add_training_options(parser)
    add_read_options(parser)
