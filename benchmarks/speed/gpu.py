"""Us beside transformers on one GPU: classifying, a decoding step and a training step."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import onnxruntime
import torch
import transformers

from xlnet_onnx.running.devices import find_device
from xlnet_onnx.training.trainer import OnnxTrainer
from xlnet_ref import XLNetError

from . import decoding, report, training
from .models import Workspace, random_text
from .timing import Row, Timing, agree, interleave

SHAPES = [(1, 128), (32, 128), (8, 512)]
# torch's type, and how far logits may be from transformers' in float32.
PRECISIONS = {"fp32": (torch.float32, 1e-4), "fp16": (torch.float16, 2e-2)}


def peer(kind: type, folder: Path, place: torch.device, dtype: torch.dtype) -> torch.nn.Module:
    """transformers makes sinusoids and target_mapping in float32, which stops a float16 model."""

    def cast(_: torch.nn.Module, values: tuple, named: dict) -> tuple[tuple, dict]:
        made = [name for name in ("r", "target_mapping") if named.get(name) is not None]
        return values, named | {name: named[name].to(dtype) for name in made}

    model = kind.from_pretrained(folder).to(place, dtype).eval()
    for layer in model.transformer.layer:
        layer.register_forward_pre_hook(cast, with_kwargs=True)
    return model


def classification(workspace: Workspace, place: torch.device, rounds: int) -> Iterator[Row]:
    kind, folder = transformers.XLNetForSequenceClassification, workspace.checkpoint("base")
    models = {name: peer(kind, folder, place, dtype) for name, (dtype, _) in PRECISIONS.items()}

    @torch.inference_mode()
    def theirs(precision: str, arrays: dict) -> object:
        inputs = {name: torch.from_numpy(array).to(place) for name, array in arrays.items()}
        return models[precision](**inputs, use_mems=False).logits.float().cpu().numpy()

    for precision, (_, tolerance) in PRECISIONS.items():
        engine = workspace.engine("base", precision)
        for batch, length in [(1, 16), (4, 40)] if workspace.small else SHAPES:
            work, arrays = f"classify {batch}x{length}, {precision}", random_text(batch, length)
            works = {
                "ours": partial(engine, **arrays),
                "theirs": partial(theirs, precision, arrays),
            }
            works["theirs"]()
            difference = agree(work, works["ours"]().logits, theirs("fp32", arrays), tolerance)
            times = map(Timing.of, interleave(works, rounds).values())
            yield Row(work, "transformers", *times, difference)


def generation(workspace: Workspace, place: torch.device, rounds: int) -> Iterator[Row]:
    token_BT = decoding.prompts(1, decoding.PROMPT)
    for precision, (dtype, _) in PRECISIONS.items():
        model = peer(transformers.XLNetLMHeadModel, workspace.checkpoint("base-lm"), place, dtype)
        runs = {
            "ours": partial(decoding.ours, workspace.engine("base-lm", precision), token_BT),
            "theirs": partial(decoding.theirs, model, token_BT),
        }
        decoding.in_turn(runs, 1)  # a GPU compiles and tunes its kernels in the first round
        times, tokens = decoding.in_turn(runs, rounds)
        work = f"generate, 1 x {decoding.PROMPT}, a step, {precision}"
        changed = float((tokens["ours"] != tokens["theirs"]).mean())
        agree(work, changed if precision == "fp32" else 0, 0, 0)
        yield Row(work, "transformers", *times.values(), changed)


def training_steps(workspace: Workspace, place: torch.device, rounds: int) -> Iterator[Row]:
    """We train in float32 alone, so that one time stands beside both of torch's."""
    folder, trainer = workspace.checkpoint("base"), partial(OnnxTrainer, device=workspace.device)
    loss, step = training.ours(trainer, folder)
    for precision, (dtype, _) in PRECISIONS.items():
        their_loss, their_step = training.theirs(folder, str(place), mixed=dtype != torch.float32)
        work = f"fine-tuning step 8x64, fp32 against {precision}"
        step(), their_step()
        times = map(Timing.of, interleave({"ours": step, "theirs": their_step}, rounds).values())
        yield Row(work, "transformers", *times, agree(work, loss, their_loss, 1e-4))


parser = argparse.ArgumentParser("python -m benchmarks.speed.gpu")
parser.add_argument("device", help="such as webgpu or cuda:1")
parser.add_argument("--peer-device", help="the same GPU as torch names it (default: its first)")
parser.add_argument("--work", type=Path, default=Path("build/speed"), help="keeps 3 GB of models")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--small", action="store_true", help="tiny models, to try the benchmark")
args = parser.parse_args()

try:
    device = find_device(args.device)
except XLNetError as error:
    sys.exit(str(error))
accelerator = torch.accelerator.current_accelerator(check_available=True)
if not (args.peer_device or accelerator):
    sys.exit("This build of torch sees no GPU. Install one that does into .venv-peers.")
place = torch.device(args.peer_device or f"{accelerator.type}:{device.index}")
description = device.installed()[device.index]
if not args.small and ("in software" in description or place.type == "cpu"):
    sys.exit("Only two programs on one real GPU can be compared. --small tries the benchmark.")

transformers.logging.set_verbosity_error()
folder = args.work / ("gpu-small" if args.small else "gpu")
folder.mkdir(parents=True, exist_ok=True)
workspace = Workspace(folder, small=args.small, device=device)
rows = []
for section in classification, generation, training_steps:
    for row in section(workspace, place, args.rounds):
        print(report.progress_line(row), file=sys.stderr)
        rows.append(row)
print(f"{device}: {description}. torch {version('torch')} on {place}.")
print(f"onnxruntime {onnxruntime.__version__}.\n")
print(*report.peer_table(rows), sep="\n")
