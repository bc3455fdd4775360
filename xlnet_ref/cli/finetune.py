"""`xlnet-ref finetune`."""

import argparse

from ..call.limits import check_window
from ..errors import XLNetError
from ..text.layout import MIN_WINDOW
from ..training.examples import READERS
from ..training.finetuning import Lesson, finetune
from . import training
from .common import Commands, add_command, at_least
from .reading import add_read_options, read_options


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "finetune",
        "Train a model for a task, on labelled examples.",
        "xlnet-ref finetune classify train.tsv --from lm --eval dev.tsv --out classifier",
        _run,
    )
    add = parser.add_argument
    add("task", choices=READERS, help="what the model is to do")
    add("file", metavar="FILE", help="the labelled examples")
    add("--eval", metavar="FILE", help="held-out examples, to measure the model on")
    add(
        "--epochs",
        type=at_least(1),
        metavar="N",
        help="default: 3 (a new tagger: 10); 200 steps at least",
    )
    add("--head", choices=("beam", "span"), help="for answer (default: MODEL's, or beam)")
    length = at_least(MIN_WINDOW)
    add("--window", type=length, metavar="N", help="split longer examples (default: 512 tokens)")
    add("--max-length", type=length, metavar="N", help="instead, cut them off at N tokens")
    training.add_training_options(parser)
    add_read_options(parser)


def _run(args: argparse.Namespace) -> None:
    for given, problem in (
        (args.steps and args.epochs, "Give --steps or --epochs, not both."),
        (args.window and args.max_length, "Give --window or --max-length, not both."),
        (args.head and args.task != "answer", "--head is for `finetune answer`. Leave it out."),
        (args.eval == "-", "--eval is read more than once. Name a file."),
    ):
        if given:
            raise XLNetError(problem)
    lesson = Lesson(
        task=args.task,
        path=args.file,
        held_out_path=args.eval,
        options=read_options(args),
        answer_head=args.head,
        window=args.window or Lesson.window,
        max_length=args.max_length,
        batch_size=args.batch_size or Lesson.batch_size,
        accumulate=args.accumulate,
        epochs=args.epochs,
    )
    check_window(lesson.max_length or lesson.window)
    output = training.checked_output(args, args.file, args.eval)
    result = finetune(training.origin_of(args), lesson, training.chosen_schedule(args), output)
    training.print_result(result, args)
