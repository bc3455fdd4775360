"""What only a fresh process can show: the time to a first answer, and peak memory. Linux only."""

import compileall
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import xlnet_onnx
import xlnet_ref

from .inference import LONG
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
MIXED = f"""{OURS}
long = "the story of a city " * 300
engine.classify([long]), engine.embed([{TEXT!r}, long])
"""
LONG_INPUT = f"import sys, numpy as np; ids = np.arange(9, 9 + {LONG})[None]"
LONG_OURS = f"""{LONG_INPUT}
import xlnet_onnx
xlnet_onnx.load(sys.argv[1], threads={THREADS})(ids, token_type_ids=ids % 2)
"""
LONG_THEIRS = f"""{LONG_INPUT}
import torch
from transformers import XLNetForSequenceClassification as Model
torch.set_num_threads({THREADS})
with torch.inference_mode():
    ids = torch.from_numpy(ids)
    Model.from_pretrained(sys.argv[1])(ids, token_type_ids=ids % 2, use_mems=False)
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
    times = {name: Timing.of(s) for name, s in interleave(works, max(1, rounds // 2)).items()}
    for way in ("command", "Python"):
        work = f"process start to first answer, {way}"
        difference = agree(work, scores[way], scores["theirs"], 1e-4)
        yield Row(work, "transformers", times[way], times["theirs"], difference)


def peak_bytes(program: str, *arguments: object) -> float:
    return 1024 * last_number(program + PEAK, *arguments)


def memory_table(workspace: Workspace, name: str) -> Iterator[str]:
    yield (
        "| Shape | Precision | Checkpoint | Bundle's weights | Export's peak | One short text "
        "| Short and long texts, and `embed` |\n|---|---|--:|--:|--:|--:|--:|"
    )
    checkpoint = workspace.checkpoint(name)
    source = (checkpoint / "model.safetensors").stat().st_size
    for precision in ("fp32", "int8"):
        bundle = workspace.folder / f"{name}-{precision}"
        export = peak_bytes(EXPORT, checkpoint, bundle, precision)
        weights = (bundle / "weights.bin").stat().st_size
        short, mixed = (peak_bytes(program, bundle) / weights for program in (OURS, MIXED))
        yield (
            f"| {name} | {precision} | {source / 1e6:.0f} MB | {weights / 1e6:.0f} MB "
            f"| {export / source:.2f} x checkpoint | {short:.2f} x weights "
            f"| {mixed:.2f} x weights |"
        )


def long_text_memory(workspace: Workspace) -> Iterator[str]:
    ours = peak_bytes(LONG_OURS, workspace.bundle("base"))
    theirs = peak_bytes(LONG_THEIRS, workspace.checkpoint("base"))
    yield (
        f"Classifying 1x{LONG} peaks at {ours / 1e6:,.0f} MB, "
        f"and at {theirs / 1e6:,.0f} MB in transformers."
    )
