"""`finetune` and `pretrain` on onnxruntime, as functions and as commands."""

import argparse
from functools import partial
from typing import Any, Unpack

from xlnet_ref.cli import finetune as finetune_command
from xlnet_ref.cli import pretrain as pretrain_command
from xlnet_ref.cli.common import Commands, Parser, at_least
from xlnet_ref.training.finetuning import finetune_with
from xlnet_ref.training.launch import Trained
from xlnet_ref.training.options import FinetuneOptions, PretrainOptions
from xlnet_ref.training.pretraining import pretrain_with
from xlnet_ref.training.trainer import NewTrainer

from ..running.devices import DEVICE_HELP, find_device, ranks_here, share_of_cores


def finetune(
    task: str,
    examples: Any,
    *,
    device: str = "cpu",
    threads: int | None = None,
    **options: Unpack[FinetuneOptions],
) -> Trained:
    """`xlnet_ref.finetune`, with all of its options, on onnxruntime.

    `device` is as for `load`. Under mpiexec, each rank takes a GPU of its own, or its share of the
    cores. The trained model is a checkpoint like any other, ready for `export`.
    """
    return finetune_with(_trainer_on(device, threads), task, examples, **options)


def pretrain(
    corpus: Any,
    *,
    device: str = "cpu",
    threads: int | None = None,
    **options: Unpack[PretrainOptions],
) -> Trained:
    """`xlnet_ref.pretrain`, with all of its options, on onnxruntime.

    `device` and `threads` are as for `finetune`.
    """
    return pretrain_with(_trainer_on(device, threads), corpus, **options)


def register(commands: Commands, program: str) -> None:
    for command in (pretrain_command, finetune_command):
        command.register(commands, program, _trainer_for, _add_options)


def _add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--device", default="cpu", help=DEVICE_HELP)
    add("--threads", type=at_least(1), metavar="N", help="default: every core, shared among ranks")


def _trainer_for(args: argparse.Namespace) -> NewTrainer:
    return _trainer_on(args.device, args.threads)


def _trainer_on(device: str, threads: int | None) -> NewTrainer:
    # Imported here, so that the other commands never wait for `import onnx`.
    from .trainer import OnnxTrainer

    if threads is None and ranks_here() > 1:
        threads = share_of_cores(ranks_here())
    return partial(OnnxTrainer, device=find_device(device, threads))
