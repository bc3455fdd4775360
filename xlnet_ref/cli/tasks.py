"""The task commands, which both programs have."""

import argparse
from collections.abc import Callable

from ..errors import XLNetError
from ..tasks.aggregation import AGGREGATIONS
from ..tasks.answer import MAX_ANSWER_LENGTH
from ..tasks.classify import TEMPLATE
from ..tasks.embed import POOLINGS
from ..tasks.generate import GENERATION_WINDOW, MAX_NEW_TOKENS
from ..tasks.inputs import WINDOW
from ..tasks.language import LEFT_TO_RIGHT, RANDOM
from ..tasks.methods import Tasks
from . import task_runs
from .bulk import add_bulk_options
from .common import Commands, Parser, add_command
from .reading import add_read_options


def register(
    commands: Commands,
    program: str,
    load: Callable[[argparse.Namespace], Tasks],
    add_options: Callable[[Parser], None],
) -> None:
    """`load` opens `args.model`, with whatever options `add_options` gave each command."""
    for task, summary, example, add_own_options in _COMMANDS:
        name = task.__name__
        parser = add_command(
            commands,
            name,
            summary,
            f"{program} {name} MODEL {example}",
            _handler(task, load),
            aliases=[name.replace("_", "-")] if "_" in name else [],
        )
        add = parser.add_argument
        add("model", metavar="MODEL")
        if task is task_runs.evaluate:
            add("file", metavar="FILE", help="examples with their answers; - is standard input")
        else:
            add("texts", nargs="*", default=[], metavar="TEXT")
            add("--input", metavar="FILE", help="read the inputs from a file; - is standard input")
        add("--json", action="store_true", help="print one JSON object a line")
        window = GENERATION_WINDOW if task is task_runs.generate else WINDOW
        add("--window", type=int, metavar="N", help=f"tokens read at once (default {window})")
        add_own_options(parser)
        if task is not task_runs.evaluate:
            add_bulk_options(parser)
        add_options(parser)
        add_read_options(parser)


def _handler(
    task: Callable[[Tasks, argparse.Namespace], None], load: Callable[[argparse.Namespace], Tasks]
) -> Callable[[argparse.Namespace], None]:
    def run(args: argparse.Namespace) -> None:
        if task is not task_runs.evaluate and bool(args.texts) == (args.input is not None):
            raise XLNetError(
                "Give either TEXT after the model, or --input FILE (- is standard input)."
            )
        task(load(args), args)

    return run


def _max_length(parser: Parser) -> None:
    parser.add_argument(
        "--max-length", type=int, metavar="N", help="cut inputs to N tokens (default: read all)"
    )


def _pairs(parser: Parser) -> None:
    parser.add_argument("--pair", metavar="TEXT", help="a second text, to go with each input")
    _max_length(parser)


def _threshold(parser: Parser) -> None:
    parser.add_argument(
        "--threshold", type=float, metavar="P", help="for multiple labels (default 0.5)"
    )


def _classify(parser: Parser) -> None:
    _threshold(parser)
    _pairs(parser)


def _zero_shot(parser: Parser) -> None:
    add = parser.add_argument
    add("--labels", required=True, metavar="A,B,...", help="the labels to choose from")
    add("--template", metavar="TEXT", help=f"the hypothesis (default {TEMPLATE!r})")
    add("--multi-label", action="store_true", help="judge each label on its own")
    add("--entailment", metavar="LABEL", help="the model's name for entailment")
    _max_length(parser)


def _embed(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--pooling",
        choices=POOLINGS,
        help="none gives a vector for each token (default: the folder's own steps, or mean)",
    )
    add("--layer", type=int, metavar="N", help="0 is the embeddings (default -1, the last)")
    add("--normalize", action=argparse.BooleanOptionalAction, help="scale vectors to length 1")
    _pairs(parser)


def _tag(parser: Parser) -> None:
    parser.add_argument(
        "--aggregation", choices=AGGREGATIONS, help="group tokens as transformers' pipeline does"
    )


def _spans(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--max-answer-length",
        type=int,
        metavar="N",
        help=f"in tokens (default {MAX_ANSWER_LENGTH}, or 15 with --like)",
    )
    add(
        "--no-answer-threshold",
        type=float,
        metavar="P",
        help="1 always answers (default 0.5, or 1 with --like)",
    )
    add("--stride", type=int, metavar="N", help="tokens between the starts of an answer's windows")


