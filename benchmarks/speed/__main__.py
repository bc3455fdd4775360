import argparse
import os
import sys
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_limits

from . import inference, processes, report, training
from .models import THREADS, Workspace

SECTIONS = {
    "classify": inference.classification,
    "file": inference.sentence_file,
    "generate": inference.generation,
    "start": processes.first_answer,
    "forward": inference.numpy_forward,
    "train": training.training_steps,
}
PACKAGES = ("onnxruntime", "numpy", "torch", "transformers", "openvino")

parser = argparse.ArgumentParser("python -m benchmarks.speed")
parser.add_argument("tokenizer", type=Path, help="a folder with xlnet-base-cased's spiece.model")
parser.add_argument("sentences", type=Path, help="SST-2's dev file")
parser.add_argument("--work", type=Path, default=Path("build/speed"), help="for 7 GB of models")
parser.add_argument("--only", nargs="+", choices=[*SECTIONS, "memory"])
parser.add_argument("--rounds", type=int, default=11)
parser.add_argument("--chart", type=Path, help="a PNG or SVG file to draw")
args = parser.parse_args()

if pinned := {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
    sys.exit(f"Unset {' and '.join(sorted(pinned))}: they slow NumPy down.")
threadpool_limits(THREADS)
args.work.mkdir(parents=True, exist_ok=True)
workspace = Workspace(args.work, args.tokenizer, args.sentences)
wanted = args.only or [*SECTIONS, "memory"]

print(", ".join(f"{name} {version(name)}" for name in PACKAGES))
print(report.HEADER)
rows = []
for name in (name for name in SECTIONS if name in wanted):
    for row in SECTIONS[name](workspace, args.rounds):
        rows.append(row)
        print(report.table_line(row), flush=True)
if args.chart and rows:
    report.draw(rows, args.chart)
if "memory" in wanted:
    print("", *processes.memory_table(workspace), sep="\n")
