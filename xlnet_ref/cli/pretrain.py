"""The `pretrain` command of both programs."""

import argparse
from pathlib import Path

from ..training.options import CHOICES, PretrainOptions
from ..training.pretraining import run_pretraining
from . import training
from .common import Commands, add_command
from .reading import add_read_options


def register(
    commands: Commands,
    program: str = "xlnet-ref",
    trainer_for: training.TrainerFor = training.in_numpy,
    add_options: training.AddOptions | None = None,
) -> None:
    def run(args: argparse.Namespace) -> None:
        options = training.keywords(args, PretrainOptions)
        training.print_result(run_pretraining(trainer_for(args), args.corpus, options), args)

    parser = add_command(
        commands,
        "pretrain",
        "Train a language model on plain text, or on ids.",
        f"{program} pretrain corpus.txt --size tiny --out lm",
        run,
    )
    add = parser.add_argument
    add("corpus", type=Path, nargs="+", metavar="CORPUS", help="text files, or folders of them")
    add("--eval", type=Path, metavar="FILE", help="held-out text (default: the corpus's last 2%%)")
    add("--ids", action="store_true", help="each line is a sequence of ids, such as 17 4 250")
    if add_options:
        add_options(parser)
    training.add_training_options(parser)
    add = parser.add_argument_group("the objective").add_argument
    add("--objective", choices=CHOICES["objective"], help="default: plm, or that of MODEL")
    add("--length", type=int, metavar="N", help="tokens in a row (default: by size)")
    add("--reuse-len", type=int, metavar="N", help="the reused part (default: half)")
    add("--mem-len", type=int, metavar="N", help="tokens in memory (default: by size)")
    add("--perm-size", type=int, metavar="N", help="the longest stretch that is shuffled")
    add("--target-share", type=float, metavar="P", help="default: 1/6 for plm, 0.15 for mlm")
    add("--no-memory", dest="mem_len", action="store_const", const=0, help="same as --mem-len 0")
    either = argparse.BooleanOptionalAction
    add("--spans", action=either, help="targets are spans of whole words (default: for plm)")
    add("--bi-data", action=either, help="half of each batch is reversed (default: not for ar)")
    add("--next-sentence", action="store_true", help="add next-sentence prediction")
    add_read_options(parser)