def _answer(parser: Parser) -> None:
    parser.add_argument("--context", metavar="TEXT", help="the passage that each question is about")
    parser.add_argument("--top-k", type=int, metavar="K", help="spans to list (default 1)")
    _spans(parser)


def _evaluate(parser: Parser) -> None:
    for add_options in (_max_length, _threshold, _tag, _spans):
        add_options(parser)


def _choose(parser: Parser) -> None:
    parser.add_argument("--context", metavar="TEXT", help="the passage that each question is about")
    parser.add_argument("--option", action="append", metavar="TEXT", help="give it for each option")
    _max_length(parser)


def _order(parser: Parser, what: str) -> None:
    def order(text: str) -> str | list[int]:
        return text if text in (LEFT_TO_RIGHT, RANDOM) else [int(n) for n in text.split(",")]

    parser.add_argument(
        "--order", type=order, help=f"{LEFT_TO_RIGHT} (default), {RANDOM}, or {what} like 2,0,1"
    )


def _sampling(parser: Parser) -> None:
    add = parser.add_argument
    add("--temperature", type=float, metavar="T", help="default 1 when sampling; 0 is greedy")
    add("--top-p", type=float, metavar="P", help="sample from the fewest tokens that reach P")
    add("--seed", type=int, metavar="N", help="sample repeatably")


def _fill(parser: Parser) -> None:
    add = parser.add_argument
    add("--top-k", type=int, metavar="K", help="fillings to list (5), or tokens to sample from")
    _sampling(parser)
    add("--samples", type=int, metavar="N", help="sample this many fillings (default 1)")
    _order(parser, "the blanks' numbers")


def _score(parser: Parser) -> None:
    def span(text: str) -> tuple[int, int]:
        start, end = map(int, text.split(":"))
        return start, end

    add = parser.add_argument
    _order(parser, "positions")
    add("--seed", type=int, metavar="N", help="of a random order (default 0)")
    add(
        "--span",
        type=span,
        action="append",
        metavar="START:END",
        help="score only these characters, given the rest; give it for each span",
    )


def _generate(parser: Parser) -> None:
    add = parser.add_argument
    add("--max-new-tokens", type=int, metavar="N", help=f"default {MAX_NEW_TOKENS}")
    add("--top-k", type=int, metavar="K", help="sample from the K likeliest tokens")
    _sampling(parser)
    add("--repetition-penalty", type=float, metavar="X", help="above 1 avoids repeats (default 1)")
    add("--stop", action="append", metavar="TEXT", help="a string, or a token such as '<eod>'")
    add("--priming", metavar="TEXT", help="a passage to read first, which steadies short prompts")
    add("--reread", type=int, metavar="N", help="last tokens read at each step (default 2)")


_COMMANDS: list[
    tuple[Callable[[Tasks, argparse.Namespace], None], str, str, Callable[[Parser], None]]
] = [
    (task_runs.classify, "Label texts or pairs, or predict a number.", '"A fine film."', _classify),
    (
        task_runs.zero_shot,
        "Choose among any labels with an entailment model.",
        '"We won 2-0." --labels sport,politics',
        _zero_shot,
    ),
    (task_runs.embed, "Turn texts into vectors.", "--input texts.txt --json", _embed),
    (
        task_runs.tag,
        "Find entities, with character offsets.",
        '"Ada lived in London."',
        _tag,
    ),
    (
        task_runs.answer,
        "Answer questions with a span of their context.",
        '"Where did Ada live?" --context "Ada lived in London."',
        _answer,
    ),
    (
        task_runs.choose,
        "Answer multiple-choice questions.",
        '"Ice is" --option cold --option hot',
        _choose,
    ),
    (
        task_runs.fill,
        "Fill each <mask> with a token, jointly.",
        '"<mask> <mask> is a city."',
        _fill,
    ),
    (
        task_runs.score,
        "Give each text's log-likelihood, token count and perplexity.",
        '"New York is a city."',
        _score,
    ),
    (task_runs.generate, "Continue a prompt.", '"New York is" --top-p 0.9 --seed 1', _generate),
    (task_runs.evaluate, "Measure a model on a file with answers.", "dev.tsv --json", _evaluate),
]
