"""`xlnet-ref pretrain`."""

import argparse
from dataclasses import replace
from pathlib import Path

from ..call.limits import check_size
from ..checkpoint.config import OBJECTIVES
from ..errors import XLNetError
from ..training.corpus import corpus_files, corpus_lines
from ..training.loop import Schedule
from ..training.pretraining import pretrain
from ..training.rows import MARKERS, Recipe
from ..training.start import Size, language_model, nearest_size, starting_point
from . import training
from .common import Commands, add_command, at_least
from .reading import add_read_options, read_options


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "pretrain",
        "Train a language model on plain text.",
        "xlnet-ref pretrain corpus.txt --size tiny --out lm",
        _run,
    )
    add = parser.add_argument
    add("corpus", type=Path, nargs="+", metavar="CORPUS", help="text files, or folders of them")
    add("--eval", type=Path, metavar="FILE", help="held-out text (default: the corpus's last 2%%)")
    training.add_training_options(parser)
    add = parser.add_argument_group("the objective").add_argument
    add("--objective", choices=OBJECTIVES, help="default: plm, or that of MODEL")
    add("--length", type=at_least(8), metavar="N", help="tokens in a row (default: by size)")
    add("--reuse-len", type=at_least(1), metavar="N", help="the reused part (default: half)")
    add("--mem-len", type=at_least(0), metavar="N", help="tokens in memory (default: by size)")
    add("--perm-size", type=at_least(1), metavar="N", help="the longest stretch that is shuffled")
    share = training.between(0, 1, ends="(]")
    add("--target-share", type=share, metavar="P", help="default: 1/6 for plm, 0.15 for mlm")
    add("--no-memory", dest="mem_len", action="store_const", const=0, help="same as --mem-len 0")
    either = argparse.BooleanOptionalAction
    add("--spans", action=either, help="targets are spans of whole words (default: for plm)")
    add("--bi-data", action=either, help="half of each batch is reversed (default: not for ar)")
    add("--next-sentence", action="store_true", help="add next-sentence prediction")
    add_read_options(parser)


def _run(args: argparse.Namespace) -> None:
    files = corpus_files(args.corpus)
    held_out = corpus_files([args.eval] if args.eval else [])
    output = training.checked_output(args, *args.corpus, args.eval)
    if inside := [
        path for path in args.corpus if args.out.resolve().is_relative_to(path.resolve())
    ]:
        raise XLNetError(f"--out is inside the corpus {inside[0]}. Choose another folder.")
    origin, options = training.origin_of(args), read_options(args)
    start = starting_point(origin, lambda: corpus_lines(files, options), output)
    size = nearest_size(start.config)
    recipe = _recipe(args, args.objective or start.config.objective, size)
    rate = size.tuning_rate if args.source else size.rate
    schedule = replace(Schedule(size.steps, rate), **training.chosen_schedule(args))
    model = language_model(start, origin, recipe.objective, recipe.mem_len, schedule.seed)
    targets = round(recipe.target_share * recipe.length)
    check_size(model.config, recipe.batch_size, recipe.length, targets, recipe.mem_len)
    training.print_result(pretrain(model, files, held_out, options, recipe, schedule, output), args)


def _recipe(args: argparse.Namespace, objective: str, size: Size) -> Recipe:
    if objective == "ar" and (args.target_share or args.spans or args.perm_size):
        raise XLNetError(
            "Under --objective ar every token is a target, in one order. "
            "Leave out --target-share, --spans and --perm-size."
        )
    length = args.length or size.length
    reuse_len = args.reuse_len or length // 2
    if reuse_len > (most := length - MARKERS - 2):
        if args.reuse_len:
            raise XLNetError(f"--reuse-len leaves no room for two segments. Use at most {most}.")
        reuse_len = most
    shorter_part = min(reuse_len, length - reuse_len)
    if (args.perm_size or 0) > shorter_part:
        raise XLNetError(f"--perm-size must fit both parts of a row. Use at most {shorter_part}.")
    recipe = Recipe(
        objective=objective,
        batch_size=args.batch_size or size.batch_size,
        accumulate=args.accumulate,
        length=length,
        reuse_len=reuse_len,
        mem_len=size.mem_len if args.mem_len is None else args.mem_len,
        perm_size=args.perm_size or shorter_part,
        target_share=args.target_share or {"plm": 1 / 6, "mlm": 0.15, "ar": 1.0}[objective],
        spans=objective == "plm" if args.spans is None else args.spans,
        bi_data=objective != "ar" if args.bi_data is None else args.bi_data,
        next_sentence=args.next_sentence,
    )
    if recipe.bi_data and recipe.batch_size % 2:
        raise XLNetError(
            "Half of each batch is reversed. Use an even --batch-size, or --no-bi-data."
        )
    return recipe
