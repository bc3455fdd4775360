"""What both programs share: subcommands, argument types, and how a run ends."""

import argparse
import io
import math
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from ..checkpoint.config import PROBLEMS
from ..errors import XLNetError, XLNetWarning
from ..startup import INTERRUPTED
from ..text.manner import TRANSFORMERS
from ..version import __version__
from .reading import reporting

MISMATCH, MISTAKE, PIPE_CLOSED = 1, 2, 141


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one message, and lets options stand between positional arguments."""

    _intermixing = False

    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"error: {message}. See `{self.prog} --help`.\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._intermixing or self._subparsers or "--" in (args or ()):
            return super().parse_known_args(args, namespace)
        self._intermixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._intermixing = False


Commands: TypeAlias = "argparse._SubParsersAction[Parser]"
Handler = Callable[[argparse.Namespace], int | None]


def new_program(name: str, summary: str, example: str) -> tuple[Parser, Commands]:
    parser = Parser(prog=name, **_help(summary, example))
    _add_version(parser)
    return parser, parser.add_subparsers(metavar="COMMAND", required=True)


def add_command(
    commands: Commands,
    name: str,
    summary: str,
    example: str,
    run: Handler,
    *,
    aliases: Sequence[str] = (),
) -> Parser:
    """`run` may return an exit status; None is success."""
    parser = commands.add_parser(name, help=summary, aliases=aliases, **_help(summary, example))
    _add_version(parser)
    parser.set_defaults(run=run)
    return parser


def _help(summary: str, example: str) -> dict[str, Any]:
    return {
        "description": summary,
        "epilog": f"example:\n  {example}",
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,  # an abbreviation would stop working once a similar flag is added
    }


def _add_version(parser: Parser) -> None:
    program = parser.prog.split()[0]
    parser.add_argument("--version", action="version", version=f"{program} {__version__}")


def add_manner_options(parser: Parser) -> None:
    add = parser.add_argument_group("asking the model as it was trained").add_argument
    either = argparse.BooleanOptionalAction
    add("--like", choices=[TRANSFORMERS], help="answer as its pipelines do for this folder")
    add("--segment-ids", action=either, help="whether the model is told each token's segment")
    add("--special-tokens", action=either, help="whether a literal <sep> in a text is that token")


def manner_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("like", "segment_ids", "special_tokens")}


def add_label_options(parser: Parser) -> None:
    parser.add_argument(
        "--label-names",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="A,B,...",
        help="a name for each numbered class or tag, in the order of the numbers",
    )
    parser.add_argument("--problem-type", choices=list(PROBLEMS), help="what a classifier predicts")


def label_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("label_names", "problem_type")}


def at_least(low: float, kind: Callable[[str], Any] = int) -> Callable[[str], Any]:
    """An argument type: a finite number that is not below `low`."""

    def number(text: str) -> Any:
        value = kind(text)
        if not low <= value < math.inf:
            raise argparse.ArgumentTypeError(f"must be at least {low}, not {text}")
        return value

    return number


def run_program(parser: Parser, argv: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), reporting():
            warnings.simplefilter("default", XLNetWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            args = parser.parse_args(argv)
            status: int | None = args.run(args)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:
        # Python flushes standard output once more on exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        return INTERRUPTED
    except XLNetError as error:
        _say(f"error: {error}")
    except OSError as error:
        _say(f"error: {error}. Check the path, its permissions and the free space.")
    except MemoryError:
        _say("error: out of memory. Use a smaller batch, window or model.")
    return MISTAKE


def _say(message: str) -> None:
    print(message, file=sys.stderr)
