"""`finetune` and `pretrain` on onnxruntime."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from xlnet_ref.options import as_keywords
from xlnet_ref.training.finetuning import FinetuneOptions, run_finetuning
from xlnet_ref.training.pretraining import PretrainOptions, run_pretraining
from xlnet_ref.training.run_folder import Trained
from xlnet_ref.training.trainer import NewTrainer

from ..running.devices import DeviceOptions, find_device, ranks_here, share_of_cores


@dataclass(frozen=True, kw_only=True)
class Finetuning(FinetuneOptions, DeviceOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class Pretraining(PretrainOptions, DeviceOptions):
    pass


@as_keywords(Finetuning)
def finetune(task: str, examples: Any, options: Finetuning) -> Trained:
    """`xlnet_ref.finetune` on onnxruntime. It gives a checkpoint, ready for `export`."""
    return Trained.of(options, run_finetuning(trainer_for(options), task, examples, options))


@as_keywords(Pretraining)
def pretrain(corpus: Any, options: Pretraining) -> Trained:
    """`xlnet_ref.pretrain` on onnxruntime."""
    return Trained.of(options, run_pretraining(trainer_for(options), corpus, options))


def trainer_for(options: DeviceOptions) -> NewTrainer:
    """Under mpiexec, each rank takes a GPU of its own, or its share of the cores."""
    from .trainer import OnnxTrainer  # here, so that other commands never wait for `import onnx`

    threads = options.threads or (share_of_cores(ranks_here()) if ranks_here() > 1 else None)
    return partial(OnnxTrainer, device=find_device(options.device, threads))
