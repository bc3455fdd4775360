"""`xlnet-ref explain`: masks, streams, offsets, attention and predictions, printed or drawn."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..checkpoint.load import load_checkpoint
from ..errors import XLNetError, import_extra
from ..explain import tables
from ..explain.scene import Guesses, Reading, Scene, check_targets, make_scene, text_inputs
from ..model import Model
from ..spec.arrays import Array
from ..spec.config import Config
from .common import Commands, add_command, at_least

SENTENCE, TARGETS = "New York is a city", ["York", "New"]
MAX_KEYS = 128  # more would be neither readable nor quick to draw


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "explain",
        "Show the two streams, their masks, the offsets, or a model's attention and predictions.",
        f'xlnet-ref explain "{SENTENCE}" --targets York New --memory "We know" --out masks.png',
        _explain,
    )
    add = parser.add_argument
    add("sentence", nargs="?", metavar="SENTENCE", help=f'default: "{SENTENCE}"')
    token: dict[str, Any] = {"nargs": "+", "default": [], "metavar": "TOKEN"}
    add("--targets", **token, help="what to predict, in order: words, or positions from 1")
    add("--order", **token, help="the factorization order, listing every token")
    add("--memory", default="", metavar="TEXT", help="the segment before the sentence")
    add(
        "--show",
        choices=["masks", "streams", "offsets", "attention", "predictions"],
        help="default: masks, or attention with --model",
    )
    add("--model", help="a checkpoint folder or a hub id, whose tokenizer splits the text")
    add("--revision", help="a branch, tag or commit, when the model is a hub id")
    add("--pair", metavar="TEXT", help="with --model: a second text, in another segment")
    add("--layer", type=at_least(0), metavar="N", help="for attention; default: 0")
    add("--head", type=at_least(0), metavar="N", help="for attention; default: every head")
    add("--top-k", type=at_least(1), default=5, metavar="N", help="predictions shown; default: 5")
    add("--out", type=Path, metavar="FILE", help="draw a .png or .svg instead of printing")


def _explain(args: argparse.Namespace) -> None:
    show = args.show or ("attention" if args.model else "masks")
    if not args.model and (show in ("attention", "predictions") or args.pair is not None):
        raise XLNetError("Attention, predictions and --pair need a model. Add --model MODEL.")
    if show != "attention" and (args.layer is not None or args.head is not None):
        raise XLNetError("--layer and --head apply only to attention, which needs --model MODEL.")
    if show == "masks" and args.model:
        raise XLNetError("The masks do not depend on a model. Leave out --model.")
    if show == "predictions" and args.out:
        raise XLNetError("Predictions are only printed. To draw them, use --show streams.")
    if args.out:
        import_extra("matplotlib", "plot", "Drawing a picture")
    if args.model:
        _explain_model(args, show)
        return
    scene = _scene(args, _sentence(args).split(), args.memory.split())
    if show == "offsets":
        _show_offsets(args.out, scene, Config())
        return
    if not scene.targets:
        left_to_right = [str(at + 1) for at in range(len(scene.tokens))]
        targets = TARGETS if list(scene.tokens) == SENTENCE.split() else left_to_right
        scene = make_scene(scene.tokens, memory=scene.memory, targets=targets)
    if show == "streams":
        _show_streams(args.out, scene, None, {})
    elif args.out:
        from ..explain.pictures import draw_masks

        draw_masks(args.out, scene)
    else:
        print(tables.masks_text(scene))


def _explain_model(args: argparse.Namespace, show: str) -> None:
    loaded = load_checkpoint(args.model, revision=args.revision)
    config = loaded.config.for_tasks()
    if not config.has_memory and (args.memory or show == "offsets"):
        raise XLNetError(
            f"{config.family.title} has absolute positions, and so no offsets and no memory. "
            "Leave out --memory and --show offsets, or use an XLNet."
        )
    checkpoint = replace(loaded, config=config)
    tokenizer = Model(checkpoint).tokenizer
    inputs = text_inputs(tokenizer, _sentence(args), args.pair)
    memory_ids = tokenizer.ids(args.memory)
    scene = _scene(
        args,
        [tokenizer.piece(id_) for id_ in inputs["input_ids"][0]],
        [tokenizer.piece(id_) for id_ in memory_ids[-(config.mem_len or 0) :]],
    )
    if show == "offsets":
        _show_offsets(args.out, scene, config)
        return
    check_targets(config, scene)
    reading = Reading(
        checkpoint, scene, inputs, ([{"input_ids": [memory_ids]}] if memory_ids else [])
    )
    guesses = reading.guesses(tokenizer, args.top_k)
    if show == "predictions" and not guesses:
        raise XLNetError("Predictions need an XLNet language model, and --targets to predict.")
    heads = reading.heads(args.layer or 0, args.head)
    if guesses:
        print(tables.guesses_text(scene, guesses))
    if show == "streams":
        _show_streams(args.out, scene, reading.mean_attention(), guesses)
    elif args.out:
        from ..explain.pictures import draw_attention

        draw_attention(args.out, heads)
    elif show == "attention":
        print(tables.attention_text(heads))


def _sentence(args: argparse.Namespace) -> str:
    return SENTENCE if args.sentence is None else str(args.sentence)


def _scene(args: argparse.Namespace, tokens: list[str], memory: list[str]) -> Scene:
    count = len(tokens) + len(memory)
    if count > MAX_KEYS:
        raise XLNetError(f"{count:,} tokens are too many to show. Give at most {MAX_KEYS}.")
    return make_scene(tokens, memory=memory, order=args.order, targets=args.targets)


def _show_offsets(out: Path | None, scene: Scene, config: Config) -> None:
    if out:
        from ..explain.pictures import draw_offsets

        draw_offsets(out, scene, scene.offsets(config))
    else:
        print(tables.offsets_text(scene, scene.offsets(config)))


def _show_streams(
    out: Path | None, scene: Scene, attention_LQK: Array | None, guesses: Guesses
) -> None:
    if out:
        from ..explain.pictures import draw_streams

        draw_streams(out, scene, attention_LQK, guesses)
    else:
        print(tables.streams_text(scene, attention_LQK))
