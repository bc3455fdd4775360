"""`xlnet-ref convert`: any checkpoint, written as a transformers-style folder."""

import argparse
from pathlib import Path

from ..checkpoint.families import FAMILIES
from ..checkpoint.initial import add_tokens
from ..checkpoint.load import load_checkpoint
from ..checkpoint.save import check_model_folder, save_checkpoint
from .common import (
    Commands,
    LoadOptions,
    add_command,
    add_flags,
    from_flags,
)


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "convert",
        "Write any checkpoint as a folder that transformers can load.",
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
        choices=[head.architecture for each in FAMILIES.values() for head in each.heads.values()],
        metavar="NAME",
        help="the head to keep; XLNetModel leaves out any layers on top of the backbone",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a model in DIR")
    add_flags(parser, LoadOptions)


def _run(args: argparse.Namespace) -> None:
    check_model_folder(args.folder, overwrite=args.overwrite, inputs=[args.model, args.tokenizer])
    overrides = {"architectures": [args.architecture]} if args.architecture else None
    options = from_flags(LoadOptions, args).given()
    checkpoint = load_checkpoint(args.model, overrides=overrides, **options)
    if args.add_tokens:
        checkpoint = add_tokens(checkpoint, args.add_tokens)
    save_checkpoint(checkpoint, args.folder, overwrite=args.overwrite, inputs=[args.model])
    count = sum(tensor.size for tensor in checkpoint.tensors.values())
    vocabulary = f"{len(checkpoint.tokenizer):,} tokens" if checkpoint.tokenizer else "no tokenizer"
    architecture = checkpoint.config.architecture
    print(f"Wrote {args.folder}: {architecture}, {count:,} parameters, {vocabulary}.")
