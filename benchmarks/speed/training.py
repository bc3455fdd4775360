"""One training step on each backend and in torch: forward with dropout, backward, clipping, AdamW.

Run alone, as `python -m benchmarks.speed.training CONTENDER CHECKPOINT FROZEN`, it prints a peak
memory.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from xlnet_onnx.running.devices import Device
from xlnet_onnx.training.trainer import OnnxTrainer
from xlnet_ref.call.backend import plain_segment, summary_rows_only
from xlnet_ref.checkpoint.config import ModelConfig
from xlnet_ref.checkpoint.load import load_checkpoint
from xlnet_ref.checkpoint.names import below
from xlnet_ref.spec import masks, objectives
from xlnet_ref.training.numpy_trainer import NumpyTrainer
from xlnet_ref.training.trainer import Batch, NewTrainer, State, UpdateRule

from .models import THREADS, Workspace, random_text
from .timing import Row, Timing, agree, interleave

RATE = 1e-5
# Each with its model, and with how much of it is frozen.
WORKS = {
    "fine-tuning step 8x64": ("base", "none"),
    "fine-tuning step 8x64, 6 layers frozen": ("base", "6"),
    "fine-tuning step 8x64, backbone frozen": ("base", "12"),
    "plm step 16x128, small": ("small-lm", "none"),
}
Contender = tuple[float, Callable[[], None]]  # its loss without dropout, and its step


def batch_for(config: ModelConfig) -> Batch:
    rng, is_classifier = np.random.default_rng(0), config.head == "sequence"
    arrays = random_text(8, 64) if is_classifier else random_text(16, 128)
    text = plain_segment(arrays["input_ids"], None, arrays["token_type_ids"])
    if is_classifier:
        return Batch(summary_rows_only(config, text), rng.integers(0, 2, 8))
    order_BT = rng.permuted(np.tile(np.arange(128), (16, 1)), axis=1)
    is_target_BT = np.argsort(order_BT) >= 128 - 21
    return Batch(*objectives.plm(text, masks.ranks(order_BT, is_target_BT), is_target_BT))


def ours(new_trainer: NewTrainer, folder: Path, *, frozen: str = "none") -> Contender:
    model, rng = load_checkpoint(folder), np.random.default_rng(1)
    tensors = {name: np.require(x, requirements="W") for name, x in model.tensors.items()}
    rule = UpdateRule()
    if frozen != "none":
        rule = UpdateRule(frozen=below(model.config, min(int(frozen), model.config.n_layer)))
    trainer, batch = new_trainer(model.config, State(tensors), rule), batch_for(model.config)

    def step() -> None:
        trainer.run(batch, None, 1, rng)
        trainer.update(RATE)

    return trainer.run(batch, None, 0, None).loss, step


def theirs(
    folder: Path, place: str = "cpu", *, mixed: bool = False, frozen: str = "none"
) -> Contender:
    import torch  # here, so that it does not count in our memory
    import transformers

    torch.set_num_threads(THREADS)
    peer_class = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    peer = getattr(transformers, peer_class).from_pretrained(folder).to(place)
    batch = batch_for(ModelConfig(head="language" if "LMHead" in peer_class else "sequence"))
    segment = batch.segment
    arrays = {
        "input_ids": segment.token_BT,
        "attention_mask": segment.real_BT.astype(np.int64),
        "token_type_ids": segment.segment_id_BT,
        "labels": batch.label,
    }
    if segment.target_BP.size:
        arrays["perm_mask"] = (~segment.order_BTT).astype(np.float32)
        arrays["target_mapping"] = np.eye(128, dtype=np.float32)[segment.target_BP]
    inputs = {name: torch.from_numpy(array).to(place) for name, array in arrays.items()}
    with torch.no_grad():
        loss = peer.eval()(**inputs, use_mems=False).loss.item()
    if frozen != "none":
        backbone = peer.transformer.requires_grad_(False)
        backbone.layer[int(frozen) :].requires_grad_(True)
    optimizer = torch.optim.AdamW(peer.train().parameters(), RATE, fused=True)
    kind = torch.device(place).type
    scaler = torch.amp.GradScaler(kind, enabled=mixed)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(kind, torch.float16, enabled=mixed):
            loss = peer(**inputs, use_mems=False).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        next(peer.parameters()).flatten()[0].item()  # a GPU must have finished

    return loss, step


CONTENDERS = {
    "onnxruntime": partial(ours, partial(OnnxTrainer, device=Device(threads=THREADS))),
    "NumPy": partial(ours, NumpyTrainer),
    "transformers": theirs,
}


def training_steps(workspace: Workspace, rounds: int) -> Iterator[Row]:
    for work, (name, frozen) in WORKS.items():
        yield from _compare(work, workspace.checkpoint(name), frozen, max(3, rounds * 2 // 3))


def _compare(work: str, folder: Path, frozen: str, rounds: int) -> Iterator[Row]:
    losses, steps = {}, {}
    for contender, prepare in CONTENDERS.items():
        losses[contender], steps[contender] = prepare(folder, frozen=frozen)
        steps[contender]()
    times = {contender: Timing.of(s) for contender, s in interleave(steps, rounds).items()}
    for backend in ("onnxruntime", "NumPy"):
        row = f"{backend} {work}"
        difference = agree(row, losses[backend], losses["transformers"], 1e-4)
        yield Row(row, "transformers", times[backend], times["transformers"], difference)


def memory_table(workspace: Workspace) -> Iterator[str]:
    """Each contender takes three steps in a process of its own. Linux only."""
    yield f"| Peak memory, MB | {' | '.join(CONTENDERS)} |"
    yield "|---|" + "--:|" * len(CONTENDERS)
    for work, (name, frozen) in WORKS.items():
        commands = (
            [sys.executable, "-m", __name__, contender, str(workspace.checkpoint(name)), frozen]
            for contender in CONTENDERS
        )
        peaks = (
            int(subprocess.check_output(command, stderr=subprocess.DEVNULL)) for command in commands
        )
        yield f"| {work} | {' | '.join(f'{peak * 1024 / 1e6:,.0f}' for peak in peaks)} |"


if __name__ == "__main__":
    _, one_step = CONTENDERS[sys.argv[1]](Path(sys.argv[2]), frozen=sys.argv[3])
    for _ in range(3):
        one_step()
    print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
