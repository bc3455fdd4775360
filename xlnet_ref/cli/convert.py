"""`xlnet-ref convert`: any checkpoint, written as a transformers-style folder."""

import argparse
from pathlib import Path

from ..atomic import check_free
from ..checkpoint.config import ARCHITECTURES
from ..errors import XLNetError
from .common import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "convert",
        "Write any XLNet checkpoint as a folder that transformers can load.",
        "xlnet-ref convert xlnet_cased_L-12_H-768_A-12 xlnet-base --add-tokens '[E1]' '[E2]'",
        _run,
    )
    parser.add_argument("model", metavar="MODEL", help="a folder or a hub id")
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder to write")
    parser.add_argument(
        "--add-tokens",
        nargs="+",
        action="extend",
        metavar="TOKEN",
        help="never split these, and give each new one an embedding",
    )
    parser.add_argument(
        "--architecture",
        choices=list(ARCHITECTURES.values()),
        metavar="NAME",
        help="the head to keep: %(choices)s",
    )
    parser.add_argument("--revision", help="a branch, tag or commit on the hub")
    parser.add_argument("--overwrite", action="store_true", help="replace a model in DIR")


def _run(args: argparse.Namespace) -> None:
    from ..checkpoint.folder import CONFIG
    from ..checkpoint.load import load_checkpoint
    from ..checkpoint.resize import add_tokens
    from ..checkpoint.save import save_checkpoint

    source = Path(args.model)
    if source.exists() and source.resolve().is_relative_to(args.folder.resolve()):
        raise XLNetError(f"Writing {args.folder} would delete the source. Choose another folder.")
    check_free(args.folder, overwrite=args.overwrite, marker=CONFIG)
    overrides = {"architectures": [args.architecture]} if args.architecture else None
    checkpoint = load_checkpoint(args.model, revision=args.revision, overrides=overrides)
    if args.add_tokens:
        checkpoint = add_tokens(checkpoint, args.add_tokens)
    save_checkpoint(checkpoint, args.folder, overwrite=args.overwrite)
    count = sum(tensor.size for tensor in checkpoint.tensors.values())
    vocabulary = f"{len(checkpoint.tokenizer):,} tokens" if checkpoint.tokenizer else "no tokenizer"
    architecture = ARCHITECTURES[checkpoint.config.head]
    print(f"Wrote {args.folder}: {architecture}, {count:,} parameters, {vocabulary}.")
