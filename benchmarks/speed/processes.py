"""What only a fresh process can show: the time to a first answer, and peak memory. Linux only."""

import compileall
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import xlnet_onnx
import xlnet_ref

from .models import THREADS, Workspace
from .timing import Row, Timing, agree, interleave

TEXT = "A stirring, funny and finally transporting film."
COMMAND = "from xlnet_onnx.__main__ import main; main()"
OURS = f"""
import sys, xlnet_onnx
engine = xlnet_onnx.load(sys.argv[1], threads={THREADS})
print(engine.classify([{TEXT!r}])[0].score)
"""
THEIRS = f"""
import sys, torch
from transformers import AutoTokenizer, XLNetForSequenceClassification as Model
torch.set_num_threads({THREADS})
tokenizer, model = AutoTokenizer.from_pretrained(sys.argv[1]), Model.from_pretrained(sys.argv[1])
with torch.inference_mode():
    inputs = tokenizer({TEXT!r}, return_tensors="pt", return_token_type_ids=True)
    print(model(**inputs).logits.softmax(-1).max().item())
"""
EXPORT = "import sys, xlnet_onnx; xlnet_onnx.export(*sys.argv[1:], overwrite=True)"
PEAK = """
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def last_number(program: str, *arguments: object) -> float:
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])


def first_answer(workspace: Workspace, rounds: int) -> Iterator[Row]:
    # pip compiles the peers when it installs them, but not an editable checkout.
    for package in (xlnet_ref, xlnet_onnx):
        compileall.compile_dir(package.__path__[0], quiet=1)
    bundle = workspace.bundle("base")
    works = {
        "command": partial(last_number, COMMAND, "classify", bundle, TEXT, "--threads", THREADS),
        "Python": partial(last_number, OURS, bundle),
        "theirs": partial(last_number, THEIRS, workspace.checkpoint("base")),
    }
    scores = {name: run() for name, run in works.items()}
    times = {name: Timing.of(s) for name, s in interleave(works, max(3, rounds // 2)).items()}
    for way in ("command", "Python"):
        work = f"process start to first answer, {way}"
        difference = agree(work, scores[way], scores["theirs"], 1e-4)
        yield Row(work, "transformers", times[way], times["theirs"], difference)


def memory_table(workspace: Workspace) -> Iterator[str]:
    yield "| Shape | Precision | Checkpoint | Bundle's weights | Export's peak | Engine's peak |"
    yield "|---|---|--:|--:|--:|--:|"
    for name in ("base", "large"):
        checkpoint = workspace.checkpoint(name)
        source = (checkpoint / "model.safetensors").stat().st_size
        for precision in ("fp32", "int8"):
            bundle = workspace.folder / f"{name}-{precision}"
            export = 1024 * last_number(EXPORT + PEAK, checkpoint, bundle, precision)
            engine = 1024 * last_number(OURS + PEAK, bundle)
            weights = (bundle / "weights.bin").stat().st_size
            yield (
                f"| {name} | {precision} | {source / 1e6:.0f} MB | {weights / 1e6:.0f} MB "
                f"| {export / source:.2f} x checkpoint | {engine / weights:.2f} x its weights |"
            )
