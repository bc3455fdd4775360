"""`xlnet-ref attribute`: which words drove a label."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..errors import XLNetError
from ..explain import highlights
from ..model import Model
from ..tasks.attribute import AttributeOptions
from ..tasks.inputs import PairInput
from ..text.formatting import to_json
from ..text.readers import ReadOptions
from .common import Commands, Parser, add_command, add_flags, from_flags

Load = Callable[[argparse.Namespace], Model]


def register(commands: Commands, load: Load, add_model_options: Callable[[Parser], None]) -> None:
    summary = "Show which words drove a classifier's label."
    example = 'xlnet-ref attribute MODEL "A fine film." --out words.html'
    parser = add_command(commands, "attribute", summary, example, partial(_attribute, load))
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("texts", nargs="*", default=[], metavar="TEXT")
    add("--input", metavar="FILE", help="read the inputs from it; - is stdin")
    add("--json", action="store_true", help="print one JSON object a line")
    add("--out", type=Path, metavar="FILE", help="also write a page, as .html")
    add_flags(parser, PairInput, AttributeOptions)
    add_model_options(parser)
    add_flags(parser, ReadOptions)


def _attribute(load: Load, args: argparse.Namespace) -> None:
    from ..text.readers.opening import read_source
    from ..text.readers.source import Source

    if bool(args.texts) == (args.input is not None):
        raise XLNetError("Give either TEXT after the model, or --input FILE (- is standard input).")
    if args.out:
        if args.out.suffix.lower() not in (".html", ".htm"):
            raise XLNetError(f"{args.out} must end in .html.")
        highlights.check_page(args.out, [args.input])
    pairs, options = from_flags(PairInput, args), from_flags(AttributeOptions, args).given()
    texts = pairs.items(args.texts) or read_source(
        Source(from_flags(ReadOptions, args)), args.input, pairs.read
    )
    model, results = load(args), []
    coloured = (sys.stdout.isatty() or "FORCE_COLOR" in os.environ) and "NO_COLOR" not in os.environ
    for text in texts:
        results += model.attribute([text], **options)
        shown = highlights.as_lines(results[-1], coloured=coloured)
        print(to_json(vars(results[-1])) if args.json else shown, flush=True)
    if args.out:
        highlights.write_page(args.out, results)
