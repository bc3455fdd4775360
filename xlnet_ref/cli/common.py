"""What both programs share: subcommands, flags, and how a run ends."""

import argparse
import io
import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields
from functools import partial
from typing import Any, NoReturn, TypeAlias

from ..checkpoint.config import PROBLEMS
from ..errors import FLAGS, XLNetError, XLNetWarning
from ..options import (
    Given,
    Options,
    bool_option,
    choice_option,
    comma_separated,
    option,
    rule_of,
    str_option,
)
from ..startup import INTERRUPTED
from ..text.readers import LOG
from ..text.tokenizer.settings import TRANSFORMERS
from ..version import __version__

MISMATCH, USAGE_ERROR, PIPE_CLOSED = 1, 2, 141
_MAX_REPORTS = 10  # a corpus may have thousands of files


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one message, and lets options stand between positional arguments."""

    _intermixing = False

    def group(self, title: str) -> Any:
        """The flags under this heading in --help. Those without one come first."""
        found = [group for group in self._action_groups if group.title == title]
        return found[0] if found else self.add_argument_group(title) if title else self

    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR, f"error: {message}. See `{self.prog} --help`.\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._intermixing or self._subparsers:
            return super().parse_known_args(args, namespace)
        self._intermixing = True
        try:  # a command refuses unknown flags itself, so that the message names its own --help
            parse = self.parse_args if "--" in (args or ()) else self.parse_intermixed_args
            return parse(args, namespace), []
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
    parser.set_defaults(run=partial(_naming_flags, parser, run))
    return parser


def _naming_flags(parser: Parser, run: Handler, args: argparse.Namespace) -> int | None:
    """While a command runs, messages name an option by that command's flag."""
    before = FLAGS.set({x.dest: x.option_strings[0] for x in parser._actions if x.option_strings})
    try:
        return run(args)
    finally:
        FLAGS.reset(before)


def add_flags(parser: Parser, *kinds: type[Options]) -> None:
    """A flag for each field that has one, under the title of the class that declares it."""
    for kind in kinds:
        added = set()
        for owner in kind.__mro__:
            title = vars(owner).get("title", "")
            for entry in fields(kind):
                rule, is_own = rule_of(entry), entry.name in vars(owner).get("__annotations__", ())
                if not is_own or entry.name in added or rule.argument is None:
                    continue
                added.add(entry.name)
                argument = {key: x for key, x in rule.argument.items() if key != "split"}
                flag = argument.pop("flag", "--" + entry.name.replace("_", "-"))
                has_default = (
                    entry.default not in (None, "", MISSING) and entry.default is not False
                )
                help = f"{rule.help} (default: {entry.default})" if has_default else rule.help
                argument |= {"help": help.replace("%", "%%"), "required": entry.default is MISSING}
                parser.group(title).add_argument(flag, dest=entry.name, **argument)


def from_flags(kind: type[Given], args: argparse.Namespace) -> Given:
    given = {}
    for entry in fields(kind):
        if (argument := rule_of(entry).argument) is not None:
            value = vars(args)[entry.name]
            given[entry.name] = comma_separated(value) if argument.get("split") else value
    return kind.of(**given)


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


@dataclass(frozen=True, kw_only=True)
class HubOptions(Options):
    title = "the model"

    revision: str | None = str_option(None, "a branch, tag or commit, for a hub id", "NAME")


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    title = "the model"

    label_names: Sequence[str] | None = option(
        None, "a name for each class or tag, in order", type=comma_separated, metavar="A,B,..."
    )
    problem_type: str | None = choice_option(None, "what a classifier predicts", tuple(PROBLEMS))


@dataclass(frozen=True, kw_only=True)
class LoadOptions(HubOptions, LabelOptions):
    """Keywords of `load` and `export`."""

    title = "preprocessing (default: as the model was trained)"

    tokenizer: str | None = str_option(None, "a folder, a file or a hub id", "PATH")
    like: str | None = choice_option(None, "answer as its pipelines do", (TRANSFORMERS,))
    segment_ids: bool | None = bool_option(None, "whether the model gets token type ids")
    special_tokens: bool | None = bool_option(None, "whether a literal <sep> is that token")


def at_least(low: float, kind: Callable[[str], Any] = int) -> Callable[[str], Any]:
    """An argument type: a finite number that is not below `low`."""

    def number(text: str) -> Any:
        value = kind(text)
        if not low <= value < math.inf:
            raise argparse.ArgumentTypeError(f"must be at least {low}, not {text}")
        return value

    return number


def run_program(parser: Parser, argv: Sequence[str] | None) -> int:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a file or a pipe its code page
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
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
    return USAGE_ERROR


@contextmanager
def reporting() -> Iterator[None]:
    """Within the block, the readers say on standard error what they read, once for each file."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(said)
        if count < _MAX_REPORTS:
            said.add(record.getMessage())
        return len(said) > count

    handler, before = logging.StreamHandler(sys.stderr), (LOG.handlers, LOG.level)
    handler.addFilter(is_new)
    LOG.handlers = [handler]  # not added: the demo runs commands inside a command
    LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOG.handlers = before[0]
        LOG.setLevel(before[1])


def _say(message: str) -> None:
    print(message, file=sys.stderr)
